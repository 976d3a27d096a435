// Compares a run's outputs, with a metric for each that depends on the ops that produce it.
#pragma once

#include "ir/graph.h"
#include "verification/result.h"

namespace tensorferry {

using OutputComparisons = std::vector<VerificationResult::OutputComparison>;

OutputComparisons compare_outputs(const Graph& source, const Tensors& expected, const Tensors& actual,
                                  double tolerance);
bool are_all_passing(const OutputComparisons& outputs);
// Also true if the fraction is within the limit.
bool has_differing_label(const OutputComparisons& outputs);

// Whether an output is non-degenerate. If there are detection outputs, only those count.
bool are_outputs_non_degenerate(const Graph& source, const Tensors& outputs);

// Whether `node` is a ranking op or an argmax, which hides an error in its operand unless the selection changes.
bool is_selection_op(const Node& node);
// The indices of the outputs that depend on a ranking op, excluding counts.
Ints get_ranked_output_indices(const Graph& graph);

}  // namespace tensorferry
