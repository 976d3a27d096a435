// Changes element types in place, so that loops, branches and graph inputs and outputs need no rules of their own.
#include <algorithm>
#include <ranges>

#include "backends/tensorrt/lowerings.h"
#include "backends/tensorrt/passes.h"
#include "backends/tensorrt/versions.h"
#include "ops/quantize.h"
#include "support/error.h"

namespace tensorferry::tensorrt {
namespace {

bool is_quantized(const Value* value) {
  const auto dequantizes = [](const Use& use) { return use.node->as<Dequantize>() != nullptr; };
  return value->get_defining_op<Quantize>() ||
         (value->dtype == DType::i8 && std::ranges::any_of(value->uses, dequantizes));
}

// Whether the elements were of type `dtype` before casts and data movement.
bool is_copied_from(const Value* x, DType dtype) {
  const Node* producer = x->producer;
  if (can_cast_losslessly(dtype, x->dtype)) return true;
  if (!producer)
    return x->get_splat_value() &&
           Tensor::make_scalar(dtype, *x->get_splat_value()).to_double() == *x->get_splat_value();
  if (producer->as<Pad>() && !is_copied_from(producer->operand(3), dtype)) return false;
  const bool preserves_values = producer->as<Cast>() ? can_cast_losslessly(x->dtype, dtype)
                                                     : copies_elements(*producer) && !producer->as<Concat>();
  return preserves_values && is_copied_from(producer->operand(0), dtype);
}

bool is_widened(DType dtype, int version) {
  return get_storage_type(dtype, version) != dtype && can_cast_losslessly(get_storage_type(dtype, version), dtype);
}
bool is_bindable(DType dtype, int version) { return dtype == DType::u8 && version >= kV8_5; }

void convert_value(Value* value, int version) {
  if (!is_quantized(value)) value->dtype = get_storage_type(value->dtype, version);
}

// A cast to a narrow integer drops the high bits, which the wider type would keep.
void preserve_wraparound(Match<Cast> cast, Graph& graph, int version) {
  if (!is_integer(cast->to) || !is_widened(cast->to, version) || is_copied_from(cast[0], cast->to)) return;
  const double low = get_lowest_value(cast->to);
  const double high = get_highest_value(cast->to);
  Builder b(graph, &cast.node());
  const bool needs_int64 = get_element_size(cast[0]->dtype) > 4 || get_element_size(cast->to) > 2;
  Value* x = b.cast(cast[0], needs_int64 ? DType::i64 : DType::i32);
  const auto* clamp = cast[0]->get_defining_op<Clamp>();
  if (!clamp || clamp->low < low || clamp->high > high) {
    x = b.binary(Binary::kFloorMod, low == 0 ? x : b.sub(x, low), high - low + 1);
    x = low == 0 ? x : b.add(x, low);
  }
  graph.set_operand(&cast.node(), 0, x);
}

// Saturation keeps bounds and comparisons valid. `check_narrowing` reports other uses of a constant out of range.
ValueInfo saturate(ValueInfo info, DType to) {
  bool changed = false;
  const auto clamp_to_storage = [&](double number) {
    const double clamped = std::clamp(number, get_lowest_value(to), get_highest_value(to));
    changed |= clamped != number;
    return clamped;
  };
  if (!info.constant) {
    for (Dim& element : info.elements) {
      if (element.is_static() && to == DType::i32)
        element = static_cast<int64_t>(clamp_to_storage(static_cast<double>(element.value())));
    }
    return info;
  }
  std::vector<double> elements = info.constant.to_double_vector();
  std::ranges::transform(elements, elements.begin(), clamp_to_storage);
  return changed ? ValueInfo::from_constant(Tensor::from_doubles(elements, to).reshape(info.constant.dims())) : info;
}

Value* convert_literal(Node& node, int64_t index, Graph& graph, int version) {
  ValueInfo info = *node.operand(index);
  const DType to = get_storage_type(info.dtype, version);
  if (is_integer(to) && !can_cast_losslessly(to, info.dtype)) info = saturate(info, to);
  Builder b(graph, &node);
  return b.cast(graph.get_literal(std::move(info)), to);
}

void convert_node(Node& node, Graph& graph, int version) {
  for (int64_t i = 0; i < std::ssize(node.operands()); ++i) {
    const Value* operand = node.operand(i);
    if (operand->is_literal() && get_storage_type(operand->dtype, version) != operand->dtype)
      graph.set_operand(&node, i, convert_literal(node, i, graph, version));
  }
  if (const auto* cast = node.as<Cast>()) node.op = Cast{get_storage_type(cast->to, version)};
  if (const auto* shape = node.as<ShapeOf>()) node.op = ShapeOf{get_storage_type(shape->index, version)};
  if (const auto* arg = node.as<ArgReduce>())
    node.op = ArgReduce{arg->kind, arg->axis, get_storage_type(arg->index, version)};
  for (const Region* inner : node.regions) {
    for (Value* parameter : inner->parameters) convert_value(parameter, version);
  }
  for (Value* result : node.results) convert_value(result, version);
}

void note_interface_change(const std::string& name, DType source_dtype, DType storage_dtype, int version,
                           Diagnostics& notes) {
  if (source_dtype == storage_dtype || name.empty()) return;
  notes.add(
      kInterfaceChanged,
      fmt::format("this TensorRT has no {} inputs or outputs, so these are {}{}", get_dtype_name(source_dtype),
                  get_dtype_name(storage_dtype), is_widened(source_dtype, version) ? " with the same values" : ""),
      name);
}

void restore_input(int64_t index, DType source_dtype, Graph& graph, int version, Diagnostics& notes) {
  Value* input = graph.inputs()[index];
  if (!is_bindable(source_dtype, version))
    return note_interface_change(graph.input_names[index], source_dtype, input->dtype, version, notes);
  input->dtype = source_dtype;
  const std::vector<Use> uses = input->uses;
  Builder b(graph, graph.body().terminator()->next());
  Value* floats = b.cast(input, get_storage_type(source_dtype, version));
  for (const Use& use : uses) graph.set_operand(use.node, use.operand, floats);
}

void restore_output(int64_t index, DType source_dtype, Graph& graph, int version, Diagnostics& notes) {
  Value* output = graph.outputs()[index];
  if (!is_bindable(source_dtype, version) || output->is_literal())
    return note_interface_change(graph.output_names[index], source_dtype, output->dtype, version, notes);
  graph.set_operand(graph.body().terminator(), index, Builder(graph).cast(output, source_dtype));
}

}  // namespace

DType get_storage_type(DType dtype, int version) {
  switch (dtype) {
    case DType::u8:  // mostly pixels, on their way to float
    case DType::f64: return DType::f32;
    case DType::i8:
    case DType::i16:
    case DType::u16: return DType::i32;
    case DType::u32:
    case DType::u64:
    case DType::i64: return version < kV9 ? DType::i32 : DType::i64;
    case DType::bf16: return version < kV9 ? DType::f32 : dtype;
    default: return dtype;
  }
}

void convert_to_storage_types(Graph& graph, int version, PassContext& context) {
  const std::vector<DType> inputs(std::from_range, std::views::transform(graph.inputs(), &Value::dtype));
  const std::vector<DType> outputs(std::from_range, std::views::transform(graph.outputs(), &Value::dtype));
  for (Node* node : graph.body().collect_nodes_recursively()) {
    if (const Match<Cast> cast(node); cast) preserve_wraparound(cast, graph, version);
  }
  for (Value* input : graph.inputs()) convert_value(input, version);
  for (Node* node : graph.body().collect_nodes_recursively()) {
    if (!node->as<Quantize>() && !node->as<Dequantize>()) convert_node(*node, graph, version);
  }
  for (int64_t i = 0; i < std::ssize(inputs); ++i) restore_input(i, inputs[i], graph, version, context.report.notes);
  for (int64_t i = 0; i < std::ssize(outputs); ++i) restore_output(i, outputs[i], graph, version, context.report.notes);
}

}  // namespace tensorferry::tensorrt
