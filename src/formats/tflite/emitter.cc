#include "formats/tflite/emitter.h"

#include <algorithm>

#include "formats/common/exporters.h"
#include "support/error.h"

namespace tensorferry::tflite {
namespace {

// Substitutes `dynamic_value` for each dynamic dimension.
std::vector<int32_t> to_int32_dims(const Shape& shape, int32_t dynamic_value) {
  std::vector<int32_t> dims;
  for (const Dim& dim : shape) {
    if (dim.is_static() && dim.value() > INT32_MAX)
      fail(kLimitExceeded, "dimension {} exceeds LiteRT's maximum of {}", dim.value(), INT32_MAX);
    dims.push_back(dim.is_static() ? static_cast<int32_t>(dim.value()) : dynamic_value);
  }
  return dims;
}

TensorEntry make_tensor_entry(const ValueInfo& type, const std::optional<QuantizationParams>& qparams,
                              std::string name) {
  return {{qparams ? qparams->dtype : type.dtype, type.shape},
          qparams ? Quantization::from_params(*qparams) : Quantization(),
          std::move(name)};
}

std::optional<QuantizationParams> get_entry_quantization(const TensorEntry& entry) {
  return entry.quantization.to_per_tensor(entry.dtype);
}

// Zero points take 8 bytes per channel, so equal vectors are deduplicated.
using ZeroPoints = std::map<Ints, flatbuffers::Offset<flatbuffers::Vector<int64_t>>>;

flatbuffers::Offset<QuantizationParameters> create_table(const Quantization& q, ZeroPoints& written,
                                                         flatbuffers::FlatBufferBuilder& builder) {
  if (q.scales.empty()) return {};
  const auto [zero_points, is_new] = written.try_emplace(q.zero_points);
  if (is_new) zero_points->second = builder.CreateVector(q.zero_points);
  return CreateQuantizationParameters(builder, builder.CreateVector(q.scales), zero_points->second,
                                      QuantizationDetails::NONE, 0, narrow_to_int(q.axis));
}

flatbuffers::Offset<Tensor> create_table(const TensorEntry& entry, ZeroPoints& written,
                                         flatbuffers::FlatBufferBuilder& builder) {
  const std::vector<int32_t> dims = to_int32_dims(entry.shape, 1);
  const std::vector<int32_t> signature = to_int32_dims(entry.shape, -1);
  const auto quantization = create_table(entry.quantization, written, builder);
  return CreateTensorDirect(builder, &dims, to_tensor_type(entry.dtype), entry.buffer, entry.name.c_str(), quantization,
                            false, 0, entry.is_static() ? nullptr : &signature, true);
}

}  // namespace

TensorType to_tensor_type(DType dtype) {
  return static_cast<TensorType>(std::ranges::find(kDTypes, dtype) - kDTypes.begin());
}

const Relu& find_relu(const Clamp& clamp) {
  return *std::ranges::find_if(kRelus,
                               [&](const Relu& relu) { return clamp.has_bounds(relu.clamp.low, relu.clamp.high); });
}

Emitter::Emitter(ModelTables& tables)
    : tables(tables),
      builder(tables.builder),
      index_(static_cast<int32_t>(tables.subgraphs.size())),
      planner_([this](const Value* value) { return find_quantization(value); }) {
  tables.subgraphs.emplace_back();
}

int32_t Emitter::add_tensor(TensorEntry entry) {
  tensors_.push_back(std::move(entry));
  return static_cast<int32_t>(tensors_.size() - 1);
}

int32_t Emitter::add_value_tensor(const Value* value, const std::optional<QuantizationParams>& qparams) {
  return (qparams ? quantized_tensors_ : unquantized_tensors_)[value] = add_tensor(make_tensor_entry(
             *value, qparams, tables.names.make_unique_name(value->producer ? value->producer->source : "state")));
}

int32_t Emitter::add_temporary(const ValueInfo& type, const std::optional<QuantizationParams>& qparams) {
  return add_tensor(make_tensor_entry(type, qparams, tables.names.make_unique_name(source_)));
}

std::optional<QuantizationParams> Emitter::find_quantization(const Value* value) const {
  const auto found = quantized_tensors_.find(value);
  return found == quantized_tensors_.end() ? std::nullopt : get_entry_quantization(tensors_[found->second]);
}

int32_t Emitter::operator[](const Value* value) {
  if (const auto planned = plan.operands.find(value); planned != plan.operands.end())
    return get_quantized_tensor(value, planned->second);
  if (!unquantized_tensors_.contains(value)) bind_tensor(value, make_unquantized_tensor(value));
  return unquantized_tensors_[value];
}

Indices Emitter::operator[](const Values& values) {
  Indices indices;
  for (const Value* value : values) indices.push_back((*this)[value]);
  return indices;
}

// A quantized tensor that is used as plain integers is cast to drop its scale, which some kernels would apply.
int32_t Emitter::make_unquantized_tensor(const Value* value) {
  if (value->constant) return add_constant(value->constant, value);
  const auto qparams = find_quantization(value);
  if (!qparams) return add_value_tensor(value, std::nullopt);
  if (is_float(value->dtype)) return emit_conversion(OpCode::DEQUANTIZE, quantized_tensors_[value], value->dtype);
  return emit_conversion(OpCode::CAST, get_quantized_tensor(value, qparams->convert_to(value->dtype)), value->dtype);
}

int32_t Emitter::get_quantized_tensor(const Value* value, const QuantizationParams& qparams) {
  const auto current = find_quantization(value);
  if (current == qparams) return quantized_tensors_[value];
  for (const int32_t tensor : requantized_[value]) {
    if (get_entry_quantization(tensors_[tensor]) == qparams) return tensor;
  }
  int32_t tensor = 0;
  if (value->constant) {
    const bool has_same_qparams = find_constant_quantization(value->constant) == qparams;
    tensor = has_same_qparams ? add_stored_constant(*find_stored_constant(value->constant), value)
                              : add_stored_constant(quantize_constant(value->constant, qparams));
  } else {
    if (current && current->is_8_bit() != qparams.is_8_bit() && !unquantized_tensors_.contains(value))
      bind_tensor(value, make_unquantized_tensor(value));
    const bool requantizes = current && current->is_8_bit() == qparams.is_8_bit();
    tensor = emit_conversion(OpCode::QUANTIZE, requantizes ? quantized_tensors_[value] : unquantized_tensors_.at(value),
                             qparams.dtype, qparams);
  }
  requantized_[value].push_back(tensor);
  return tensor;
}

int32_t Emitter::add_stored_constant(const StoredConstant& form, const Value* owner) {
  uint32_t unshared = 0;
  uint32_t& buffer = owner ? tables.buffers[{owner, form.elements.dtype()}] : unshared;
  if (buffer == 0) {
    tables.constants.push_back(form.elements);
    buffer = tables.constants.size();
  }
  return add_tensor({{form.elements.dtype(), to_shape(form.elements.dims())},
                     form.quantization,
                     tables.names.make_unique_name("constant"),
                     buffer});
}

int32_t Emitter::add_constant(const tensorferry::Tensor& tensor, const Value* owner) {
  const auto key = get_deduplication_key(tensor);
  if (!key) {
    const auto form = find_stored_constant(tensor);
    return form ? emit_conversion(OpCode::DEQUANTIZE, add_stored_constant(*form, owner), tensor.dtype())
                : add_stored_constant({tensor}, owner);
  }
  const auto [entry, is_new] = small_constants_.try_emplace(*key);
  return is_new ? entry->second = add_stored_constant({tensor}) : entry->second;
}

int32_t Emitter::add_input(const Value* value, const std::optional<QuantizationParams>& qparams) {
  TensorEntry entry = make_tensor_entry(*value, qparams, tables.names.get_name(value));
  entry.is_graph_io = true;
  return (qparams ? quantized_tensors_ : unquantized_tensors_)[value] = add_tensor(std::move(entry));
}

int32_t Emitter::add_output(const Value* value, const std::string& name) {
  const auto qparams = is_float(value->dtype) ? std::nullopt : find_quantization(value);
  int32_t tensor = qparams ? get_quantized_tensor(value, qparams->convert_to(value->dtype)) : (*this)[value];
  const bool has_other_name = tensors_[tensor].is_graph_io && tensors_[tensor].name != name;
  // The Python interpreter cannot read an empty dynamic tensor that is resized during Invoke. A copy is resized in
  // Prepare.
  const bool is_resized_in_invoke = depends_on_data(value->shape) && value->producer &&
                                    !value->get_defining_op<Gather>() &&
                                    value->producer->op.axis_trait() != AxisTrait::kElementwise;
  if (has_other_name || is_resized_in_invoke || tensors_[tensor].buffer != 0) tensor = emit_copy(tensor);
  tensors_[tensor].name = name;
  tensors_[tensor].is_graph_io = true;
  return tensor;
}

void Emitter::add_operator(OpCode code, const Indices& inputs, const Indices& outputs, Options options) {
  auto& codes = tables.codes;
  const size_t index = std::ranges::find(codes, code, &std::pair<OpCode, int>::first) - codes.begin();
  if (index == codes.size()) codes.emplace_back(code, 1);
  const int version =
      get_op_version(code, select_elements(tensors_, Ints(inputs.begin(), inputs.end())), tensors_[outputs.at(0)]);
  codes[index].second = std::max({codes[index].second, version, options.version});
  operators_.push_back(CreateOperatorDirect(builder, index, &inputs, &outputs, options.type, options.table));
}

void Emitter::emit_result(OpCode code, const Indices& inputs, Options options) {
  Indices outputs;
  for (const Value* result : results_) outputs.push_back(add_value_tensor(result, plan.result));
  add_operator(code, inputs, outputs, options);
}

int32_t Emitter::emit_intermediate(OpCode code, const Indices& inputs, const ValueInfo& type, Options options) {
  const int32_t output = add_temporary(type);
  add_operator(code, inputs, {output}, options);
  return output;
}

int32_t Emitter::emit_conversion(OpCode code, int32_t tensor, DType dtype,
                                 const std::optional<QuantizationParams>& qparams) {
  const int32_t output = add_temporary({dtype, tensors_[tensor].shape}, qparams);
  add_operator(code, {tensor}, {output});
  return output;
}

int32_t Emitter::emit_reshape(const Value* value, const Shape& shape) {
  if (value->shape == shape) return (*this)[value];
  if (value->constant) return add_constant(value->constant.reshape(to_ints(shape)));
  const std::vector<int32_t> dims = to_int32_dims(shape, -1);
  return emit_intermediate(OpCode::RESHAPE, {(*this)[value], add_int32_constant({dims.begin(), dims.end()})},
                           {value->dtype, shape});
}

int32_t Emitter::emit_copy(int32_t tensor) {
  const TensorEntry entry = tensors_[tensor];
  const int32_t shape = entry.is_static() ? add_int32_constant(to_ints(entry.shape))
                                          : emit_intermediate(OpCode::SHAPE, {tensor}, {DType::i32, {entry.rank()}},
                                                              CreateShapeOptions(builder, TensorType::INT32));
  const int32_t output = add_temporary(entry, get_entry_quantization(entry));
  add_operator(OpCode::RESHAPE, {tensor, shape}, {output});
  return output;
}

Activation Emitter::fuse_activation() {
  const Match<Clamp> clamp(results_[0]->get_single_user());
  if (!clamp || clamp.node().parent() != results_[0]->region) return Activation::NONE;
  // Fusing would quantize the clamp's bounds.
  if (plan.result && !plan.result->is_equivalent(planner_.find_consumer_quantization(clamp.result())))
    return Activation::NONE;
  fused_.insert(&clamp.node());
  results_ = {clamp.result()};
  return find_relu(*clamp).fused;
}

void Emitter::emit_nodes(const Region& region) {
  for (Node* node : region.nodes()) {
    if (fused_.contains(node)) continue;
    source_ = node->source;
    results_ = node->results;
    plan = planner_.plan_node(*node);
    export_node(*node, *this);
  }
  plan = {};
}

int32_t Emitter::finish_subgraph(const Indices& inputs, const Indices& outputs) {
  std::vector<flatbuffers::Offset<Tensor>> tensors;
  ZeroPoints written;
  for (const TensorEntry& entry : tensors_) tensors.push_back(create_table(entry, written, builder));
  const std::string name = index_ == 0 ? "main" : fmt::format("subgraph_{}", index_);
  tables.subgraphs[index_] = CreateSubGraphDirect(builder, &tensors, &inputs, &outputs, &operators_, name.c_str());
  return index_;
}

// Reuses the operand's quantized tensor if its parameters are equivalent.
void export_quantize(Match<Quantize> op, Emitter& e) {
  const QuantizationParams qparams = *match_quantization_params(&op.node());
  e.bind_quantized_tensor(op.result(), qparams.is_equivalent(e.find_quantization(op[0]))
                                           ? e.get_any_tensor(op[0])
                                           : e.get_quantized_tensor(op[0], qparams));
}

void export_dequantize(Match<Dequantize> op, Emitter& e) {
  const QuantizationParams qparams = *match_quantization_params(&op.node());
  const bool is_equivalent = qparams.is_equivalent(e.find_quantization(op[0]));
  e.bind_quantized_tensor(op.result(), is_equivalent
                                           ? e.get_any_tensor(op[0])
                                           : e.emit_conversion(OpCode::CAST, e[op[0]], qparams.dtype, qparams));
}

}  // namespace tensorferry::tflite
