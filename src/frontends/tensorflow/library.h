// A graph's function library and the checkpoint values of its variables.
#pragma once

#include "frontends/common/import_context.h"
#include "frontends/tensorflow/body.h"
#include "frontends/tensorflow/bundle.h"

namespace tensorferry::tf {

// Whether the op mutates the variable passed as operand 0.
bool updates_variable(std::string_view op);

class Library {
 public:
  Library(const FunctionDefLibrary& functions, ImportContext& context);

  bool has_function(std::string_view name) const { return definitions_.contains(name); }
  std::vector<std::string> get_called_functions(const Vertex& vertex) const;
  const Body& get_function_body(const std::string& name);
  // Inlines the part of function `name` that computes `used_outputs`, and returns those results. A null argument or
  // result marks a failed import.
  Values inline_call(const std::string& name, const Values& arguments, const Ints& used_outputs, Builder& b);

  // Maps variables to checkpoint keys by tracing the node `restore_op`.
  void restore_variables(const Path& prefix, const Body& graph, std::string_view restore_op);
  Tensor get_variable_value(const Vertex& variable);
  // Returns the variables that `vertex` mutates, directly or through the functions that it calls.
  std::vector<Edge> find_updated_variables(const Vertex& vertex, const Body& body);

  // Set while translating code that a TensorFlow 2 signature runs unconditionally. Dropout there is deliberate.
  bool is_inference_code = false;

 private:
  struct CheckpointKey {
    std::string name;
    std::string slice;
  };

  void trace_restore(const Body& body, const Ints& vertices, const std::function<const Vertex*(Edge)>& variable);

  ImportContext& context_;
  std::unordered_map<std::string_view, const FunctionDef*> definitions_;
  std::unordered_map<std::string, Body> bodies_;

  Path prefix_;
  std::optional<Bundle> bundle_;
  std::unordered_map<const Vertex*, CheckpointKey> entries_;
  std::unordered_map<std::string, Ints> updated_arguments_;
};

}  // namespace tensorferry::tf
