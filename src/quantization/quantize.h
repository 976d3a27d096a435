// Post-training quantization: float16, dynamic range and full int8.
#pragma once

#include "data/samples.h"
#include "quantization/options.h"
#include "quantization/scheme.h"
#include "support/diagnostics.h"
#include "support/progress.h"

namespace tensorferry {

// Throws a UsageError if `options` are inconsistent, or `scheme` does not support them.
void validate_quantization_options(const QuantizationOptions& options, const QuantizationScheme& scheme);

// Whether the graph has 8-bit Q/DQ nodes, from quantization-aware training or calibration, and so needs no samples.
bool has_quantization_params(const Graph& graph);

// `graph` must be legalized for the target. `samples` may be null.
void quantize_graph(Graph& graph, const QuantizationScheme& scheme, const QuantizationOptions& options,
                    const Samples* samples, Diagnostics& notes, const Progress& progress);

}  // namespace tensorferry
