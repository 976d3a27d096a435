// Classifies a difference between two runs' outputs as rounding error, a near tie, or a mismatch at some node.
#pragma once

#include "verification/io_mapping.h"
#include "verification/model_under_test.h"
#include "verification/output_comparison.h"

namespace tensorferry {

struct RunPair {
  Run source;
  Run converted;
  const IoMapping& mapping;
  Tensors expected;  // the source's outputs in the built-in evaluator
  const VerificationOptions& options;
};

// Widens the limits of the failed outputs by the source's sensitivity to rounding, and returns the new verdict.
VerificationResult::Verdict widen_limits_for_rounding(OutputComparisons& outputs, const RunPair& runs);

// For a numerically unstable source: compares the outputs while each layer of the converted model takes the source's
// intermediate values, so rounding errors cannot accumulate but an incorrect layer is still detected.
OutputComparisons compare_layer_by_layer(const RunPair& runs);

// For degenerate outputs: whether the last non-degenerate intermediate values match, and no weighted op follows them.
bool do_intermediates_agree(const RunPair& runs);

struct MismatchDiagnosis {
  std::optional<OutputComparisons> outputs_with_synchronized_ties;  // set if they decide the verdict
  std::optional<Divergence> divergence;
  bool is_definite_mismatch = false;  // even if the outputs are within their limits
  std::vector<LayerError> layers;
};

// Compares the intermediate values of the runs. `has_failed` means that rounding does not explain the failed outputs.
MismatchDiagnosis diagnose_mismatch(const OutputComparisons& outputs, const RunPair& runs, bool has_failed);
std::vector<LayerError> compute_layer_errors(const RunPair& runs);

// A lowered op has few intermediate values in common with the source. If `divergence` therefore spans many nodes, this
// applies each of `lowerings` to the source, and keeps the smallest divergence.
void refine_divergence(Divergence& divergence, const ModelUnderTest& source, std::span<const GraphTransform> lowerings,
                       const OutputComparisons& outputs, const RunPair& runs);

}  // namespace tensorferry
