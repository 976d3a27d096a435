#pragma once

#include "rewrite/pass.h"

namespace tensorferry::onnxruntime {

// On x86 without VNNI, ONNX Runtime adds pairs of products with int8 weights in 16 bits. Larger weights overflow that.
inline constexpr int kMaxSafeWeight = 64;

// Shifts a model with larger weights to uint8, whose kernels are exact.
void convert_int8_to_uint8(Graph& graph, PassContext& context);

// Optimizations for a graph whose layout is final.
RewritePatterns get_optimization_patterns();

}  // namespace tensorferry::onnxruntime
