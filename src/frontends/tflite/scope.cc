#include "frontends/tflite/scope.h"

#include <algorithm>

#include "frontends/tflite/node.h"

namespace tensorferry::tflite {
namespace {

bool is_data_movement(OpCode code) {
  using enum BuiltinOperator;
  return is_one_of(code, RESHAPE, SQUEEZE, EXPAND_DIMS, TRANSPOSE, SLICE, STRIDED_SLICE, SPLIT, SPLIT_V, UNPACK, PACK,
                   GATHER, GATHER_ND, TILE, BROADCAST_TO, REVERSE_V2, SPACE_TO_DEPTH, DEPTH_TO_SPACE);
}

// These kernels do not requantize, so their operands are interpreted with the result's scale.
bool preserves_scale(OpCode code) {
  using enum BuiltinOperator;
  return is_data_movement(code) ||
         is_one_of(code, PAD, PADV2, MIRROR_PAD, SPACE_TO_BATCH_ND, BATCH_TO_SPACE_ND, MAX_POOL_2D, AVERAGE_POOL_2D,
                   RESIZE_BILINEAR, RESIZE_NEAREST_NEIGHBOR, MAXIMUM, MINIMUM, SELECT, SELECT_V2, TOPK_V2);
}

bool ignores_scales(OpCode code) {
  using enum BuiltinOperator;
  return is_one_of(code, CAST, BITCAST, DENSIFY, IF, WHILE, STABLEHLO_COMPOSITE, ASSIGN_VARIABLE);
}

bool has_dynamic_range_kernel(OpCode code) {
  using enum BuiltinOperator;
  return is_one_of(code, CONV_2D, FULLY_CONNECTED, EMBEDDING_LOOKUP, SVDF, RNN, UNIDIRECTIONAL_SEQUENCE_RNN,
                   BIDIRECTIONAL_SEQUENCE_RNN, LSTM, UNIDIRECTIONAL_SEQUENCE_LSTM, BIDIRECTIONAL_SEQUENCE_LSTM);
}

bool has_op(const Model& model, OpCode code) {
  const auto* codes = model.operator_codes();
  return codes && std::any_of(codes->begin(), codes->end(),
                              [&](const OperatorCode* op_code) { return get_builtin_code(*op_code) == code; });
}

bool is_complex(const Tensor& tensor) { return tensor.type() == TensorType::COMPLEX64; }

}  // namespace

Scope::Scope(const Model& model, int64_t index, ImportContext& context, Variables& variables, bool is_called)
    : graph(get_entry(model.subgraphs(), index)),
      context(context),
      variables(variables),
      model_(model),
      is_called_(is_called) {}

OpCode Scope::get_op_code(const Operator& op) const {
  return get_builtin_code(get_entry(model_.operator_codes(), op.opcode_index()));
}

// A recurrent op also writes its state.
Ints Scope::get_written_tensors(const Operator& op) const {
  Ints states = to_ints(op.inputs());
  std::erase_if(states, [&](int64_t index) { return index < 0 || !get_tensor(index).is_variable(); });
  return concat_vectors(to_ints(op.outputs()), states);
}

Values Scope::import_tensors(const Ints& requested, Builder& b) {
  std::unordered_set<int64_t> needed(requested.begin(), requested.end());
  const auto is_needed = [&](int64_t index) { return needed.contains(index) && !values.contains(index); };
  std::vector<const Operator*> live_operators;
  // An assignment is live if a later op, in this subgraph or another, may read the variable.
  bool has_later_read = is_called_;
  const bool has_variables = has_op(model_, OpCode::ASSIGN_VARIABLE);
  for (int64_t i = flatbuffers::VectorLength(graph.operators()); i-- > 0;) {
    const Operator& op = get_entry(graph.operators(), i);
    const OpCode code = get_op_code(op);
    const bool calls = is_one_of(code, OpCode::IF, OpCode::WHILE, OpCode::STABLEHLO_COMPOSITE, OpCode::CALL_ONCE);
    const bool may_assign = code == OpCode::ASSIGN_VARIABLE || (calls && has_variables);
    if (std::ranges::none_of(get_written_tensors(op), is_needed) && !(may_assign && has_later_read)) continue;
    has_later_read |= code == OpCode::READ_VARIABLE || calls;
    live_operators.push_back(&op);
    needed.insert_range(to_ints(op.inputs()));
  }
  for (auto op = live_operators.rbegin(); op != live_operators.rend(); ++op) import_operator(**op, b);
  Values results;
  for (const int64_t index : requested) results.push_back(get_value(index));
  return results;
}

Values Scope::import_subgraph(int64_t index, const Values& arguments, Builder b) const {
  Scope inner(model_, index, context, variables, true);
  const Ints parameters = to_ints(inner.graph.inputs());
  require(parameters.size() == arguments.size(), kMalformedFile, "subgraph {} has {} inputs; expected {}", index,
          parameters.size(), arguments.size());
  for (size_t i = 0; i < arguments.size(); ++i) inner.values[parameters[i]] = arguments[i];
  Values results = inner.import_tensors(to_ints(inner.graph.outputs()), b);
  if (std::ranges::contains(results, nullptr)) throw OperandImportFailed();
  return results;
}

Value* Scope::get_value(int64_t index) {
  if (const auto found = values.find(index); found != values.end()) return found->second;
  return values[index] = context.graph.get_literal(
             ValueInfo::from_constant(read_constant(get_tensor(index), model_, context.file)));
}

// Dequantizes weights[outputs, inputs] that have one scale per block of inputs.
Value* Scope::dequantize_blocks(Value* integers, const QuantizationParameters& quantization, Builder& b) {
  const BlockwiseQuantization* blocks = quantization.details_as_BlockwiseQuantization();
  require(blocks && blocks->block_size() > 0 && flatbuffers::VectorLength(blocks->block_shape()) == 0,
          kUnsupportedFeature,
          "quantization details other than BlockwiseQuantization with a positive block_size and no block_shape are not "
          "supported");
  const Dim count = floor_div(integers->size(), blocks->block_size());
  const auto column = [&](int64_t index) {
    if (!get_value(index)) throw OperandImportFailed();
    return b.reshape(get_value(index), {count, 1});
  };
  Value* zero_points = blocks->zero_points() < 0 ? b.scalar(integers->dtype, 0) : column(blocks->zero_points());
  Value* rows = b.reshape(integers, {count, blocks->block_size()});
  return b.reshape(b.apply(Dequantize{}, {rows, b.cast(column(blocks->scales()), DType::f32), zero_points}),
                   integers->shape);
}

// Integers wider than 16 bits are treated as shapes or indices even if they have a scale. Importers dequantize a bias
// with get_float_input.
Value* Scope::import_operand(const Operator& op, int64_t index, Builder& b) {
  Value* x = get_value(index);
  if (!x) throw OperandImportFailed();
  const OpCode code = get_op_code(op);
  const Tensor& declared = get_tensor(index);
  if (ignores_scales(code) || flatbuffers::VectorLength(op.outputs()) == 0) return x;
  if (declared.quantization() && declared.quantization()->details_type() != QuantizationDetails::NONE)
    return dequantize_blocks(x, *declared.quantization(), b);
  if (!is_quantized(declared) || get_element_size(x->dtype) > 2) return x;
  const Tensor& result = get_tensor(op.outputs()->Get(0));
  if (declared.type() == result.type() && !is_quantized(result)) return x;
  if (declared.type() == result.type() && preserves_scale(code) && !is_quantized_per_axis(result))
    return build_dequantize(b, x, result);
  // Early dynamic-range models declare their int8 weights as uint8.
  const bool is_signed =
      x->dtype == DType::u8 && result.type() == TensorType::FLOAT32 && has_dynamic_range_kernel(code);
  return build_dequantize(b, is_signed ? b.cast(x, DType::i8) : x, declared);
}

Value* Scope::to_storage_type(int64_t index, Value* result, Builder& b) const {
  const Tensor& declared = get_tensor(index);
  if (is_float(result->dtype) && is_quantized(declared)) return build_quantize(b, result, declared);
  require(is_complex(declared) || declared.type() == TensorType::RESOURCE || result->dtype == to_dtype(declared.type()),
          kMalformedFile, "tensor {} is declared as {}, but its operator produces {}", index,
          EnumNameTensorType(declared.type()), get_dtype_name(result->dtype));
  return result;
}

Values Scope::run_importer(const Operator& op, const Values& inputs, Builder& b) {
  Values results = get_importer(get_entry(model_.operator_codes(), op.opcode_index()))({op, inputs, *this}, b);
  require(results.size() == flatbuffers::VectorLength(op.outputs()), kMalformedFile,
          "the operator has {} outputs; expected {}", flatbuffers::VectorLength(op.outputs()), results.size());
  return results;
}

// Applies a data-movement op separately to the real and imaginary parts.
Values Scope::import_complex_operator(const Operator& op, const Values& inputs, Builder& b) {
  if (!is_data_movement(get_op_code(op)))
    fail(kUnsupportedType, "the TFLite op {} on complex numbers is not supported",
         EnumNameBuiltinOperator(get_op_code(op)));
  std::vector<Values> parts;
  for (const int64_t part : {0, 1}) {
    Values operands = inputs;
    for (size_t i = 0; i < inputs.size(); ++i) {
      if (inputs[i] && is_complex(get_tensor(op.inputs()->Get(i)))) operands[i] = b.select_index(inputs[i], -1, part);
    }
    parts.push_back(run_importer(op, operands, b));
  }
  for (size_t i = 0; i < parts[0].size(); ++i) parts[0][i] = b.stack({parts[0][i], parts[1][i]}, -1);
  return parts[0];
}

void Scope::import_operator(const Operator& op, Builder& b) {
  const Ints outputs = to_ints(op.outputs());
  b.source =
      context.graph.intern(outputs.empty() ? EnumNameBuiltinOperator(get_op_code(op)) : get_tensor_name(outputs[0]));
  Values inputs;
  const Values results = context.try_import(b, inputs, [&]() -> Values {
    get_importer(get_entry(model_.operator_codes(), op.opcode_index()));
    const Ints sources = to_ints(op.inputs());
    for (const int64_t index : sources) inputs.push_back(index < 0 ? nullptr : import_operand(op, index, b));
    const auto has_complex = [&](const Ints& indices) {
      return std::ranges::any_of(indices, [&](int64_t index) { return index >= 0 && is_complex(get_tensor(index)); });
    };
    const bool supports_complex =
        is_one_of(get_op_code(op), OpCode::RFFT2D, OpCode::REAL, OpCode::IMAG, OpCode::COMPLEX_ABS);
    Values imported = has_complex(concat_vectors(sources, outputs)) && !supports_complex
                          ? import_complex_operator(op, inputs, b)
                          : run_importer(op, inputs, b);
    for (size_t i = 0; i < imported.size(); ++i) imported[i] = to_storage_type(outputs[i], imported[i], b);
    return imported;
  });
  for (size_t i = 0; i < outputs.size(); ++i) values.try_emplace(outputs[i], results.empty() ? nullptr : results[i]);
}

}  // namespace tensorferry::tflite
