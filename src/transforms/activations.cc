// Fuses the decompositions that exporters emit for GELU, hard swish and PReLU. Runtimes have one kernel for each.
#include <cmath>
#include <numbers>

#include "transforms/patterns.h"

namespace tensorferry {
namespace {

// Constants are often written with only five or six digits.
constexpr double kConstantTolerance = 3e-5;
constexpr int kMaxChainLength = 3;

bool is_near(double a, double b) { return std::abs(a - b) <= kConstantTolerance * std::abs(b); }

// base * scale + shift
struct Affine {
  Value* base;
  double scale = 1;
  double shift = 0;

  bool is_multiple_of(const Value* x, double factor) const { return base == x && is_near(scale, factor) && shift == 0; }
};

// Composes `outer` with the producer of its base, if that is arithmetic with a scalar constant.
std::optional<Affine> peel_scalar_op(const Affine& outer) {
  const auto op = match_producer<Binary>(outer.base);
  if (!op || !op->is_basic_arithmetic() || op[1]->size() != 1 || !op[1]->constant ||
      !op[0]->has_same_type(*op.result()))
    return std::nullopt;
  const double scalar = op[1]->constant.to_double();
  if (op->is_multiplicative())
    return Affine{op[0], outer.scale * (op->kind == Binary::kMul ? scalar : 1 / scalar), outer.shift};
  return Affine{op[0], outer.scale, outer.shift + outer.scale * (op->kind == Binary::kAdd ? scalar : -scalar)};
}

// Writes `y` as an affine function of a value at most kMaxChainLength ops above it, and not above `stop`.
Affine match_affine(Value* y, const Value* stop = nullptr) {
  Affine affine{y};
  for (int depth = 0; depth < kMaxChainLength && affine.base != stop; ++depth)
    affine = peel_scalar_op(affine).value_or(affine);
  return affine;
}

bool is_cube(const Value* y, const Value* x) {
  if (const auto power = match_producer(y, Binary::kPow)) return power[0] == x && power[1]->get_splat_value() == 3;
  const auto product = match_producer(y, Binary::kMul);
  const auto square = product ? match_producer(product[product[0] == x ? 1 : 0], Binary::kMul) : product;
  return square && (product[0] == x || product[1] == x) && square[0] == x && square[1] == x;
}

bool is_gelu_polynomial(Value* y, Value* x) {
  const Affine scaled = match_affine(y);
  const auto sum = match_producer(scaled.base, Binary::kAdd);
  if (!sum || (sum[0] != x && sum[1] != x) ||
      !scaled.is_multiple_of(scaled.base, std::numbers::sqrt2 * std::numbers::inv_sqrtpi))
    return false;
  const Affine term = match_affine(sum[sum[0] == x ? 1 : 0]);
  return term.is_multiple_of(term.base, 0.044715) && is_cube(term.base, x);
}

// Matches x * gate as a multiple of an activation of x. Returns the activation and the factor.
std::optional<std::pair<Unary::Kind, double>> match_gated_activation(Value* x, const Affine& gate) {
  if (const auto clamp = match_producer<Clamp>(gate.base); clamp && clamp->low == 0 && gate.shift == 0) {
    const Affine argument = match_affine(clamp[0], x);
    const bool is_hard_sigmoid =
        argument.base == x && is_near(argument.shift, 3 * argument.scale) && is_near(clamp->high, 6 * argument.scale);
    return is_hard_sigmoid ? std::optional(std::pair(Unary::kHardSwish, clamp->high * gate.scale)) : std::nullopt;
  }
  const auto unary = match_producer<Unary>(gate.base);
  if (!unary || gate.shift != gate.scale) return std::nullopt;
  if (unary->kind == Unary::kErf && match_affine(unary[0], x).is_multiple_of(x, std::numbers::sqrt2 / 2))
    return std::pair(Unary::kGelu, 2 * gate.scale);
  if (unary->kind == Unary::kTanh && is_gelu_polynomial(unary[0], x))
    return std::pair(Unary::kGeluTanh, 2 * gate.scale);
  return std::nullopt;
}

RewriteResult fuse_gated_activation(Match<Binary> product, Builder& b) {
  if (product->kind != Binary::kMul || !is_float(product[0]->dtype)) return no_match();
  for (const int side : {0, 1}) {
    for (const auto& x : {std::optional(Affine{product[side]}), peel_scalar_op({product[side]})}) {
      const auto found =
          x && x->shift == 0 ? match_gated_activation(x->base, match_affine(product[1 - side])) : std::nullopt;
      if (!found) continue;
      Value* y = b.unary(found->first, x->base);
      return is_near(found->second * x->scale, 1) ? y : b.mul(y, found->second * x->scale);
    }
  }
  return no_match();
}

// Removes two scalings of a fused activation that cancel, as when the exporter applies the 0.5 of GELU last.
RewriteResult cancel_activation_scale(Match<Binary> op, Builder& /*b*/) {
  const auto outer = peel_scalar_op({op.result()});
  const auto combined = outer ? peel_scalar_op(*outer) : std::nullopt;
  const auto* activation = combined ? combined->base->get_defining_op<Unary>() : nullptr;
  return activation && (activation->kind == Unary::kHardSwish || activation->is_gelu()) &&
                 combined->is_multiple_of(combined->base, 1)
             ? combined->base
             : no_match();
}

// Matches y = slope * min(x, 0). Returns the constant slope, or null.
Value* match_negative_slope(Value* y, Value* x, Builder& b, int depth = 0) {
  const auto is_unary_of_x = [&](const Value* z, Unary::Kind kind) {
    return z->get_defining_op<Unary>() && z->get_defining_op<Unary>()->kind == kind && z->producer->operand(0) == x;
  };
  if (const auto clamp = match_producer<Clamp>(y)) {
    if (clamp->has_bounds(-INFINITY, 0) && clamp[0] == x) return b.scalar(x->dtype, 1);
    return clamp->has_bounds(0, INFINITY) && is_unary_of_x(clamp[0], Unary::kNeg) ? b.scalar(x->dtype, -1) : nullptr;
  }
  const auto op = match_producer<Binary>(y);
  if (op && op->kind == Binary::kSub)
    return op[0] == x && is_unary_of_x(op[1], Unary::kAbs) ? b.scalar(x->dtype, 2) : nullptr;
  const bool is_scaling = op && op->kind == Binary::kMul && op[1]->constant && !op[1]->constant.get_lazy_tensor() &&
                          depth < kMaxChainLength;
  Value* inner = is_scaling ? match_negative_slope(op[0], x, b, depth + 1) : nullptr;
  return inner ? b.mul(inner, op[1]) : nullptr;
}

RewriteResult fuse_prelu(Match<Binary> op, Builder& b) {
  if (op[0]->dtype != DType::f32 || !op[0]->has_same_type(*op[1])) return no_match();
  for (const int side : {0, 1}) {
    Value* other = op[1 - side];
    if (const auto scaled = op->kind == Binary::kMax ? match_producer(other, Binary::kMul) : Match<Binary>(nullptr)) {
      const double slope = scaled[1]->size() == 1 ? scaled[1]->get_splat_value().value_or(0) : 0;
      if (scaled[0] == op[side] && slope > 0 && slope < 1) return b.binary(Binary::kPrelu, scaled[0], slope);
    }
    const bool is_sum = op->kind == Binary::kAdd || (op->kind == Binary::kSub && side == 0);
    const auto relu = match_producer<Clamp>(op[side]);
    Value* slope = is_sum && relu && relu->has_bounds(0, INFINITY) ? match_negative_slope(other, relu[0], b) : nullptr;
    if (slope && slope->constant)
      return b.binary(Binary::kPrelu, relu[0], op->kind == Binary::kSub ? b.negate(slope) : slope);
  }
  return no_match();
}

}  // namespace

RewritePatterns get_activation_patterns() {
  return {PATTERN(fuse_gated_activation), PATTERN(cancel_activation_scale), PATTERN(fuse_prelu)};
}

}  // namespace tensorferry
