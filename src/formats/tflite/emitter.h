// Builds the FlatBuffers tables from a graph that is legalized for LiteRT. Constants are only collected, for the writer
// to stream.
#pragma once

#include <map>

#include "formats/common/value_namer.h"
#include "formats/tflite/integer_plan.h"
#include "formats/tflite/op_mapping.h"

namespace tensorferry::tflite {

using Indices = std::vector<int32_t>;  // tensor indices within one subgraph

TensorType to_tensor_type(DType dtype);
const Relu& find_relu(const Clamp& clamp);
inline int narrow_to_int(int64_t number) { return static_cast<int>(number); }
inline Padding get_padding(const Window& window) {
  return window.padding == Window::kSame ? Padding::SAME : Padding::VALID;
}

struct Options {
  Options() = default;
  template <class T>
  Options(flatbuffers::Offset<T> table, int version = 1)  // NOLINT(google-explicit-constructor)
      : type(BuiltinOptionsTraits<T>::enum_value), table(table.Union()), version(version) {}

  BuiltinOptions type = BuiltinOptions::NONE;
  flatbuffers::Offset<void> table;
  int version = 1;  // the minimum op version that supports these options
};

struct TensorEntry : ValueInfo {
  Quantization quantization;
  std::string name;
  uint32_t buffer = 0;
  bool is_graph_io = false;
};

// State shared by all subgraphs of a model.
struct ModelTables {
  explicit ModelTables(const Graph& graph) : names(graph) {}

  flatbuffers::FlatBufferBuilder builder;
  ValueNamer names;
  std::vector<flatbuffers::Offset<SubGraph>> subgraphs;
  std::vector<std::pair<OpCode, int>> codes;  // (op code, op version)
  Tensors constants;                          // the contents of buffers 1 and up
  std::map<std::pair<const Value*, DType>, uint32_t> buffers;
  bool has_dynamic_quantization = false;
};

// Emits one subgraph. A value has an unquantized tensor of its own dtype, a quantized tensor, or both; a missing one is
// converted from the other on first use.
class Emitter {
 public:
  explicit Emitter(ModelTables& tables);

  ModelTables& tables;
  flatbuffers::FlatBufferBuilder& builder;
  IntegerPlan plan;  // of the current node

  // Returns the tensor for `value`, quantized if the current node's plan requires it.
  int32_t operator[](const Value* value);
  Indices operator[](const Values& values);
  int32_t get_any_tensor(const Value* value) {
    return quantized_tensors_.contains(value) ? quantized_tensors_[value] : (*this)[value];
  }
  int32_t get_quantized_tensor(const Value* value, const QuantizationParams& qparams);
  std::optional<QuantizationParams> find_quantization(const Value* value) const;

  // Constants derived from float16 or quantized data are stored in that type, followed by a DEQUANTIZE.
  int32_t add_constant(const tensorferry::Tensor& tensor, const Value* owner = nullptr);
  // Constants with the same `owner` and element type share a buffer.
  int32_t add_stored_constant(const StoredConstant& form, const Value* owner = nullptr);
  int32_t add_int32_constant(const Ints& values) { return add_constant(tensorferry::Tensor::from_ints(values)); }
  int32_t add_scalar(DType dtype, double number) {
    return add_constant(tensorferry::Tensor::make_scalar(dtype, number));
  }
  int32_t add_temporary(const ValueInfo& type, const std::optional<QuantizationParams>& qparams = {});
  // Bind `tensor` as the unquantized or the quantized tensor of `value`.
  void bind_tensor(const Value* value, int32_t tensor) { unquantized_tensors_[value] = tensor; }
  void bind_quantized_tensor(const Value* value, int32_t tensor) { quantized_tensors_[value] = tensor; }

  int32_t add_input(const Value* value, const std::optional<QuantizationParams>& qparams);
  int32_t add_output(const Value* value, const std::string& name);

  void add_operator(OpCode code, const Indices& inputs, const Indices& outputs, Options options = {});
  // Adds the op that produces the current node's results.
  void emit_result(OpCode code, const Indices& inputs, Options options = {});
  // Adds an intermediate op and returns its output.
  int32_t emit_intermediate(OpCode code, const Indices& inputs, const ValueInfo& type, Options options = {});
  // Adds an op that converts `tensor` to another element type or other quantization parameters.
  int32_t emit_conversion(OpCode code, int32_t tensor, DType dtype,
                          const std::optional<QuantizationParams>& qparams = {});
  // `shape` may have at most one dynamic dimension.
  int32_t emit_reshape(const Value* value, const Shape& shape);
  // Copies `tensor` with an identity RESHAPE.
  int32_t emit_copy(int32_t tensor);
  // Fuses a following ReLU into the current node, and returns the activation for its options.
  Activation fuse_activation();

  void emit_nodes(const Region& region);
  // Serializes the subgraph and returns its index.
  int32_t finish_subgraph(const Indices& inputs, const Indices& outputs);

 private:
  int32_t add_tensor(TensorEntry entry);
  int32_t add_value_tensor(const Value* value, const std::optional<QuantizationParams>& qparams);
  int32_t make_unquantized_tensor(const Value* value);

  int32_t index_;
  std::vector<TensorEntry> tensors_;
  std::vector<flatbuffers::Offset<Operator>> operators_;
  std::unordered_map<const Value*, int32_t> unquantized_tensors_;
  std::unordered_map<const Value*, int32_t> quantized_tensors_;
  std::unordered_map<const Value*, Indices> requantized_;
  std::unordered_map<std::string, int32_t> small_constants_;
  std::unordered_set<const Node*> fused_;
  IntegerPlanner planner_;
  std::string_view source_;
  Values results_;
};

// Emits the TFLite ops for `node`.
void export_node(Node& node, Emitter& e);
void export_if(Match<If> branch, Emitter& e);
void export_while(Match<While> loop, Emitter& e);
void export_dense(Match<Dense> dense, Emitter& e);
void export_conv(Match<Conv> conv, Emitter& e);
void export_conv_transpose(Match<ConvTranspose> conv, Emitter& e);
void export_quantize(Match<Quantize> op, Emitter& e);
void export_dequantize(Match<Dequantize> op, Emitter& e);

// Returns the minimum op version that supports the element types and ranks of these tensors.
int get_op_version(OpCode code, const std::vector<TensorEntry>& inputs, const TensorEntry& output);

}  // namespace tensorferry::tflite
