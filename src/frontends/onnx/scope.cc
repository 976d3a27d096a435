#include "frontends/onnx/scope.h"

#include <algorithm>

#include "frontends/onnx/node.h"
#include "support/error.h"

namespace tensorferry::onnx {
namespace {

// Returns the node's inputs and the outer-scope names that its subgraphs capture.
std::vector<std::string_view> get_referenced_names(const NodeProto& node) {
  std::vector<std::string_view> names(node.input().begin(), node.input().end());
  for (const AttributeProto& attribute : node.attribute()) {
    if (!attribute.has_g()) continue;
    const GraphProto& graph = attribute.g();
    std::unordered_set<std::string_view> local;
    std::vector<std::string_view> referenced;
    for (const ValueInfoProto& input : graph.input()) local.insert(input.name());
    for (const TensorProto& initializer : graph.initializer()) local.insert(initializer.name());
    for (const SparseTensorProto& initializer : graph.sparse_initializer()) local.insert(initializer.values().name());
    for (const NodeProto& inner : graph.node()) {
      local.insert(inner.output().begin(), inner.output().end());
      referenced.append_range(get_referenced_names(inner));
    }
    for (const ValueInfoProto& output : graph.output()) referenced.emplace_back(output.name());
    std::ranges::copy_if(referenced, std::back_inserter(names),
                         [&](std::string_view name) { return !local.contains(name); });
  }
  return names;
}

const std::string& get_node_name(const NodeProto& node) { return node.name().empty() ? node.output(0) : node.name(); }

}  // namespace

Scope::Scope(const GraphProto& graph, ModelContext& model_context, Scope* parent)
    : model_context(model_context),
      opset(parent ? parent->opset : model_context.opset),
      nodes_(graph.node()),
      parent_(parent) {
  if (parent) {
    prefix_ = parent->prefix_;
    bound_attributes_ = parent->bound_attributes_;
  }
  for (const TensorProto& tensor : graph.initializer())
    initializers_[tensor.name()] = [&model_context, &tensor] { return model_context.load_tensor(tensor); };
  for (const SparseTensorProto& tensor : graph.sparse_initializer())
    initializers_[tensor.values().name()] = [&model_context, &tensor] { return model_context.load_tensor(tensor); };
  index_nodes();
}

Scope::Scope(const FunctionProto& function, const NodeProto& node, const Values& arguments, const Scope& caller)
    : model_context(caller.model_context),
      opset(ModelContext::get_opset_version(function.opset_import(), caller.opset)),
      nodes_(function.node()),

      prefix_(caller.prefix_ + get_node_name(node) + "/") {
  if (node.input_size() > function.input_size() || node.output_size() > function.output_size())
    fail(kInvalidOperand, "the call has {} inputs and {} outputs; function '{}' has only {} and {}", node.input_size(),
         node.output_size(), function.name(), function.input_size(), function.output_size());
  for (int i = 0; i < function.input_size(); ++i) {
    if (i < node.input_size() && arguments[i]) {
      define_value(function.input(i), arguments[i]);
    } else {
      omitted_inputs_.insert(function.input(i));
    }
  }
  for (const AttributeProto& fallback : function.attribute_proto()) bound_attributes_[fallback.name()] = &fallback;
  for (const AttributeProto& local : node.attribute()) {
    if (local.has_g())
      fail(kUnsupportedFeature, "graph attribute '{}' of function '{}' is not supported", local.name(),
           function.name());
    if (const AttributeProto* bound = caller.find_attribute(node, local.name()))
      bound_attributes_[local.name()] = bound;
  }
  index_nodes();
}

void Scope::index_nodes() {
  for (const NodeProto& node : nodes_) {
    for (const std::string& output : node.output()) {
      if (!output.empty()) producers_[output] = &node;
    }
  }
}

const AttributeProto* Scope::find_attribute(const NodeProto& node, std::string_view key) const {
  for (const AttributeProto& attribute : node.attribute()) {
    if (attribute.name() != key) continue;
    if (attribute.ref_attr_name().empty()) return &attribute;
    const auto bound = bound_attributes_.find(attribute.ref_attr_name());
    return bound == bound_attributes_.end() ? nullptr : bound->second;
  }
  return nullptr;
}

const NodeProto* Scope::find_user(std::string_view name, std::string_view op) const {
  for (const NodeProto& node : nodes_) {
    if (node.op_type() == op && node.input_size() > 0 && node.input(0) == name) return &node;
  }
  return nullptr;
}

std::vector<const NodeProto*> Scope::sort_required_nodes(const std::vector<std::string_view>& names) const {
  std::vector<const NodeProto*> order;
  std::unordered_map<const NodeProto*, bool> is_done;
  std::vector<std::pair<const NodeProto*, bool>> worklist;  // (node, whether its inputs have been pushed)
  const auto push = [&](const std::vector<std::string_view>& needed) {
    for (auto name = needed.rbegin(); name != needed.rend(); ++name) {
      const auto producer = producers_.find(*name);
      if (producer != producers_.end() && !is_defined(*name)) worklist.emplace_back(producer->second, false);
    }
  };
  for (push(names); !worklist.empty();) {
    const auto [node, is_expanded] = worklist.back();
    worklist.pop_back();
    const auto [state, is_new] = is_done.try_emplace(node, false);
    if (is_expanded) {
      state->second = true;
      order.push_back(node);
    } else if (is_new) {
      worklist.emplace_back(node, true);
      push(get_referenced_names(*node));
    } else if (!state->second) {
      fail(kMalformedFile, "the graph has a cycle through {}", get_node_name(*node));
    }
  }
  return order;
}

bool Scope::is_omitted(std::string_view name) const {
  return name.empty() || omitted_inputs_.contains(name) || (parent_ && !is_defined(name) && parent_->is_omitted(name));
}

Value* Scope::get_value(std::string_view name) {
  if (const auto found = values_.find(name); found != values_.end()) return found->second;
  if (const auto found = initializers_.find(name); found != initializers_.end())
    return values_[found->first] =
               model_context.import_context.graph.get_literal(ValueInfo::from_constant(found->second()));
  if (const auto found = producers_.find(name); found != producers_.end()) {
    model_context.import_context.report.errors.add(
        kUnsupportedFeature, fmt::format("this output of {} is not supported", found->second->op_type()), name);
    return nullptr;
  }
  if (!parent_) fail(kMalformedFile, "tensor '{}' is not defined in the model", name);
  return parent_->get_value(name);
}

void Scope::import_node(const NodeProto& node, Builder& b) {
  b.source = model_context.import_context.graph.intern(prefix_ + get_node_name(node));
  Values inputs;
  const Values results = model_context.import_context.try_import(b, inputs, [&]() -> Values {
    bool has_failed_input = false;
    for (const std::string& name : node.input()) {
      inputs.push_back(is_omitted(name) ? nullptr : get_value(name));
      has_failed_input |= !inputs.back() && !is_omitted(name);
    }
    const FunctionProto* function = model_context.find_function(node);
    const Importer* importer = function ? nullptr : &get_importer(node);
    if (has_failed_input) throw OperandImportFailed();
    if (function) return inline_call(*function, node, inputs, b);
    return (*importer)(SourceNode(node, inputs, *this), b);
  });
  // An output that the importer does not produce stays undefined, which is an error only if it is used.
  for (int i = 0; i < node.output_size(); ++i) {
    Value* result = i < std::ssize(results) ? results[i] : nullptr;
    if (result || results.empty()) values_.try_emplace(node.output(i), result);
  }
}

Values Scope::import_values(const std::vector<std::string_view>& names, Builder& b) {
  for (const NodeProto* node : sort_required_nodes(names)) import_node(*node, b);
  Values values;
  for (const std::string_view name : names) values.push_back(name.empty() ? nullptr : get_value(name));
  for (const auto& [name, value] : values_) {
    if (model_context.on_value_imported && value && prefix_.empty()) model_context.on_value_imported(name, *value);
  }
  return values;
}

Values Scope::inline_call(const GraphProto& graph, const Values& arguments, Builder& b) {
  Scope inner(graph, model_context, this);
  // Before IR version 4, initializers are also listed as inputs, after the actual inputs.
  const int count = static_cast<int>(arguments.size());
  require(
      graph.input_size() == count || (graph.input_size() > count && inner.is_initializer(graph.input(count).name())),
      kInvalidAttribute, "subgraph '{}' has {} inputs; expected {}", graph.name(), graph.input_size(), count);
  for (int i = 0; i < count; ++i) inner.define_value(graph.input(i).name(), arguments[i]);
  std::vector<std::string_view> names;
  for (const ValueInfoProto& output : graph.output()) {
    require(!output.name().empty(), kMalformedFile, "an output of subgraph '{}' has an empty name", graph.name());
    names.emplace_back(output.name());
  }
  Builder nested = b;
  Values results = inner.import_values(names, nested);
  if (std::ranges::contains(results, nullptr)) throw OperandImportFailed();
  return results;
}

Values Scope::inline_call(const FunctionProto& function, const NodeProto& node, const Values& arguments,
                          Builder& b) const {
  Scope inner(function, node, arguments, *this);
  std::vector<std::string_view> names(node.output_size());
  for (int i = 0; i < node.output_size(); ++i) {
    if (!node.output(i).empty()) names[i] = function.output(i);
  }
  Builder nested = b;
  Values results = inner.import_values(names, nested);
  if (std::ranges::count(results, nullptr) > std::ranges::count(names, "")) throw OperandImportFailed();
  return results;
}

}  // namespace tensorferry::onnx
