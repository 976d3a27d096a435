#include "quantization/params.h"

#include <algorithm>

#include "ops/quantize.h"
#include "support/target_clones.h"

namespace tensorferry::quantization {
namespace {

constexpr float kMinRangeWidth = 1e-6;

TENSORFERRY_WIDE_VECTORS void fake_quantize_elements(const float* in, int64_t count, const Range range, float scale,
                                                     float* out) {
#pragma omp simd
  for (int64_t i = 0; i < count; ++i) {
    const float x = in[i] > range.low ? in[i] : range.low;
    out[i] = round_half_to_even((x < range.high ? x : range.high) / scale) * scale;
  }
}

Values make_operands(Builder& b, Value* x, const QuantizationParams& params) {
  return {x, b.scalar(DType::f32, params.scale), b.scalar(params.dtype, static_cast<double>(params.zero_point))};
}

}  // namespace

QuantizationParams compute_params(const Range& range, const QuantizationScheme& scheme) {
  if (range.high - range.low < kMinRangeWidth) return compute_params({0, 1}, scheme);
  if (scheme.has_symmetric_activations) return {DType::i8, std::max(range.high, -range.low) / 127};
  const float scale = (range.high - range.low) / 255;
  return QuantizationParams{DType::i8, scale, std::lround(-range.low / scale) - 128}.convert_to(
      scheme.activation_dtype);
}

Range get_representable_range(const QuantizationParams& params) {
  const auto dequantize = [&](double integer) {
    return static_cast<float>(integer - static_cast<double>(params.zero_point)) * params.scale;
  };
  return {dequantize(get_lowest_value(params.dtype)), dequantize(get_highest_value(params.dtype))};
}

Tensor fake_quantize(const Tensor& x, const QuantizationParams& params) {
  const Tensor source = x.materialize();
  Tensor result = Tensor::allocate(DType::f32, x.dims());
  fake_quantize_elements(source.data<float>(), x.size(), get_representable_range(params), params.scale,
                         result.mutable_data<float>());
  return result;
}

Value* build_quantize(Builder& b, Value* x, const QuantizationParams& params) {
  return b.apply(Quantize{params.dtype}, make_operands(b, x, params));
}

Value* build_dequantize(Builder& b, Value* integers, const QuantizationParams& params) {
  return b.apply(Dequantize{DType::f32}, make_operands(b, integers, params));
}

}  // namespace tensorferry::quantization
