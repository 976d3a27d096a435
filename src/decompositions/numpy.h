// NumPy semantics that the PyTorch and Keras frontends share. Axes may be negative.
#pragma once

#include "rewrite/builder.h"

namespace tensorferry {

// Returns the narrowest dtype that represents both. Any float is considered to represent any integer.
DType promote_types(DType a, DType b);

// Permutations for a transpose.
Ints make_reverse_permutation(int64_t rank);
Ints make_swap_permutation(int64_t rank, int64_t first, int64_t second);
Ints make_moveaxis_permutation(int64_t rank, const Ints& from, const Ints& to);

Value* build_flip(Builder& b, Value* x, const Ints& axes);
// `counts` applies to the last axes. If it is longer than the rank, leading axes are inserted.
Value* build_tile(Builder& b, Value* x, Value* counts);
// `count` is a vector of one element.
Value* build_repeat_interleave(Builder& b, Value* x, int64_t axis, Value* count);
Value* build_variance(Builder& b, Value* x, const Ints& axes, bool keep_axes);
// Calls `apply` with the first `count` axes flattened into one batch axis. `count` may be 0.
Value* apply_over_batch_axes(Builder& b, Value* x, int64_t count, const std::function<Value*(Value*)>& apply);

}  // namespace tensorferry
