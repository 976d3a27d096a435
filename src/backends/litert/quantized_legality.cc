// LiteRT stores one scale and zero point with each quantized tensor; the IR has them at each Quantize and Dequantize.
#include <cmath>

#include "backends/common/lowerings.h"
#include "backends/litert/legality.h"

namespace tensorferry::litert {
namespace {

bool has_per_tensor_parameters(const Node& node) {
  const bool quantizes = node.as<Quantize>() != nullptr;
  const DType storage_type = (quantizes ? node.result() : node.operand(0))->dtype;
  const DType float_type = (quantizes ? node.operand(0) : node.result())->dtype;
  const auto scale = node.operand(1)->get_splat_value();
  const auto zero_point = node.operand(2)->get_splat_value();
  if (float_type != DType::f32 || !scale || !zero_point || node.operand(0)->shape != node.result()->shape) return false;
  if (!std::isnormal(static_cast<float>(*scale)) || *scale < 0) return false;
  if (storage_type == DType::i16) return *zero_point == 0;
  return get_element_size(storage_type) == 1 && *zero_point >= get_lowest_value(storage_type) &&
         *zero_point <= get_highest_value(storage_type);
}

// Applies a per-tensor Quantize or Dequantize to `x`, which may have another shape.
Value* clone_conversion(const Node& conversion, Value* x, Builder& b) {
  const auto make_scalar_operand = [&](int64_t i) {
    return b.scalar(conversion.operand(i)->dtype, *conversion.operand(i)->get_splat_value());
  };
  return b.apply(conversion.op, {x, make_scalar_operand(1), make_scalar_operand(2)});
}

bool is_data_movement(const Node* node) { return node && node->op.traits().is_data_movement; }

RewriteResult hoist_per_tensor_dequantize(Match<Dequantize> op, Builder& b) {
  const Node& move = *op[0]->producer;
  Values operands = move.operands();
  for (int64_t i = 0; i < std::ssize(operands); ++i) {
    if (move.op.is_data(i)) operands[i] = clone_conversion(op.node(), operands[i], b);
  }
  return b.apply(move.op, operands);
}

bool moves_quantize_result(Node& node) {
  const auto source = is_data_movement(&node) && !node.as<Concat>() ? match_producer<Quantize>(node.operand(0))
                                                                    : Match<Quantize>(nullptr);
  return source && has_per_tensor_parameters(source.node());
}

RewriteResult sink_per_tensor_quantize(Node& move, Builder& b) {
  const Node& conversion = *move.operand(0)->producer;
  return clone_conversion(conversion, b.apply(move.op, move.get_operands_with(0, conversion.operand(0))), b);
}

}  // namespace

// Data movement is expressed on floats, from which the integer plan derives quantized tensors with their scale.
LegalityRules get_quantization_rules() {
  constexpr std::string_view kParametersReason =
      "LiteRT quantizes float32 with one constant scale, to 8 bits or symmetrically to 16";
  constexpr std::string_view kMovementReason = "LiteRT moves quantized values together with their scale";
  const auto lacks_parameters = [](auto op) { return !has_per_tensor_parameters(op.node()); };
  return {
      make_rule<Quantize>(kParametersReason, lacks_parameters, PATTERN(lower_quantize_to_arithmetic)),
      make_rule<Dequantize>(kParametersReason, lacks_parameters, PATTERN(lower_dequantize_to_arithmetic)),
      make_rule<Dequantize>(
          kMovementReason, [](auto op) { return is_data_movement(op[0]->producer); },
          PATTERN(hoist_per_tensor_dequantize)),
      make_rule(kMovementReason, moves_quantize_result, PATTERN(sink_per_tensor_quantize)),
  };
}

}  // namespace tensorferry::litert
