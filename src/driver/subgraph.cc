#include "driver/subgraph.h"

#include <algorithm>

#include "analysis/costs.h"
#include "frontends/common/selection_error.h"

namespace tensorferry {
namespace {

constexpr int kMaxCutAttempts = 24;

NodeSet add_ancestors(NodeSet set, const Graph& graph) {
  const std::vector<Node*> nodes = graph.body().nodes();
  for (auto node = nodes.rbegin(); node != nodes.rend(); ++node) {
    for (const Value* value : set.contains(*node) ? (*node)->get_dependencies() : Values()) {
      if (value->producer) set.insert(value->producer);
    }
  }
  return set;
}

// The nodes that neither precede a barrier that `seed` depends on, nor follow any other barrier.
NodeSet find_subgraph_around(Node* seed, const NodeSet& barriers, const Graph& graph) {
  const NodeSet needed = add_ancestors({seed}, graph);
  NodeSet earlier = barriers;
  std::erase_if(earlier, [&](Node* node) { return !needed.contains(node); });
  earlier = add_ancestors(earlier, graph);
  NodeSet subgraph, later;
  for (Node* node : graph.body().nodes()) {
    if (earlier.contains(node)) continue;
    const bool is_later = barriers.contains(node) ||
                          std::ranges::any_of(node->get_dependencies(),
                                              [&](const Value* value) { return later.contains(value->producer); });
    (is_later ? later : subgraph).insert(node);
  }
  return subgraph;
}

// A source node's name identifies a value only if no other value leaves the nodes imported from it.
std::unordered_map<const Value*, std::string> get_value_names(const Graph& graph) {
  std::unordered_map<std::string_view, Values> escaping;
  for (const Node* node : graph.body().nodes()) {
    for (Value* result : node->results) {
      if (std::ranges::any_of(result->uses, [&](const Use& use) { return use.node->source != node->source; }))
        escaping[node->source].push_back(result);
    }
  }
  std::unordered_map<const Value*, std::string> names;
  for (const auto& [source, values] : escaping) {
    if (values.size() == 1 && values[0] == values[0]->producer->result()) names[values[0]] = source;
  }
  for (size_t i = 0; i < graph.inputs().size(); ++i) names[graph.inputs()[i]] = graph.input_names[i];
  for (size_t i = 0; i < graph.outputs().size(); ++i) {
    if (!graph.output_names[i].empty()) names[graph.outputs()[i]] = graph.output_names[i];
  }
  return names;
}

InputRequest make_input_request(const Value& value, const std::string& name, const Selection& requested) {
  const auto existing = std::ranges::find(requested.inputs, name, &InputRequest::name);
  if (existing != requested.inputs.end()) return *existing;
  if (!value.producer) return {name};
  Shape shape = value.shape;
  std::ranges::replace_if(shape, [](const Dim& dim) { return !dim.is_static(); }, -1);
  return {name, shape};
}

// Where a boundary value has no name that the frontend accepts, the cut moves inward.
std::optional<Selection> select_subgraph_around(Node* seed, NodeSet barriers, const Graph& graph, const Model& model,
                                                const Selection& requested) {
  auto names = get_value_names(graph);
  for (int attempt = 0; attempt < kMaxCutAttempts && !barriers.contains(seed); ++attempt) {
    const NodeSet subgraph = find_subgraph_around(seed, barriers, graph);
    const auto [inputs, outputs] = compute_boundary(subgraph, graph);
    const size_t barrier_count = barriers.size();
    Selection selection = requested;
    selection.inputs.clear();
    selection.outputs.clear();
    for (const Value* input : inputs) {
      if (names.contains(input)) selection.inputs.push_back(make_input_request(*input, names[input], requested));
      for (const Use& use : names.contains(input) ? std::vector<Use>() : input->uses) barriers.insert(use.node);
    }
    for (const Value* output : outputs) {
      const bool is_shape_value = output->is_small() && is_index(output->dtype) && outputs.size() > 1 &&
                                  !std::ranges::contains(graph.outputs(), output);
      if (!is_shape_value && names.contains(output)) selection.outputs.push_back(names[output]);
      if (!is_shape_value && !names.contains(output)) barriers.insert(output->producer);
    }
    if (barriers.size() > barrier_count) continue;
    try {
      Report ignored;
      model.import_graph(selection, ignored);
      return selection.outputs.empty() ? std::nullopt : std::optional(selection);
    } catch (const SelectionError& error) {
      std::erase_if(names, [&](const auto& entry) { return entry.second == error.name; });
    } catch (const Error&) {
      break;
    }
  }
  return std::nullopt;
}

}  // namespace

Node* get_top_level_node(Node* node) {
  while (node->parent()->owner) node = node->parent()->owner;
  return node;
}

NodeSet find_nodes_by_source(const std::vector<std::string>& sources, const Graph& graph) {
  const std::unordered_set<std::string_view> source_names(sources.begin(), sources.end());
  NodeSet nodes;
  for (Node* node : graph.body().collect_nodes_recursively()) {
    if (node == node->parent()->terminator() || !source_names.contains(node->source)) continue;
    nodes.insert(get_top_level_node(node));
  }
  return nodes;
}

Boundary compute_boundary(const NodeSet& subgraph, const Graph& graph) {
  Boundary boundary;
  std::unordered_set<const Value*> seen;
  for (Node* node : concat_vectors(graph.body().nodes(), {graph.body().terminator()})) {
    for (Value* value : node->get_dependencies()) {
      if (!value->is_literal() && subgraph.contains(node) != subgraph.contains(value->producer) &&
          seen.insert(value).second)
        (subgraph.contains(node) ? boundary.inputs : boundary.outputs).push_back(value);
    }
  }
  return boundary;
}

std::vector<Selection> find_error_free_subgraphs(const Diagnostics& errors, const Graph& graph, const Model& model,
                                                 const Selection& requested) {
  std::vector<std::string> sources;
  for (const Diagnostic& error : errors) sources.append_range(error.nodes);
  const NodeSet barriers = find_nodes_by_source(sources, graph);
  std::vector<Node*> candidates = graph.body().nodes();
  std::erase_if(candidates, [&](Node* node) { return barriers.contains(node); });
  if (candidates.empty()) return {};
  Node* costliest = std::ranges::max(candidates, {}, [](const Node* node) { return estimate_multiply_adds(*node); });
  std::vector<Selection> selections;
  std::vector<NodeSet> tried;
  for (Node* seed : {costliest, candidates.front(), candidates.back()}) {
    const NodeSet subgraph = find_subgraph_around(seed, barriers, graph);
    if (std::ranges::contains(tried, subgraph)) continue;
    tried.push_back(subgraph);
    if (auto selection = select_subgraph_around(seed, barriers, graph, model, requested))
      selections.push_back(*selection);
  }
  return selections;
}

}  // namespace tensorferry
