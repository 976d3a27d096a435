// Exact emulations of integer kernels that a runtime lacks.
#include <algorithm>

#include "analysis/value_ranges.h"
#include "backends/common/lowerings.h"

namespace tensorferry {
namespace {

// An exponent with more bits overflows int64 for every base but -1, 0 and 1.
constexpr int kExponentBits = 6;

bool fits_int32(const Value* x) { return get_exact_integer_range(DType::i32).contains(estimate_value_range(x)); }

// The division is exact once the remainder is subtracted. Each float32 estimate adds 22 bits of the quotient.
RewriteResult divide_by_float_estimates(Match<Binary> op, Builder& b) {
  Value* remainder = b.binary(Binary::kFloorMod, op[0], op[1]);
  Value* quotient = b.scalar(DType::i64, 0);
  for (int step = 0; step < 3; ++step) {
    Value* residual = b.cast(b.sub(b.sub(op[0], remainder), b.mul(quotient, op[1])), DType::f32);
    quotient = b.add(b.cast(b.unary(Unary::kRound, b.div(residual, b.cast(op[1], DType::f32))), DType::i64), quotient);
  }
  if (op->kind == Binary::kFloorDiv) return quotient;
  return b.select(b.logical_or(b.equal(remainder, 0), b.less(-1, quotient)), quotient, b.add(quotient, 1));
}

}  // namespace

RewriteResult lower_pow_by_squaring(Match<Binary> power, Builder& b) {
  const auto is_odd = [&](Value* x) { return b.less(b.mul(b.div(x, 2), 2), x); };
  Value* magnitude = b.unary(Unary::kAbs, power[1]);
  Value* exponent = b.min(magnitude, b.add(b.cast(is_odd(magnitude), magnitude->dtype), (1 << kExponentBits) - 2));
  Value* square = power[0];
  Value* result = b.scalar(square->dtype, 1);
  for (int bit = 0; bit < kExponentBits; ++bit, exponent = b.div(exponent, 2), square = b.mul(square, square)) {
    const auto constant_bit = is_odd(exponent)->get_splat_value();
    if (constant_bit != 0) result = b.mul(result, constant_bit ? square : b.select(is_odd(exponent), square, 1));
  }
  // A negative exponent gives a fraction, which truncates to 0.
  Value* is_inverse = b.less(power[1], 0);
  if (is_inverse->get_splat_value() != 0) {
    result = b.select(b.logical_and(is_inverse, b.less(1, b.unary(Unary::kAbs, power[0]))), 0, result);
  }
  return b.broadcast(result, power.result()->shape, power.operands());
}

RewriteResult lower_matmul_to_reduce(Match<MatMul> op, Builder& b) {
  return b.reduce(Reduce::kSum, b.mul(b.unsqueeze(op[0], {-1}), b.unsqueeze(op[1], {-3})), {-2}, false);
}

// Searches a mask of the extremum, since a cast of the input to float32 would merge integers above 2^24.
RewriteResult lower_arg_reduce_to_mask(Match<ArgReduce> arg, Builder& b) {
  Value* extremum = b.reduce(arg->kind == ArgReduce::kMax ? Reduce::kMax : Reduce::kMin, arg[0], {arg->axis});
  return b.apply(ArgReduce{ArgReduce::kMax, arg->axis, arg->index}, {b.cast(b.equal(arg[0], extremum), DType::f32)});
}

bool lacks_int64_kernel(Node& node) {
  const auto* binary = node.as<Binary>();
  const bool is_int32_only =
      node.as<ArgReduce>() || (binary && contains({Binary::kDiv, Binary::kFloorDiv, Binary::kPow}, binary->kind));
  return is_int32_only && get_data_dtype(node) == DType::i64;
}

RewriteResult emulate_int64_kernel(Node& node, Builder& b) {
  const Match<Binary> binary(&node);
  if (binary && binary->kind == Binary::kPow) return lower_pow_by_squaring(binary, b);
  if (std::ranges::all_of(node.operands(), fits_int32) && fits_int32(node.result()))
    return compute_in_dtype(node, b, DType::i32);
  return binary ? divide_by_float_estimates(binary, b) : lower_arg_reduce_to_mask(Match<ArgReduce>(&node), b);
}

}  // namespace tensorferry
