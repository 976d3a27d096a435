// Converts TensorFlow 1 control flow (Switch, Merge, Enter, Exit) to If and While regions.
#include <algorithm>

#include "frontends/tensorflow/translator.h"
#include "support/error.h"

namespace tensorferry::tf {

const ControlFlowContext* Translator::find_merge_condition(const Vertex& merge) const {
  for (const Edge input : merge.inputs) {
    const ControlFlowContext* context = body_.get_edge_context(input);
    if (context && context->parent == merge.context && !context->is_frame) return context;
  }
  return nullptr;
}

Edge Translator::get_merge_input(const Vertex& merge, bool branch_value) const {
  const ControlFlowContext* condition = find_merge_condition(merge);
  const bool is_first_input =
      (body_.get_edge_context(merge.inputs[0]) == condition) == (condition->branch == branch_value);
  return is_first_input ? merge.inputs.front() : merge.inputs.back();
}

// Each result of a conditional has its own Merge. Merges that share vertices form one If, to avoid recomputation.
const std::vector<int>& Translator::get_merge_group(int merge) {
  if (merge_groups_.empty()) {
    std::map<std::pair<const ControlFlowContext*, int>, int> merge_by_vertex;
    for (const auto& entry : used_outputs_) {
      const Vertex& vertex = body_.vertices[entry.first];
      if (vertex.op() != "Merge") continue;
      const auto group = merge_groups_[entry.first] = std::make_shared<std::vector<int>>(1, entry.first);
      if (!find_merge_condition(vertex)) continue;
      for (const int inner : body_.collect_subgraph(vertex.inputs, vertex.context).vertices) {
        const auto other =
            merge_groups_[merge_by_vertex.try_emplace({vertex.context, inner}, entry.first).first->second];
        if (other == group) continue;
        for (const int member : *other) (merge_groups_[member] = group)->push_back(member);
      }
    }
  }
  return *merge_groups_.at(merge);
}

std::vector<Edge> Translator::get_merge_group_inputs(int merge) {
  std::vector<Edge> edges;
  for (const int index : get_merge_group(merge)) edges.append_range(body_.vertices[index].inputs);
  return edges;
}

Values Translator::translate_merge(int index, Scope& scope) {
  const Vertex& merge = body_.vertices[index];
  const ControlFlowContext* condition = find_merge_condition(merge);
  if (!condition || merge.inputs.size() > 2)
    fail(kUnsupportedFeature, "the Merge does not join the two branches of a conditional, or is used outside its loop");
  Value* predicate = get_translated_value(condition->predicate, scope);
  if (predicate->get_splat_value())
    return {require_value(get_merge_input(merge, predicate->get_splat_value() != 0), scope)};

  const std::vector<int>& group = get_merge_group(index);
  // Mark the results as translated first, so that a failure is reported only once.
  for (const int member : group) scope.values[member] = {};
  const auto make_branch = [&](bool branch_value) {
    return [&, branch_value](Builder& b, const Values& /*parameters*/) {
      Scope inner{&scope, body_.get_edge_context(get_merge_input(merge, branch_value)), b};
      Values results;
      for (const int member : group)
        results.push_back(require_value(get_merge_input(body_.vertices[member], branch_value), inner));
      return results;
    };
  };
  const Values results = scope.b.branch(predicate, make_branch(true), make_branch(false));
  for (size_t i = 0; i < group.size(); ++i) scope.values[group[i]] = {results[i]};
  return scope.values[index];
}

std::vector<Edge> Translator::get_exit_inputs(const Vertex& exit) {
  std::vector<Edge> roots;
  for (const int index : exits_[body_.get_edge_context(exit.inputs[0])])
    roots.push_back(body_.vertices[index].inputs[0]);
  return roots;
}

// A loop variable is Merge(Enter(initial), NextIteration(next)). A Switch on LoopCond routes it to the body or Exit.
void Translator::translate_loop(const Vertex& exit, Scope& scope) {
  const ControlFlowContext* frame = body_.get_edge_context(exit.inputs[0]);
  const Vertex& loop_switch = body_[exit.inputs[0]];
  require(loop_switch.op() == "Switch", kMalformedFile, "the input of Exit is a {} node; expected Switch",
          loop_switch.op());
  // Mark the results as translated first, so that a failure is reported only once.
  for (const int index : exits_[frame]) scope.values[index] = {};

  std::vector<int> variables = body_.collect_subgraph(get_exit_inputs(exit), exit.context).vertices;
  std::erase_if(variables, [&](int index) {
    return body_.vertices[index].context != frame || !body_.is_loop_variable(body_.vertices[index]);
  });
  std::ranges::sort(variables);
  // Translates `edges` of the frame with the loop variables bound to `state`.
  const auto import_edges = [&](const std::vector<Edge>& edges, const Values& state, Builder b) {
    Scope inner{&scope, frame, b};
    for (size_t i = 0; i < state.size(); ++i) inner.values[variables[i]] = {state[i]};
    for (const Edge edge : edges) ensure_translated(edge, inner);
    Values values;
    for (const Edge edge : edges) values.push_back(require_value(edge, inner));
    return values;
  };
  std::vector<Edge> initial_edges;
  std::vector<Edge> next_edges;
  for (const int index : variables) {
    for (const Edge input : body_.vertices[index].inputs)
      (body_[input].op() == "NextIteration" ? next_edges : initial_edges).push_back(input);
  }
  require(initial_edges.size() == variables.size() && next_edges.size() == variables.size(), kMalformedFile,
          "the loop has {} initial and {} next values; expected {} of each", initial_edges.size(), next_edges.size(),
          variables.size());

  const Values initial_values = import_edges(initial_edges, {}, scope.b);
  const Values final_values =
      scope.b.loop(nullptr, import_edges({loop_switch.inputs[1]}, initial_values, scope.b)[0], initial_values,
                   [&](Builder& b, const Values& parameters) {
                     const Values next = import_edges(next_edges, drop_front(parameters, 1), b);
                     return concat_vectors(import_edges({loop_switch.inputs[1]}, next, b), next);
                   });
  const Values results = import_edges(get_exit_inputs(exit), final_values, scope.b);
  for (size_t i = 0; i < results.size(); ++i) scope.values[exits_[frame][i]] = {results[i]};
}

}  // namespace tensorferry::tf
