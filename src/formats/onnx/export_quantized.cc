#include "formats/onnx/export_quantized.h"

#include "eval/quantized.h"

namespace tensorferry::onnx {
namespace {

// ONNX requires scalar scale and zero point, or 1-D tensors with an `axis` attribute.
DequantizeArguments make_dequantize_arguments(std::string data, const Tensor& scale, const Tensor& zero_point,
                                              Emitter& e) {
  const Ints axes = get_quantized_axes(scale, zero_point);
  const Ints dims = axes.empty() ? Ints() : Ints{std::max(scale.size(), zero_point.size())};
  const auto stored = [&](const Tensor& parameter) {
    const bool needs_broadcast = parameter.size() != product(dims);
    return e.add_constant(needs_broadcast ? Tensor::make_splat(parameter.dtype(), dims, parameter.to_double())
                                          : parameter.compute().reshape(dims));
  };
  return {{std::move(data), stored(scale), stored(zero_point)},
          axes.empty() ? Attributes() : Attributes{{"axis", axes[0]}}};
}

void export_qdq_node(std::string_view type, const Node& node, Emitter& e) {
  const Values& operands = node.operands();
  if (!operands[1]->constant || !operands[2]->constant) return e.emit_result(type, e[operands]);
  const DequantizeArguments op =
      make_dequantize_arguments(e[operands[0]], operands[1]->constant, operands[2]->constant, e);
  e.emit_result(type, op.inputs, op.attributes);
}

}  // namespace

void export_quantize(Match<Quantize> op, Emitter& e) { export_qdq_node("QuantizeLinear", op.node(), e); }

void export_dequantize(Match<Dequantize> op, Emitter& e) { export_qdq_node("DequantizeLinear", op.node(), e); }

std::optional<DequantizeArguments> add_quantized_constant(const Tensor& constant, Emitter& e) {
  const auto form = match_quantized_tensor(constant);
  if (!form || constant.dtype() != DType::f32 || form->scale.dtype() != DType::f32) return std::nullopt;
  const DType dtype = form->integers.dtype();
  const bool is_bias = dtype == DType::i32 && all_equal(form->zero_point.to_int_vector(), 0);
  const size_t max_axis_count = e.opset < 13 ? 0 : 1;
  if ((get_element_size(dtype) != 1 && !is_bias) ||
      get_quantized_axes(form->scale, form->zero_point).size() > max_axis_count)
    return std::nullopt;
  const Tensor stored = e.stores_integers ? form->integers : constant.compute();
  return make_dequantize_arguments(e.add_constant(stored), form->scale, form->zero_point.cast(dtype), e);
}

std::string emit_dequantize(DequantizeArguments stored, Emitter& e) {
  if (!e.stores_integers) stored.inputs[0] = e.emit_intermediate("QuantizeLinear", stored.inputs, stored.attributes);
  return e.emit_intermediate("DequantizeLinear", stored.inputs, stored.attributes);
}

}  // namespace tensorferry::onnx
