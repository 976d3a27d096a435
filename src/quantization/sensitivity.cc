#include "quantization/sensitivity.h"

#include <algorithm>

#include "analysis/accuracy_metrics.h"
#include "ops/ops.h"
#include "quantization/calibration.h"

namespace tensorferry::quantization {
namespace {

// Work is measured in multiply-adds. This is the equivalent cost of writing one element.
constexpr double kWorkPerElement = 24;
constexpr double kTypicalDynamicDim = 64;
// Without `max_error`, the search takes about a second or a quarter of the calibration time, and moves at most these
// fractions of the model's work and weights to float.
constexpr double kSearchWorkBudget = 2e10;
constexpr int64_t kSamplesPerRun = 4;
constexpr double kFloatWorkFraction = 0.12;
constexpr double kFloatWeightFraction = 0.05;
// The budget is granted again while the error exceeds kUnacceptableError.
constexpr int kMaxBudgetRounds = 3;
constexpr int64_t kMinTrialCount = 9;
constexpr int64_t kTargetTrialCount = 24;
constexpr int64_t kMaxSampleCount = 16;
// Errors are squared and relative: 40 dB, 13 dB, and the smallest fraction of the total error that is localized.
constexpr double kNegligibleError = 1e-4;
constexpr double kUnacceptableError = 0.05;
constexpr double kSignificantErrorFraction = 0.03;
// A margin for inputs with a larger error than the samples.
constexpr double kErrorMargin = 0.8;

struct Cost {
  double work = 0;
  double weights = 0;
};

Cost estimate_cost(const PrecisionPlan& plan) {
  Cost cost;
  std::unordered_set<const Value*> counted;
  for (const Node* node : plan.get_integer_nodes()) {
    const Shape& shape = node->result()->shape;
    double elements = node->as<Reshape>() ? 0 : 1;
    for (size_t i = 0; i < shape.size(); ++i) {
      elements *= shape[i].is_static() ? static_cast<double>(shape[i].value()) : (i == 0 ? 1 : kTypicalDynamicDim);
    }
    cost.work += elements * kWorkPerElement;
    if (!is_weighted_op(*node)) continue;
    const Tensor& weights = node->operand(1)->constant;
    cost.work += elements * static_cast<double>(weights.size()) / static_cast<double>(weights.dim(0));
    if (counted.insert(node->operand(1)).second) cost.weights += static_cast<double>(weights.size());
  }
  return cost;
}

// Returns the graph outputs, or the last tensors before a discontinuous op such as sorting, selection or a loop.
Values find_continuous_outputs(const Graph& graph, const PrecisionPlan& plan) {
  Values outputs;
  std::unordered_set<const Value*> continuous;
  std::unordered_set<const Value*> discontinuous;
  for (const Node* node : concat_vectors(graph.body().nodes(), {graph.body().terminator()})) {
    if (node->as<ShapeOf>()) continue;
    const Values operands = node->get_dependencies();
    const auto has_operand_in = [&](const auto& set) {
      return std::ranges::any_of(operands, [&](const Value* x) { return set.contains(x); });
    };
    const bool is_backbone = is_weighted_op(*node) || std::ranges::any_of(node->results, [&](const Value* x) {
                               return plan.reaches_weighted_op(x);
                             });
    if (!is_backbone && !has_operand_in(continuous) && !has_operand_in(discontinuous)) continue;
    const bool is_float_op = node->op.is_pure() && node->results.size() == 1 && node->result()->dtype == DType::f32;
    const bool is_continuous = is_backbone || (is_float_op && !has_operand_in(discontinuous));
    (is_continuous ? continuous : discontinuous).insert(node->results.begin(), node->results.end());
    for (Value* x : is_continuous ? Values() : operands) {
      if (continuous.contains(x) && x->dtype == DType::f32 && !std::ranges::contains(outputs, x)) outputs.push_back(x);
    }
  }
  return outputs;
}

// Evaluates the float graph with a subset of its tensors fake-quantized.
class ErrorEvaluator {
 public:
  ErrorEvaluator(const QuantizationConfig& config, Graph& graph, const Samples& samples, const Progress& progress)
      : config_(config),
        graph_(graph),
        progress_(progress),
        outputs_(find_continuous_outputs(graph, config.plan)),
        inputs_(samples.size()) {
    parallel_for(samples.size(), kTaskPerIndex, [&](int64_t begin, int64_t end) {
      for (int64_t i = begin; i < end; ++i) inputs_[i] = samples[i];
    });
    expected_ = evaluate_outputs({});
  }

  // Returns each output's noise-to-signal ratio with `groups` quantized. An op's weights are quantized with the group
  // of its result, if that is quantized, or else of its input.
  std::vector<double> measure_errors(const PrecisionPlan& plan, const Ints& groups) {
    progress_("Measuring the layers", 0);
    ++trial_count_;
    ParamsByValue params_by_value;
    for (const int64_t index : groups) {
      const SharedParamsGroup& group = config_.groups[index];
      for (const Value* value : group.values) {
        if (plan.is_quantized(value) && !find_source_params(value)) params_by_value[value] = *group.params;
      }
    }
    std::vector<std::pair<Node*, Values>> originals;
    for (Node* node : plan.get_weighted_ops()) {
      if (!params_by_value.contains(plan.quantizes_result(node) ? get_fused_result(*node) : node->operand(0))) continue;
      originals.emplace_back(node, node->operands());
      graph_.set_operands(node,
                          {node->operand(0), config_.constants.at(node).weights, config_.constants.at(node).bias});
    }
    const std::vector<Tensors> actual = evaluate_outputs(params_by_value);
    for (const auto& [node, operands] : originals) graph_.set_operands(node, operands);

    std::vector<double> errors;
    for (size_t output = 0; output < outputs_.size(); ++output) {
      SignalStatistics statistics;
      for (size_t i = 0; i < actual.size(); ++i) statistics.add(expected_[i][output], actual[i][output]);
      errors.push_back(statistics.get_relative_noise());
    }
    return errors;
  }

  int64_t get_trial_count() const { return trial_count_; }

  double measure_mean_error(const Ints& groups) {
    const std::vector<double> output_errors = measure_errors(config_.plan, groups);
    return std::ranges::fold_left(output_errors, 0.0, std::plus()) /
           static_cast<double>(std::max<size_t>(output_errors.size(), 1));
  }

 private:
  std::vector<Tensors> evaluate_outputs(const ParamsByValue& params_by_value) const {
    std::vector<Tensors> results(inputs_.size(), Tensors(outputs_.size()));
    parallel_for(std::ssize(inputs_), kTaskPerIndex, [&](int64_t begin, int64_t end) {
      for (int64_t i = begin; i < end; ++i) {
        evaluate_sample(graph_, inputs_[i], [&](const Value* value, Tensor& x) {
          if (const auto params = params_by_value.find(value); params != params_by_value.end())
            x = fake_quantize(x, params->second);
          if (const auto output = std::ranges::find(outputs_, value); output != outputs_.end())
            results[i][output - outputs_.begin()] = x;
        });
      }
    });
    return results;
  }

  const QuantizationConfig& config_;
  Graph& graph_;
  const Progress& progress_;
  Values outputs_;
  std::vector<Tensors> inputs_;
  std::vector<Tensors> expected_;
  int64_t trial_count_ = 0;
};

struct CandidateSet {
  Ints groups;
  double error;
};

// A few tensors cause most of the error, so bisecting the worst set needs far fewer trials than there are groups.
// Errors are roughly additive, so the first half's error is inferred if it is the larger one.
std::vector<CandidateSet> bisect_error_sources(const Ints& groups, double min_error, int64_t max_trial_count,
                                               ErrorEvaluator& evaluator) {
  std::vector<CandidateSet> sets{{groups, evaluator.measure_mean_error(groups)}};
  for (const int64_t end = evaluator.get_trial_count() + max_trial_count - 2; evaluator.get_trial_count() < end;) {
    const auto worst = std::ranges::max_element(
        sets, {}, [](const CandidateSet& set) { return set.groups.size() > 1 ? set.error : 0; });
    if (worst->groups.size() <= 1 || worst->error <= min_error) break;
    const Ints front = slice_vector(worst->groups, 0, std::ssize(worst->groups) / 2);
    const Ints back = drop_front(worst->groups, std::ssize(front));
    const double back_error = evaluator.measure_mean_error(back);
    const double remaining_error = worst->error - back_error;
    *worst = {front, remaining_error > back_error ? remaining_error : evaluator.measure_mean_error(front)};
    sets.push_back({back, back_error});
  }
  return sets;
}

int64_t get_max_run_count(const Cost& cost, const Samples& samples) {
  return std::max(static_cast<int64_t>(kSearchWorkBudget / std::max(cost.work, 1.0)), samples.size() / kSamplesPerRun);
}

PrecisionPlan apply_float_fallbacks(PrecisionPlan plan, const QuantizationConfig& config, const Ints& groups) {
  for (const int64_t index : groups) plan = plan.fall_back_to_float(config.groups[index]);
  return plan;
}

Ints get_calibrated_groups(const QuantizationConfig& config) {
  Ints groups = iota(std::ssize(config.groups));
  std::erase_if(groups, [&](int64_t index) { return config.groups[index].has_source_params; });
  return groups;
}

// Returns the fraction of the work or weight budget, whichever is larger, that is used if `groups` also fall back. The
// budgets are relative to `total_cost`, the cost of the initial plan.
double compute_budget_usage(const QuantizationConfig& config, const Cost& total_cost, const Ints& groups) {
  const Cost integer_cost = estimate_cost(apply_float_fallbacks(config.plan, config, groups));
  return std::max((1 - integer_cost.work / total_cost.work) / kFloatWorkFraction,
                  (1 - integer_cost.weights / total_cost.weights) / kFloatWeightFraction);
}

Ints get_groups_within_budget(const QuantizationConfig& config) {
  const Cost total_cost = estimate_cost(config.plan);
  Ints groups = get_calibrated_groups(config);
  std::erase_if(groups, [&](int64_t index) { return compute_budget_usage(config, total_cost, {index}) > 1; });
  return groups;
}

// Greedily falls back the sets with the highest ratio of error to cost, until the budget is used.
void fall_back_within_budget(QuantizationConfig& config, double min_error, int64_t max_trial_count,
                             ErrorEvaluator& evaluator) {
  const Cost total_cost = estimate_cost(config.plan);
  std::vector<CandidateSet> sets =
      bisect_error_sources(get_groups_within_budget(config), min_error, max_trial_count, evaluator);
  while (true) {
    const double current_usage = compute_budget_usage(config, total_cost, {});
    const auto compute_benefit = [&](const CandidateSet& set) {
      const double usage = set.error < min_error ? INFINITY : compute_budget_usage(config, total_cost, set.groups);
      return usage <= 1 ? set.error / std::max(usage - current_usage, 1e-3) : 0;
    };
    const auto best = std::ranges::max_element(sets, {}, compute_benefit);
    if (compute_benefit(*best) == 0) return;
    config.plan = apply_float_fallbacks(config.plan, config, best->groups);
    best->error = 0;
  }
}

}  // namespace

void fall_back_sensitive_ops(QuantizationConfig& config, Graph& graph, const Samples& samples,
                             const Progress& progress) {
  const int64_t run_count = get_max_run_count(estimate_cost(config.plan), samples);
  if (run_count < kMinTrialCount || config.plan.get_weighted_ops().empty() || get_groups_within_budget(config).empty())
    return;
  const Samples subset = samples.select_evenly(std::clamp<int64_t>(run_count / kTargetTrialCount, 1, kMaxSampleCount));
  ErrorEvaluator evaluator(config, graph, subset, progress);
  for (int round = 0; round < kMaxBudgetRounds; ++round) {
    const double error = evaluator.measure_mean_error(get_calibrated_groups(config));
    if (error < (round == 0 ? kNegligibleError : kUnacceptableError)) return;
    fall_back_within_budget(config, kSignificantErrorFraction * error,
                            std::min(run_count / subset.size(), 2 * kTargetTrialCount), evaluator);
    if (error < kUnacceptableError) return;
  }
}

double fall_back_until_error_bound(double max_error, QuantizationConfig& config, Graph& graph, const Samples& samples,
                                   const Progress& progress) {
  const Ints groups = get_calibrated_groups(config);
  ErrorEvaluator validator(config, graph, samples.select_evenly(kMaxSampleCount), progress);
  const auto measure_max_error = [&](const PrecisionPlan& plan) {
    return std::sqrt(std::ranges::max(concat_vectors(validator.measure_errors(plan, groups), {0.0})));
  };
  double error = measure_max_error(config.plan);
  if (error <= max_error * kErrorMargin) return error;

  const int64_t run_count = get_max_run_count(estimate_cost(config.plan), samples);
  ErrorEvaluator evaluator(
      config, graph, samples.select_evenly(std::clamp<int64_t>(run_count / kTargetTrialCount, 2, kMaxSampleCount)),
      progress);
  std::vector<CandidateSet> sets =
      bisect_error_sources(groups, kSignificantErrorFraction * max_error * max_error, INT64_MAX, evaluator);
  std::ranges::stable_sort(sets, std::greater<>(),
                           [](const CandidateSet& set) { return set.error / static_cast<double>(set.groups.size()); });
  Ints ranked_groups;
  for (const CandidateSet& set : sets) ranked_groups.append_range(set.groups);

  int64_t lower_bound = 0;
  int64_t upper_bound = std::ssize(ranked_groups);
  for (error = 0; upper_bound - lower_bound > 1;) {
    const int64_t count = (lower_bound + upper_bound) / 2;
    const double candidate_error =
        measure_max_error(apply_float_fallbacks(config.plan, config, slice_vector(ranked_groups, 0, count)));
    if (candidate_error <= max_error * kErrorMargin) error = candidate_error;
    (candidate_error <= max_error * kErrorMargin ? upper_bound : lower_bound) = count;
  }
  config.plan = apply_float_fallbacks(config.plan, config, slice_vector(ranked_groups, 0, upper_bound));
  return error;
}

}  // namespace tensorferry::quantization
