#include "verification/output_comparison.h"

#include <algorithm>

#include "ops/ops.h"
#include "verification/model_under_test.h"
#include "verification/rounding.h"

namespace tensorferry {
namespace {

constexpr double kMaxDifferingLabelFraction = 1e-3;
constexpr double kMaxUnmatchedRowFraction = 0.02;

// Quantized integers are compared by distance, and labels by equality.
bool is_quantized(const Value* value) {
  while (value->producer && value->producer->op.traits().is_data_movement) value = value->producer->operand(0);
  return value->get_defining_op<Quantize>() != nullptr;
}

}  // namespace

bool is_selection_op(const Node& node) { return node.op.traits().is_ranking || node.as<ArgReduce>(); }

Ints get_ranked_output_indices(const Graph& graph) {
  std::unordered_set<const Value*> ranked;
  const auto is_ranked = [&](const Value* value) { return ranked.contains(value); };
  const auto yields_ranked = [&](const Region* inner) { return std::ranges::any_of(inner->results(), is_ranked); };
  for (const Node* node : graph.body().collect_nodes_recursively()) {
    if (node->op.traits().is_ranking || std::ranges::any_of(node->operands(), is_ranked) ||
        std::ranges::any_of(node->regions, yields_ranked))
      ranked.insert(node->results.begin(), node->results.end());
  }
  const bool has_batch = !graph.inputs().empty() && graph.inputs()[0]->rank() > 0;
  Ints indices = iota(std::ssize(graph.outputs()));
  std::erase_if(indices, [&](int64_t i) {
    const Value* output = graph.outputs()[i];
    const bool is_count = has_batch && output->shape == Shape{graph.inputs()[0]->dim(0)};
    return !is_ranked(output) || output->rank() == 0 || is_count;
  });
  return indices;
}

OutputComparisons compare_outputs(const Graph& source, const Tensors& expected, const Tensors& actual,
                                  double tolerance) {
  const bool is_low_precision = tolerance > kDefaultTolerance || has_node(source, is_low_precision_op);
  const Arithmetic arithmetic = is_low_precision ? Arithmetic::kLowPrecision : Arithmetic::kFloat32;
  OutputComparisons outputs;
  for (size_t i = 0; i < expected.size(); ++i) {
    const Distance distance = compute_distance(
        is_quantized(source.outputs()[i]) ? expected[i].cast(DType::f32) : expected[i], actual[i], arithmetic);
    outputs.push_back(
        {source.output_names[i], distance,
         distance.metric == Distance::kDifferingValues ? std::max(kMaxDifferingLabelFraction, tolerance) : tolerance});
  }
  if (are_all_passing(outputs)) return outputs;
  const Ints ranked = get_ranked_output_indices(source);
  if (are_all_passing(select_elements(outputs, ranked))) return outputs;
  const Distance row_distance =
      compute_row_distance(select_elements(expected, ranked), select_elements(actual, ranked), tolerance, arithmetic);
  for (const int64_t i : row_distance.metric == Distance::kUnmatchedRows ? ranked : Ints())
    outputs[i] = {outputs[i].name, row_distance, kMaxUnmatchedRowFraction};
  return outputs;
}

bool are_all_passing(const OutputComparisons& outputs) {
  return std::ranges::all_of(outputs, &VerificationResult::OutputComparison::is_passing);
}

bool has_differing_label(const OutputComparisons& outputs) {
  return std::ranges::any_of(outputs, [](const VerificationResult::OutputComparison& output) {
    return output.distance.metric == Distance::kDifferingValues && output.distance.value > 0;
  });
}

bool are_outputs_non_degenerate(const Graph& source, const Tensors& outputs) {
  // Constant outputs are the same for every input.
  const auto is_constant = [](const Value* output) { return output->is_literal() || output->size() == 0; };
  if (source.inputs().empty() || std::ranges::all_of(source.outputs(), is_constant)) return true;
  Ints indices = get_ranked_output_indices(source);
  // A single label is valid whatever its value, so it cannot show whether the detections are degenerate.
  const auto is_label = [&](int64_t i) { return outputs[i].size() == 1 && is_integer(outputs[i].dtype()); };
  std::erase_if(indices, is_label);
  if (indices.empty()) indices = iota(std::ssize(outputs));
  return std::ranges::any_of(select_elements(outputs, indices), is_non_degenerate);
}

}  // namespace tensorferry
