#include "decompositions/arrays.h"

#include <algorithm>
#include <array>
#include <cfloat>
#include <cmath>

#include "ops/shape.h"
#include "support/error.h"

namespace tensorferry {
namespace {

constexpr int64_t kMaxSplitCount = 1 << 16;
constexpr double kMaxFloat16 = 65504;

Value* to_int32_scalar(Builder& b, Value* x) { return b.cast(b.reshape(x, {}), DType::i32); }

void check_split_count(int64_t count) {
  require(count >= 0 && count <= kMaxSplitCount, kLimitExceeded, "the split count is {}; expected 0 to {}", count,
          kMaxSplitCount);
}

double get_empty_segment_value(Scatter::Kind kind, DType dtype) {
  const double max_finite = dtype == DType::f16 ? kMaxFloat16 : FLT_MAX;
  if (kind == Scatter::kMin) return std::min(get_highest_value(dtype), max_finite);
  if (kind == Scatter::kMax) return std::max(get_lowest_value(dtype), -max_finite);
  return kind == Scatter::kMul ? 1 : 0;
}

}  // namespace

Values build_even_split(Builder& b, Value* x, int64_t axis, int64_t count) {
  check_split_count(count);
  return b.split(x, axis, Shape(count, floor_div(x->dim(axis), count)));
}

Values build_unstack(Builder& b, Value* x, int64_t axis, int64_t count) {
  check_split_count(count);
  Values parts = b.split(x, axis, Shape(count, 1));
  for (Value*& part : parts) part = b.squeeze(part, {axis});
  return parts;
}

Values build_split_by_lengths(Builder& b, Value* x, int64_t axis, Shape lengths, Value* lengths_operand) {
  Dim remainder = x->dim(axis);
  for (const Dim& length : lengths) remainder = length == -1 ? remainder : remainder - length;
  std::ranges::replace(lengths, Dim(-1), remainder);
  return b.split(x, axis, lengths, lengths_operand);
}

Value* build_broadcast_shape(Builder& b, Value* lhs, Value* rhs) {
  const Dim rank = max(lhs->size(), rhs->size());
  const auto pad_to_rank = [&](Value* shape) { return b.pad(shape, {0}, {rank - shape->size()}, {0}, 1); };
  return b.select(b.equal(pad_to_rank(lhs), 1), pad_to_rank(rhs), pad_to_rank(lhs));
}

Value* build_row_select(Builder& b, Value* condition, Value* if_true, Value* if_false) {
  const bool by_rows = condition->rank() == 1 && if_true->rank() > 1;
  return b.select(by_rows ? b.reshape_to_axis(condition, 0, if_true->rank()) : condition, if_true, if_false);
}

Value* build_one_hot(Builder& b, Value* indices, Value* depth, Value* on, Value* off, int64_t axis) {
  if (!is_index(indices->dtype)) indices = b.cast(indices, DType::i32);
  Value* classes = b.reshape_to_axis(b.cast(b.apply(Iota{}, {to_int32_scalar(b, depth)}), indices->dtype), axis,
                                     indices->rank() + 1);
  return b.select(b.equal(b.unsqueeze(indices, {axis}), classes), b.reshape(on, {}), b.reshape(off, {}));
}

Value* build_scatter_nd(Builder& b, Scatter::Kind kind, Value* x, Value* indices, Value* updates) {
  const int64_t depth = indices->dim(-1).value();
  if (depth < 1 || depth > x->rank())
    fail(kInvalidOperand, "the last dimension of the indices {} must be from 1 to the rank of {}",
         format_type(*indices), format_type(*x));
  const Shape indexed_shape = slice_vector(x->shape, 0, depth);
  const Shape row = drop_front(x->shape, depth);
  Value* flat_indices = b.flatten(b.compute_linear_indices(indices, indexed_shape, {x}));
  Value* rows = b.reshape(updates, concat_vectors({flat_indices->size()}, row), {flat_indices, x});
  return b.reshape(
      b.apply(Scatter{kind}, {b.reshape(x, concat_vectors({product(indexed_shape)}, row)), flat_indices, rows}),
      x->shape, {x});
}

Value* build_scatter_elements(Builder& b, Scatter::Kind kind, Value* x, Value* indices, Value* updates, int64_t axis) {
  Value* flat_indices = b.flatten(b.compute_linear_indices_along_axis(x, indices, axis));
  return b.reshape(b.apply(Scatter{kind}, {b.flatten(x), flat_indices, b.flatten(updates)}), x->shape, {x});
}

Value* build_sparse_to_dense(Builder& b, Value* indices, Value* shape, Value* values, Value* fill) {
  if (indices->rank() != 2) indices = b.reshape_to_axis(indices, 0, 2);
  return build_scatter_nd(b, Scatter::kReplace, b.apply(Broadcast{}, {b.reshape(fill, {}), shape}), indices,
                          b.broadcast(values, {indices->dim(0)}, {indices}));
}

// Rows with a negative id are scattered into an extra last row, which is then sliced off.
Value* build_segment_reduce(Builder& b, Scatter::Kind kind, Value* x, Value* ids, Value* count) {
  require(ids->rank() <= x->rank(), kInvalidOperand,
          "the segment ids have rank {}; expected at most {}, the rank of the data", ids->rank(), x->rank());
  const Shape row = drop_front(x->shape, ids->rank());
  count = b.flatten(to_int32_scalar(b, count));
  ids = b.flatten(b.cast(ids, DType::i32));
  Value* empty = b.scalar(x->dtype, get_empty_segment_value(kind, x->dtype));
  Value* start = b.apply(Broadcast{}, {empty, b.concat({b.add(count, 1), b.materialize_shape(row, {x})}, 0)});
  Value* rows = b.reshape(x, concat_vectors({ids->size()}, row), {ids});
  return b.slice(b.apply(Scatter{kind}, {start, b.select(b.less(ids, 0), count, ids), rows}), 0, 0, -1);
}

// Compares all pairs of elements, so the cost is quadratic.
Values build_unique(Builder& b, Value* x) {
  Value* indices = b.iota(x->dim(0), {x});
  Value* is_equal = b.equal(b.unsqueeze(x, {1}), x);
  Value* first = b.reduce(Reduce::kMin, b.select(is_equal, indices, b.unsqueeze(indices, {1})), {1}, false);
  Value* is_first = b.equal(first, indices);
  Value* unique_indices = b.nonzero(is_first)[0];
  Value* unique_ranks = b.apply(CumSum{0, true}, {b.cast(is_first, DType::i32)});
  Value* counts = b.max(b.reduce(Reduce::kSum, b.cast(is_equal, DType::i32), {1}, false), 1);
  return {b.gather(x, unique_indices), b.gather(unique_ranks, first), b.gather(counts, unique_indices)};
}

// NaN compares less than no boundary, so it falls into the last bucket.
Value* build_bucketize(Builder& b, Value* x, const std::vector<double>& boundaries) {
  x = b.unsqueeze(is_float(x->dtype) ? x : b.cast(x, DType::f32), {-1});
  Value* is_at_or_above = b.negate(b.less(x, b.constant(Tensor::from_doubles(boundaries, x->dtype))));
  return b.reduce(Reduce::kSum, b.cast(is_at_or_above, DType::i32), {-1}, false);
}

Value* build_reverse_sequence(Builder& b, Value* x, Value* lengths, int64_t time_axis, int64_t batch_axis) {
  const Ints leading = normalize_axes({batch_axis, time_axis}, x->rank());
  const Ints permutation = concat_vectors(leading, get_complement_axes(leading, x->rank()));
  Value* steps = b.iota(x->dim(time_axis), {x});
  Value* ends = b.reshape_to_axis(b.cast(lengths, DType::i32), 0, 2);
  Value* sources = b.select(b.less(steps, ends), b.sub(b.sub(ends, 1), steps), steps);
  return b.transpose(b.gather_nd(b.transpose(x, permutation), b.unsqueeze(sources, {-1}), 1),
                     invert_permutation(permutation));
}

Value* build_diagonal_offsets(Builder& b, const Dim& rows, const Dim& columns, const Values& like) {
  return b.sub(b.iota(columns, like), b.reshape_to_axis(b.iota(rows, like), 0, 2));
}

Value* build_band_part(Builder& b, Value* x, Value* lowest, Value* highest) {
  Value* diagonal = build_diagonal_offsets(b, x->dim(-2), x->dim(-1), {x});
  Value* is_in_band = b.scalar(DType::boolean, 1);
  if (lowest) is_in_band = b.less_equal(to_int32_scalar(b, lowest), diagonal);
  if (highest) is_in_band = b.logical_and(b.less_equal(diagonal, to_int32_scalar(b, highest)), is_in_band);
  return b.select(is_in_band, x, 0);
}

Value* build_roll(Builder& b, Value* x, Value* shift, int64_t axis) {
  const Dim length = x->dim(axis);
  if (length == 0) return x;
  Value* split_index =
      b.binary(Binary::kFloorMod, b.negate(to_int32_scalar(b, shift)), b.materialize_axis_dim(x, axis));
  if (!split_index->constant)
    return b.gather(
        x, b.binary(Binary::kFloorMod, b.add(b.iota(length, {x}), split_index), b.materialize_axis_dim(x, axis)), axis);
  return b.concat(
      {b.slice(x, axis, split_index->constant.to_int(), length), b.slice(x, axis, 0, split_index->constant.to_int())},
      axis);
}

Value* build_cumulative_reduce(Builder& b, Reduce::Kind kind, Value* x, int64_t axis, bool exclusive, bool reverse) {
  const int64_t length = x->dim(axis).value();
  const double identity = Reduce{kind}.get_identity(x->dtype);
  const auto shift_input = [&](int64_t distance) {
    return reverse ? b.pad(b.slice(x, axis, distance, length), {axis}, {0}, {distance}, identity)
                   : b.pad(b.slice(x, axis, 0, length - distance), {axis}, {distance}, {0}, identity);
  };
  constexpr std::array kSteps{Binary::kAdd, Binary::kAdd, Binary::kMul, Binary::kMin, Binary::kMax};
  if (exclusive && length > 0) x = shift_input(1);
  for (int64_t distance = 1; distance < length; distance *= 2) x = b.binary(kSteps[kind], x, shift_input(distance));
  return x;
}

}  // namespace tensorferry
