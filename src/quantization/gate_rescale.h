// A gated activation x * gate(x), such as SiLU or hard swish, does not commute with scaling. It does after a Mul before
// the gate divides the scale factor out again.
#pragma once

#include "quantization/calibration.h"

namespace tensorferry::quantization {

// The Mul nodes before gates. The reciprocal of each scale factor is a multiple of kGateRescaleStep.
using GateRescales = std::vector<Node*>;
inline constexpr float kGateRescaleStep = 1.0F / 128;

// Inserts a scalar Mul, with its own observer, before each gate where equalization is profitable.
GateRescales insert_gate_rescales(Graph& graph, const PrecisionPlan& plan, std::vector<SharedWeights>& weight_sets,
                                  RangeObservers& observers);

// Divides the multiplier of `rescale` by the per-channel `factors`.
void set_gate_rescale_factors(Node& rescale, const std::vector<float>& factors, const PrecisionPlan& plan,
                              Graph& graph);

}  // namespace tensorferry::quantization
