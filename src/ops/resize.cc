#include "ops/resize.h"

#include <algorithm>
#include <cmath>

#include "support/error.h"
#include "support/strided.h"

namespace tensorferry {
namespace {

Tensor interpolate_axis(const Tensor& x, int64_t axis, const std::vector<float>& coordinates) {
  const AxisSplit in(x.dims(), axis);
  const int64_t count = std::ssize(coordinates);
  Ints dims = x.dims();
  dims[axis] = count;
  Tensor y = Tensor::allocate(DType::f32, dims);
  std::vector<std::pair<int64_t, float>> taps;
  for (const float coordinate : coordinates) {
    const float clamped = std::clamp(coordinate, 0.F, static_cast<float>(in.length - 1));
    taps.emplace_back(std::min(static_cast<int64_t>(clamped), in.length - 1), clamped - std::floor(clamped));
  }
  parallel_for(in.outer, count * in.inner, [&](int64_t begin, int64_t end) {
    float* __restrict out = y.mutable_data<float>() + begin * count * in.inner;
    for (int64_t outer = begin; outer < end; ++outer) {
      for (const auto& [pixel, fraction] : taps) {
        const float* low = x.data<float>() + (outer * in.length + pixel) * in.inner;
        const float* high = fraction > 0 ? low + in.inner : low;
        for (int64_t i = 0; i < in.inner; ++i) *out++ = low[i] + (high[i] - low[i]) * fraction;
      }
    }
  });
  return y;
}

}  // namespace

std::vector<float> Resize::compute_coordinates(int64_t k, int64_t input_size, int64_t output_size) const {
  const int64_t corner = coordinate_mode == kAlignCorners ? 1 : 0;
  const auto input = static_cast<float>(input_size - corner);
  const auto output = static_cast<float>(std::max<int64_t>(output_size - corner, 1));
  const float scale = scales.empty() ? output / input : scales[k];
  std::vector<float> compute_coordinates(output_size);
  for (int64_t i = 0; i < output_size; ++i) {
    const float pixel = static_cast<float>(i) + (coordinate_mode >= kHalfPixel ? 0.5F : 0.F);
    const float divided = coordinate_mode == kAlignCorners ? pixel * input / output : pixel / scale;
    compute_coordinates[i] =
        (divides_by_scale ? divided : pixel * (input / output)) - (coordinate_mode == kHalfPixel ? 0.5F : 0.F);
  }
  return compute_coordinates;
}

Ints Resize::compute_nearest_indices(int64_t k, int64_t input_size, int64_t output_size) const {
  Ints indices;
  for (const float coordinate : compute_coordinates(k, input_size, output_size)) {
    const float below = std::floor(coordinate);
    const float fraction = coordinate - below;
    const bool rounds_up = rounding == kCeil
                               ? fraction > 0
                               : (rounding == kHalfUp ? fraction >= 0.5F : rounding == kHalfDown && fraction > 0.5F);
    indices.push_back(
        static_cast<int64_t>(std::clamp(below + (rounds_up ? 1.F : 0.F), 0.F, static_cast<float>(input_size - 1))));
  }
  return indices;
}

ValueInfos Resize::infer_types(const InferContext& c) const {
  c.expect_axes(axes);
  if (kind == kLinear) c.expect_floats(0);
  require(scales.empty() || (scales.size() == axes.size() && divides_by_scale), kInvalidAttribute,
          "'scales' has {} elements; expected {}, one per axis, and 'divides' to be set", scales.size(), axes.size());
  require(std::ranges::all_of(scales, [](float scale) { return scale > 0; }), kInvalidAttribute,
          "'scales' has an element that is not positive");
  const Shape sizes = c.get_elements(1, std::ssize(axes));
  Shape shape = c[0].shape;
  for (size_t k = 0; k < axes.size(); ++k) {
    require(shape[axes[k]] != 0 && !is_provably_at_least(0, sizes[k]), kInvalidOperand,
            "axis {} is resized from or to a dimension that is not positive", axes[k]);
    shape[axes[k]] = sizes[k];
  }
  return {{c[0].dtype, shape}};
}

Tensors Resize::evaluate(const EvalContext& c) const {
  Tensor x = kind == kLinear ? c[0].cast(DType::f32) : c[0];
  for (int64_t k = std::ssize(axes) - 1; k >= 0; --k) {
    const int64_t input_size = x.dim(axes[k]);
    const int64_t output_size = c.get_result_dims()[axes[k]];
    x = kind == kLinear ? interpolate_axis(x, axes[k], compute_coordinates(k, input_size, output_size))
                        : gather_tensor(x, axes[k], compute_nearest_indices(k, input_size, output_size));
  }
  return {x.cast(c[0].dtype())};
}

}  // namespace tensorferry
