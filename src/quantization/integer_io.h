// Converts between floats and a graph's quantized inputs and outputs, with the graph's own quantization parameters.
#pragma once

#include "ir/graph.h"

namespace tensorferry {

Tensors quantize_inputs(const Graph& graph, Tensors inputs);
// Converts only the outputs that are floats in `source_outputs`.
Tensors dequantize_outputs(const Graph& graph, Tensors outputs, const Tensors& source_outputs);

}  // namespace tensorferry
