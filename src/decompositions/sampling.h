// Decompositions that sample an image at fractional coordinates.
#pragma once

#include "rewrite/builder.h"

namespace tensorferry {

struct GridSampleOptions {
  enum Mode { kNearest, kLinear, kCubic } mode = kLinear;
  enum PaddingMode { kZeros, kBorder, kReflection } padding_mode = kZeros;
  bool align_corners = false;
};
// Samples x[batch, channels, spatial...] at grid[batch, points..., coordinates], in [-1, 1] with the last axis first.
Value* build_grid_sample(Builder& b, Value* x, Value* grid, const GridSampleOptions& options);
// Like build_grid_sample, but channels-last, with one tensor[batch, points...] of pixel coordinates per spatial axis.
Value* build_pixel_sample(Builder& b, Value* x, const Values& coordinates, const GridSampleOptions& options);

// x[batch, height, width, channels]; boxes[n, 4] as y1, x1, y2, x2 in [0, 1]; batch_indices[n]. Returns float32.
Value* build_crop_and_resize(Builder& b, Value* x, Value* boxes, Value* batch_indices, const Ints& size, bool nearest,
                             float extrapolation_value);

struct RoiAlignOptions {
  Ints size;
  int64_t sampling_ratio = 0;  // per axis of a bin; 0 means ceil(bin size)
  float scale = 1;
  bool half_pixel = true;
  bool is_max_mode = false;  // of the weighted corners, as ONNX defines it
};
// x[batch, channels, height, width]; boxes[n, 4] as x1, y1, x2, y2; batch_indices[n]. Returns [n, channels, size...].
Value* build_roi_align(Builder& b, Value* x, Value* boxes, Value* batch_indices, const RoiAlignOptions& options);

struct ResampleFilter {
  enum Kind { kBox, kLinear, kCubic, kMitchell, kGaussian, kLanczos3, kLanczos5 } kind = kLinear;
  double cubic_coefficient = -0.75;
  double support_scale = 1;       // above 1 to antialias
  bool excludes_outside = false;  // out-of-bounds pixels have weight 0 instead of replicating the edge
};
// Interpolates `axis` at `coordinates`, a float32 vector in which pixel i is at i. The weights are normalized.
Value* build_resample(Builder& b, Value* x, int64_t axis, Value* coordinates, const ResampleFilter& filter);

}  // namespace tensorferry
