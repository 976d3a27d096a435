#include "verification/thresholds.h"

#include <algorithm>
#include <numeric>
#include <set>

#include "ops/nms_plugin.h"
#include "ops/ops.h"
#include "rewrite/pattern.h"

namespace tensorferry {
namespace {

// The number of distinct scores that pass a lowered threshold, at most.
constexpr size_t kPassingScoreCount = 32;

struct Threshold {
  float value;
  int64_t scores_operand;
};

// Matches x / (y - x). A decomposed NMS compares this with its IoU threshold, which may equal a score threshold.
bool is_intersection_over_union(const Value* value) {
  const auto quotient = match_producer(value, Binary::kDiv);
  return quotient && match_producer(quotient[1], Binary::kSub) && quotient[1]->producer->operand(1) == quotient[0];
}

std::optional<Threshold> get_threshold(const Node& node) {
  if (const auto* nms = node.as<Nms>()) return Threshold{nms->thresholds.score_threshold, 1};
  if (const auto* nms = node.as<PaddedNms>()) return Threshold{nms->thresholds.score_threshold, 1};
  if (const auto* nms = node.as<NmsPlugin>()) return Threshold{nms->score_threshold, 1};
  const auto* binary = node.as<Binary>();
  if (!binary || (binary->kind != Binary::kLess && binary->kind != Binary::kLessEqual) ||
      !is_float(node.operand(0)->dtype))
    return std::nullopt;
  // `score >= t` may be written as `!(score < t)`. Any other upper bound is no threshold.
  const Node* user = node.result()->get_single_user();
  const bool is_negated = user && user->as<Unary>() && user->as<Unary>()->kind == Unary::kNot;
  const int64_t scores_operand = is_negated ? 0 : 1;
  const std::optional<double> value = node.operand(1 - scores_operand)->get_splat_value();
  if (!value || std::isnan(*value) || node.result()->rank() == 0) return std::nullopt;
  if (is_intersection_over_union(node.operand(scores_operand))) return std::nullopt;
  return Threshold{static_cast<float>(*value), scores_operand};
}

template <class T>
void set_nms_threshold(Node& node, float value) {
  if (!node.as<T>()) return;
  T op = *node.as<T>();
  if constexpr (requires { op.thresholds; })
    op.thresholds.score_threshold = value;
  else
    op.score_threshold = value;
  node.op = op;
}

}  // namespace

ThresholdMap choose_lower_thresholds(const Run& run, const Progress& progress) {
  std::map<float, std::set<float>> top_scores;
  const auto record_scores = [&](const Value* value, const Tensor& scores) {
    for (const auto& [node, operand] : value->uses) {
      const std::optional<Threshold> threshold = get_threshold(*node);
      // A threshold of zero tests a sign or a size.
      if (!threshold || threshold->scores_operand != operand || !std::isnormal(threshold->value)) continue;
      const std::vector<double> values = scores.to_double_vector();
      if (std::ranges::any_of(values, [&](double score) { return score > threshold->value; })) continue;
      std::set<float>& top = top_scores[threshold->value];
      for (const double score : values) {
        if (!std::isfinite(score) || (top.size() > kPassingScoreCount && score <= *top.begin())) continue;
        top.insert(static_cast<float>(score));
        if (top.size() > kPassingScoreCount + 1) top.erase(top.begin());
      }
    }
  };
  for (size_t i = 0; i < run.inputs.size(); ++i) record_scores(run.graph.inputs()[i], run.inputs[i]);
  run.compute_outputs("Lowering thresholds", progress, [&](const Node& node, Tensors& results) {
    for (size_t i = 0; i < results.size(); ++i) record_scores(node.results[i], results[i]);
  });
  ThresholdMap replacements;
  for (const auto& [threshold, top] : top_scores) {
    if (top.size() > 1) replacements[threshold] = std::midpoint(*top.begin(), *std::next(top.begin()));
    if (top.size() == 1 && *top.begin() > 0) replacements[threshold] = *top.begin() / 2;
  }
  return replacements;
}

ThresholdMap replace_thresholds(Graph& graph, const ThresholdMap& replacements) {
  ThresholdMap replaced;
  for (Node* node : graph.body().collect_nodes_recursively()) {
    const std::optional<Threshold> threshold = get_threshold(*node);
    if (!threshold || !replacements.contains(threshold->value)) continue;
    const float value = replacements.at(threshold->value);
    replaced[threshold->value] = value;
    set_nms_threshold<Nms>(*node, value);
    set_nms_threshold<PaddedNms>(*node, value);
    set_nms_threshold<NmsPlugin>(*node, value);
    if (!node->as<Binary>()) continue;
    const int64_t operand = 1 - threshold->scores_operand;
    const Tensor& old = node->operand(operand)->constant;
    graph.set_operand(node, operand,
                      graph.get_literal(ValueInfo::from_constant(Tensor::make_splat(old.dtype(), old.dims(), value))));
  }
  return replaced;
}

}  // namespace tensorferry
