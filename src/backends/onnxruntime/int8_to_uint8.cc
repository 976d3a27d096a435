#include <algorithm>

#include "backends/onnxruntime/passes.h"
#include "eval/quantized.h"
#include "ops/ops.h"
#include "rewrite/pattern.h"

namespace tensorferry::onnxruntime {
namespace {

// A model with uint8 activations and int8 weights was quantized for these kernels, and stays unchanged.
bool may_saturate(const Node* node) {
  if (!node->as<Conv>() && !node->as<Dense>() && !node->as<MatMul>()) return false;
  const Value* x = node->operand(0);
  while (x->producer && x->producer->op.traits().is_data_movement) x = x->producer->operand(0);
  const auto input = match_producer<Dequantize>(x);
  const auto quantized = match_quantized_tensor(node->operand(1)->constant);
  if (!input || input[0]->dtype != DType::i8 || !quantized || quantized->integers.dtype() != DType::i8) return false;
  const Tensor weights = quantized->integers.materialize();
  return std::any_of(weights.data<int8_t>(), weights.data<int8_t>() + weights.size(),
                     [](int weight) { return std::abs(weight) > kMaxSafeWeight; });
}

Tensor shift_to_uint8(const Tensor& integers) {
  const Tensor source = integers.cast(DType::i8).materialize();
  Tensor result = Tensor::allocate(DType::u8, integers.dims());
  std::transform(source.data<int8_t>(), source.data<int8_t>() + source.size(), result.mutable_data<uint8_t>(),
                 [](int8_t x) { return static_cast<uint8_t>(x + 128); });
  return result;
}

// Quantizes `x` to uint8 and back, with the parameters of `node`.
Value* insert_uint8_qdq(Value* x, const Node& node, Builder& b) {
  Value* zero_point = b.constant(shift_to_uint8(node.operand(2)->constant));
  Value* integers = b.apply(Quantize{DType::u8}, {x, node.operand(1), zero_point});
  return b.apply(Dequantize{x->dtype}, {integers, node.operand(1), zero_point});
}

// Only the graph's own inputs and outputs stay signed.
void convert_activation(Node& node, Graph& graph, const PassContext& context) {
  Builder b(graph, &node);
  if (node.as<Quantize>() && node.result()->dtype == DType::i8 && node.operand(2)->constant) {
    graph.set_operand(&node, 0, insert_uint8_qdq(node.operand(0), node, b));
  } else if (node.as<Dequantize>() && node.operand(0)->dtype == DType::i8 && node.operand(2)->constant) {
    const auto quantize = match_producer<Quantize>(node.operand(0));
    const bool is_pair = quantize && quantize[1] == node.operand(1) && quantize[2] == node.operand(2) &&
                         quantize[0]->has_same_type(*node.result());
    context.replace_node(graph, node,
                         {is_pair ? quantize[0] : insert_uint8_qdq(b.apply(node.op, node.operands()), node, b)});
  }
}

}  // namespace

void convert_int8_to_uint8(Graph& graph, PassContext& context) {
  const std::vector<Node*> nodes = graph.body().collect_nodes_recursively();
  if (std::ranges::none_of(nodes, may_saturate)) return;
  context.report.notes.add(
      kPrecisionChanged,
      "int8 is stored as uint8 with the same values, since ONNX Runtime's int8 sums overflow on some processors");
  std::unordered_map<const Value*, Value*> converted;
  for (Node* node : nodes) {
    for (int64_t i = 0; i < std::ssize(node->operands()); ++i) {
      const auto quantized = match_quantized_tensor(node->operand(i)->constant);
      if (!quantized || quantized->integers.dtype() != DType::i8) continue;
      Value*& constant = converted[node->operand(i)];
      if (!constant) {
        const QuantizedTensor shifted{shift_to_uint8(quantized->integers), quantized->scale,
                                      shift_to_uint8(quantized->zero_point)};
        constant = graph.get_literal(ValueInfo::from_constant(shifted.to_dequantized(node->operand(i)->dtype)));
      }
      graph.set_operand(node, i, constant);
    }
    convert_activation(*node, graph, context);
  }
}

}  // namespace tensorferry::onnxruntime
