// Localizes the first mismatch between two runs. A source value matches if the other run has a value close to it. The
// suspects are the backward slice of the mismatched outputs, bounded by matching values. The divergence is the first
// pair of suspects, one from each graph, that are still similar.
#pragma once

#include "verification/result.h"
#include "verification/trace.h"

namespace tensorferry {

class TraceComparison {
 public:
  struct Options {
    Values mismatched_outputs;  // of the source
    double tolerance;
    // The source with rounding noise. If set, each value's limit grows with its sensitivity to that noise.
    const Trace* perturbed = nullptr;
    size_t max_iteration_count = SIZE_MAX;  // the loop iterations to compare
  };
  // The traces outlive the comparison.
  TraceComparison(const Trace& source, const Trace& converted, Options options);

  struct DivergenceCandidate {
    Divergence divergence;
    bool is_rounding = false;  // the error may be one op's rounding error
    bool is_same_op = false;   // both segments end in the same op, and neither rounding nor a tie explains the error
    bool is_close = false;     // the values are too similar to be unrelated
    bool is_in_loop = false;
  };
  // An error in a loop propagates to later iterations, so the earliest ones are compared first.
  std::optional<DivergenceCandidate> find_divergence() const;

  std::vector<LayerError> compute_layer_errors() const;

  // Whether a near tie in a discontinuous op may explain the difference.
  bool has_discontinuous_suspect() const;
  // Whether every suspect in the source is empty or constant, and none is a weighted op.
  bool are_suspects_degenerate() const;
  // The converted model's matching float values that are operands of suspects.
  Values get_last_matching_values() const;

 private:
  using ValueSet = std::unordered_set<const Value*>;
  // The relative change of a source value under rounding noise.
  double compute_rounding_sensitivity(Value* value) const;
  std::optional<std::pair<Value*, ValueMatch>> find_first_mismatched_pair() const;
  std::optional<DivergenceCandidate> find_divergence_in_traced_iterations() const;

  const Trace& source_;
  const Trace& converted_;
  Options options_;
  std::unordered_map<const Value*, ValueMatch> matches_;
  ValueSet matching_values_;  // of both graphs
  ValueSet suspects_;         // of both graphs
};

// For a divergence found in a lowered source: appends the scale and bias nodes that were folded into its contraction.
void append_folded_nodes(Divergence& divergence, const Graph& source);

}  // namespace tensorferry
