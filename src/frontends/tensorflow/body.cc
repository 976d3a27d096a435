#include "frontends/tensorflow/body.h"

#include <algorithm>
#include <charconv>
#include <unordered_set>

#include "support/error.h"

namespace tensorferry::tf {
namespace {

constexpr int kMaxContextDepth = 200;

// In a function, an edge names an output argument of the op. Returns that argument's index for multi-output ops.
int get_output_offset(std::string_view op, std::string_view argument) {
  static const std::map<std::string_view, std::vector<std::string_view>> kOutputs{
      {"BlockLSTM", {"i", "cs", "f", "o", "ci", "co", "h"}},
      {"CombinedNonMaxSuppression", {"nmsed_boxes", "nmsed_scores", "nmsed_classes", "valid_detections"}},
      {"FusedBatchNorm",
       {"y", "batch_mean", "batch_variance", "reserve_space_1", "reserve_space_2", "reserve_space_3"}},
      {"GRUBlockCell", {"r", "u", "c", "h"}},
      {"ListDiff", {"out", "idx"}},
      {"LSTMBlockCell", {"i", "cs", "f", "o", "ci", "co", "h"}},
      {"MaxPoolWithArgmax", {"output", "argmax"}},
      {"Merge", {"output", "value_index"}},
      {"NonMaxSuppressionV4", {"selected_indices", "valid_outputs"}},
      {"NonMaxSuppressionV5", {"selected_indices", "selected_scores", "valid_outputs"}},
      {"Quantize", {"output", "output_min", "output_max"}},
      {"SoftmaxCrossEntropyWithLogits", {"loss", "backprop"}},
      {"SparseSoftmaxCrossEntropyWithLogits", {"loss", "backprop"}},
      {"Switch", {"output_false", "output_true"}},
      {"TensorArrayConcatV3", {"value", "lengths"}},
      {"TensorArrayV3", {"handle", "flow"}},
      {"TensorListConcat", {"tensor", "lengths"}},
      {"TensorListPopBack", {"output_handle", "tensor"}},
      {"TopK", {"values", "indices"}},
      {"Unique", {"y", "idx", "count"}},
  };
  for (const auto& [prefix, names] : kOutputs) {
    const auto found = std::ranges::find(names, argument);
    if (op.starts_with(prefix) && found != names.end()) return static_cast<int>(found - names.begin());
  }
  return 0;
}

}  // namespace

bool ControlFlowContext::is_ancestor_of(const ControlFlowContext* inner) const {
  while (inner->depth > depth) inner = inner->parent;
  return inner == this;
}

std::string_view Vertex::op() const {
  const std::string_view op = def->op();
  return op.starts_with("Ref") ? op.substr(3) : op;
}

const AttrValue* Vertex::find_attribute(std::string_view key) const {
  for (const auto& entry : def->attr()) {
    if (entry.key() == key) return &entry.value();
  }
  return nullptr;
}

std::optional<int64_t> Vertex::get_constant_int() const {
  const AttrValue* value = find_attribute("value");
  return value && value->tensor().int_val_size() == 1 ? std::optional(value->tensor().int_val(0)) : std::nullopt;
}

Body::Body(const GraphDef& graph) {
  for (const NodeDef& def : graph.node()) add_vertex(def);
  resolve_edges();
}

Body::Body(const FunctionDef& function) {
  for (const auto& argument : function.signature().input_arg()) {
    arguments_.emplace_back().set_name(argument.name());
    add_vertex(arguments_.back());
  }
  for (const NodeDef& def : function.node_def()) add_vertex(def);
  resolve_edges();
  for (const auto& output : function.signature().output_arg()) {
    const auto entry = std::ranges::find(function.ret(), output.name(), &FunctionDef::RetEntry::key);
    const auto edge = entry == function.ret().end() ? std::nullopt : find_edge(entry->value());
    if (!edge)
      fail(kMalformedFile, "function '{}' does not define its result '{}'", function.signature().name(), output.name());
    returns.push_back(*edge);
  }
}

void Body::add_vertex(const NodeDef& def) {
  if (!by_name_.emplace(def.name(), vertices.size()).second)
    fail(kMalformedFile, "duplicate node name '{}'", def.name());
  vertices.push_back({&def});
}

std::optional<Edge> Body::find_edge(std::string_view tensor) const {
  if (const auto exact_match = by_name_.find(tensor); exact_match != by_name_.end())
    return Edge{exact_match->second, 0};
  const size_t first = tensor.find(':');
  const size_t last = tensor.rfind(':');
  const auto node = by_name_.find(tensor.substr(0, first));
  uint16_t port = 0;
  if (node == by_name_.end() || std::from_chars(tensor.begin() + last + 1, tensor.end(), port).ptr != tensor.end())
    return std::nullopt;
  const int offset =
      first == last ? 0 : get_output_offset(vertices[node->second].op(), tensor.substr(first + 1, last - first - 1));
  return Edge{node->second, port + offset};
}

void Body::resolve_edges() {
  for (Vertex& vertex : vertices) {
    for (const std::string_view name : vertex.def->input()) {
      const bool is_control = name.starts_with('^');
      const auto edge = find_edge(name.substr(is_control ? 1 : 0));
      if (!edge && is_control) continue;
      if (!edge) fail(kMalformedFile, "node '{}' has undefined input '{}'", vertex.name(), name);
      vertices[edge->vertex].has_users = true;
      is_control ? vertex.control_inputs.push_back(edge->vertex) : vertex.inputs.push_back(*edge);
    }
    const std::string_view op = vertex.op();
    const bool is_control_flow =
        op == "Merge" || op == "Enter" || op == "Exit" || op == "NextIteration" || op == "LoopCond" || op == "Identity";
    if (vertex.inputs.size() < (op == "Switch" ? 2U : (is_control_flow ? 1U : 0U)))
      fail(kInvalidOperand, "{} node '{}' has too few operands: {}", op, vertex.name(), vertex.inputs.size());
  }
  assign_contexts();
}

// Visits the vertices in topological order, ignoring loop back edges.
void Body::assign_contexts() {
  std::vector<bool> in_progress(vertices.size());
  std::vector<int> stack;
  for (int start = 0; start < std::ssize(vertices); ++start) {
    for (stack.push_back(start); !stack.empty();) {
      const int index = stack.back();
      Vertex& vertex = vertices[index];
      if (vertex.context || in_progress[index]) {
        if (!vertex.context) vertex.context = infer_context(vertex);
        stack.pop_back();
        continue;
      }
      in_progress[index] = true;
      const auto visit_input = [&](int input) {
        if (vertices[input].context || (vertices[input].op() == "NextIteration" && vertex.op() == "Merge")) return;
        if (in_progress[input]) fail(kMalformedFile, "the graph has a cycle through node '{}'", vertex.name());
        stack.push_back(input);
      };
      for (const Edge edge : vertex.inputs) visit_input(edge.vertex);
      std::ranges::for_each(vertex.control_inputs, visit_input);
    }
  }
}

const ControlFlowContext* Body::infer_context(const Vertex& vertex) {
  const ControlFlowContext* deepest = get_root_context();
  const auto update_deepest = [&](const ControlFlowContext* context) {
    deepest = context && context->depth > deepest->depth ? context : deepest;
  };
  for (const Edge edge : vertex.inputs) update_deepest(get_edge_context(edge));
  const std::string_view op = vertex.op();
  if (op == "Exit" || (op == "Merge" && !is_loop_variable(vertex))) {
    if (deepest->is_frame == (op == "Exit") && deepest->parent) return deepest->parent;
    if (op == "Exit") fail(kMalformedFile, "Exit node '{}' is not inside a loop frame", vertex.name());
    return deepest;
  }
  for (const int control : vertex.control_inputs) update_deepest(vertices[control].context);
  if (op == "Enter")
    return get_child_context(
        deepest, vertex.find_attribute("frame_name") ? std::string_view(vertex.find_attribute("frame_name")->s()) : "",
        {}, false);
  if (op == "Switch" && (*this)[vertex.inputs[1]].op() != "LoopCond") {
    const Edge predicate = skip_identities(vertex.inputs[1]);
    branch_contexts_[&vertex] = {get_child_context(deepest, "", predicate, false),
                                 get_child_context(deepest, "", predicate, true)};
  }
  return deepest;
}

const ControlFlowContext* Body::get_child_context(const ControlFlowContext* parent, std::string_view frame,
                                                  Edge predicate, bool branch) {
  require(parent->depth < kMaxContextDepth, kLimitExceeded, "conditionals and loops are nested more than {} deep",
          kMaxContextDepth);
  const ControlFlowContext*& cached = children_[{parent, frame, predicate, branch}];
  if (!cached)
    cached =
        &contexts_.emplace_back(ControlFlowContext{parent, parent->depth + 1, predicate.vertex < 0, predicate, branch});
  return cached;
}

Edge Body::skip_identities(Edge edge) const {
  while ((*this)[edge].op() == "Identity") edge = (*this)[edge].inputs[0];
  return edge;
}

Edge Body::resolve_handle(Edge edge) const {
  for (edge = skip_identities(edge); (*this)[edge].op() == "Enter" || (*this)[edge].op() == "Switch";)
    edge = skip_identities((*this)[edge].inputs[0]);
  return edge;
}

std::optional<Edge> Body::find_caller_operand(Edge argument, const Vertex& caller) const {
  // The predicate of an If, or the branch index of a Case, precedes the function arguments.
  const int64_t skipped = std::ssize(caller.inputs) - get_argument_count();
  if (argument.vertex >= get_argument_count() || skipped < 0) return std::nullopt;
  return caller.inputs[skipped + argument.vertex];
}

std::vector<Edge> Body::collect_dependencies(std::vector<Edge> roots) const {
  std::vector<bool> visited(vertices.size());
  for (size_t i = 0; i < roots.size(); ++i) {
    const int index = roots[i].vertex;
    if (!visited[index]) roots.append_range(vertices[index].inputs);
    visited[index] = true;
  }
  return roots;
}

const ControlFlowContext* Body::get_edge_context(Edge edge) const {
  const auto branches = branch_contexts_.find(&(*this)[edge]);
  return branches == branch_contexts_.end() ? (*this)[edge].context : branches->second[edge.port != 0 ? 1 : 0];
}

bool Body::is_loop_variable(const Vertex& vertex) const {
  return vertex.op() == "Merge" &&
         std::ranges::any_of(vertex.inputs, [&](Edge edge) { return (*this)[edge].op() == "NextIteration"; });
}

Body::Subgraph Body::collect_subgraph(std::vector<Edge> roots, const ControlFlowContext* outer) const {
  Subgraph subgraph;
  std::unordered_set<int> visited;
  while (!roots.empty()) {
    const Edge edge = roots.back();
    roots.pop_back();
    if ((*this)[edge].context->depth <= outer->depth) {
      subgraph.input_edges.push_back(edge);
    } else if (visited.insert(edge.vertex).second) {
      subgraph.vertices.push_back(edge.vertex);
      roots.append_range((*this)[edge].inputs);
    }
  }
  return subgraph;
}

}  // namespace tensorferry::tf
