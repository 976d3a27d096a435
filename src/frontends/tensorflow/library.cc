#include "frontends/tensorflow/library.h"

#include <algorithm>

#include "frontends/common/recursion_guard.h"
#include "frontends/tensorflow/node.h"
#include "frontends/tensorflow/translator.h"
#include "support/error.h"

namespace tensorferry::tf {
namespace {

// Returns element `index` of a string constant, or an empty string.
std::string get_constant_string(const Body& body, Edge constant, int index) {
  const AttrValue* value = body[body.skip_identities(constant)].find_attribute("value");
  return value && index < value->tensor().string_val_size() ? value->tensor().string_val(index) : "";
}

// Returns `target` and its transitive data and control dependencies.
Ints collect_executed_vertices(const Body& body, int target) {
  std::vector<bool> visited(body.vertices.size());
  Ints vertices{target};
  const auto visit_vertex = [&](int index) {
    if (!visited[index]) vertices.push_back(index);
    visited[index] = true;
  };
  for (size_t i = 0; i < vertices.size(); ++i) {  // NOLINT(modernize-loop-convert): the loop appends
    const Vertex& vertex = body.vertices[vertices[i]];
    for (const Edge input : vertex.inputs) visit_vertex(input.vertex);
    std::ranges::for_each(vertex.control_inputs, visit_vertex);
  }
  return vertices;
}

}  // namespace

bool updates_variable(std::string_view op) {
  if (op.starts_with("Resource")) return !op.starts_with("ResourceGather");
  return op.starts_with("Assign") || op.starts_with("Apply") || op.starts_with("SparseApply") || op == "CountUpTo" ||
         op == "StridedSliceAssign" || (op.starts_with("Scatter") && op != "ScatterNd");
}

Library::Library(const FunctionDefLibrary& functions, ImportContext& context) : context_(context) {
  for (const FunctionDef& function : functions.function()) definitions_[function.signature().name()] = &function;
}

const Body& Library::get_function_body(const std::string& name) {
  const auto definition = definitions_.find(name);
  if (definition == definitions_.end()) fail(kMalformedFile, "the graph calls undefined function '{}'", name);
  return bodies_.try_emplace(name, *definition->second).first->second;
}

Values Library::inline_call(const std::string& name, const Values& arguments, const Ints& used_outputs, Builder& b) {
  const Body& function = get_function_body(name);
  const auto is_result = [&](int64_t port) { return port < std::ssize(function.returns); };
  if (function.get_argument_count() != std::ssize(arguments) || !std::ranges::all_of(used_outputs, is_result)) {
    fail(kInvalidOperand,
         "function '{}' has {} arguments and {} results, but is called with {} arguments for results {}", name,
         function.get_argument_count(), function.returns.size(), arguments.size(), to_string(used_outputs));
  }
  const auto feed = [&](Edge edge) {
    return edge.vertex < std::ssize(arguments) ? std::optional(arguments[edge.vertex]) : std::nullopt;
  };
  Builder inner = b;
  return Translator(function, context_, *this, feed, std::string(b.source) + "/")
      .translate_edges(select_elements(function.returns, used_outputs), inner);
}

std::vector<std::string> Library::get_called_functions(const Vertex& vertex) const {
  std::vector<std::string> names;
  if (has_function(vertex.def->op())) names.push_back(vertex.def->op());
  for (const auto& entry : vertex.def->attr()) {
    if (entry.value().has_func()) names.push_back(entry.value().func().name());
    for (const NameAttrList& function : entry.value().list().func()) names.push_back(function.name());
  }
  std::erase_if(names, [&](const std::string& name) { return !has_function(name); });
  return names;
}

void Library::restore_variables(const Path& prefix, const Body& graph, std::string_view restore_op) {
  prefix_ = prefix;
  if (const auto target = graph.find_edge(restore_op))
    trace_restore(graph, collect_executed_vertices(graph, target->vertex), [&](Edge handle) { return &graph[handle]; });
}

// A variable's checkpoint key may differ from its name: TensorFlow 2 uses the object attribute path, and a Saver may
// restore moving averages into the weights.
void Library::trace_restore(const Body& body, const Ints& vertices,
                            const std::function<const Vertex*(Edge)>& variable) {
  for (const int64_t index : vertices) {
    const Vertex& vertex = body.vertices[index];
    for (const std::string& name : get_called_functions(vertex)) {
      const RecursionGuard recursion_guard;
      const Body& function = this->get_function_body(name);
      trace_restore(function, iota(std::ssize(function.vertices)), [&](Edge handle) {
        const auto argument = function.find_caller_operand(handle, vertex);
        return argument ? variable(body.skip_identities(*argument)) : &function[handle];
      });
    }
    if (!vertex.op().starts_with("Assign") || vertex.inputs.size() != 2) continue;
    const Edge value = body.skip_identities(vertex.inputs[1]);
    const std::vector<Edge>& restore_inputs = body[value].inputs;
    if (body[value].op() != "RestoreV2" || restore_inputs.size() != 3) continue;
    entries_[variable(body.skip_identities(vertex.inputs[0]))] = {
        get_constant_string(body, restore_inputs[1], value.port),
        get_constant_string(body, restore_inputs[2], value.port)};
  }
}

Tensor Library::get_variable_value(const Vertex& variable) {
  require(!prefix_.empty(), kUnsupportedFormat,
          "the graph is not frozen: its variable values are in a checkpoint; convert the checkpoint's .meta file or "
          "the SavedModel");
  if (!bundle_) bundle_.emplace(context_.file->path(), prefix_);
  const CheckpointKey& entry = entries_.try_emplace(&variable, CheckpointKey{variable.name()}).first->second;
  const auto value = bundle_->find_tensor(entry.name, entry.slice);
  require(value.has_value(), kMalformedFile,
          "the checkpoint has no value for variable '{}'; specify one with <option:set>", variable.name());
  const AttrValue* declared = variable.find_attribute("shape");
  const Shape shape = declared ? to_shape(declared->shape()).value_or(Shape()) : Shape();
  const auto is_compatible = [](const Dim& dim, int64_t saved) { return dim == -1 || dim == saved; };
  if (!shape.empty() && !std::ranges::equal(shape, value->dims(), is_compatible)) {
    fail(kMalformedFile, "the checkpoint does not match the graph: variable '{}' has shape {}; expected {}",
         variable.name(), to_string(value->dims()), to_string(shape));
  }
  return *value;
}

std::vector<Edge> Library::find_updated_variables(const Vertex& vertex, const Body& body) {
  if (updates_variable(vertex.op()) && !vertex.inputs.empty()) return {body.resolve_handle(vertex.inputs[0])};
  std::vector<Edge> variables;
  for (const std::string& name : get_called_functions(vertex)) {
    const Body& function = this->get_function_body(name);
    if (!updated_arguments_.contains(name)) {
      const RecursionGuard recursion_guard;
      Ints arguments;
      for (const Vertex& inner : function.vertices) {
        for (const Edge variable : find_updated_variables(inner, function)) {
          if (!contains(arguments, variable.vertex)) arguments.push_back(variable.vertex);
        }
      }
      updated_arguments_[name] = arguments;
    }
    for (const int64_t argument : updated_arguments_[name]) {
      if (const auto operand = function.find_caller_operand({static_cast<int>(argument)}, vertex))
        variables.push_back(body.resolve_handle(*operand));
    }
  }
  return variables;
}

}  // namespace tensorferry::tf
