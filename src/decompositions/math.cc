#include "decompositions/math.h"

#include "support/error.h"

namespace tensorferry {
namespace {

// Casts `x` to int32 or int64, whichever represents all of its values.
Value* upcast_to_signed(Builder& b, Value* x) {
  require(is_integer(x->dtype) && x->dtype != DType::u64, kUnsupportedType, "bitwise ops on {} are not supported",
          get_dtype_name(x->dtype));
  return b.cast(x, can_cast_losslessly(DType::i32, x->dtype) ? DType::i32 : DType::i64);
}

// 1, 2, 4 and so on. At the full width of `dtype`, the last element wraps to the sign bit.
Value* build_powers_of_two(Builder& b, int64_t count, DType dtype) {
  Ints powers;
  for (int64_t bit = 0; bit < count; ++bit) powers.push_back(static_cast<int64_t>(uint64_t{1} << bit));
  return b.constant(Tensor::from_ints(powers, DType::i64).cast(dtype));
}

// Truncates to the low bits explicitly, because runtimes disagree on narrowing integer casts.
Value* build_wrapping_cast(Builder& b, Value* x, DType dtype) {
  if (x->dtype == dtype) return x;
  const double low = get_lowest_value(dtype);
  return b.cast(b.add(b.binary(Binary::kFloorMod, b.sub(x, low), get_highest_value(dtype) - low + 1), low), dtype);
}

// ONNX Runtime sums int64 in float64, so each 32-bit half is summed separately to stay exact.
Value* build_bit_sum(Builder& b, Value* bit_values) {
  const auto sum = [&](int64_t begin, int64_t end) {
    return b.reduce(Reduce::kSum, b.slice(bit_values, -1, begin, end), {-1}, false);
  };
  const int64_t width = bit_values->dim(-1).value();
  return width <= 32 ? sum(0, width) : b.add(sum(0, 32), sum(32, width));
}

// LiteRT's LOG maps infinity and NaN to finite values, so they bypass it.
Value* build_safe_log(Builder& b, Value* x) { return b.select(b.less(x, INFINITY), b.unary(Unary::kLog, x), x); }

}  // namespace

Value* upcast_to_float32(Builder& b, Value* x) { return x->dtype == DType::f64 ? x : b.cast(x, DType::f32); }

Value* build_sum(Builder& b, const Values& terms) {
  require(!terms.empty(), kInvalidOperand, "a sum has no operands");
  Value* sum = terms[0];
  for (Value* term : drop_front(terms, 1)) sum = b.add(sum, term);
  return sum;
}

Value* build_bitcast(Builder& b, Value* x, DType to) {
  if (to != x->dtype && !(is_integer(to) && is_integer(x->dtype) && get_element_size(to) == get_element_size(x->dtype)))
    fail(kUnsupportedFeature, "a bitcast from {} to {} is not supported", get_dtype_name(x->dtype), get_dtype_name(to));
  return b.cast(x, to);
}

// Multiplying by x / ((1 + x) - 1) cancels the rounding error of 1 + x.
Value* build_log1p(Builder& b, Value* x) {
  Value* sum = b.add(x, 1);
  Value* logarithm = build_safe_log(b, sum);
  Value* near_zero = b.select(b.equal(sum, 1), x, b.mul(logarithm, b.div(x, b.sub(sum, 1))));
  return b.select(b.less(x, 1), near_zero, logarithm);
}

Value* build_expm1(Builder& b, Value* x) {
  return b.mul(b.unary(Unary::kTanh, b.mul(x, 0.5)), b.add(b.unary(Unary::kExp, x), 1));
}
Value* build_erfc(Builder& b, Value* x) { return b.sub(1, b.unary(Unary::kErf, x)); }
Value* build_is_nan(Builder& b, Value* x) { return b.negate(b.equal(x, x)); }
Value* build_is_inf(Builder& b, Value* x) { return b.equal(b.unary(Unary::kAbs, x), INFINITY); }
Value* build_is_finite(Builder& b, Value* x) { return b.less(b.unary(Unary::kAbs, x), INFINITY); }

Value* build_trunc(Builder& b, Value* x) {
  return is_float(x->dtype) ? b.select(b.less(x, 0), b.unary(Unary::kCeil, x), b.unary(Unary::kFloor, x)) : x;
}

Value* build_truncated_mod(Builder& b, Value* x, Value* y) {
  if (!is_float(x->dtype)) return b.sub(x, b.mul(b.div(x, y), y));
  Value* remainder = b.binary(Binary::kFloorMod, b.unary(Unary::kAbs, x), b.unary(Unary::kAbs, y));
  return b.mul(remainder, b.select(b.less(x, 0), b.scalar(x->dtype, -1), 1));
}

Value* build_elu(Builder& b, Value* x, double alpha) {
  Value* unit_elu = b.unary(Unary::kElu, x);
  return alpha == 1 ? unit_elu : b.binary(Binary::kPrelu, unit_elu, alpha);
}

Value* build_selu(Builder& b, Value* x, double alpha, double gamma) { return b.mul(build_elu(b, x, alpha), gamma); }
Value* build_softsign(Builder& b, Value* x) { return b.div(x, b.add(b.unary(Unary::kAbs, x), 1)); }

Value* build_swish(Builder& b, Value* x) { return b.mul(x, b.unary(Unary::kSigmoid, x)); }

Value* build_mish(Builder& b, Value* x) { return b.mul(x, b.unary(Unary::kTanh, b.unary(Unary::kSoftplus, x))); }

Value* build_log_sigmoid(Builder& b, Value* x) { return b.negate(b.unary(Unary::kSoftplus, b.negate(x))); }

Value* build_log_sum_exp(Builder& b, Value* x, const Ints& axes, bool keep_axes) {
  Value* maximum = b.reduce(Reduce::kMax, x, axes);
  maximum = b.select(build_is_finite(b, maximum), maximum, 0);
  Value* sum = b.add(build_safe_log(b, b.reduce(Reduce::kSum, b.unary(Unary::kExp, b.sub(x, maximum)), axes)), maximum);
  return keep_axes ? sum : b.squeeze(sum, axes);
}

// Uses remainders, since LiteRT cannot divide int64. The bits of a negative x are the inverted bits of -1 - x.
Value* build_unpack_bits(Builder& b, Value* x, int64_t width) {
  x = b.unsqueeze(x, {-1});
  Value* negative = b.less(x, 0);
  Value* magnitude = b.select(negative, b.sub(-1, x), x);
  Value* powers = build_powers_of_two(b, width, x->dtype);
  Value* lower = b.binary(Binary::kFloorMod, magnitude, b.slice(powers, 0, 1, width));
  Value* bits = b.cast(b.less_equal(powers, b.concat({lower, magnitude}, -1)), x->dtype);
  return b.select(negative, b.sub(1, bits), bits);
}

Value* build_bitwise(Builder& b, BitwiseKind kind, Value* x, Value* y) {
  if (x->dtype == DType::boolean) {
    return kind == BitwiseKind::kXor ? b.negate(b.equal(x, y))
                                     : b.binary(kind == BitwiseKind::kAnd ? Binary::kAnd : Binary::kOr, x, y);
  }
  const DType dtype = x->dtype;
  const int64_t width = 8 * get_element_size(dtype) - (is_unsigned(dtype) ? 0 : 1);
  x = upcast_to_signed(b, x);
  y = upcast_to_signed(b, y);
  Value* common_bits = b.mul(b.mul(build_unpack_bits(b, x, width), build_unpack_bits(b, y, width)),
                             build_powers_of_two(b, width, x->dtype));
  Value* sign = b.select(b.logical_and(b.less(x, 0), b.less(y, 0)),
                         b.scalar(x->dtype, -std::ldexp(1, static_cast<int>(width))), 0);
  Value* conjunction = b.add(build_bit_sum(b, common_bits), sign);
  if (kind == BitwiseKind::kAnd) return b.cast(conjunction, dtype);
  return b.cast(b.add(b.sub(x, conjunction), kind == BitwiseKind::kOr ? y : b.sub(y, conjunction)), dtype);
}

Value* build_bitwise_not(Builder& b, Value* x) {
  if (x->dtype == DType::boolean) return b.negate(x);
  return b.cast(b.sub(is_unsigned(x->dtype) ? get_highest_value(x->dtype) : -1, upcast_to_signed(b, x)), x->dtype);
}

Value* build_shift_left(Builder& b, Value* x, Value* amounts) {
  Value* wide = upcast_to_signed(b, x);
  return build_wrapping_cast(b,
                             b.mul(wide, b.gather(build_powers_of_two(b, 8 * get_element_size(x->dtype), wide->dtype),
                                                  b.cast(amounts, DType::i32))),
                             x->dtype);
}

// The maximum shift leaves only the sign, and its divisor would overflow. int64 is shifted bit by bit.
Value* build_shift_right(Builder& b, Value* x, Value* amounts) {
  Value* wide = upcast_to_signed(b, x);
  const int64_t max_shift = 8 * get_element_size(wide->dtype) - 1;
  amounts = b.cast(amounts, DType::i32);
  if (wide->dtype == DType::i64) {
    Value* bit_indices = b.sub(b.iota(max_shift), b.unsqueeze(amounts, {-1}));
    Value* bit_values = b.select(b.less(bit_indices, 0), 0,
                                 b.gather(build_powers_of_two(b, max_shift, DType::i64), b.max(bit_indices, 0)));
    Value* negative = b.less(wide, 0);
    Value* bits = build_unpack_bits(b, b.select(negative, b.sub(-1, wide), wide), max_shift);
    Value* magnitude = build_bit_sum(b, b.mul(bits, bit_values));
    return b.cast(b.select(negative, b.sub(-1, magnitude), magnitude), x->dtype);
  }
  Value* quotient = b.binary(Binary::kFloorDiv, wide,
                             b.gather(build_powers_of_two(b, max_shift, wide->dtype), b.min(amounts, max_shift - 1)));
  return b.cast(b.select(b.less(amounts, max_shift), quotient, b.negate(b.cast(b.less(wide, 0), wide->dtype))),
                x->dtype);
}

}  // namespace tensorferry
