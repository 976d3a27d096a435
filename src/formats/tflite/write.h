#pragma once

#include "ir/graph.h"
#include "support/file.h"

namespace tensorferry {

// `graph` must be legalized for a target of this format.
// With `quantizes_inputs`, ops with int8 weights use dynamic-range kernels, which quantize their float inputs to int8.
void write_tflite(const Graph& graph, OutputFile& file, bool quantizes_inputs);

}  // namespace tensorferry
