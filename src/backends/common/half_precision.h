#pragma once

#include "data/samples.h"
#include "support/diagnostics.h"

namespace tensorferry {

// Converts a legalized graph to mixed float16 and float32. Graph inputs and outputs keep their types.
// Overflow is detected on `samples`, or on synthetic inputs if that is null.
void convert_to_float16(Graph& graph, const Samples* samples, Diagnostics& notes);

}  // namespace tensorferry
