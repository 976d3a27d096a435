// The view of a TFLite operator that importers use: its inputs, options and output types.
#pragma once

#include "frontends/common/decompositions.h"
#include "frontends/tflite/scope.h"

namespace tensorferry::tflite {

struct SourceNode {
  const Operator& op;
  const Values inputs;  // null for an omitted input
  Scope& scope;

  Value* operator[](int64_t index) const;
  Value* get_optional_input(int64_t index) const { return index < std::ssize(inputs) ? inputs[index] : nullptr; }
  // Returns all inputs. Throws if one is omitted.
  Values get_all_inputs() const;
  // Returns input `index` as floats, dequantizing wide integers too, such as an int32 bias.
  Value* get_float_input(int64_t index, Builder& b) const;
  // Returns input `index`, which must be a constant with one element.
  int64_t get_int_input(int64_t index) const;
  int64_t get_output_count() const { return flatbuffers::VectorLength(op.outputs()); }
  DType get_output_dtype(int64_t index = 0) const;
  // Assigns `value` to input `index`, if that is a variable tensor.
  void update_variable(int64_t index, Value* value, Builder& b) const;
  void add_note(DiagnosticCode code, std::string_view text, const Builder& b) const {
    scope.context.report.notes.add(code, text, b.source);
  }

  // Returns the schema's defaults if the operator has no options of type T.
  template <class T>
  const T& get_options() const {
    const T* stored_options = op.builtin_options_type() == BuiltinOptionsTraits<T>::enum_value
                                  ? static_cast<const T*>(op.builtin_options())
                                  : nullptr;
    return stored_options ? *stored_options : *static_cast<const T*>(get_empty_table());
  }
  Bytes get_custom_options() const;

 private:
  static const void* get_empty_table();
};

Value* apply_activation(Value* x, Activation activation, Builder& b);
Value* build_diagonal_matrices(Value* diagonals, Builder& b);
Window make_window(Padding padding, const Ints& strides, const Ints& dilations = {1, 1});

using N = const SourceNode&;
using Importer = std::function<Results(N, Builder&)>;
using Importers = std::unordered_map<OpCode, Importer>;

Importers get_math_importers();
Importers get_array_importers();
Importers get_indexing_importers();
Importers get_layer_importers();
Importers get_recurrent_importers();
Importers get_control_importers();
const std::map<std::string, Importer>& get_custom_importers();

OpCode get_builtin_code(const OperatorCode& code);
// Throws for an unsupported op.
const Importer& get_importer(const OperatorCode& code);
// Returns the sorted names of the supported ops.
std::vector<std::string> get_supported_op_names();

}  // namespace tensorferry::tflite
