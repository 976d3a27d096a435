// Decompositions with PyTorch semantics, shared by the ONNX and PyTorch frontends.
#pragma once

#include "ops/slicing.h"
#include "ops/window.h"
#include "rewrite/builder.h"

namespace tensorferry {

// Returns the padding that ceil_mode adds at the end of each spatial axis.
Ints compute_ceil_mode_padding(const Pool& pool, const Shape& shape);
// With `ceil_mode`, the last window may extend past the input, unless it would start in the padding.
Value* build_pool(Builder& b, Pool pool, Value* x, bool ceil_mode, bool count_include_pad);
// DepthToSpace in CRD order (channel, row, column), or the reverse if `inverse`.
Value* build_pixel_shuffle(Builder& b, Value* x, int64_t block, bool inverse = false);
// A negative pad crops. Cropped elements are never reflected or replicated, but a crop may remove constant padding.
Value* build_pad_or_crop(Builder& b, const Pad& pad, Value* x, Value* before, Value* after, Value* value);
// Returns the `k` largest or smallest values, sorted, and their int32 indices.
Values build_top_k(Builder& b, Value* x, Value* k, int64_t axis, bool largest);

}  // namespace tensorferry
