// Decompositions of split, scatter and indexing ops. Indices are non-negative unless stated; axes may be negative.
#pragma once

#include "ops/indexing.h"
#include "rewrite/builder.h"

namespace tensorferry {

// Split into `count` equal slices; into slices with the axis removed; or by `lengths`, where -1 is the remainder.
Values build_even_split(Builder& b, Value* x, int64_t axis, int64_t count);
Values build_unstack(Builder& b, Value* x, int64_t axis, int64_t count);
Values build_split_by_lengths(Builder& b, Value* x, int64_t axis, Shape lengths, Value* lengths_operand);
// Computes the broadcast of two shape vectors.
Value* build_broadcast_shape(Builder& b, Value* lhs, Value* rhs);
// Like Builder::select, but a rank-1 `condition` selects along axis 0.
Value* build_row_select(Builder& b, Value* condition, Value* if_true, Value* if_false);
// `depth`, `on` and `off` have one element. An index that is negative or out of range produces only `off`.
Value* build_one_hot(Builder& b, Value* indices, Value* depth, Value* on, Value* off, int64_t axis);
// The scatter counterparts of GatherND and GatherElements.
Value* build_scatter_nd(Builder& b, Scatter::Kind kind, Value* x, Value* indices, Value* updates);
Value* build_scatter_elements(Builder& b, Scatter::Kind kind, Value* x, Value* indices, Value* updates, int64_t axis);
// A tensor of `shape` with `values` at the coordinates in the rows of `indices`, and `fill` elsewhere.
Value* build_sparse_to_dense(Builder& b, Value* indices, Value* shape, Value* values, Value* fill);
// Reduces the rows of `x` by segment id into `count` rows, and drops rows with a negative id. An empty segment is 0,
// 1 for a product, or the highest or lowest finite value for a minimum or a maximum.
Value* build_segment_reduce(Builder& b, Scatter::Kind kind, Value* x, Value* ids, Value* count);
// Returns the unique elements of a vector in order of first occurrence, the int32 inverse indices, and the counts.
Values build_unique(Builder& b, Value* x);
// For each element, the int32 count of the ascending `boundaries` that are less than or equal to it.
Value* build_bucketize(Builder& b, Value* x, const std::vector<double>& boundaries);
// Reverses the first `lengths` steps of each sequence.
Value* build_reverse_sequence(Builder& b, Value* x, Value* lengths, int64_t time_axis, int64_t batch_axis);
// A matrix whose elements are column index - row index.
Value* build_diagonal_offsets(Builder& b, const Dim& rows, const Dim& columns, const Values& like);
// Zeroes the matrix elements whose column - row is outside [lowest, highest]. Either bound may be null.
Value* build_band_part(Builder& b, Value* x, Value* lowest, Value* highest);
// `shift` has one element, which may be negative.
Value* build_roll(Builder& b, Value* x, Value* shift, int64_t axis);
// A cumulative sum, product, minimum or maximum along a static dimension, in O(log n) ops.
Value* build_cumulative_reduce(Builder& b, Reduce::Kind kind, Value* x, int64_t axis, bool exclusive, bool reverse);

}  // namespace tensorferry
