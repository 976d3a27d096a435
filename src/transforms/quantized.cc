#include "transforms/quantized.h"

#include "ops/ops.h"

namespace tensorferry {
namespace {

// The producer of `integers`, if it only selects elements. Frontends import an integer pool between two casts.
const Node* match_data_movement_producer(const Value* integers) {
  const Node* node = integers->producer;
  if (!node) return nullptr;
  if (const auto pool = match_producer<Pool>(node->as<Cast>() ? node->operand(0) : integers);
      pool && node->as<Cast>()) {
    const auto widening = match_producer<Cast>(pool[0]);
    return pool->kind == Pool::kMax && widening && widening[0]->dtype == integers->dtype ? &pool.node() : nullptr;
  }
  const bool is_nearest = node->as<Resize>() && node->as<Resize>()->kind == Resize::kNearest;
  const bool is_data_movement_op =
      node->op.traits().is_data_movement || node->as<Pad>() || node->as<SpaceToDepth>() || is_nearest;
  // A constant table stays quantized, so that only the gathered rows are dequantized.
  return is_data_movement_op && !node->operand(0)->constant ? node : nullptr;
}

RewriteResult remove_requantization(Match<Quantize> op, Builder& /*b*/) {
  const auto dequantize = match_producer<Dequantize>(op[0]);
  const bool is_same =
      dequantize && dequantize[1] == op[1] && dequantize[2] == op[2] && dequantize[0]->has_same_type(*op.result());
  return is_same && get_element_size(op->to) == 1 && dequantize->to == DType::f32 ? dequantize[0] : no_match();
}

}  // namespace

bool has_data_movement_producer(Match<Dequantize> op) {
  return op[1]->rank() == 0 && op[2]->rank() == 0 && op[1]->get_splat_value() > 0 && op[2]->constant &&
         op->to == DType::f32 && get_element_size(op[0]->dtype) == 1 && match_data_movement_producer(op[0]);
}

RewriteResult hoist_dequantize(Match<Dequantize> op, Builder& b) {
  if (!has_data_movement_producer(op)) return no_match();
  const Node& producer = *match_data_movement_producer(op[0]);
  const auto dequantize = [&](Value* integers) { return b.apply(*op, op.node().get_operands_with(0, integers)); };
  b.source = producer.source;
  Values operands = producer.operands();
  for (int64_t i = 0; i < std::ssize(operands); ++i) {
    if (producer.as<Pool>()) operands[i] = operands[i]->producer->operand(0);
    if (producer.op.is_data(i) || (producer.as<Pad>() && i == 3)) operands[i] = dequantize(operands[i]);
  }
  return dequantize(b.apply(Quantize{op[0]->dtype}, op.node().get_operands_with(0, b.apply(producer.op, operands))));
}

RewritePatterns get_qdq_patterns() { return {PATTERN(hoist_dequantize), PATTERN(remove_requantization)}; }

}  // namespace tensorferry
