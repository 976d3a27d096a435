// Imports those operators of one subgraph that the requested tensors depend on. A tensor's value has the storage type:
// integers if it is quantized, and floats with a last dimension of 2 if it is complex. Importers receive dequantized
// operands.
#pragma once

#include <map>

#include "frontends/common/import_context.h"
#include "frontends/tflite/tensors.h"

namespace tensorferry::tflite {

// The resource variables of a model. A handle is a constant that holds the variable's ID.
struct Variables {
  std::map<std::string, int64_t> ids;
  std::map<int64_t, Value*> values;
};

class Scope {
 public:
  Scope(const Model& model, int64_t index, ImportContext& context, Variables& variables, bool is_called = false);

  const SubGraph& graph;
  ImportContext& context;
  Variables& variables;
  std::unordered_map<int64_t, Value*> values;  // null if the import failed

  const Tensor& get_tensor(int64_t index) const { return get_entry(graph.tensors(), index); }
  std::string get_tensor_name(int64_t index) const { return flatbuffers::GetString(get_tensor(index).name()); }

  Values import_tensors(const Ints& requested, Builder& b);
  // Imports subgraph `index` with `arguments` as its inputs.
  Values import_subgraph(int64_t index, const Values& arguments, Builder b) const;
  // Converts an op's `result` to the storage type of tensor `index`.
  Value* to_storage_type(int64_t index, Value* result, Builder& b) const;

 private:
  OpCode get_op_code(const Operator& op) const;
  Ints get_written_tensors(const Operator& op) const;
  Value* get_value(int64_t index);
  Value* import_operand(const Operator& op, int64_t index, Builder& b);
  Value* dequantize_blocks(Value* integers, const QuantizationParameters& quantization, Builder& b);
  Values import_complex_operator(const Operator& op, const Values& inputs, Builder& b);
  Values run_importer(const Operator& op, const Values& inputs, Builder& b);
  void import_operator(const Operator& op, Builder& b);

  const Model& model_;
  bool is_called_;
};

}  // namespace tensorferry::tflite
