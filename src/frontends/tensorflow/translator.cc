#include "frontends/tensorflow/translator.h"

#include <algorithm>

#include "frontends/tensorflow/complex.h"
#include "support/error.h"

namespace tensorferry::tf {
namespace {

// A Merge is visited three times: to resolve its predicate, to resolve its branch inputs, and to be translated.
constexpr int kMaxVisits = 3;

bool is_forwarding_op(std::string_view op) {
  return op == "Switch" || op == "Enter" || op == "NextIteration" || op == "LoopCond";
}

const Importer& get_required_importer(const Vertex& vertex, const Library& library) {
  // Legacy graphs call a function by using its name as the op type.
  if (library.has_function(vertex.def->op())) return *find_importer("PartitionedCall");
  const bool is_complex = has_complex_input(vertex);
  if (const Importer* importer = is_complex ? find_complex_importer(vertex.op()) : find_importer(vertex.op()))
    return *importer;
  if (updates_variable(vertex.op()))
    fail(kUnsupportedFeature, "the result of {} is used, but mutable variables are not supported", vertex.op());
  fail(kUnsupportedOp, "the TensorFlow op {}{} is not supported", vertex.op(), is_complex ? " on complex numbers" : "");
}

bool calls_functions(const Vertex& vertex, const Library& library) {
  const auto has_suffix = [&](std::string_view kind) { return vertex.op().ends_with(kind); };
  return library.has_function(vertex.def->op()) || has_suffix("PartitionedCall") || has_suffix("If") ||
         has_suffix("Case") || has_suffix("While");
}

bool is_in_loop(const ControlFlowContext* context) {
  return context && (context->is_frame || is_in_loop(context->parent));
}

}  // namespace

Values Translator::translate_edges(const std::vector<Edge>& edges, Builder& b) {
  for (const Edge edge : body_.collect_dependencies(edges)) {
    Ints& ports = used_outputs_[edge.vertex];
    if (ports.empty() && body_[edge].op() == "Exit")
      exits_[body_.get_edge_context(body_[edge].inputs[0])].push_back(edge.vertex);
    if (!contains(ports, edge.port)) ports.push_back(edge.port);
  }
  Scope scope{nullptr, body_.get_root_context(), b};
  Values values;
  for (const Edge edge : edges) {
    ensure_translated(edge, scope);
    values.push_back(get_translated_value(edge, scope));
  }
  add_shape_assertions(scope);
  return values;
}

Translator::Scope& Translator::find_owner_scope(const Vertex& vertex, Scope& scope) {
  return scope.context->is_ancestor_of(vertex.context) ? scope : find_owner_scope(vertex, *scope.parent);
}

bool Translator::is_translated(Edge edge, Scope& scope) {
  return feed_(edge) || find_owner_scope(body_[edge], scope).values.contains(edge.vertex);
}

Value* Translator::get_translated_value(Edge edge, Scope& scope) {
  if (const auto fed = feed_(edge)) return *fed;
  const Values& values = find_owner_scope(body_[edge], scope).values.at(edge.vertex);
  if (edge.port < std::ssize(values)) return values[edge.port];
  if (!values.empty()) {
    import_context_.report.errors.add(kUnsupportedFeature,
                                      fmt::format("output {} of {} is not supported", edge.port, body_[edge].op()),
                                      body_[edge].name());
  }
  return nullptr;
}

Value* Translator::require_value(Edge edge, Scope& scope) {
  ensure_translated(edge, scope);
  if (Value* value = get_translated_value(edge, scope)) return value;
  throw OperandImportFailed();
}

// Iterative depth-first search, because recursion would overflow the stack on a deep graph.
void Translator::ensure_translated(Edge edge, Scope& scope) {
  struct Task {
    Edge edge;
    Scope* scope;
    int visits = 0;
  };
  std::unordered_set<int> in_progress;
  for (std::vector<Task> stack{{edge, &scope}}; !stack.empty();) {
    const Task task = stack.back();
    const Vertex& vertex = body_[task.edge];
    if (is_translated(task.edge, *task.scope)) {
      stack.pop_back();
      continue;
    }
    if (++stack.back().visits > kMaxVisits || (task.visits == 0 && !in_progress.insert(task.edge.vertex).second)) {
      fail(kMalformedFile, "the graph has a cycle through node '{}'", vertex.name());
    }
    Scope& owner = find_owner_scope(vertex, *task.scope);
    const std::vector<Edge> needed = get_dependencies(task.edge.vertex, owner);
    const size_t stack_size = stack.size();
    for (auto input = needed.rbegin(); input != needed.rend(); ++input) {
      if (!is_translated(*input, owner)) stack.push_back({*input, &owner});
    }
    if (stack.size() == stack_size) translate_vertex(task.edge.vertex, owner, needed);
  }
}

std::vector<Edge> Translator::get_dependencies(int index, Scope& scope) {
  const Vertex& vertex = body_.vertices[index];
  if (vertex.op() == "Exit") return body_.collect_subgraph(get_exit_inputs(vertex), vertex.context).input_edges;
  if (is_forwarding_op(vertex.op())) return {vertex.inputs[0]};
  if (vertex.op() != "Merge") return vertex.inputs;
  const ControlFlowContext* condition = find_merge_condition(vertex);
  if (!condition) return {};
  if (!is_translated(condition->predicate, scope)) return {condition->predicate};
  // With a constant predicate the dead branch is skipped, since it may contain unsupported ops.
  const Value* predicate = get_translated_value(condition->predicate, scope);
  if (predicate && predicate->get_splat_value()) return {get_merge_input(vertex, predicate->get_splat_value() != 0)};
  return concat_vectors({condition->predicate},
                        body_.collect_subgraph(get_merge_group_inputs(index), vertex.context).input_edges);
}

void Translator::translate_vertex(int index, Scope& scope, const std::vector<Edge>& dependencies) {
  const Vertex& vertex = body_.vertices[index];
  Values inputs;
  for (const Edge edge : dependencies) inputs.push_back(get_translated_value(edge, scope));
  const bool blocked = std::ranges::contains(inputs, nullptr);
  scope.b.source = import_context_.graph.intern(prefix_ + vertex.name());
  const Values results = import_context_.try_import(scope.b, inputs, [&]() -> Values {
    const bool is_merge_or_exit = vertex.op() == "Merge" || vertex.op() == "Exit";
    if (is_merge_or_exit && blocked)
      report_unsupported_ops(body_.collect_subgraph(vertex.inputs, vertex.context).vertices);
    const Importer* importer =
        is_merge_or_exit || is_forwarding_op(vertex.op()) ? nullptr : &get_required_importer(vertex, library_);
    // Called functions are imported even then, to collect their diagnostics.
    if (blocked && !calls_functions(vertex, library_)) throw OperandImportFailed();
    check_variable_updates(vertex, scope.b.source);
    if (importer)
      return (*importer)({vertex, body_, inputs, sort_values(used_outputs_[index]), import_context_, library_},
                         scope.b);
    if (!is_merge_or_exit) return {inputs[0], inputs[0]};
    if (vertex.op() == "Merge") return translate_merge(index, scope);
    translate_loop(vertex, scope);
    return scope.values.at(index);
  });
  scope.values[index] = results;
}

// Variables are frozen to constants, which is correct for one run unless that run reads a variable after updating it.
void Translator::check_variable_updates(const Vertex& vertex, std::string_view source) {
  bool updates = !library_.find_updated_variables(vertex, body_).empty();
  bool reads_updated_value = updates && vertex.op().ends_with("While");
  std::vector<int> predecessors = vertex.control_inputs;
  for (const int control : vertex.control_inputs) {
    if (body_.vertices[control].op() == "NoOp") predecessors.append_range(body_.vertices[control].control_inputs);
  }
  for (const int control : predecessors) {
    for (const Edge variable : library_.find_updated_variables(body_.vertices[control], body_)) {
      updates = true;
      reads_updated_value |= is_in_loop(vertex.context) || std::ranges::any_of(vertex.inputs, [&](Edge input) {
                               return body_.resolve_handle(input) == variable;
                             });
    }
  }
  require(!reads_updated_value, kUnsupportedFeature,
          "a variable is read after it is updated in the same run; pass that state as a tensor");
  if (updates)
    import_context_.report.notes.add(kStateReset,
                                     "variable updates are dropped, so every run starts from the saved values", source);
}

void Translator::report_unsupported_ops(const std::vector<int>& vertices) {
  for (const int index : vertices) {
    const Vertex& vertex = body_.vertices[index];
    if (is_forwarding_op(vertex.op()) || vertex.op() == "Merge" || vertex.op() == "Exit") continue;
    try {
      get_required_importer(vertex, library_);
    } catch (const Error& error) {
      import_context_.report.errors.add(error.code(), error.what(), prefix_ + vertex.name());
    }
  }
}

}  // namespace tensorferry::tf
