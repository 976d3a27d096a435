#pragma once

#include "quantization/gate_rescale.h"

namespace tensorferry::quantization {

// Cross-layer equalization. Activations have a per-tensor scale, so a channel with a small range uses few int8 levels.
// This scales such channels up in the producer's weights and down in the consumers', if the ops between commute with
// scaling. It preserves the graph's results, and updates the observers and moments.
void equalize_channels(Graph& graph, const PrecisionPlan& plan, const std::vector<SharedParamsGroup>& groups,
                       const GateRescales& gate_rescales, std::vector<SharedWeights>& weight_sets,
                       RangeObservers& observers);

}  // namespace tensorferry::quantization
