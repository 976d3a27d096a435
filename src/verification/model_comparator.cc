#include "verification/model_comparator.h"

#include <algorithm>

#include "support/error.h"
#include "verification/bisect_rewrites.h"
#include "verification/diagnosis.h"
#include "verification/framework_runner.h"
#include "verification/rounding.h"
#include "verification/thresholds.h"
#include "verification/trials.h"

namespace tensorferry {
namespace {

constexpr std::string_view kDegenerateOutputsRemark =
    "the outputs match, but they were empty or constant for every input tried";
constexpr int64_t kMaxAccuracySamples = 64;
// Each stage of a detector cascade runs only after the previous stage's threshold is lowered.
constexpr int kMaxCascadeStages = 4;
// With a limit of more than this multiple of the tolerance, a conversion is also compared layer by layer.
constexpr double kWideLimitFactor = 10;

// The largest ratio of an output's distance to its limit.
double compute_worst_error_ratio(const VerificationResult& result) {
  double worst = result.outputs.empty() ? INFINITY : 0;
  for (const auto& output : result.outputs) worst = std::max(worst, output.distance.value / output.limit);
  return worst;
}

class ModelComparator {
  using enum VerificationResult::Verdict;

 public:
  ModelComparator(ModelPair models, const VerificationOptions& options)
      : source_(models.source),
        converted_(models.converted),
        mappings_(std::move(models.mappings)),
        options_(options),
        info_(models.info),
        lowerings_(models.lowerings),
        remarks_(std::move(models.remarks)) {}

  VerificationResult verify_equivalence() {
    Remarks remarks = remarks_;
    TrialGenerator trials(source_, mappings_[0].get_required_input_shapes(), options_, !info_);
    if (info_ && info_->samples) trials.use_samples(*info_->samples, info_->permutations);
    if (!trials.get_data_description().empty()) remarks.add(trials.get_data_description());
    std::optional<VerificationResult> best;
    std::optional<Trial> degenerate;
    Remarks degenerate_remarks;
    while (const std::optional<Trial> trial = get_next_trial(trials, remarks)) {
      remarks_ = remarks;
      VerificationResult result = run_trial(*trial, !best, false);
      if (result.verdict == kPassed && !trial->is_non_degenerate) {
        if (!degenerate) std::tie(degenerate, degenerate_remarks) = std::pair(trial, remarks_);
        result.verdict = kInconclusive;
        remarks_.add(kDegenerateOutputsRemark);
      }
      result.remark = remarks_.to_string();
      if (result.verdict == kFailed) return result;
      if (best) result.layers = best->layers;
      if (!best || std::pair(result.verdict, -compute_worst_error_ratio(result)) <
                       std::pair(best->verdict, -compute_worst_error_ratio(*best)))
        best = result;
    }
    if (!best) return {.remark = remarks.to_string()};
    if (best->verdict != kPassed && degenerate) {
      remarks_ = degenerate_remarks;
      verify_degenerate_trial(*best, *degenerate);
      best->remark = remarks_.to_string();
    }
    // A lossy conversion has had its shapes verified as a float model.
    if (best->verdict != kPassed || (info_ && info_->precision == ConversionInfo::kReduced)) return *best;
    while (const std::optional<Trial> trial = trials.generate_resized_trial()) {
      remarks_ = remarks;
      VerificationResult result = run_trial(*trial, false, true);
      result.remark = remarks_.to_string();
      if (result.verdict == kFailed) return result;
      if (result.verdict == kPassed) best->other_inputs.push_back(result.inputs);
    }
    return *best;
  }

  VerificationResult verify_accuracy() {
    TrialGenerator trials(source_, {}, options_, true, kMaxAccuracySamples);
    if (info_->samples) trials.use_samples(*info_->samples, info_->permutations);
    AccuracyAccumulator accumulator(get_ranked_output_indices(source_.declared));
    VerificationResult result;
    int64_t count = 0;
    for (; const std::optional<Trial> trial = get_next_trial(trials, remarks_); ++count) {
      const Run source{source_.get_static_graph(get_shapes(trial->inputs)), trial->inputs};
      const RunPair runs{source, make_converted_run(mappings_[0], *trial), mappings_[0], trial->outputs, options_};
      const Tensors converted_outputs =
          runs.converted.compute_outputs("Running the converted model", options_.progress);
      const Tensors actual = mappings_[0].map_outputs(converted_outputs, trial->outputs, remarks_);
      accumulator.add(trial->outputs, actual);
      if (trial->is_non_degenerate) result.verdict = kPassed;
      if (count > 0) continue;
      result.inputs = get_tensor_specs(source.graph.input_names, source.graph.inputs());
      result.outputs = compare_outputs(source.graph, trial->outputs, actual, options_.tolerance);
      if (options_.measures_layer_errors) result.layers = compute_layer_errors(runs);
    }
    for (size_t i = 0; i < result.outputs.size(); ++i) result.outputs[i].accuracy = accumulator.compute_metrics()[i];
    if (count > 0 && result.verdict != kPassed) remarks_.add(kDegenerateOutputsRemark);
    const bool has_data = info_->samples || options_.data.has_samples();
    remarks_.add(fmt::format("the conversion is lossy, so its accuracy relative to the source was measured on {} {}",
                             count,
                             has_data ? "of the samples" : "synthetic input" + std::string(count == 1 ? "" : "s")));
    if (!are_all_passing(result.outputs)) result.verdict = kFailed;
    result.remark = remarks_.to_string();
    return result;
  }

 private:
  std::optional<Trial> get_next_trial(TrialGenerator& trials, Remarks& remarks) const {
    try {
      return trials.generate_trial();
    } catch (const SourceEvaluationError& error) {
      remarks.add(fmt::format("the source does not run on {}: {}",
                              options_.data.has_samples() ? "the data" : "synthetic inputs", error.what()));
      return std::nullopt;
    }
  }

  Run make_converted_run(const IoMapping& mapping, const Trial& trial) {
    Tensors inputs = mapping.map_inputs(trial.inputs);
    return {converted_.get_static_graph(get_shapes(inputs)), std::move(inputs)};
  }

  OutputComparisons compare_mapped_outputs(const IoMapping& mapping, const Tensors& expected,
                                           const Tensors& converted_outputs, Remarks& remarks) const {
    return compare_outputs(source_.declared, expected, mapping.map_outputs(converted_outputs, expected, remarks),
                           options_.tolerance);
  }

  void select_best_mapping(const Trial& trial) {
    const auto compute_error_ratio = [&](const IoMapping& mapping) -> double {
      try {
        Remarks ignored;
        const Tensors converted_outputs =
            make_converted_run(mapping, trial).compute_outputs("Inferring the layout", options_.progress);
        return compute_worst_error_ratio(
            {.outputs = compare_mapped_outputs(mapping, trial.outputs, converted_outputs, ignored)});
      } catch (const EvaluationLimitError&) {
        throw;
      } catch (const Error&) {
        return INFINITY;
      }
    };
    if (mappings_.size() > 1) mappings_ = {std::ranges::min(mappings_, {}, compute_error_ratio)};
  }

  VerificationResult run_trial(const Trial& trial, bool is_first, bool is_resized) try {
    select_best_mapping(trial);
    const Run source{source_.get_static_graph(get_shapes(trial.inputs)), trial.inputs};
    VerificationResult result{.verdict = kFailed,
                              .inputs = get_tensor_specs(source.graph.input_names, source.graph.inputs())};
    std::optional<RunPair> runs;
    Tensors converted_outputs;
    try {
      runs.emplace(RunPair{source, make_converted_run(mappings_[0], trial), mappings_[0], trial.outputs, options_});
      converted_outputs = runs->converted.compute_outputs("Running the converted model", options_.progress);
    } catch (const EvaluationLimitError&) {
      throw;
    } catch (const Error& error) {
      remarks_.add(fmt::format("the converted model does not run: {}", error.what()));
      return result;
    }
    result.outputs = compare_mapped_outputs(mappings_[0], trial.outputs, converted_outputs, remarks_);
    verify_in_evaluator(result, *runs, is_first);
    if (result.verdict == kFailed && info_ && info_->precision == ConversionInfo::kPreserved)
      result.cause = find_faulty_rewrite(result.outputs, trial);
    // Starting a framework takes seconds, so at other sizes it only confirms a mismatch.
    const bool runs_frameworks = options_.uses_frameworks && (!is_resized || result.verdict == kFailed);
    if (runs_frameworks || !trial.recorded.empty()) verify_in_frameworks(result, *runs, trial, converted_outputs);
    return result;
  } catch (const EvaluationLimitError& error) {
    remarks_.add(describe_resource_limit(error));
    return {.verdict = kInconclusive};
  }

  // For matching but degenerate outputs. `result` stays inconclusive if no non-degenerate values can be compared.
  void verify_degenerate_trial(VerificationResult& result, const Trial& trial) {
    const Tensors converted_inputs = mappings_[0].map_inputs(trial.inputs);
    Graph source = source_.import_with_shapes(get_shapes(trial.inputs));
    Graph converted = converted_.import_with_shapes(get_shapes(converted_inputs));
    RunPair runs{{source, trial.inputs}, {converted, converted_inputs}, mappings_[0], trial.outputs, options_};
    bool has_unmatched_threshold = false;
    for (int stage = 0; stage < kMaxCascadeStages; ++stage) {
      const ThresholdMap thresholds = choose_lower_thresholds(runs.source, options_.progress);
      if (replace_thresholds(source, replace_thresholds(converted, thresholds)).empty()) {
        has_unmatched_threshold = !thresholds.empty();
        break;
      }
      runs.expected = runs.source.compute_outputs("Running the source", options_.progress);
      const Tensors converted_outputs =
          runs.converted.compute_outputs("Running the converted model", options_.progress);
      VerificationResult lowered{
          .inputs = result.inputs,
          .outputs = compare_mapped_outputs(mappings_[0], runs.expected, converted_outputs, remarks_)};
      verify_in_evaluator(lowered, runs, true);
      remarks_.add("no score reached its threshold, so both models ran with a lower one");
      if (lowered.verdict != kPassed || are_outputs_non_degenerate(source, runs.expected)) {
        result = lowered;
        return;
      }
    }
    // A file from another tool that lacks the source's threshold may have a different one.
    if ((info_ || !has_unmatched_threshold) && do_intermediates_agree(runs)) {
      result.verdict = kPassed;
      remarks_.add("the outputs were empty or constant for every input tried, and the intermediate values match too");
    } else {
      remarks_.add(kDegenerateOutputsRemark);
    }
  }

  VerificationResult::Verdict compute_verdict(OutputComparisons& outputs, const RunPair& runs) {
    if (are_all_passing(outputs)) return kPassed;
    const VerificationResult::Verdict verdict = widen_limits_for_rounding(outputs, runs);
    if (verdict != kFailed) remarks_.add("the limit was widened to the source's own sensitivity to rounding");
    return verdict;
  }

  void verify_in_evaluator(VerificationResult& result, const RunPair& runs, bool is_first) {
    const OutputComparisons strict = result.outputs;
    const Remarks remarks_before = remarks_;
    result.verdict = compute_verdict(result.outputs, runs);
    const bool is_unstable = result.verdict == kInconclusive;
    if (is_unstable) {
      if (const OutputComparisons layered = compare_layer_by_layer(runs); are_all_passing(layered)) {
        result.outputs = layered;
        result.verdict = kPassed;
        remarks_ = remarks_before;
        remarks_.add(
            "the source is numerically unstable, so each layer was compared on the source's own intermediate values");
      }
    }
    // A wide limit may hide an error in an intermediate value, and so may labels, detections and low precision.
    const bool has_lossy_ops =
        has_node(runs.source.graph, is_selection_op) || has_node(runs.source.graph, is_low_precision_op);
    const bool has_wide_limit = std::ranges::any_of(result.outputs, [&](const auto& output) {
      return output.distance.metric == Distance::kRelativeError && output.limit > kWideLimitFactor * options_.tolerance;
    });
    const bool inspects_intermediates =
        info_ ? is_unstable || (has_wide_limit && is_full_precision(runs.source.graph))
              : !are_all_passing(strict) || has_differing_label(strict) || (is_first && has_lossy_ops);
    if (result.verdict == kPassed && !inspects_intermediates) {
      if (is_first && options_.measures_layer_errors) result.layers = compute_layer_errors(runs);
      return;
    }
    const bool has_failed = result.verdict == kFailed;
    const MismatchDiagnosis diagnosis = diagnose_mismatch(has_failed ? result.outputs : strict, runs, has_failed);
    result.layers = diagnosis.layers;
    if (diagnosis.outputs_with_synchronized_ties && (!diagnosis.is_definite_mismatch || inspects_intermediates)) {
      result.outputs = *diagnosis.outputs_with_synchronized_ties;
      result.verdict = are_all_passing(result.outputs) ? kPassed : kFailed;
      remarks_ = remarks_before;
      remarks_.add("the models resolve a near tie differently, so the errors were measured with the tie synchronized");
    } else if (diagnosis.is_definite_mismatch && inspects_intermediates && !has_failed) {
      result.verdict = kFailed;
      remarks_.add("the outputs are within their limits on these inputs, but an intermediate value does not match");
    }
    if (result.verdict != kFailed) return;
    result.divergence = diagnosis.divergence;
    if (!info_ && has_failed && result.divergence)
      refine_divergence(*result.divergence, source_, lowerings_, result.outputs, runs);
    if (is_full_precision(runs.source.graph) && !is_full_precision(runs.converted.graph))
      remarks_.add("the converted model has lower precision than the source; allow for that with <option:tolerance>");
  }

  // An intermediate graph may or may not have transposed inputs and outputs, so both mappings are tried.
  std::string find_faulty_rewrite(const OutputComparisons& failed, const Trial& trial) const {
    const auto is_correct_with = [&](const Graph& graph, const Permutations& permutations) {
      try {
        Remarks ignored;
        const IoMapping mapping = IoMapping::make_positional(source_.declared, graph, permutations);
        const Tensors converted_outputs =
            Run{graph, mapping.map_inputs(trial.inputs)}.compute_outputs("Bisecting", options_.progress);
        return std::ranges::equal(compare_mapped_outputs(mapping, trial.outputs, converted_outputs, ignored), failed,
                                  [](const auto& current, const auto& original) {
                                    return current.is_passing() || original.is_passing() ||
                                           current.distance.value < original.distance.value / 10;
                                  });
      } catch (const Error&) {
        return false;
      }
    };
    return bisect_rewrites([&] { return source_.model.import_graph(source_.selection); }, info_->run_pipeline,
                           [&](const Graph& graph) {
                             return is_correct_with(graph, {}) ||
                                    (!info_->permutations.empty() && is_correct_with(graph, info_->permutations));
                           });
  }

  // The frameworks' outputs override the verdict. The built-in evaluator replaces a framework that is not installed.
  void verify_in_frameworks(VerificationResult& result, const RunPair& runs, const Trial& trial,
                            const Tensors& converted_outputs) {
    FrameworkRun source{"the recorded outputs", trial.recorded};
    if (trial.recorded.empty()) source = run_in_framework(source_, trial.inputs, options_.progress);
    const FrameworkRun converted = options_.uses_frameworks
                                       ? run_in_framework(converted_, runs.converted.inputs, options_.progress)
                                       : FrameworkRun();
    require(!source.runtime.empty() || !converted.runtime.empty(), kFrameworkUnavailable,
            "<option:real> needs a framework for one of the models, and the python3 on PATH has none");
    if (!source.failure.empty() || !converted.failure.empty()) {
      const bool is_converted = !converted.failure.empty();
      const FrameworkRun& failed = is_converted ? converted : source;
      if (result.verdict != kFailed)
        result = {.verdict = is_converted ? kFailed : kInconclusive, .inputs = result.inputs};
      remarks_.add(fmt::format("{} does not run the {}: {}", failed.runtime,
                               is_converted ? "converted model" : "source", failed.failure));
      return;
    }
    // Framework outputs cannot refute a mismatch that only an intermediate value shows.
    if (result.verdict == kFailed && are_all_passing(result.outputs)) return;
    if (!source.runtime.empty()) result.source_runtime = source.runtime;
    if (!converted.runtime.empty()) result.converted_runtime = converted.runtime;
    const Tensors& expected = source.runtime.empty() ? trial.outputs : source.outputs;
    const VerificationResult::Verdict evaluator_verdict = result.verdict;
    result.outputs = compare_mapped_outputs(
        mappings_[0], expected, converted.runtime.empty() ? converted_outputs : converted.outputs, remarks_);
    result.verdict = compute_verdict(result.outputs, runs);
    if (result.verdict != kFailed) {
      result.divergence.reset();
      result.cause.clear();
    }
    if (result.verdict != kFailed || evaluator_verdict == kFailed) return;
    const bool is_source_correct =
        are_all_passing(compare_outputs(source_.declared, expected, trial.outputs, options_.tolerance));
    result.cause = fmt::format("the models match in the built-in evaluator, which differs from {} on the {}",
                               is_source_correct ? result.converted_runtime : result.source_runtime,
                               is_source_correct ? "converted model" : "source");
  }

  ModelUnderTest& source_;
  ModelUnderTest& converted_;
  std::vector<IoMapping> mappings_;
  const VerificationOptions& options_;
  const ConversionInfo* info_;  // null for a file from another tool
  std::span<const GraphTransform> lowerings_;
  Remarks remarks_;  // for the current trial
};

}  // namespace

std::string describe_resource_limit(const std::exception& error) {
  return fmt::format("verification reached its resource limit: {}",
                     dynamic_cast<const Error*>(&error) ? error.what() : "there is not enough memory");
}

VerificationResult verify_equivalence(ModelPair models, const VerificationOptions& options) {
  return ModelComparator(std::move(models), options).verify_equivalence();
}

VerificationResult verify_accuracy(ModelPair models, const VerificationOptions& options) {
  return ModelComparator(std::move(models), options).verify_accuracy();
}

}  // namespace tensorferry
