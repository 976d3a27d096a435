#include "ops/slicing.h"

#include <algorithm>

#include "support/error.h"
#include "support/strided.h"

namespace tensorferry {
namespace {

// Normalizes a slice bound to an index in [low, size + low].
Dim normalize_bound(const Dim& bound, const Dim& size, int64_t low) {
  if (bound.is_static() && bound.value() >= Slice::kMaxBound) return size + low;
  if (bound.is_static() && bound.value() <= -Slice::kMaxBound) return low;
  if (bound == size) return size + low;
  if (bound == 0 && low == 0) return 0;
  return make_select(make_greater_equal(bound, 0), min(bound, size + low), max(bound + size, low));
}

// Returns nullopt if the expression is too complex or not provably in [0, size], since a new symbol is more useful.
std::optional<Dim> infer_slice_length(const Dim& size, const Dim& begin, const Dim& end, int64_t step) {
  if (step == 0 || !depends_on_data({size, begin, end})) return Slice::compute_extent(size, begin, end, step).length;
  try {
    const Dim length = Slice::compute_extent(size, begin, end, step).length;
    if (!length.depends_on_data() || (is_provably_at_least(length, 0) && is_provably_at_least(size, length)))
      return length;
  } catch (const Error&) {
    // The expression exceeds the complexity limit.
  }
  return std::nullopt;
}

}  // namespace

ValueInfos Concat::infer_types(const InferContext& c) const {
  c.expect_axes({axis});
  Shape shape = c[0].shape;
  for (int64_t i = 1; i < c.count(); ++i) {
    c.expect_same_dtype(0, i);
    c.expect_rank(i, c[0].rank());
    for (int64_t k = 0; k < c[0].rank(); ++k) {
      const Dim& dim = c[i].shape[k];
      if (k == axis) {
        shape[k] = shape[k] + dim;
      } else if (dim.is_static() && shape[k].is_static() && dim != shape[k]) {
        fail(kInvalidOperand, "{} and {} cannot be concatenated along axis {}", format_type(c[0]), format_type(c[i]),
             axis);
      } else if (dim.is_static() || (shape[k].depends_on_data() && !dim.depends_on_data())) {
        shape[k] = dim;
      }
    }
  }
  return {{c[0].dtype, shape}};
}

Tensors Concat::evaluate(const EvalContext& c) const {
  Tensor result = c.allocate();
  StridedLayout placement{compute_row_major_strides(result.dims())};
  for (const Tensor& x : c.operands) {
    copy_strided(x.dims(), x, {compute_row_major_strides(x.dims())}, result, placement);
    placement.offset += x.dim(axis) * placement.strides[axis];
  }
  return {result};
}

Slice::Extent Slice::compute_extent(const Dim& size, const Dim& begin, const Dim& end, int64_t step) {
  require(step != 0, kInvalidAttribute, "a slice has a step of 0");
  const int64_t low = step > 0 ? 0 : -1;
  const Dim first = normalize_bound(begin, size, low);
  const Dim last = normalize_bound(end, size, low);
  const Dim distance = step > 0 ? last - first : first - last;
  return {first, ceil_div(first == 0 && step > 0 ? distance : max(distance, 0),
                          std::abs(std::clamp(step, -kMaxBound, kMaxBound)))};
}

ValueInfos Slice::infer_types(const InferContext& c) const {
  c.expect_axes(axes);
  require(steps.size() == axes.size(), kInvalidAttribute, "'steps' has {} elements; expected {}, one per axis",
          steps.size(), axes.size());
  const Shape begin = c.get_elements(1, std::ssize(axes));
  const Shape end = c.get_elements(2, std::ssize(axes));
  Shape shape = c[0].shape;
  for (size_t i = 0; i < axes.size(); ++i) {
    Dim& size = shape[axes[i]];
    const auto length = infer_slice_length(size, begin[i], end[i], steps[i]);
    size = length ? *length : c.make_data_dependent_dim(axes[i], size);
  }
  return {{c[0].dtype, shape}};
}

Tensors Slice::evaluate(const EvalContext& c) const {
  if (c.get_result_dims() == c[0].dims() && all_equal(steps, 1)) return {c[0]};
  const Ints begin = c[1].to_int_vector();
  StridedLayout placement{compute_row_major_strides(c[0].dims())};
  for (size_t i = 0; i < axes.size(); ++i) {
    placement.offset +=
        compute_extent(c[0].dim(axes[i]), begin[i], 0, steps[i]).first.value() * placement.strides[axes[i]];
    placement.strides[axes[i]] *= steps[i];
  }
  return {read_strided(c.get_result_dims(), c[0], placement)};
}

Ints Pad::compute_source_indices(int64_t size, int64_t before, int64_t after) const {
  require(size > 0, kInvalidOperand, "an empty axis can be padded only in constant mode");
  const int64_t period = mode == kWrap ? size : std::max<int64_t>(mode == kReflect ? 2 * size - 2 : 2 * size, 1);
  Ints indices = iota(-before, size + after);
  for (int64_t& i : indices) {
    const int64_t phase = i - floor_div(i, period) * period;
    const int64_t mirrored = period - phase - (mode == kSymmetric ? 1 : 0);
    i = mode == kEdge ? std::clamp<int64_t>(i, 0, size - 1) : (phase < size ? phase : mirrored);
  }
  return indices;
}

ValueInfos Pad::infer_types(const InferContext& c) const {
  c.expect_axes(axes);
  c.expect_same_dtype(0, 3);
  c.expect_rank(3, 0);
  Shape shape = c[0].shape;
  for (const int64_t side : {1, 2}) {
    const Shape pads = c.get_elements(side, std::ssize(axes));
    for (size_t i = 0; i < axes.size(); ++i) {
      require(!pads[i].is_static() || pads[i].value() >= 0, kInvalidOperand, "the padding of axis {} is negative",
              axes[i]);
      shape[axes[i]] = shape[axes[i]] + pads[i];
    }
  }
  return {{c[0].dtype, shape}};
}

Tensors Pad::evaluate(const EvalContext& c) const {
  const Ints before = c[1].to_int_vector();
  const Ints after = c[2].to_int_vector();
  if (mode != kConstant) {
    Tensor x = c[0];
    for (size_t i = 0; i < axes.size(); ++i)
      x = gather_tensor(x, axes[i], compute_source_indices(x.dim(axes[i]), before[i], after[i]));
    return {x};
  }
  Tensor result = read_strided(c.get_result_dims(), c[3], {Ints(c[0].rank())});
  StridedLayout placement{compute_row_major_strides(result.dims())};
  for (size_t i = 0; i < axes.size(); ++i) placement.offset += before[i] * placement.strides[axes[i]];
  copy_strided(c[0].dims(), c[0], {compute_row_major_strides(c[0].dims())}, result, placement);
  return {result};
}

ValueInfos Tile::infer_types(const InferContext& c) const {
  c.expect_axes(axes);
  const Shape repeats = c.get_elements(1, std::ssize(axes));
  Shape shape = c[0].shape;
  for (size_t i = 0; i < axes.size(); ++i) shape[axes[i]] = shape[axes[i]] * repeats[i];
  return {{c[0].dtype, shape}};
}

Tensors Tile::evaluate(const EvalContext& c) const {
  const Ints strides = compute_row_major_strides(c[0].dims());
  Ints repeats(c[0].rank(), 1);
  const Ints requested_repeats = c[1].to_int_vector();
  for (size_t i = 0; i < axes.size(); ++i) repeats[axes[i]] = requested_repeats[i];
  Ints dims;
  StridedLayout placement;
  for (int64_t axis = 0; axis < c[0].rank(); ++axis) {
    dims.insert(dims.end(), {repeats[axis], c[0].dim(axis)});
    placement.strides.insert(placement.strides.end(), {0, strides[axis]});
  }
  return {read_strided(dims, c[0], placement).reshape(c.get_result_dims())};
}

}  // namespace tensorferry
