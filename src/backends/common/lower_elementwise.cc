#include <algorithm>
#include <numbers>
#include <ranges>

#include "backends/common/lowerings.h"
#include "decompositions/math.h"

namespace tensorferry {
namespace {

// Abramowitz and Stegun's formula 7.1.26, within 1.5e-7.
Value* approximate_erf(Value* x, Builder& b) {
  Value* t = b.div(1, b.add(b.mul(b.unary(Unary::kAbs, x), 0.3275911), 1));
  Value* sum = b.mul(t, 1.061405429);
  for (const double coefficient : {-1.453152027, 1.421413741, -0.284496736, 0.254829592})
    sum = b.mul(b.add(sum, coefficient), t);
  Value* magnitude = b.sub(1, b.mul(sum, b.unary(Unary::kExp, b.negate(b.mul(x, x)))));
  // The clamp computes sign(x). XNNPACK has no select, which would split the delegated partition.
  return b.mul(magnitude, b.clamp(b.mul(x, 0x1p100), -1, 1));
}

Value* round_half_to_even(Value* x, Builder& b) {
  Value* floor = b.unary(Unary::kFloor, x);
  Value* fraction = b.sub(x, floor);
  Value* is_odd = b.less(b.mul(b.unary(Unary::kFloor, b.mul(floor, 0.5)), 2), floor);
  return b.select(b.logical_or(b.less(0.5, fraction), b.logical_and(b.equal(fraction, 0.5), is_odd)), b.add(floor, 1),
                  floor);
}

// The reciprocal is negative for -0, and x itself for -inf.
Value* build_sign_bit_test(Value* x, Builder& b) { return b.less(b.add(b.div(1, x), x), 0); }

Value* approximate_atan2(Value* y, Value* x, Builder& b) {
  // Abramowitz and Stegun's formula 4.4.49, within 2e-8 on [0, 1].
  Value* abs_x = b.unary(Unary::kAbs, x);
  Value* abs_y = b.unary(Unary::kAbs, y);
  // Selects propagate NaN, which some min and max kernels drop. Equal magnitudes may be 0 / 0 or inf / inf.
  Value* is_swapped = b.less(abs_x, abs_y);
  Value* ratio = b.div(b.select(is_swapped, abs_x, abs_y), b.select(is_swapped, abs_y, abs_x));
  ratio = b.select(b.equal(abs_x, abs_y), b.select(b.less(0, abs_y), b.scalar(x->dtype, 1), 0), ratio);
  Value* square = b.mul(ratio, ratio);
  Value* sum = b.scalar(x->dtype, 0.0028662257);
  for (const double coefficient :
       {-0.0161657367, 0.0429096138, -0.0752896400, 0.1065626393, -0.1420889944, 0.1999355085, -0.3333314528, 1.0}) {
    sum = b.add(b.mul(square, sum), coefficient);
  }
  Value* angle = b.mul(sum, ratio);
  if (x->dtype == DType::f64) {
    // One Newton step reaches double precision.
    Value* tangent = b.unary(Unary::kTan, angle);
    angle = b.add(angle, b.div(b.sub(ratio, tangent), b.add(b.mul(ratio, tangent), 1)));
  }
  angle = b.select(is_swapped, b.sub(std::numbers::pi / 2, angle), angle);
  angle = b.select(build_sign_bit_test(x, b), b.sub(std::numbers::pi, angle), angle);
  // ONNX Runtime's Where does not preserve -0.
  return b.mul(angle, b.select(build_sign_bit_test(y, b), b.scalar(x->dtype, -1), 1));
}

Value* build_sqrt_one_minus_square(Value* x, Builder& b) {
  return b.unary(Unary::kSqrt, b.mul(b.sub(1, x), b.add(x, 1)));
}

// This formula avoids cancellation for small |x| and overflow for large |x|.
Value* decompose_asinh(Value* x, Builder& b) {
  Value* magnitude = b.unary(Unary::kAbs, x);
  Value* reciprocal = b.div(1, magnitude);
  Value* excess = b.div(magnitude, b.add(reciprocal, b.unary(Unary::kSqrt, b.add(b.mul(reciprocal, reciprocal), 1))));
  return b.mul(build_log1p(b, b.add(magnitude, excess)), b.unary(Unary::kSign, x));
}

}  // namespace

DType get_data_dtype(const Node& node) { return node.operand(node.as<Select>() ? 1 : 0)->dtype; }

std::function<bool(Node&)> match_compute_dtypes(const std::vector<DType>& dtypes) {
  return [dtypes](Node& node) {
    const bool is_compute_op = node.op.is_pure() && !node.op.traits().is_data_movement && !node.as<Cast>() &&
                               !node.as<ShapeOf>() && !node.as<Iota>() && !node.as<Quantize>() &&
                               !node.as<Dequantize>();
    return is_compute_op && std::ranges::contains(dtypes, get_data_dtype(node));
  };
}

bool is_shape_or_index_operand(const Node& node, int64_t operand) {
  if (node.as<Iota>() || node.as<Scatter>()) return operand == (node.as<Iota>() ? 0 : 1);
  const bool has_shape_operands = node.op.traits().is_data_movement || node.op.axis_trait() == AxisTrait::kAlongAxes;
  return has_shape_operands && !node.op.is_data(operand) && !(node.as<Pad>() && operand == 3);
}

RewriteResult cast_shape_operands_to_int32(Node& node, Builder& b) {
  Values operands = node.operands();
  for (int64_t i = 0; i < std::ssize(operands); ++i) {
    if (!is_shape_or_index_operand(node, i) || operands[i]->dtype == DType::i32) continue;
    const bool may_overflow =
        node.as<Slice>() && std::ranges::any_of(operands[i]->get_symbolic_elements(), [](const Dim& bound) {
          return bound.depends_on_data() || std::abs(bound.constant() / 2) > Slice::kMaxBound / 2;
        });
    operands[i] =
        b.cast(may_overflow ? b.max(b.min(operands[i], Slice::kMaxBound), -Slice::kMaxBound) : operands[i], DType::i32);
  }
  return b.apply_all(node.op, operands);
}

RewriteResult compute_in_dtype(Node& node, Builder& b, DType dtype) {
  const DType source_dtype = get_data_dtype(node);
  Values operands = node.operands();
  for (int64_t i = node.as<Select>() ? 1 : 0; i < std::ssize(operands); ++i) {
    if (operands[i]->dtype == source_dtype && !is_shape_or_index_operand(node, i))
      operands[i] = b.cast(operands[i], dtype);
  }
  Values results = b.apply_all(node.op, operands);
  // The min or max of an empty axis is the identity of the source dtype, not that of `dtype`.
  const auto* reduce = node.as<Reduce>();
  if (reduce && is_one_of(reduce->kind, Reduce::kMin, Reduce::kMax) && !is_float(source_dtype) &&
      !is_provably_at_least(operands[0]->size(), 1))
    results[0] = b.binary(reduce->kind == Reduce::kMin ? Binary::kMin : Binary::kMax, results[0],
                          reduce->get_identity(source_dtype));
  for (auto [result, original] : std::views::zip(results, node.results)) result = b.cast(result, original->dtype);
  return results;
}

RewriteResult decompose_unary(Match<Unary> op, Builder& b) {
  Value* x = op[0];
  switch (op->kind) {
    case Unary::kNeg: return b.sub(0, x);
    case Unary::kAbs: return b.select(b.less(x, 0), b.sub(0, x), x);
    case Unary::kSign: return b.select(b.less(0, x), 1, b.select(b.less(x, 0), -1, x));
    case Unary::kRound: return round_half_to_even(x, b);
    case Unary::kRsqrt: return b.div(1, b.unary(Unary::kSqrt, x));
    case Unary::kErf: return approximate_erf(x, b);
    case Unary::kTan: return b.div(b.unary(Unary::kSin, x), b.unary(Unary::kCos, x));
    case Unary::kAsin: return b.binary(Binary::kAtan2, x, build_sqrt_one_minus_square(x, b));
    case Unary::kAcos: return b.binary(Binary::kAtan2, build_sqrt_one_minus_square(x, b), x);
    case Unary::kAtan: return b.binary(Binary::kAtan2, x, 1);
    case Unary::kSinh: return b.mul(b.unary(Unary::kTanh, x), b.unary(Unary::kCosh, x));
    case Unary::kCosh: {
      // exp(x) overflows before cosh(x) does.
      Value* root = b.unary(Unary::kExp, b.mul(b.unary(Unary::kAbs, x), 0.5));
      Value* half_exp = b.mul(b.mul(root, 0.5), root);
      return b.add(half_exp, b.div(0.25, half_exp));
    }
    case Unary::kElu: return b.select(b.less(x, 0), build_expm1(b, x), x);
    case Unary::kAsinh: return decompose_asinh(x, b);
    case Unary::kAcosh:
      return build_log1p(
          b, b.add(b.sub(x, 1), b.mul(b.unary(Unary::kSqrt, b.sub(x, 1)), b.unary(Unary::kSqrt, b.add(x, 1)))));
    case Unary::kAtanh: return b.mul(b.sub(build_log1p(b, x), build_log1p(b, b.negate(x))), 0.5);
    case Unary::kHardSwish: return b.mul(x, b.clamp(b.add(b.mul(x, 1.0 / 6), 0.5), 0, 1));
    case Unary::kSoftplus: {
      Value* decay = b.unary(Unary::kExp, b.negate(b.unary(Unary::kAbs, x)));
      return b.add(b.clamp(x, 0, INFINITY), b.unary(Unary::kLog, b.add(decay, 1)));
    }
    case Unary::kGelu: return b.mul(b.mul(x, b.add(b.unary(Unary::kErf, b.div(x, std::numbers::sqrt2)), 1)), 0.5);
    case Unary::kGeluTanh: {
      Value* inner =
          b.mul(b.add(x, b.mul(b.mul(b.mul(x, x), x), 0.044715)), std::numbers::sqrt2 * std::numbers::inv_sqrtpi);
      return b.mul(b.mul(x, b.add(b.unary(Unary::kTanh, inner), 1)), 0.5);
    }
    default: return no_match();
  }
}

RewriteResult decompose_binary(Match<Binary> op, Builder& b) {
  Value* x = op[0];
  Value* y = op[1];
  switch (op->kind) {
    case Binary::kFloorDiv: return decompose_floor_div(op, b);
    case Binary::kFloorMod: return decompose_floor_mod(op, b);
    case Binary::kAtan2: return approximate_atan2(x, y, b);
    case Binary::kMin: return b.select(b.less(y, x), y, x);
    case Binary::kMax: return b.select(b.less(x, y), y, x);
    case Binary::kPrelu: return b.select(b.less(x, 0), b.mul(x, y), x);
    case Binary::kLessEqual: return b.logical_or(b.less(x, y), b.equal(x, y));
    default: return no_match();
  }
}

RewriteResult lower_clamp_to_min_max(Match<Clamp> clamp, Builder& b) {
  Value* x = clamp->low == -INFINITY ? clamp[0] : b.max(clamp[0], clamp->low);
  return clamp->high == INFINITY ? x : b.min(x, clamp->high);
}

RewriteResult lower_select_to_logical_ops(Match<Select> select, Builder& b) {
  return b.logical_or(b.logical_and(select[0], select[1]), b.logical_and(b.negate(select[0]), select[2]));
}

RewriteResult lower_cast_to_comparison(Match<Cast> cast, Builder& b) { return b.negate(b.equal(cast[0], 0)); }

}  // namespace tensorferry
