#include "eval/quantization_params.h"

#include <cmath>
#include <ranges>

#include "ir/graph.h"
#include "ops/quantize.h"

namespace tensorferry {

QuantizationParams QuantizationParams::convert_to(DType other) const {
  if (other == dtype) return *this;
  return {other, scale, zero_point + (other == DType::u8 ? 128 : -128)};
}

bool QuantizationParams::is_equivalent(const std::optional<QuantizationParams>& other) const {
  return other && get_element_size(dtype) == get_element_size(other->dtype) && convert_to(other->dtype) == *other;
}

Tensor QuantizationParams::quantize(const Tensor& values) const {
  return run_op(Quantize{dtype}, {values, Tensor::make_scalar(DType::f32, scale),
                                  Tensor::make_scalar(dtype, static_cast<double>(zero_point))})[0];
}

std::optional<QuantizationParams> match_quantization_params(const Node* node) {
  if (!node || (!node->as<Quantize>() && !node->as<Dequantize>())) return std::nullopt;
  const auto scale = node->operand(1)->get_splat_value();
  const auto zero_point = node->operand(2)->get_splat_value();
  if (!scale || !zero_point) return std::nullopt;
  return QuantizationParams{(node->as<Quantize>() ? node->result() : node->operand(0))->dtype,
                            static_cast<float>(*scale), static_cast<int64_t>(*zero_point)};
}

std::optional<QuantizationParams> match_8_bit_params(const Node* node) {
  const auto params = match_quantization_params(node);
  return params && params->is_8_bit() ? params : std::nullopt;
}

std::optional<QuantizedBias> quantize_bias(std::vector<double> bias, float input_scale,
                                           std::vector<float> weight_scales) {
  for (float& scale : weight_scales) scale *= input_scale;
  for (auto [channel, value] : std::views::enumerate(bias)) {
    value = std::nearbyint(value / weight_scales[channel % weight_scales.size()]);
    if (!(std::abs(value) <= INT32_MAX)) return std::nullopt;
  }
  return QuantizedBias{Tensor::from_doubles(bias, DType::i32), std::move(weight_scales)};
}

}  // namespace tensorferry
