// Simulated rounding noise, for measuring a model's numerical stability.
#pragma once

#include "eval/evaluate.h"

namespace tensorferry {

// Perturbs accumulated and half-precision results by a few ULPs, and a few quantized elements by one step.
Observer make_rounding_noise_observer(uint64_t seed);
// Adds float32 rounding error on the scale of the whole tensor, which is what remains where large terms cancel.
Observer make_cancellation_noise_observer();

// Whether `node` quantizes, or has a half-precision result.
bool is_low_precision_op(const Node& node);
// The relative rounding error of `node`: 0 in full precision, and 1 if it quantizes.
double get_rounding_error_bound(const Node& node);
// Whether `graph` has no low-precision op, and no weights stored in fewer than 32 bits.
bool is_full_precision(const Graph& graph);
// Whether an arbitrarily small change of a float operand can change the result of `node` by a discrete step.
bool is_discontinuous_op(const Node& node);

}  // namespace tensorferry
