// The state that every frontend receives, and the format-independent part of input selection.
#pragma once

#include "frontends/common/selection.h"
#include "rewrite/builder.h"
#include "support/diagnostics.h"
#include "support/file.h"

namespace tensorferry {

// An importer's return type: one value or several.
struct Results : Values {
  Results(Value* value) : Values{value} {}               // NOLINT(google-explicit-constructor)
  Results(Values values) : Values(std::move(values)) {}  // NOLINT(google-explicit-constructor)
};

// Thrown for a node that cannot be imported only because one of its operands failed to import.
struct OperandImportFailed {};

// Import continues after a node fails, to report every error. The graph then ends at the operands of the failed nodes.
class ImportContext {
 public:
  // Returns the type of a tensor in the uncut model, if the model can be imported up to that tensor.
  using TypeProbe = std::function<std::optional<ValueInfo>(const std::string& name)>;

  ImportContext(FilePtr file, const Selection& selection, Report& report, TypeProbe probe_type)
      : file(std::move(file)), selection(selection), report(report), probe_type(std::move(probe_type)) {}

  const FilePtr file;
  const Selection& selection;
  Report& report;
  const TypeProbe probe_type;
  Graph graph;
  // Inputs of unknown rank. They are imported as scalars, because they may be training flags that are removed later.
  std::vector<std::string> unranked_inputs;

  // In `declared`, -1 is an unnamed dynamic dimension. `request` may be null.
  Value* add_input(const std::string& name, DType dtype, const std::optional<Shape>& declared,
                   const InputRequest* request);
  // Turns an intermediate tensor into a graph input. `dtype` is the fallback if the probe fails.
  Value* add_cut_input(const InputRequest& request, std::optional<DType> dtype);
  Value* add_constant(const ConstantRequest& request, std::optional<DType> dtype);

  // Replaces the saved batch size with the requested one in `shape`, which is the shape operand of a reshape of `x`
  // or, if `x` is null, of an op that creates a tensor.
  Value* replace_batch_size(Value* shape, const Value* x, Builder& b);

  // Calls `import_node`. On failure, records the error and returns no values.
  Values try_import(Builder& b, const Values& operands, const std::function<Values()>& import_node);
  // Sets the graph outputs, skipping null ones, which failed to import, and sorts the inputs into the requested order.
  void finalize_graph(const std::vector<std::string>& names, const Values& outputs);

 private:
  struct BatchOverride {
    int64_t saved;
    Dim requested;
  };
  std::optional<BatchOverride> batch_;
  Values frontier_;
};

// Throws a usage error for the unknown tensor `name`, and suggests the closest of `names`.
[[noreturn]] void fail_on_unknown_tensor(const std::string& name, const std::vector<std::string>& names);

}  // namespace tensorferry
