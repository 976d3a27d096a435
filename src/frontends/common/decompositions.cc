#include "frontends/common/decompositions.h"

#include "ir/preconditions.h"
#include "ops/ops.h"
#include "support/error.h"

namespace tensorferry {

Value* build_strided_slice(Builder& b, Value* x, Value* begin, Value* end, const Ints& steps, const SliceMasks& masks) {
  const int64_t count = std::ssize(steps);
  require(count < 32 && begin->size() == count && end->size() == count, kInvalidOperand,
          "'begin' and 'end' must have the length of 'strides', which is {} and must be below 32", count);
  const auto has_bit = [](int64_t mask, int64_t entry) { return ((mask >> entry) & 1) != 0; };
  Slice slice;
  Values begins;
  Values ends;
  Ints source_axes;  // for each result axis, the axis of `x`, or -1 for a new axis
  int64_t axis = 0;
  for (int64_t i = 0; i < count; ++i) {
    if (has_bit(masks.ellipsis, i)) {
      int64_t trailing_count = 0;
      for (int64_t k = i + 1; k < count; ++k) trailing_count += has_bit(masks.new_axis, k) ? 0 : 1;
      while (axis < x->rank() - trailing_count) source_axes.push_back(axis++);
      continue;
    }
    if (has_bit(masks.new_axis, i)) {
      source_axes.push_back(-1);
      continue;
    }
    if (axis >= x->rank()) fail(kInvalidOperand, "the slice indexes more axes than {} has", format_type(*x));
    Value* first = b.slice(begin, 0, i, i + 1);
    if (has_bit(masks.shrink, i)) {
      x = b.apply(Gather{axis++, true}, {x, first});
      continue;
    }
    const int64_t end_sentinel = steps[i] > 0 ? Slice::kMaxBound : -Slice::kMaxBound;
    begins.push_back(has_bit(masks.begin, i) ? b.ints({steps[i] > 0 ? 0 : -1}, begin->dtype) : first);
    ends.push_back(has_bit(masks.end, i) ? b.ints({end_sentinel}, end->dtype) : b.slice(end, 0, i, i + 1));
    slice.axes.push_back(axis);
    slice.steps.push_back(steps[i]);
    source_axes.push_back(axis++);
  }
  if (!slice.axes.empty()) x = b.apply(slice, {x, b.concat(begins, 0), b.concat(ends, 0)});
  Shape shape;
  for (const int64_t source : concat_vectors(source_axes, iota(axis, x->rank())))
    shape.push_back(source < 0 ? Dim(1) : x->shape[source]);
  return b.reshape(x, shape);
}

Value* build_slice_by_size(Builder& b, Value* x, Value* begin, Value* size) {
  Value* end = b.select(b.less(size, 0), b.shape_of(x, size->dtype), b.add(begin, size));
  return b.apply(Slice{iota(x->rank()), Ints(x->rank(), 1)}, {x, begin, end});
}

Value* build_pad_from_pairs(Builder& b, Value* x, Value* pads, Pad::Mode mode, Value* value, int64_t first_axis) {
  const Pad pad{add_offset(iota(pads->dim(0).value()), first_axis), mode};
  return b.apply(pad, {x, b.select_index(pads, 1, 0), b.select_index(pads, 1, 1),
                       value ? b.reshape(value, {}) : b.scalar(x->dtype, 0)});
}

Value* build_space_to_batch(Builder& b, Value* x, const Ints& block, Value* padding) {
  return b.apply(SpaceToBatch{block}, {build_pad_from_pairs(b, x, padding, Pad::kConstant, nullptr, 1)});
}

Value* build_batch_to_space(Builder& b, Value* x, const Ints& block, Value* crops) {
  x = b.apply(SpaceToBatch{block, true}, {x});
  const int64_t count = std::ssize(block);
  Value* end = b.sub(b.slice(b.shape_of(x, crops->dtype), 0, 1, count + 1), b.select_index(crops, 1, 1));
  return b.apply(Slice{iota(1, count + 1), Ints(count, 1)}, {x, b.select_index(crops, 1, 0), end});
}

Value* build_image_resize(Builder& b, Value* x, Value* size, Resize::Kind kind, bool align_corners, bool half_pixel) {
  require(!align_corners || !half_pixel, kInvalidAttribute, "align_corners and half_pixel_centers are both set");
  Resize resize{kind, {1, 2}};
  if (align_corners) resize.coordinate_mode = Resize::kAlignCorners;
  if (align_corners && kind == Resize::kNearest) resize.rounding = Resize::kHalfUp;
  if (half_pixel) resize.coordinate_mode = kind == Resize::kNearest ? Resize::kHalfPixelForNearest : Resize::kHalfPixel;
  return b.apply(resize, {x, size});
}

Value* build_batch_norm(Builder& b, Value* x, int64_t axis, Value* scale, Value* offset, Value* mean, Value* variance,
                        float epsilon) {
  const DType dtype = can_cast_losslessly(DType::f32, scale->dtype) ? DType::f32 : scale->dtype;
  Value* gain = b.div(b.cast(scale, dtype), b.unary(Unary::kSqrt, b.add(b.cast(variance, dtype), epsilon)));
  Value* shift = b.sub(b.cast(offset, dtype), b.mul(b.cast(mean, dtype), gain));
  return b.cast(b.add(b.mul(b.cast(x, dtype), b.reshape_to_axis(gain, axis, x->rank())),
                      b.reshape_to_axis(shift, axis, x->rank())),
                x->dtype);
}

Value* build_matmul(Builder& b, Value* left, Value* right, bool transpose_left, bool transpose_right) {
  if (transpose_left && left->rank() > 1) left = b.transpose(left, make_move_axis_permutation(left->rank(), -1, -2));
  if (transpose_right && right->rank() > 1)
    right = b.transpose(right, make_move_axis_permutation(right->rank(), -1, -2));
  if (left->rank() == 1)
    return b.squeeze(build_matmul(b, b.unsqueeze(left, {0}), right), {right->rank() == 1 ? -1 : -2});
  if (right->rank() == 1) return b.squeeze(build_matmul(b, left, b.unsqueeze(right, {1})), {-1});
  return b.apply(MatMul{}, {left, right});
}

Value* build_arg_reduce(Builder& b, ArgReduce::Kind kind, Value* x, int64_t axis, DType index, bool keep_axis) {
  Value* indices = b.apply(ArgReduce{kind, normalize_axis(axis, x->rank()), is_index(index) ? index : DType::i32}, {x});
  return b.cast(keep_axis ? indices : b.squeeze(indices, {axis}), index);
}

Value* build_batched_gather(Builder& b, Value* x, Value* indices, int64_t axis, int64_t batch_dims) {
  axis = normalize_axis(axis, x->rank());
  const int64_t rank = indices->rank();
  if (batch_dims < 0) batch_dims += rank;
  if (batch_dims == 0) return b.gather(x, indices, axis);
  require(batch_dims > 0 && batch_dims <= axis, kInvalidAttribute, "'batch_dims' is {}; expected at most 'axis', {}",
          batch_dims, axis);
  Value* rows = b.gather_nd(b.transpose(x, make_move_axis_permutation(x->rank(), axis, batch_dims)),
                            b.unsqueeze(indices, {-1}), batch_dims);
  const int64_t outer_end = rank + axis - batch_dims;
  return b.transpose(rows, concat_vectors(concat_vectors(iota(batch_dims), iota(rank, outer_end)),
                                          concat_vectors(iota(batch_dims, rank), iota(outer_end, rows->rank()))));
}

Value* build_conv_transpose(Builder& b, Window window, Value* x, Value* weights, Value* bias, const Value* shape) {
  const Shape output_shape = get_symbolic_elements(shape);
  require(std::ssize(output_shape) == x->rank() && weights->rank() == x->rank(), kInvalidOperand,
          "the output shape has {} elements and the weights have rank {}; expected the input rank, {}",
          output_shape.size(), weights->rank(), x->rank());
  const Ints kernel = Conv{window}.get_kernel_shape(*weights);
  window.check_attributes(*x, kernel);
  const Shape before = window.compute_pads(output_shape, kernel).before;
  for (int64_t i = 0; i < window.get_spatial_rank(); ++i) {
    const int64_t axis = window.get_spatial_axes()[i];
    window.before[i] = before[i].value();
    window.after[i] = ((x->shape[axis] - 1) * window.strides[i] + window.get_kernel_extent(kernel, i) - before[i] -
                       output_shape[axis])
                          .value();
  }
  window.padding = Window::kExplicit;
  return b.apply(ConvTranspose{{window}}, {x, weights, bias});
}

Value* build_squeeze(Builder& b, Value* x, Ints axes) {
  if (!axes.empty()) {
    // The reshape alone would accept any dimension if the result has a dynamic one to absorb it.
    Value* result = b.squeeze(x, axes);
    for (const int64_t axis : b.is_at_top_level() ? axes : Ints())
      add_precondition(b.graph(), compare_equal(x->dim(axis), 1), "a squeezed dimension is 1");
    return result;
  }
  for (int64_t axis = 0; axis < x->rank(); ++axis) {
    const Dim& dim = x->shape[axis];
    if (!dim.is_static() && !is_provably_unequal(dim, 1)) {
      fail(kStaticShapeRequired,
           "the rank of a Squeeze without axes depends on the dynamic dimension {}; give the inputs static shapes",
           to_string(dim));
    }
    if (dim == 1) axes.push_back(axis);
  }
  return b.squeeze(x, axes);
}

Value* swap_group_channels(Builder& b, Value* weights, int64_t groups) {
  require(groups >= 1 && weights->rank() > 2, kInvalidOperand,
          "'groups' is {} and the weights have rank {}; expected at least 1 and 3", groups, weights->rank());
  const Shape kernel = drop_front(weights->shape, 2);
  const Dim channels_per_group = floor_div(weights->shape[0], groups);
  Value* split = b.reshape(weights, {groups, channels_per_group, weights->shape[1], product(kernel)});
  return b.reshape(b.transpose(split, {0, 2, 1, 3}),
                   concat_vectors({weights->shape[1] * groups, channels_per_group}, kernel));
}

Shape get_symbolic_elements(const Value* vector) {
  Shape elements = vector->constant ? to_shape(vector->constant.to_int_vector()) : vector->get_symbolic_elements();
  if (vector->size() != std::ssize(elements))
    fail(kStaticShapeRequired, "the number of elements of the shape operand {} is unknown", format_type(*vector));
  return elements;
}

double get_constant_scalar(const Value* value, std::string_view description) {
  if (!value->constant || value->constant.size() != 1)
    fail(kNonConstantOperand, "{} must be a constant scalar", description);
  return value->constant.to_double();
}

}  // namespace tensorferry
