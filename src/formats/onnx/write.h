#pragma once

#include "ir/graph.h"
#include "support/file.h"

namespace tensorferry {

// `graph` must be legalized for a target of this format.
// Without `stores_integers`, quantized weights are floats followed by Q/DQ nodes, as TensorRT 8 requires.
void write_onnx(const Graph& graph, int64_t opset, OutputFile& file, bool stores_integers = true);

}  // namespace tensorferry
