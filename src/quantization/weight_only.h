// Weight-only quantization: activations stay float.
#pragma once

#include "quantization/params.h"
#include "quantization/weight_quantizer.h"

namespace tensorferry::quantization {

// Returns a lazy float constant from which exporters can recover the integers.
Value* make_dequantized_constant(const QuantizedWeights& weights, Builder& b);

// Each returns the number of constants that it converts.
int64_t quantize_weights(Graph& graph, const std::vector<Node*>& nodes, const QuantizationScheme& scheme);
int64_t quantize_embeddings(Graph& graph);
int64_t convert_weights_to_float16(Graph& graph);

}  // namespace tensorferry::quantization
