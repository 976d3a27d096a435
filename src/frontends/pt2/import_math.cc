// Elementwise arithmetic and logic, on tensors and Python scalars.
#include <cfloat>
#include <numbers>
#include <numeric>

#include "decompositions/math.h"
#include "frontends/pt2/node.h"
#include "support/error.h"

namespace tensorferry::pt2 {
namespace {

using UnaryBuilder = std::function<Value*(Builder&, Value*)>;
using BinaryBuilder = std::function<Value*(Builder&, Value*, Value*)>;

Importer wrap_unary_builder(UnaryBuilder f) {
  return [f = std::move(f)](N n, Builder& b) { return f(b, n.get_promoted_input(0, b)); };
}

Importer wrap_binary_builder(BinaryBuilder f) {
  return [f = std::move(f)](N n, Builder& b) {
    Value* x = n.get_promoted_input(0, b);
    return f(b, x, n.get_promoted_input(1, b));
  };
}

Importer make_unary_importer(Unary::Kind kind) {
  return wrap_unary_builder([=](Builder& b, Value* x) { return b.unary(kind, x); });
}

Importer make_scaled_importer(double factor, const Importer& first) {
  return [=](N n, Builder& b) { return b.mul(first(n, b)[0], factor); };
}

struct Ratio {
  Dim numerator, denominator;
};

// Matches a quotient of dimensions, or a dimension times an exact binary fraction, whose truncation stays symbolic.
std::optional<Ratio> match_dimension_ratio(const Value* x) {
  const Binary* op = x->get_defining_op<Binary>();
  if (!op || x->rank() != 0 || x->dtype != DType::f64 || (op->kind != Binary::kMul && op->kind != Binary::kDiv))
    return std::nullopt;
  std::vector<Ratio> factors;
  for (const Value* factor : x->producer->operands()) {
    constexpr int64_t kDenominator = 1024;
    const double scaled_factor = factor->constant ? factor->constant.to_double() * kDenominator : NAN;
    if (scaled_factor == std::floor(scaled_factor) && scaled_factor > 0 && scaled_factor < Slice::kMaxBound) {
      const int64_t divisor = std::gcd(static_cast<int64_t>(scaled_factor), kDenominator);
      factors.push_back({static_cast<int64_t>(scaled_factor) / divisor, kDenominator / divisor});
    } else if (factor->is_literal() && !factor->elements.empty() && is_provably_at_least(factor->elements[0], 0)) {
      factors.push_back({factor->elements[0], 1});
    } else {
      return std::nullopt;
    }
  }
  if (op->kind == Binary::kDiv) std::swap(factors[1].numerator, factors[1].denominator);
  return Ratio{factors[0].numerator * factors[1].numerator, factors[0].denominator * factors[1].denominator};
}

Results import_trunc(N n, Builder& b) {
  const auto ratio = match_dimension_ratio(n[0]);
  return ratio ? b.materialize_dim(floor_div(ratio->numerator, ratio->denominator)) : build_trunc(b, n[0]);
}

Importer make_rounding_importer(Unary::Kind kind) {
  return [=](N n, Builder& b) { return is_float(n[0]->dtype) ? b.unary(kind, n[0]) : n[0]; };
}

// On booleans, add and max are logical OR; mul and min are logical AND.
Value* build_arithmetic(Builder& b, Binary::Kind kind, Value* x, Value* y) {
  if (x->dtype != DType::boolean) return b.binary(kind, x, y);
  return kind == Binary::kAdd || kind == Binary::kMax ? b.logical_or(x, y) : b.logical_and(x, y);
}

Importer make_binary_importer(Binary::Kind kind) {
  return wrap_binary_builder([=](Builder& b, Value* x, Value* y) { return build_arithmetic(b, kind, x, y); });
}

// The second operand is scaled by `alpha`.
Importer make_add_importer(Binary::Kind kind, int first = 0) {
  return [=](N n, Builder& b) {
    Value* x = n.get_promoted_input(first, b);
    Value* y = n.get_promoted_input(1 - first, b);
    return build_arithmetic(
        b, kind, x,
        n.has_argument("alpha") ? build_arithmetic(b, Binary::kMul, y, n.get_promoted_input("alpha", b)) : y);
  };
}

Results import_div(N n, Builder& b) {
  const std::string mode = n.get_string_attribute("rounding_mode");
  Value* quotient = make_binary_importer(mode == "floor" ? Binary::kFloorDiv : Binary::kDiv)(n, b)[0];
  return mode == "trunc" ? build_trunc(b, quotient) : quotient;
}

Value* build_power(Builder& b, Value* x, Value* y) {
  if (y->rank() == 0 && y->get_splat_value() == 2) return b.mul(x, x);
  return y->rank() == 0 && y->get_splat_value() == 0.5 ? b.unary(Unary::kSqrt, x) : b.binary(Binary::kPow, x, y);
}

Results import_round(N n, Builder& b) {
  if (!is_float(n[0]->dtype) || n.get_int_attribute("decimals") == 0)
    return make_rounding_importer(Unary::kRound)(n, b);
  const double factor = std::pow(10, n.get_float_attribute("decimals"));
  return b.div(b.unary(Unary::kRound, b.mul(n[0], factor)), factor);
}

Results import_logit(N n, Builder& b) {
  Value* x = n.get_promoted_input(0, b);
  if (n.has_argument("eps")) x = b.min(b.max(x, n.get_float_attribute("eps")), 1 - n.get_float_attribute("eps"));
  return b.unary(Unary::kLog, b.div(x, b.sub(1, x)));
}

Value* build_log_add_exp(Builder& b, Value* x, Value* y) {
  Value* distance = b.select(b.equal(x, y), 0, b.unary(Unary::kAbs, b.sub(x, y)));
  return b.add(b.unary(Unary::kSoftplus, b.negate(distance)), b.max(x, y));
}

Results import_lerp(N n, Builder& b) {
  Value* start = n.get_promoted_input(0, b);
  return b.add(start, b.mul(b.sub(n.get_promoted_input(1, b), start), n.get_promoted_input(2, b)));
}

// self + value * (tensor1 op tensor2)
Importer make_addc_importer(Binary::Kind kind) {
  return [=](N n, Builder& b) {
    Value* left = n.has_argument("value") ? b.mul(n.get_promoted_input(1, b), n.get_promoted_input("value", b))
                                          : n.get_promoted_input(1, b);
    Value* term = b.binary(kind, left, n.get_promoted_input(2, b));
    return b.add(n.get_promoted_input(0, b), term);
  };
}

Results import_clamp(N n, Builder& b) {
  Value* x = n.get_promoted_input(0, b);
  const auto is_number = [&](const char* key) {
    return !n.has_argument(key) || (n[key]->constant && n[key]->rank() == 0);
  };
  if (is_float(x->dtype) && x->dtype != DType::f64 && is_number("min") && is_number("max")) {
    const auto high = static_cast<float>(n.get_float_attribute("max", INFINITY));
    return b.clamp(x, std::min(static_cast<float>(n.get_float_attribute("min", -INFINITY)), high), high);
  }
  if (n.has_argument("min")) x = b.max(x, n.get_promoted_input("min", b));
  return n.has_argument("max") ? b.min(x, n.get_promoted_input("max", b)) : x;
}

Results import_nan_to_num(N n, Builder& b) {
  Value* x = n[0];
  if (!is_float(x->dtype)) return x;
  const std::unordered_map<DType, double> max_finite{
      {DType::f16, 65504}, {DType::bf16, 0x1.fep127}, {DType::f32, FLT_MAX}, {DType::f64, DBL_MAX}};
  Value* y = b.select(build_is_nan(b, x), n.get_float_attribute("nan"), x);
  y = b.select(b.equal(x, INFINITY), n.get_float_attribute("posinf", max_finite.at(x->dtype)), y);
  return b.select(b.equal(x, -INFINITY), n.get_float_attribute("neginf", -max_finite.at(x->dtype)), y);
}

// Applies `predicate` to floats. For any other dtype, every element is `non_float_result`.
Importer make_float_predicate_importer(UnaryBuilder predicate, bool non_float_result = false) {
  return [predicate = std::move(predicate), non_float_result](N n, Builder& b) {
    return is_float(n[0]->dtype) ? predicate(b, n[0])
                                 : b.fill(DType::boolean, n[0]->shape, non_float_result ? 1 : 0, {n[0]});
  };
}

Importer make_comparison_importer(Binary::Kind kind, int first = 0) {
  return [=](N n, Builder& b) {
    DType dtype = n.get_common_dtype(0, 1);
    if (dtype == DType::boolean && kind != Binary::kEqual) dtype = DType::i32;
    Value* x = b.cast(n[first], dtype);
    return b.binary(kind, x, b.cast(n[1 - first], dtype));
  };
}

Results import_not_equal(N n, Builder& b) { return b.negate(make_comparison_importer(Binary::kEqual)(n, b)[0]); }

Results import_isclose(N n, Builder& b) {
  const DType dtype = is_float(n[0]->dtype) ? n[0]->dtype : DType::f32;
  Value* x = b.cast(n[0], dtype);
  Value* y = b.cast(n[1], dtype);
  Value* distance = b.unary(Unary::kAbs, b.sub(x, y));
  Value* is_within_tolerance = b.less_equal(
      distance,
      b.add(b.mul(b.unary(Unary::kAbs, y), n.get_float_attribute("rtol", 1e-5)), n.get_float_attribute("atol", 1e-8)));
  Value* is_close = b.logical_or(b.equal(x, y), b.logical_and(is_within_tolerance, build_is_finite(b, distance)));
  return n.get_bool_attribute("equal_nan")
             ? b.logical_or(is_close, b.logical_and(build_is_nan(b, x), build_is_nan(b, y)))
             : is_close;
}

Importer make_bitwise_importer(BitwiseKind kind) {
  return wrap_binary_builder([=](Builder& b, Value* x, Value* y) { return build_bitwise(b, kind, x, y); });
}

Importer make_logical_importer(BitwiseKind kind) {
  return [=](N n, Builder& b) {
    Value* x = b.cast(n[0], DType::boolean);
    return build_bitwise(b, kind, x, b.cast(n[1], DType::boolean));
  };
}

Results import_not(N n, Builder& b) { return b.negate(b.cast(n[0], DType::boolean)); }

Results import_where(N n, Builder& b) {
  if (!n.has_argument(1)) return b.nonzero(n[0]);
  Value* if_true = n.get_promoted_input(1, b);
  return b.select(b.cast(n[0], DType::boolean), if_true, n.get_promoted_input(2, b));
}

Importers get_function_importers() {
  using std::numbers::ln10, std::numbers::ln2, std::numbers::pi;
  const Importer identity = [](N n, Builder& b) { return n.get_promoted_input(0, b); };
  return {
      {"abs", make_unary_importer(Unary::kAbs)},
      {"neg", make_unary_importer(Unary::kNeg)},
      {"sign", make_unary_importer(Unary::kSign)},
      {"sgn", make_unary_importer(Unary::kSign)},
      {"floor", make_rounding_importer(Unary::kFloor)},
      {"ceil", make_rounding_importer(Unary::kCeil)},
      {"round", import_round},
      {"trunc", import_trunc},
      {"frac", wrap_unary_builder([](Builder& b, Value* x) { return b.sub(x, build_trunc(b, x)); })},
      {"reciprocal", wrap_unary_builder([](Builder& b, Value* x) { return b.div(1, x); })},
      {"square", wrap_unary_builder([](Builder& b, Value* x) { return b.mul(x, x); })},
      {"sqrt", make_unary_importer(Unary::kSqrt)},
      {"rsqrt", make_unary_importer(Unary::kRsqrt)},
      {"exp", make_unary_importer(Unary::kExp)},
      {"exp2", wrap_unary_builder([](Builder& b, Value* x) { return b.binary(Binary::kPow, 2, x); })},
      {"expm1", wrap_unary_builder(tensorferry::build_expm1)},
      {"log", make_unary_importer(Unary::kLog)},
      {"log2", wrap_unary_builder([](Builder& b, Value* x) { return b.div(b.unary(Unary::kLog, x), ln2); })},
      {"log10", wrap_unary_builder([](Builder& b, Value* x) { return b.div(b.unary(Unary::kLog, x), ln10); })},
      {"log1p", wrap_unary_builder(tensorferry::build_log1p)},
      {"logit", import_logit},
      {"sin", make_unary_importer(Unary::kSin)},
      {"cos", make_unary_importer(Unary::kCos)},
      {"tan", make_unary_importer(Unary::kTan)},
      {"asin", make_unary_importer(Unary::kAsin)},
      {"acos", make_unary_importer(Unary::kAcos)},
      {"atan", make_unary_importer(Unary::kAtan)},
      {"sinh", make_unary_importer(Unary::kSinh)},
      {"cosh", make_unary_importer(Unary::kCosh)},
      {"tanh", make_unary_importer(Unary::kTanh)},
      {"asinh", make_unary_importer(Unary::kAsinh)},
      {"acosh", make_unary_importer(Unary::kAcosh)},
      {"atanh", make_unary_importer(Unary::kAtanh)},
      {"sigmoid", make_unary_importer(Unary::kSigmoid)},
      {"erf", make_unary_importer(Unary::kErf)},
      {"erfc", wrap_unary_builder(tensorferry::build_erfc)},
      {"deg2rad", make_scaled_importer(pi / 180, identity)},
      {"rad2deg", make_scaled_importer(180 / pi, identity)},
      {"nan_to_num", import_nan_to_num},
      {"isnan", make_float_predicate_importer(build_is_nan)},
      {"isinf", make_float_predicate_importer(build_is_inf)},
      {"isfinite", make_float_predicate_importer(build_is_finite, true)},
      {"isposinf", make_float_predicate_importer([](Builder& b, Value* x) { return b.equal(x, INFINITY); })},
      {"isneginf", make_float_predicate_importer([](Builder& b, Value* x) { return b.equal(x, -INFINITY); })},
      {"torch.sym_float", identity},
      {"operator.pos", identity},
  };
}

Importers get_operator_importers() {
  return {
      {"add", make_add_importer(Binary::kAdd)},
      {"sub", make_add_importer(Binary::kSub)},
      {"rsub", make_add_importer(Binary::kSub, 1)},
      {"mul", make_binary_importer(Binary::kMul)},
      {"div", import_div},
      {"floor_divide", make_binary_importer(Binary::kFloorDiv)},
      {"remainder", make_binary_importer(Binary::kFloorMod)},
      {"fmod", wrap_binary_builder(build_truncated_mod)},
      {"pow", wrap_binary_builder(build_power)},
      {"atan2", make_binary_importer(Binary::kAtan2)},
      {"maximum", make_binary_importer(Binary::kMax)},
      {"minimum", make_binary_importer(Binary::kMin)},
      {"hypot", wrap_binary_builder([](Builder& b, Value* x, Value* y) {
         return b.unary(Unary::kSqrt, b.add(b.mul(x, x), b.mul(y, y)));
       })},
      {"logaddexp", wrap_binary_builder(build_log_add_exp)},
      {"xlogy", wrap_binary_builder([](Builder& b, Value* x, Value* y) {
         return b.select(b.equal(x, 0), 0, b.mul(x, b.unary(Unary::kLog, y)));
       })},
      {"lerp", import_lerp},
      {"addcmul", make_addc_importer(Binary::kMul)},
      {"addcdiv", make_addc_importer(Binary::kDiv)},
      {"clamp", import_clamp},
      {"clamp_min", import_clamp},
      {"clamp_max", import_clamp},

      {"eq", make_comparison_importer(Binary::kEqual)},
      {"ne", import_not_equal},
      {"lt", make_comparison_importer(Binary::kLess)},
      {"le", make_comparison_importer(Binary::kLessEqual)},
      {"gt", make_comparison_importer(Binary::kLess, 1)},
      {"ge", make_comparison_importer(Binary::kLessEqual, 1)},
      {"isclose", import_isclose},
      {"where", import_where},
      {"masked_fill", [](N n, Builder& b) { return b.select(n[1], n.get_promoted_input(2, b), n[0]); }},

      {"logical_not", import_not},
      {"logical_and", make_logical_importer(BitwiseKind::kAnd)},
      {"logical_or", make_logical_importer(BitwiseKind::kOr)},
      {"logical_xor", make_logical_importer(BitwiseKind::kXor)},
      {"bitwise_not", wrap_unary_builder(build_bitwise_not)},
      {"bitwise_and", make_bitwise_importer(BitwiseKind::kAnd)},
      {"bitwise_or", make_bitwise_importer(BitwiseKind::kOr)},
      {"bitwise_xor", make_bitwise_importer(BitwiseKind::kXor)},
      {"bitwise_left_shift", wrap_binary_builder(build_shift_left)},
      {"bitwise_right_shift", wrap_binary_builder(build_shift_right)},
  };
}

// clang-format off
constexpr std::pair<std::string_view, std::string_view> kAliases[]{
    {"absolute", "abs"}, {"negative", "neg"}, {"fix", "trunc"}, {"clip", "clamp"},
    {"arcsin", "asin"}, {"arccos", "acos"}, {"arctan", "atan"}, {"arctan2", "atan2"},
    {"subtract", "sub"}, {"multiply", "mul"}, {"divide", "div"}, {"true_divide", "div"},
    {"not_equal", "ne"}, {"less", "lt"}, {"less_equal", "le"}, {"greater", "gt"}, {"greater_equal", "ge"},
    {"special_erf", "erf"}, {"special_expit", "sigmoid"}, {"special_logit", "logit"},
    {"__and__", "bitwise_and"}, {"__or__", "bitwise_or"}, {"__xor__", "bitwise_xor"},
    {"__lshift__", "bitwise_left_shift"}, {"__rshift__", "bitwise_right_shift"},
    // Python operators on symbolic scalars.
    {"operator.add", "add"}, {"operator.sub", "sub"}, {"operator.mul", "mul"}, {"operator.truediv", "div"},
    {"operator.floordiv", "floor_divide"}, {"operator.mod", "remainder"}, {"operator.pow", "pow"},
    {"operator.neg", "neg"}, {"operator.abs", "abs"}, {"operator.and_", "bitwise_and"}, {"operator.or_", "bitwise_or"},
    {"operator.lshift", "bitwise_left_shift"}, {"operator.rshift", "bitwise_right_shift"},
    {"operator.eq", "eq"}, {"operator.ne", "ne"}, {"operator.lt", "lt"}, {"operator.le", "le"},
    {"operator.gt", "gt"}, {"operator.ge", "ge"},
    {"math.trunc", "trunc"},
    {"torch.sym_int", "trunc"}, {"torch.sym_not", "logical_not"}, {"torch.sym_ite", "where"},
    {"torch.sym_max", "maximum"}, {"torch.sym_min", "minimum"}, {"torch._sym_sqrt", "sqrt"},
};
// clang-format on

}  // namespace

Importers get_math_importers() {
  Importers importers = get_function_importers();
  importers.merge(get_operator_importers());
  for (const auto& [alias, op] : kAliases) importers.emplace(alias, importers.at(op));
  return importers;
}

}  // namespace tensorferry::pt2
