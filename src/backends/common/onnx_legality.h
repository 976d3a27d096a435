// The legality rules of an ONNX opset, and the kernel gaps that its runtimes have in common.
#pragma once

#include "backends/legality.h"

namespace tensorferry {

// The integer type of a Quantize or Dequantize node.
DType get_quantized_type(const Node& node);

// For Quantize and Dequantize. They come before a runtime's own rules, and the others after.
LegalityRules get_onnx_quantization_rules(int64_t opset);
LegalityRules get_onnx_rules(int64_t opset);

}  // namespace tensorferry
