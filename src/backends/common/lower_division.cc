// Floor division and the floored remainder. Float results are exact, so 1.0 // 0.1 is 9 although 1.0 / 0.1 rounds
// to 10.
#include <algorithm>

#include "backends/common/lowerings.h"
#include "decompositions/math.h"

namespace tensorferry {
namespace {

// Each step removes 23 bits of the quotient.
constexpr int kReductionSteps = 2;

bool is_abs_or_non_negative_constant(const Value* x) {
  while (x->producer && x->producer->op.traits().is_data_movement && !x->get_defining_op<Concat>())
    x = x->producer->operand(0);
  if (x->constant)
    return std::ranges::none_of(x->constant.to_double_vector(), [](double element) { return element < 0; });
  return x->get_defining_op<Unary>() && x->get_defining_op<Unary>()->kind == Unary::kAbs;
}

// Whether a truncated remainder is nonzero and differs in sign from the divisor.
Value* build_sign_mismatch(Value* remainder, Value* divisor, Builder& b) {
  return b.less(b.mul(remainder, b.select(b.less(divisor, 0), b.scalar(divisor->dtype, -1), 1)), 0);
}

// Veltkamp's split of a float32 into two halves whose products are exact.
std::pair<Value*, Value*> split_significand(Value* x, Builder& b) {
  Value* scaled = b.mul(x, 4097);
  Value* high = b.sub(scaled, b.sub(scaled, x));
  return {high, b.sub(x, high)};
}

// fmod of non-negative operands. Dekker's product recovers the rounding error of quotient * y.
Value* emulate_fmod(Value* x, Value* y, Builder& b) {
  const auto [y_high, y_low] = split_significand(y, b);
  Value* remainder = x;
  for (int step = 0; step < kReductionSteps; ++step) {
    Value* quotient = b.unary(Unary::kFloor, b.div(remainder, y));
    const auto [high, low] = split_significand(quotient, b);
    Value* product = b.mul(quotient, y);
    Value* error = b.sub(b.mul(high, y_high), product);
    for (Value* term : {b.mul(high, y_low), b.mul(low, y_high), b.mul(low, y_low)}) error = b.add(error, term);
    remainder = b.sub(b.sub(remainder, product), error);
  }
  remainder = b.select(b.less(remainder, 0), b.add(remainder, y), remainder);
  return b.select(b.less(x, y), x, remainder);
}

}  // namespace

bool has_non_negative_operands(Match<Binary> op) {
  return std::ranges::all_of(op.operands(), is_abs_or_non_negative_constant);
}

Value* decompose_floor_div(Match<Binary> op, Builder& b) {
  if (!is_float(op[0]->dtype)) {
    Value* quotient = b.div(op[0], op[1]);
    Value* remainder = b.sub(op[0], b.mul(quotient, op[1]));
    return b.select(build_sign_mismatch(remainder, op[1], b), b.sub(quotient, 1), quotient);
  }
  Value* x = upcast_to_float32(b, op[0]);
  Value* y = upcast_to_float32(b, op[1]);
  Value* remainder = build_truncated_mod(b, x, y);
  Value* quotient = b.div(b.sub(x, remainder), y);
  quotient = b.select(build_sign_mismatch(remainder, y, b), b.sub(quotient, 1), quotient);
  Value* floor = b.unary(Unary::kFloor, quotient);
  quotient = b.select(b.less(0.5, b.sub(quotient, floor)), b.add(floor, 1), floor);
  if (y->get_splat_value().value_or(0) == 0) quotient = b.select(b.equal(y, 0), b.div(x, y), quotient);
  return b.cast(quotient, op[0]->dtype);
}

Value* decompose_floor_mod(Match<Binary> op, Builder& b) {
  Value* x = op[0];
  Value* y = op[1];
  if (!is_float(x->dtype)) return b.sub(x, b.mul(decompose_floor_div(op, b), y));
  // Scaling by a power of two does not round.
  if (int exponent = 0; std::frexp(y->get_splat_value().value_or(0), &exponent) == 0.5 && exponent > 0)
    return b.sub(x, b.mul(b.unary(Unary::kFloor, b.div(x, y)), y));
  if (has_non_negative_operands(op))
    return b.cast(emulate_fmod(upcast_to_float32(b, x), upcast_to_float32(b, y), b), x->dtype);
  Value* remainder = build_truncated_mod(b, x, y);
  return b.select(build_sign_mismatch(remainder, y, b), b.add(remainder, y), remainder);
}

}  // namespace tensorferry
