// Sensitivity analysis: finds the tensors with the largest quantization error, and keeps the adjacent ops float.
#pragma once

#include "data/samples.h"
#include "quantization/insert_qdq.h"
#include "support/progress.h"

namespace tensorferry::quantization {

// Falls back to float within a small budget of compute and weights, if that removes a significant fraction of the
// error.
void fall_back_sensitive_ops(QuantizationConfig& config, Graph& graph, const Samples& samples,
                             const Progress& progress);

// Falls back to float for the fewest groups that bound each output's relative error by `max_error`. Returns the
// remaining error.
double fall_back_until_error_bound(double max_error, QuantizationConfig& config, Graph& graph, const Samples& samples,
                                   const Progress& progress);

}  // namespace tensorferry::quantization
