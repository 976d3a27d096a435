// Decompositions that several frontends share.
#pragma once

#include "ops/ops.h"
#include "rewrite/builder.h"

namespace tensorferry {

// The masks' bits index the entries of `begin`, `end` and `steps`, not the axes.
struct SliceMasks {
  int64_t begin = 0, end = 0, ellipsis = 0, new_axis = 0, shrink = 0;
};
Value* build_strided_slice(Builder& b, Value* x, Value* begin, Value* end, const Ints& steps, const SliceMasks& masks);
// A size of -1 extends the slice to the end of the axis.
Value* build_slice_by_size(Builder& b, Value* x, Value* begin, Value* size);
// `pads` has the shape [axes, 2], and starts at `first_axis`.
Value* build_pad_from_pairs(Builder& b, Value* x, Value* pads, Pad::Mode mode, Value* value, int64_t first_axis = 0);
Value* build_space_to_batch(Builder& b, Value* x, const Ints& block, Value* padding);
Value* build_batch_to_space(Builder& b, Value* x, const Ints& block, Value* crops);
// TensorFlow's resize of NHWC images.
Value* build_image_resize(Builder& b, Value* x, Value* size, Resize::Kind kind, bool align_corners, bool half_pixel);
// (x - mean) / sqrt(variance + epsilon) * scale + offset, with the parameters along `axis`.
Value* build_batch_norm(Builder& b, Value* x, int64_t axis, Value* scale, Value* offset, Value* mean, Value* variance,
                        float epsilon);
// Also accepts vectors, like numpy.matmul.
Value* build_matmul(Builder& b, Value* left, Value* right, bool transpose_left = false, bool transpose_right = false);
Value* build_arg_reduce(Builder& b, ArgReduce::Kind kind, Value* x, int64_t axis, DType index, bool keep_axis = false);
// The first `batch_dims` axes of `x` and `indices` are batch axes.
Value* build_batched_gather(Builder& b, Value* x, Value* indices, int64_t axis, int64_t batch_dims);
// The gradient of a convolution with `window` with respect to an input of `shape`.
Value* build_conv_transpose(Builder& b, Window window, Value* x, Value* weights, Value* bias, const Value* shape);
// If `axes` is empty, removes all dimensions of 1.
Value* build_squeeze(Builder& b, Value* x, Ints axes);
// Converts weights between [inputs, outputs / groups, ...] and [outputs, inputs / groups, ...].
Value* swap_group_channels(Builder& b, Value* weights, int64_t groups);
// Returns the constant or symbolic elements of an integer vector.
Shape get_symbolic_elements(const Value* vector);
// Returns the value of a one-element constant. Otherwise throws an error that names `description`.
double get_constant_scalar(const Value* value, std::string_view description);

}  // namespace tensorferry
