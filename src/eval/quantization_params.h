// Affine quantization: real = (integer - zero_point) * scale.
#pragma once

#include <optional>

#include "support/tensor.h"

namespace tensorferry {

class Node;

// Per-tensor parameters and the storage type.
struct QuantizationParams {
  DType dtype = DType::i8;
  float scale = 1;
  int64_t zero_point = 0;

  bool operator==(const QuantizationParams&) const = default;
  bool is_8_bit() const { return get_element_size(dtype) == 1; }
  // Converts between int8 and uint8, preserving the dequantized values.
  QuantizationParams convert_to(DType other) const;
  // Whether both represent the same real values.
  bool is_equivalent(const std::optional<QuantizationParams>& other) const;
  Tensor quantize(const Tensor& values) const;
};

// Returns the parameters of a per-tensor Quantize or Dequantize node. `node` may be null.
std::optional<QuantizationParams> match_quantization_params(const Node* node);
// The same, for int8 and uint8 only.
std::optional<QuantizationParams> match_8_bit_params(const Node* node);

// Runtimes add a bias to the int32 accumulator, so its scale is the input's times the weights', and its zero point is
// 0.
struct QuantizedBias {
  Tensor integers;
  std::vector<float> scales;
};

// `weight_scales` has one element, or one for each of `bias`. Rounds half to even. Returns nullopt if int32 overflows.
std::optional<QuantizedBias> quantize_bias(std::vector<double> bias, float input_scale,
                                           std::vector<float> weight_scales);

}  // namespace tensorferry
