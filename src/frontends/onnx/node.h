// The view of an ONNX node that importers use: its inputs, attributes and subgraphs.
#pragma once

#include "frontends/common/decompositions.h"
#include "frontends/common/import_context.h"

namespace tensorferry::onnx {

class AttributeProto;
class NodeProto;
class Scope;
struct Sequence;

// Throws for an element type that the IR lacks, such as string or complex64.
DType to_dtype(int64_t code);

class SourceNode {
 public:
  SourceNode(const NodeProto& proto, Values inputs, Scope& scope);

  const Values inputs;  // null for an omitted input; may include sequences
  ImportContext& context;
  const int64_t opset;

  std::string_view get_op_type() const;
  // Tensor inputs. These throw for a sequence.
  Value* operator[](int64_t index) const;
  Value* get_optional_input(int64_t index) const;
  Values get_tensor_inputs() const;
  const std::string& get_input_name(int index) const;
  // Returns input `index`, which must be constant. `description` names it in the error message.
  const Tensor& get_constant_input(int64_t index, std::string_view description) const;
  // Reports that `description` must be constant, and suggests the options that make `value` constant.
  [[noreturn]] void fail_non_constant(std::string_view description, Value* value) const;
  // Returns input `index`, which may be a tensor or a sequence.
  Value* get_tensor_or_sequence_input(int64_t index) const;
  int64_t get_output_count() const;
  bool has_output(int64_t index) const;

  // Attribute accessors. `fallback` is returned if the attribute is absent.
  bool has_attribute(std::string_view key) const { return find_attribute(key) != nullptr; }
  int64_t get_int_attribute(std::string_view key) const;
  int64_t get_int_attribute(std::string_view key, int64_t fallback) const {
    return has_attribute(key) ? get_int_attribute(key) : fallback;
  }
  bool get_bool_attribute(std::string_view key, bool fallback = false) const {
    return get_int_attribute(key, fallback ? 1 : 0) != 0;
  }
  float get_float_attribute(std::string_view key, float fallback) const;
  std::string get_string_attribute(std::string_view key, std::string_view fallback = "") const;
  Ints get_ints_attribute(std::string_view key, const Ints& fallback = {}) const;
  std::vector<double> get_floats_attribute(std::string_view key) const;
  std::vector<std::string> get_strings_attribute(std::string_view key) const;
  Tensor get_tensor_attribute(std::string_view key) const;
  DType get_dtype_attribute(std::string_view key, DType fallback) const {
    return has_attribute(key) ? to_dtype(get_int_attribute(key)) : fallback;
  }
  // Returns the attribute `axis`, normalized for the rank of input 0.
  int64_t get_axis_attribute(int64_t fallback) const {
    return normalize_axis(get_int_attribute("axis", fallback), (*this)[0]->rank());
  }
  // Returns the index of a string attribute's value in `choices`.
  int get_enum_attribute(std::string_view key, std::string_view fallback,
                         std::span<const std::string_view> choices) const;
  int get_enum_attribute(std::string_view key, std::string_view fallback,
                         std::initializer_list<std::string_view> choices) const {
    return get_enum_attribute(key, fallback, std::span(choices));
  }
  // Reads an attribute that later opsets replaced with the constant input `index`.
  Ints get_ints_attribute_or_input(std::string_view key, int64_t index, const Ints& fallback = {}) const;

  // Imports the node as the standard op `op_type`, with its own attributes and `new_inputs`.
  Results import_as(std::string_view op_type, Values new_inputs, Builder& b) const;
  // Imports the subgraph in attribute `key`, which can capture values from the enclosing scopes.
  Values import_subgraph(std::string_view key, const Values& arguments, Builder& b) const;
  // Returns the declared rank of input `index` of the subgraph in attribute `key`, or 0.
  int64_t get_subgraph_input_rank(std::string_view key, int index) const;
  // Whether an input is a sequence, or a subgraph contains a sequence op.
  bool uses_sequences() const;
  // Returns the axis of a ConcatFromSequence with new_axis=0 that consumes output `output`, if there is one.
  std::optional<int64_t> find_concat_axis(int64_t output) const;
  // Stores `sequence` for the duration of the import, and returns its handle.
  Value* add_sequence(Sequence sequence) const;

 private:
  const AttributeProto* find_attribute(std::string_view key) const;
  const AttributeProto& get_required_attribute(std::string_view key) const;

  const NodeProto& proto_;
  Scope& scope_;
};

using N = const SourceNode&;
using Importer = std::function<Results(const SourceNode&, Builder&)>;
// Keyed by op type, prefixed with any non-default domain, as in com.microsoft.FusedConv.
using Importers = std::unordered_map<std::string_view, Importer>;

// Activations are looked up by case-insensitive name. `get_parameter` supplies parameter 0 or 1 on demand.
using Activation = std::function<Value*(Builder&, Value*)>;
Activation make_activation(std::string_view name,
                           const std::function<double(int index, double fallback)>& get_parameter);
// Returns `cache` with `update` written along `axis`, at offset starts[batch].
Value* update_cache(Value* cache, Value* update, Value* starts, int64_t axis, bool is_circular, Builder& b);

Importers get_math_importers();
Importers get_activation_importers();
Importers get_reduction_importers();
Importers get_array_importers();
Importers get_indexing_importers();
Importers get_window_importers();
Importers get_normalization_importers();
Importers get_recurrent_importers();
Importers get_attention_importers();
Importers get_resize_importers();
Importers get_image_importers();
Importers get_signal_importers();
Importers get_ml_importers();
Importers get_control_importers();
Importers get_sequence_importers();
Importers get_quantized_importers();
Importers get_plugin_importers();

// Throws for an unsupported op.
const Importer& get_importer(const NodeProto& node);
// Returns the sorted names of the supported ops.
std::vector<std::string> get_supported_op_names();

}  // namespace tensorferry::onnx
