// A dequantized constant stays a lazy tensor, so passes see floats and writers can still access the integers.
#pragma once

#include <optional>

#include "support/tensor.h"

namespace tensorferry {

class Node;

// The scale and the zero point are scalars, or have the rank of the integers and broadcast to them.
struct QuantizedTensor {
  Tensor integers, scale, zero_point;

  Tensor to_dequantized(DType to = DType::f32) const;
};

std::optional<QuantizedTensor> match_quantized_tensor(const Tensor& tensor);

// Returns the axes along which the scale or the zero point has more than one value.
Ints get_quantized_axes(const Tensor& scale, const Tensor& zero_point);

// Whether the node is a convolution or matrix product with 8-bit weights and a float input
// that no Dequantize has produced.
bool has_weight_only_quantization(const Node& node);

}  // namespace tensorferry
