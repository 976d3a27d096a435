// Changes the layout of graph inputs and outputs. Channel axes are inferred from connected ops, never from shapes.
#include <fmt/core.h>

#include <algorithm>

#include "ops/ops.h"
#include "transforms/passes.h"

namespace tensorferry {
namespace {

using ChannelAxes = std::unordered_map<const Value*, int64_t>;

std::optional<int64_t> get_op_channel_axis(const Node& node) {
  if (const auto* conv = node.as<Conv>()) return conv->window.get_channel_axis();
  if (const auto* conv = node.as<ConvTranspose>()) return conv->window.get_channel_axis();
  if (const auto* pool = node.as<Pool>()) return pool->window.get_channel_axis();
  if (const auto* shuffle = node.as<SpaceToDepth>()) return shuffle->channels_last ? 3 : 1;
  if (!node.as<Resize>() || node.result()->rank() != 4) return std::nullopt;
  const Ints other_axes = get_complement_axes(node.op.axes(), 4);
  return other_axes.size() == 2 && other_axes[0] == 0 ? std::optional(other_axes[1]) : std::nullopt;
}

// Propagates channel axes forward and backward across `node`. Returns whether `axes` has changed.
bool propagate_channel_axis(const Node& node, ChannelAxes& axes) {
  const auto* transpose = node.as<Transpose>();
  if (node.op.axis_trait() == AxisTrait::kOpaque && !transpose) return false;
  const Value* result = node.result();
  const Ints permutation = transpose ? transpose->permutation : iota(result->rank());
  const size_t known_count = axes.size();
  for (int64_t i = 0; i < std::ssize(node.operands()); ++i) {
    const Value* operand = node.operand(i);
    if (!node.op.is_data(i) || operand->is_literal() || operand->rank() != result->rank()) continue;
    if (axes.contains(operand)) axes.try_emplace(result, invert_permutation(permutation)[axes[operand]]);
    if (axes.contains(result)) axes.try_emplace(operand, permutation[axes[result]]);
  }
  return axes.size() > known_count;
}

ChannelAxes infer_channel_axes(const Graph& graph) {
  ChannelAxes axes;
  std::vector<Node*> nodes = graph.body().nodes();
  for (const Node* node : nodes) {
    if (const auto axis = get_op_channel_axis(*node)) axes[node->operand(0)] = axes[node->result()] = *axis;
  }
  for (bool changed = true; changed; std::ranges::reverse(nodes)) {
    changed = false;
    for (const Node* node : nodes) changed |= propagate_channel_axis(*node, axes);
  }
  return axes;
}

}  // namespace

Permutations compute_interface_permutations(const Graph& graph, bool channels_last) {
  const ChannelAxes axes = infer_channel_axes(graph);
  Permutations permutations;
  for (const Value* value : concat_vectors(graph.inputs(), graph.outputs())) {
    const int64_t last = value->rank() - 1;
    const bool needs_transpose = axes.contains(value) && axes.at(value) == (channels_last ? 1 : last);
    permutations.push_back(needs_transpose
                               ? make_move_axis_permutation(value->rank(), axes.at(value), channels_last ? last : 1)
                               : iota(value->rank()));
  }
  return permutations;
}

void transpose_interface(Graph& graph, const Permutations& permutations, Diagnostics& notes) {
  const size_t inputs = graph.inputs().size();
  for (size_t i = 0; i < permutations.size(); ++i) {
    if (std::ranges::is_sorted(permutations[i])) continue;
    const std::string& name = i < inputs ? graph.input_names[i] : graph.output_names[i - inputs];
    notes.add(kInterfaceChanged, fmt::format("the axes are now in the order {}", to_string(permutations[i])), name);
    Builder b(graph, i < inputs ? graph.body().terminator()->next() : graph.body().terminator());
    b.source = graph.intern(name);
    if (i >= inputs) {
      graph.set_operand(graph.body().terminator(), static_cast<int64_t>(i - inputs),
                        b.transpose(graph.outputs()[i - inputs], permutations[i]));
      continue;
    }
    Value* input = graph.inputs()[i];
    const std::vector<Use> uses = input->uses;
    input->shape = select_elements(input->shape, permutations[i]);
    Value* original_layout = b.transpose(input, invert_permutation(permutations[i]));
    for (const Use& use : uses) graph.set_operand(use.node, use.operand, original_layout);
  }
}

}  // namespace tensorferry
