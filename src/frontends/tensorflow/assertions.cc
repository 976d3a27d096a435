// Turns the Assert ops that depend only on shapes into preconditions of the graph.
#include <algorithm>
#include <set>

#include "frontends/tensorflow/translator.h"
#include "ir/preconditions.h"

namespace tensorferry::tf {
namespace {

constexpr int kMaxConditionSize = 256;

bool is_shape_arithmetic(std::string_view op) {
  constexpr std::array kOps{"Add",      "AddV2",   "All",       "Any",        "Cast",       "ConcatV2",
                            "Const",    "Equal",   "FloorDiv",  "FloorMod",   "Greater",    "GreaterEqual",
                            "Identity", "Less",    "LessEqual", "LogicalAnd", "LogicalNot", "LogicalOr",
                            "Maximum",  "Minimum", "Mul",       "NotEqual",   "Pack",       "Prod",
                            "Range",    "Reshape", "Squeeze",   "Sub",        "Unpack",     "StridedSlice"};
  return std::ranges::contains(kOps, op);
}

}  // namespace

// Whether `condition` depends only on the shapes of translated values. If so, marks the edges that it needs as used.
bool Translator::select_shape_condition(Edge condition, Scope& scope) {
  const auto get_translated = [&](Edge edge) {
    const bool is_needed = used_outputs_.contains(edge.vertex) && contains(used_outputs_[edge.vertex], edge.port);
    return is_needed && is_translated(edge, scope) ? get_translated_value(edge, scope) : nullptr;
  };
  std::vector<Edge> edges{condition};
  for (size_t i = 0; i < edges.size(); ++i) {
    const Vertex& vertex = body_[edges[i]];
    if (i > kMaxConditionSize || vertex.context != body_.get_root_context()) return false;
    if (get_translated(edges[i])) continue;
    if (vertex.op() == "Shape" || vertex.op() == "Size" || vertex.op() == "Rank") {
      if (vertex.inputs.size() != 1 || !get_translated(vertex.inputs[0])) return false;
    } else if (is_shape_arithmetic(vertex.op())) {
      edges.append_range(vertex.inputs);
    } else {
      return false;
    }
  }
  for (const Edge edge : edges) {
    if (!contains(used_outputs_[edge.vertex], edge.port)) used_outputs_[edge.vertex].push_back(edge.port);
  }
  return true;
}

void Translator::add_shape_assertions(Scope& scope) {
  if (!scope.b.is_at_top_level() || !import_context_.report.errors.empty()) return;
  std::vector<int> worklist;
  for (const auto& entry : scope.values) worklist.append_range(body_.vertices[entry.first].control_inputs);
  std::set<int> controls;
  for (size_t i = 0; i < worklist.size(); ++i) {
    if (controls.insert(worklist[i]).second) worklist.append_range(body_.vertices[worklist[i]].control_inputs);
  }
  for (const int index : controls) {
    const Vertex& vertex = body_.vertices[index];
    if (vertex.op() != "Assert" || vertex.inputs.empty() || !select_shape_condition(vertex.inputs[0], scope)) continue;
    ensure_translated(vertex.inputs[0], scope);
    const Value* condition = get_translated_value(vertex.inputs[0], scope);
    // No graph output depends on the condition, so errors from translating it are discarded.
    import_context_.report.errors = Diagnostics(Severity::kError);
    if (!condition || condition->dtype != DType::boolean || condition->size() != 1) continue;
    for (const Dim& element : condition->get_symbolic_elements())
      add_precondition(import_context_.graph, element, prefix_ + vertex.name());
  }
}

}  // namespace tensorferry::tf
