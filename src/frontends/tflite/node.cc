#include "frontends/tflite/node.h"

#include <algorithm>

namespace tensorferry::tflite {
namespace {

const Importers& get_builtin_importers() {
  static const Importers kImporters = [] {
    Importers all;
    for (const auto get_importers : {get_math_importers, get_array_importers, get_indexing_importers,
                                     get_layer_importers, get_recurrent_importers, get_control_importers})
      all.merge(get_importers());
    return all;
  }();
  return kImporters;
}

}  // namespace

Value* SourceNode::operator[](int64_t index) const {
  if (!get_optional_input(index)) fail(kInvalidOperand, "input {} is missing", index);
  return inputs[index];
}

Values SourceNode::get_all_inputs() const {
  for (int64_t i = 0; i < std::ssize(inputs); ++i) (*this)[i];
  return inputs;
}

Value* SourceNode::get_float_input(int64_t index, Builder& b) const {
  Value* x = (*this)[index];
  if (is_float(x->dtype)) return x;
  const Tensor& tensor = scope.get_tensor(op.inputs()->Get(index));
  if (!is_quantized(tensor))
    fail(kInvalidOperand, "input {} has the type {} and no scale; expected a float or quantized tensor", index,
         get_dtype_name(x->dtype));
  return build_dequantize(b, x, tensor);
}

int64_t SourceNode::get_int_input(int64_t index) const {
  get_constant_scalar((*this)[index], "an axis or a count");
  return inputs[index]->constant.to_int();
}

DType SourceNode::get_output_dtype(int64_t index) const {
  require(index < get_output_count(), kMalformedFile, "the operator has {} outputs; expected at least {}",
          get_output_count(), index + 1);
  return to_dtype(scope.get_tensor(op.outputs()->Get(index)).type());
}

void SourceNode::update_variable(int64_t index, Value* value, Builder& b) const {
  const int64_t tensor = op.inputs()->Get(index);
  if (!scope.get_tensor(tensor).is_variable()) return;
  scope.values[tensor] = scope.to_storage_type(tensor, value, b);
  add_note(kStateReset, "the state of a recurrent op starts from zero on every run", b);
}

Bytes SourceNode::get_custom_options() const {
  return get_buffer_bytes(op.custom_options(), op.large_custom_options_offset(), op.large_custom_options_size(),
                          *scope.context.file);
}

const void* SourceNode::get_empty_table() {
  static const flatbuffers::DetachedBuffer kEmpty = [] {
    flatbuffers::FlatBufferBuilder builder;
    builder.Finish(CreateSparsityParameters(builder));
    return builder.Release();
  }();
  return flatbuffers::GetRoot<flatbuffers::Table>(kEmpty.data());
}

Value* apply_activation(Value* x, Activation activation, Builder& b) {
  for (const Relu& relu : kRelus) {
    if (relu.fused == activation) return b.clamp(x, relu.clamp.low, relu.clamp.high);
  }
  require(activation == Activation::NONE, kUnsupportedFeature, "the fused activation {} is not supported",
          EnumNameActivationFunctionType(activation));
  return x;
}

Window make_window(Padding padding, const Ints& strides, const Ints& dilations) {
  return {true,
          strides,
          dilations,
          padding == Padding::SAME ? Window::kSame : Window::kExplicit,
          Ints(strides.size()),
          Ints(strides.size())};
}

OpCode get_builtin_code(const OperatorCode& code) {
  return std::max(code.builtin_code(), static_cast<OpCode>(code.deprecated_builtin_code()));
}

const Importer& get_importer(const OperatorCode& code) {
  const OpCode builtin = get_builtin_code(code);
  if (const auto found = get_builtin_importers().find(builtin); found != get_builtin_importers().end())
    return found->second;
  if (builtin == OpCode::CUSTOM) {
    const std::string name = flatbuffers::GetString(code.custom_code());
    if (!get_custom_importers().contains(name)) fail(kUnsupportedOp, "the custom TFLite op {} is not supported", name);
    return get_custom_importers().at(name);
  }
  const std::string name = EnumNameBuiltinOperator(builtin);
  fail(kUnsupportedOp, "the TFLite op {} is not supported",
       name.empty() ? std::to_string(static_cast<int>(builtin)) : name);
}

std::vector<std::string> get_supported_op_names() {
  std::vector<std::string> names;
  for (const auto& builtin : get_builtin_importers()) names.emplace_back(EnumNameBuiltinOperator(builtin.first));
  for (const auto& custom : get_custom_importers()) names.push_back(custom.first);
  std::ranges::sort(names);
  return names;
}

}  // namespace tensorferry::tflite
