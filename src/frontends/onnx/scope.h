// Imports those nodes of one ONNX graph or function that the requested values depend on.
#pragma once

#include "frontends/onnx/model_context.h"

namespace tensorferry::onnx {

class Scope {
 public:
  // A subgraph resolves the names that it does not define in `parent`.
  Scope(const GraphProto& graph, ModelContext& model_context, Scope* parent = nullptr);

  ModelContext& model_context;
  const int64_t opset;

  // `name` must outlive the scope. A null `value` marks a failed import.
  void define_value(std::string_view name, Value* value) { values_[name] = value; }
  bool is_defined(std::string_view name) const { return values_.contains(name); }
  bool is_initializer(std::string_view name) const { return initializers_.contains(name); }
  Values import_values(const std::vector<std::string_view>& names, Builder& b);
  // Imports a subgraph. Throws if the import of one of its results failed.
  Values inline_call(const GraphProto& graph, const Values& arguments, Builder& b);

  // Returns null if the attribute is absent, or references a function attribute that the caller omitted.
  const AttributeProto* find_attribute(const NodeProto& node, std::string_view key) const;
  // Returns a node of this scope whose type is `op` and whose first input is `name`, or null.
  const NodeProto* find_user(std::string_view name, std::string_view op) const;

 private:
  Scope(const FunctionProto& function, const NodeProto& node, const Values& arguments, const Scope& caller);

  void index_nodes();
  // Returns the nodes that `names` depend on, in topological order.
  std::vector<const NodeProto*> sort_required_nodes(const std::vector<std::string_view>& names) const;
  bool is_omitted(std::string_view name) const;
  Value* get_value(std::string_view name);
  void import_node(const NodeProto& node, Builder& b);
  Values inline_call(const FunctionProto& function, const NodeProto& node, const Values& arguments, Builder& b) const;

  const Repeated<NodeProto>& nodes_;
  Scope* parent_ = nullptr;

  std::unordered_map<std::string_view, Value*> values_;
  std::unordered_map<std::string_view, std::function<Tensor()>> initializers_;
  std::unordered_map<std::string_view, const NodeProto*> producers_;

  // For a function body: the calling node's name, the attributes that it binds and the inputs that it omits.
  std::string prefix_;
  std::unordered_map<std::string_view, const AttributeProto*> bound_attributes_;
  std::unordered_set<std::string_view> omitted_inputs_;
};

}  // namespace tensorferry::onnx
