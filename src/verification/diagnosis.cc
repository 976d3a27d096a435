#include "verification/diagnosis.h"

#include <algorithm>

#include "support/error.h"
#include "verification/localization.h"
#include "verification/rounding.h"
#include "verification/ties.h"

namespace tensorferry {
namespace {

// The factor by which an error may exceed the source's own sensitivity to rounding.
constexpr double kSensitivityMargin = 4;
// A source that needs a wider limit is numerically unstable.
constexpr double kMaxLimit = 0.25;
constexpr uint64_t kRoundingSeedCount = 2;
// Values within this fraction of the tolerance are synchronized to resolve ties.
constexpr double kTieToleranceFraction = 0.1;
// The intermediate values of degenerate outputs decide the verdict, so their limit is wider than in localization.
constexpr double kIntermediateToleranceFactor = 10;
// A divergence that spans more nodes is refined.
constexpr size_t kMaxSegmentSize = 6;

Values get_failed_outputs(const Graph& graph, const OutputComparisons& outputs) {
  Values failed;
  for (size_t i = 0; i < outputs.size(); ++i) {
    if (!outputs[i].is_passing()) failed.push_back(graph.outputs()[i]);
  }
  return failed;
}

// `tied` holds the outputs with synchronized ties, if they were computed. Rounding then explains neither a differing
// label nor any difference in a quantized model, so the two values need not be close.
bool is_definite_mismatch(const std::optional<TraceComparison::DivergenceCandidate>& candidate, const RunPair& runs,
                          const OutputComparisons& tied = {}) {
  if (!candidate || !candidate->is_same_op) return false;
  // Weights that only the converted model quantizes explain any error, and a requantized bias explains a small one.
  const bool is_small = candidate->divergence.error <= runs.options.tolerance / 2;
  if (is_full_precision(runs.source.graph) ? !is_full_precision(runs.converted.graph) : is_small) return false;
  return candidate->is_close || has_differing_label(tied) ||
         (!tied.empty() && has_node(runs.source.graph, is_low_precision_op));
}

OutputComparisons compare_trace_outputs(const Trace& source, const Trace& converted, const RunPair& runs) {
  Remarks ignored;
  const Tensors actual = runs.mapping.map_outputs(converted.outputs, source.outputs, ignored);
  return compare_outputs(runs.source.graph, source.outputs, actual, runs.options.tolerance);
}

std::optional<Divergence> find_divergence_in_lowered_graph(const Graph& lowered, const OutputComparisons& outputs,
                                                           const RunPair& runs) {
  const VerificationOptions& options = runs.options;
  const Run run{lowered, IoMapping::make_positional(runs.source.graph, lowered, {}).map_inputs(runs.source.inputs)};
  const Trace source(run, Trace::kAllLayouts, options.progress);
  if (!are_all_passing(compare_outputs(runs.source.graph, runs.expected, source.outputs, options.tolerance)))
    return std::nullopt;
  const Trace converted(runs.converted, Trace::kOwnLayout, options.progress);
  const auto candidate =
      TraceComparison(source, converted, {get_failed_outputs(lowered, outputs), options.tolerance}).find_divergence();
  return candidate && candidate->divergence.error > 0 ? std::optional(candidate->divergence) : std::nullopt;
}

// The limits of one output, by level as in `Distance::errors_by_level`. An output that is not a float has one level.
class LevelLimits {
 public:
  explicit LevelLimits(const VerificationResult::OutputComparison& output)
      : output_(output), errors_(get_errors(output.distance)), limits_(errors_.size(), output.limit) {}

  // Widens the limits to cover `noise`, but not beyond `max_limit` of the tensor's magnitude. Noise in one channel
  // counts for channels of a similar or larger scale, so that noisy boxes do not widen the limit of probabilities.
  void widen(const Distance& noise, double max_limit) {
    if (output_.is_passing() || noise.metric != output_.distance.metric) return;
    const std::vector<double> noise_errors = get_errors(noise);
    for (int level = 0; level < std::ssize(limits_); ++level) {
      for (int other = std::max(0, level - kSimilarLevels); other < std::ssize(noise_errors); ++other) {
        const double limit = std::min(std::ldexp(kSensitivityMargin * noise_errors[other], -other), max_limit);
        limits_[level] = std::max(limits_[level], std::ldexp(limit, level));
      }
    }
  }

  bool is_too_wide() const { return limits_[0] > std::max(output_.limit, kMaxLimit); }

  // The output, with the error and the limit of the level that is worst in relation to its limit.
  VerificationResult::OutputComparison get_worst_level() const {
    const int64_t worst = std::ranges::max(iota(std::ssize(errors_)), {}, [&](int64_t level) {
      return errors_[level] == limits_[level] ? 1 : errors_[level] / limits_[level];
    });
    VerificationResult::OutputComparison output = output_;
    output.distance.value = errors_[worst];
    output.limit = limits_[worst];
    return output;
  }

 private:
  static constexpr int kSimilarLevels = 2;

  static std::vector<double> get_errors(const Distance& distance) {
    return distance.errors_by_level.empty() ? std::vector{distance.value} : distance.errors_by_level;
  }

  VerificationResult::OutputComparison output_;
  std::vector<double> errors_;
  std::vector<double> limits_;
};

}  // namespace

VerificationResult::Verdict widen_limits_for_rounding(OutputComparisons& outputs, const RunPair& runs) {
  const VerificationOptions& options = runs.options;
  std::vector<LevelLimits> limits(outputs.begin(), outputs.end());
  const auto widen_limits = [&](const Observer& rounding, double max_limit) {
    const Tensors perturbed = runs.source.compute_outputs("Measuring rounding", options.progress, rounding);
    const OutputComparisons noise = compare_outputs(runs.source.graph, runs.expected, perturbed, options.tolerance);
    for (size_t i = 0; i < outputs.size(); ++i) {
      limits[i].widen(noise[i].distance, max_limit);
      outputs[i] = limits[i].get_worst_level();
    }
  };
  for (uint64_t seed = 1; seed <= kRoundingSeedCount && !are_all_passing(outputs); ++seed)
    widen_limits(make_rounding_noise_observer(seed), INFINITY);
  // A channel that is near zero because terms cancel holds only their rounding error.
  const auto fails_in_small_channel = [&](const VerificationResult::OutputComparison& output) {
    return !output.is_passing() && output.distance.errors_by_level.size() > 1;
  };
  if (std::ranges::any_of(outputs, fails_in_small_channel))
    widen_limits(make_cancellation_noise_observer(), options.tolerance);
  if (!are_all_passing(outputs)) return VerificationResult::kFailed;
  return std::ranges::any_of(limits, &LevelLimits::is_too_wide) ? VerificationResult::kInconclusive
                                                                : VerificationResult::kPassed;
}

OutputComparisons compare_layer_by_layer(const RunPair& runs) {
  const VerificationOptions& options = runs.options;
  const double limit =
      options.tolerance * (has_node(runs.source.graph, is_low_precision_op) ? 1 : kTieToleranceFraction);
  const Observer synchronize = make_layer_synchronizer(runs.source, limit, options.progress);
  const Tensors converted_outputs =
      runs.converted.compute_outputs("Comparing layer by layer", options.progress, synchronize);
  Remarks ignored;
  return compare_outputs(runs.source.graph, runs.expected,
                         runs.mapping.map_outputs(converted_outputs, runs.expected, ignored), options.tolerance);
}

bool do_intermediates_agree(const RunPair& runs) {
  const Trace source(runs.source, Trace::kAllLayouts, runs.options.progress);
  const Trace converted(runs.converted, Trace::kOwnLayout, runs.options.progress);
  return TraceComparison(source, converted, {{}, kIntermediateToleranceFactor * runs.options.tolerance})
      .are_suspects_degenerate();
}

MismatchDiagnosis diagnose_mismatch(const OutputComparisons& outputs, const RunPair& runs, bool has_failed) {
  const Graph& graph = runs.source.graph;
  const double tolerance = runs.options.tolerance;
  const Progress& progress = runs.options.progress;
  std::optional<Trace> source(std::in_place, runs.source, Trace::kAllLayouts, progress);
  const Trace converted(runs.converted, Trace::kOwnLayout, progress);
  const TraceComparison first(*source, converted, {get_failed_outputs(graph, outputs), tolerance});
  std::optional<TraceComparison::DivergenceCandidate> candidate = first.find_divergence();
  MismatchDiagnosis diagnosis{.is_definite_mismatch = is_definite_mismatch(candidate, runs),
                              .layers = first.compute_layer_errors()};

  // A divergence changes the verdict only if it persists when both models get identical intermediate values.
  const bool may_be_tie =
      first.has_discontinuous_suspect() &&
      (!are_all_passing(outputs) || has_differing_label(outputs) || has_node(graph, is_low_precision_op));
  if (diagnosis.is_definite_mismatch ? !has_failed : may_be_tie) {
    const Observer ties = make_tie_synchronizer(runs.converted, first.get_last_matching_values(),
                                                kTieToleranceFraction * tolerance, progress);
    const OutputComparisons tied =
        compare_trace_outputs(source.emplace(runs.source, Trace::kAllLayouts, progress, ties), converted, runs);
    candidate = TraceComparison(*source, converted, {get_failed_outputs(graph, tied), tolerance}).find_divergence();
    diagnosis.is_definite_mismatch = is_definite_mismatch(candidate, runs, tied);
    if (may_be_tie && !are_all_passing(outputs) && are_all_passing(tied) != diagnosis.is_definite_mismatch)
      diagnosis.outputs_with_synchronized_ties = tied;
  }
  if (candidate) diagnosis.divergence = candidate->divergence;
  if (!are_all_passing(outputs) && candidate && candidate->is_rounding && !diagnosis.outputs_with_synchronized_ties) {
    const Trace perturbed(runs.source, Trace::kOwnLayout, progress, make_rounding_noise_observer(1));
    candidate = TraceComparison(*source, converted, {get_failed_outputs(graph, outputs), tolerance, &perturbed})
                    .find_divergence();
    if (candidate) diagnosis.divergence = candidate->divergence;
    diagnosis.is_definite_mismatch = is_definite_mismatch(candidate, runs);
  }
  return diagnosis;
}

std::vector<LayerError> compute_layer_errors(const RunPair& runs) {
  try {
    const Trace source(runs.source, Trace::kAllLayouts, runs.options.progress);
    const Trace converted(runs.converted, Trace::kOwnLayout, runs.options.progress);
    return TraceComparison(source, converted, {{}, runs.options.tolerance}).compute_layer_errors();
  } catch (const EvaluationLimitError&) {
    // Layer errors only serve the report, so they must not change the verdict.
    return {};
  }
}

void refine_divergence(Divergence& divergence, const ModelUnderTest& source, std::span<const GraphTransform> lowerings,
                       const OutputComparisons& outputs, const RunPair& runs) {
  for (const GraphTransform& lower : lowerings) {
    if (divergence.nodes.size() <= kMaxSegmentSize) return;
    try {
      Graph graph = source.import_with_shapes(get_shapes(runs.source.inputs));
      lower(graph);
      const auto other = find_divergence_in_lowered_graph(graph, outputs, runs);
      if (!other || other->nodes.size() >= divergence.nodes.size()) continue;
      divergence = *other;
      append_folded_nodes(divergence, runs.source.graph);
    } catch (const Error&) {
      // This backend cannot lower the source; `divergence` stays as it is.
    }
  }
}

}  // namespace tensorferry
