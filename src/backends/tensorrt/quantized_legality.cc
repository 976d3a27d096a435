// The quantized ops and constants that TensorRT supports.
#include <algorithm>

#include "backends/common/lowerings.h"
#include "backends/common/onnx_legality.h"
#include "backends/tensorrt/legality.h"
#include "backends/tensorrt/versions.h"
#include "eval/quantized.h"
#include "ir/lazy_op.h"
#include "transforms/quantized.h"

namespace tensorferry::tensorrt {
namespace {

// Activations have one constant scale, and no zero point.
bool is_symmetric_per_tensor(const Node& node, int version) {
  return version >= kV8 && get_quantized_type(node) == DType::i8 && node.operand(2)->get_splat_value() == 0 &&
         node.operand(1)->size() == 1 && node.operand(1)->get_splat_value() > 0 && node.operand(0)->rank() > 0;
}

// The range of floats that a node's integers represent, if it is the same for all elements.
std::optional<Clamp> get_representable_range(const Node& node) {
  const auto scale = node.operand(1)->get_splat_value();
  const auto zero_point = node.operand(2)->get_splat_value();
  if (!scale || !zero_point || *scale <= 0) return std::nullopt;
  const DType dtype = get_quantized_type(node);
  return Clamp{static_cast<float>((get_lowest_value(dtype) - *zero_point) * *scale),
               static_cast<float>((get_highest_value(dtype) - *zero_point) * *scale)};
}

bool is_qdq_pair(Match<Dequantize> op) {
  const auto quantize = match_producer<Quantize>(op[0]);
  return quantize && quantize[1] == op[1] && quantize[2] == op[2] && quantize[0]->has_same_type(*op.result()) &&
         get_representable_range(op.node());
}

RewriteResult lower_qdq_to_round(Match<Dequantize> op, Builder& b) {
  Value* levels = b.unary(Unary::kRound, b.div(op[0]->producer->operand(0), op[1]));
  return b.apply(*get_representable_range(op.node()), {b.mul(levels, op[1])});
}

RewriteResult convert_qdq_to_int8(Match<Dequantize> op, Builder& b) {
  Value* zero = b.scalar(DType::i8, 0);
  return b.apply(*op, {b.apply(Quantize{DType::i8}, {op[0]->producer->operand(0), op[1], zero}), op[1], zero});
}

// TensorRT reads and writes int8 only through these ops, so the zero point of a graph input or output becomes
// arithmetic.
RewriteResult lower_qdq_to_unit_scale(Node& node, Builder& b, int version) {
  const bool is_signed = version >= kV8 && get_quantized_type(node) == DType::i8 && node.operand(0)->rank() > 0;
  if (!is_signed) {
    return node.as<Quantize>() ? lower_quantize_to_arithmetic(Match<Quantize>(&node), b)
                               : lower_dequantize_to_arithmetic(Match<Dequantize>(&node), b);
  }
  const auto apply_unit_scale = [&](Value* x) {
    return b.apply(node.op, {x, b.scalar(DType::f32, 1), b.scalar(DType::i8, 0)});
  };
  Value* zero_point = b.cast(node.operand(2), DType::f32);
  if (node.as<Quantize>()) return apply_unit_scale(b.add(b.div(node.operand(0), node.operand(1)), zero_point));
  return b.mul(b.sub(apply_unit_scale(node.operand(0)), zero_point), node.operand(1));
}

// Weights are symmetric int8 for each output channel, in a contraction whose input is quantized too.
bool is_unsupported_constant(const Node& node, int64_t index) {
  const auto quantized = match_quantized_tensor(node.operand(index)->constant);
  if (!quantized) return false;
  if (!node.op.traits().is_contraction || index != 1 || quantized->integers.dtype() != DType::i8 ||
      !all_equal(quantized->zero_point.to_int_vector(), 0))
    return true;
  const Ints axes = get_quantized_axes(quantized->scale, quantized->zero_point);
  const Value* input = node.operand(0);
  while (input->producer && (input->producer->op.traits().is_data_movement || input->get_defining_op<Pad>()))
    input = input->producer->operand(0);
  return !input->get_defining_op<Dequantize>() || std::ranges::min(quantized->scale.to_double_vector()) <= 0 ||
         (!axes.empty() && axes != Ints{node.as<MatMul>() ? quantized->integers.rank() - 1 : 0});
}

Ints find_unsupported_constants(const Node& node, bool only_weights) {
  Ints indices = iota(std::ssize(node.operands()));
  std::erase_if(indices, [&](int64_t i) {
    return (only_weights && (i != 1 || node.operands().size() != 3)) || !is_unsupported_constant(node, i);
  });
  return indices;
}

RewriteResult dequantize_constants(Node& node, Builder& b, bool only_weights) {
  for (const int64_t i : find_unsupported_constants(node, only_weights)) {
    const Tensor& constant = node.operand(i)->constant;
    const auto floats = std::make_shared<const LazyOp>(Cast{constant.dtype()}, Tensors{constant}, constant.dims());
    b.graph().set_operand(&node, i, b.constant(Tensor::make_lazy(constant.dtype(), constant.dims(), floats)));
  }
  return notify_in_place_update(node);
}

LegalityRule make_constant_rule(std::string_view reason, bool only_weights) {
  return make_rule(
      reason, [=](Node& node) { return !find_unsupported_constants(node, only_weights).empty(); },
      BOUND_PATTERN(dequantize_constants, only_weights));
}

}  // namespace

LegalityRules get_quantization_rules(int version) {
  const std::string_view reason = version < kV8
                                      ? "this TensorRT reads no quantized models, so these are dequantized to float"
                                      : "TensorRT takes only symmetric int8, so these are dequantized to float";
  const auto is_unsupported = [=](auto op) { return !is_symmetric_per_tensor(op.node(), version); };
  const RewritePattern unit_scale_lowering = BOUND_PATTERN(lower_qdq_to_unit_scale, version);
  return {
      make_rule<Dequantize>("TensorRT has no data movement on quantized tensors", has_data_movement_producer,
                            PATTERN(hoist_dequantize)),
      make_rule<Dequantize>(
          "TensorRT's quantized tensors are signed",
          [=](auto op) {
            return version >= kV8 && is_qdq_pair(op) && op[0]->dtype == DType::u8 && op[2]->get_splat_value() == 128;
          },
          PATTERN(convert_qdq_to_int8)),
      attach_note(kPrecisionChanged, make_rule<Dequantize>(
                                         reason, [=](auto op) { return is_unsupported(op) && is_qdq_pair(op); },
                                         PATTERN(lower_qdq_to_round))),
      make_rule<Dequantize>(reason, is_unsupported, unit_scale_lowering),
      // A Quantize that feeds a Dequantize is lowered together with it.
      make_rule<Quantize>(
          reason,
          [=](auto op) {
            return is_unsupported(op) &&
                   std::ranges::none_of(op.result()->uses, [](const Use& use) { return use.node->as<Dequantize>(); });
          },
          unit_scale_lowering),
      attach_note(kPrecisionChanged, make_constant_rule(reason, true)),
      make_constant_rule("TensorRT takes biases and other constants as floats", false),
  };
}

}  // namespace tensorferry::tensorrt
