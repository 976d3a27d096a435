#include "decompositions/numpy.h"

#include <algorithm>

#include "ops/ops.h"
#include "support/error.h"

namespace tensorferry {

DType promote_types(DType a, DType b) {
  if (a == DType::none || b == DType::none || is_float(a) != is_float(b)) return std::max(a, b);
  for (const DType dtype : {a, b, DType::i16, DType::i32}) {
    if (can_cast_losslessly(dtype, a) && can_cast_losslessly(dtype, b)) return dtype;
  }
  return is_float(a) ? DType::f32 : DType::i64;
}

Ints make_reverse_permutation(int64_t rank) {
  Ints permutation = iota(rank);
  std::ranges::reverse(permutation);
  return permutation;
}

Ints make_swap_permutation(int64_t rank, int64_t first, int64_t second) {
  Ints permutation = iota(rank);
  if (rank > 1) std::swap(permutation[normalize_axis(first, rank)], permutation[normalize_axis(second, rank)]);
  return permutation;
}

Ints make_moveaxis_permutation(int64_t rank, const Ints& from, const Ints& to) {
  const auto complete_permutation = [&](const Ints& axes) {
    const Ints first = normalize_axes(axes, rank);
    return concat_vectors(first, get_complement_axes(first, rank));
  };
  if (from.size() != to.size() || !is_permutation(complete_permutation(from)) ||
      !is_permutation(complete_permutation(to)))
    fail(kInvalidAttribute, "the source axes {} and destination axes {} must be unique and equal in number",
         to_string(from), to_string(to));
  return select_elements(complete_permutation(from), invert_permutation(complete_permutation(to)));
}

Value* build_flip(Builder& b, Value* x, const Ints& axes) {
  for (const int64_t axis : axes) x = b.reverse(x, axis);
  return x;
}

Value* build_tile(Builder& b, Value* x, Value* counts) {
  const int64_t length = counts->size().value();
  require(length <= ValueInfo::kMaxSymbolicElements, kLimitExceeded, "'repeats' has {} elements; the maximum is {}",
          length, ValueInfo::kMaxSymbolicElements);
  x = b.expand_rank(x, std::max(x->rank(), length));
  return b.apply(Tile{iota(x->rank() - length, x->rank())}, {x, counts});
}

Value* build_repeat_interleave(Builder& b, Value* x, int64_t axis, Value* count) {
  axis = normalize_axis(axis, x->rank());
  Value* copies = b.apply(Tile{{axis + 1}}, {b.unsqueeze(x, {axis + 1}), count});
  Shape shape = x->shape;
  shape[axis] = shape[axis] * copies->dim(axis + 1);
  return b.reshape(copies, shape);
}

Value* build_variance(Builder& b, Value* x, const Ints& axes, bool keep_axes) {
  Value* deviation = b.sub(x, b.reduce(Reduce::kMean, x, axes));
  return b.reduce(Reduce::kMean, b.mul(deviation, deviation), axes, keep_axes);
}

Value* apply_over_batch_axes(Builder& b, Value* x, int64_t count, const std::function<Value*(Value*)>& apply) {
  if (count < 0 || count > x->rank()) fail(kInvalidOperand, "the rank of {} is too low for this op", format_type(*x));
  if (count == 1) return apply(x);
  const Shape batch = slice_vector(x->shape, 0, count);
  Value* y = apply(b.reshape(x, concat_vectors({product(batch)}, drop_front(x->shape, count))));
  return b.reshape(y, concat_vectors(batch, drop_front(y->shape, 1)), {x});
}

}  // namespace tensorferry
