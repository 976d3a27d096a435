// Decompositions of elementwise math. A decomposition expresses a source format's op with IR ops.
#pragma once

#include "rewrite/builder.h"

namespace tensorferry {

// Casts to float32, unless `x` is float64.
Value* upcast_to_float32(Builder& b, Value* x);
Value* build_sum(Builder& b, const Values& terms);
// Only between integers of the same width; no target can bitcast a float.
Value* build_bitcast(Builder& b, Value* x, DType to);
Value* build_log1p(Builder& b, Value* x);
Value* build_expm1(Builder& b, Value* x);
Value* build_erfc(Builder& b, Value* x);
Value* build_is_nan(Builder& b, Value* x);
Value* build_is_inf(Builder& b, Value* x);
Value* build_is_finite(Builder& b, Value* x);
// Rounds toward zero.
Value* build_trunc(Builder& b, Value* x);
// The remainder with the sign of `x`.
Value* build_truncated_mod(Builder& b, Value* x, Value* y);

Value* build_elu(Builder& b, Value* x, double alpha);
Value* build_selu(Builder& b, Value* x, double alpha = 1.6732632423543772, double gamma = 1.0507009873554805);
Value* build_softsign(Builder& b, Value* x);
Value* build_swish(Builder& b, Value* x);
Value* build_mish(Builder& b, Value* x);
Value* build_log_sigmoid(Builder& b, Value* x);
Value* build_log_sum_exp(Builder& b, Value* x, const Ints& axes, bool keep_axes);

// The low `width` two's complement bits of an int32 or int64, as 0 or 1 along a new last axis. Excludes the sign bit.
Value* build_unpack_bits(Builder& b, Value* x, int64_t width);
// On booleans these are the logical ops.
enum class BitwiseKind { kAnd, kOr, kXor };
Value* build_bitwise(Builder& b, BitwiseKind kind, Value* x, Value* y);
Value* build_bitwise_not(Builder& b, Value* x);
// `amounts` must be less than the bit width of the dtype.
Value* build_shift_left(Builder& b, Value* x, Value* amounts);
Value* build_shift_right(Builder& b, Value* x, Value* amounts);

}  // namespace tensorferry
