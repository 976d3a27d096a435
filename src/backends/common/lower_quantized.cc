#include "backends/common/lowerings.h"

namespace tensorferry {

RewriteResult lower_quantize_to_arithmetic(Match<Quantize> op, Builder& b) {
  Value* levels = b.unary(Unary::kRound, b.div(b.cast(op[0], DType::f32), b.cast(op[1], DType::f32)));
  Value* shifted = b.add(levels, b.cast(op[2], DType::f32));
  return b.cast(
      b.clamp(shifted, static_cast<float>(get_lowest_value(op->to)), static_cast<float>(get_highest_value(op->to))),
      op->to);
}

RewriteResult lower_dequantize_to_arithmetic(Match<Dequantize> op, Builder& b) {
  return b.cast(b.mul(b.sub(b.cast(op[0], DType::f32), b.cast(op[2], DType::f32)), b.cast(op[1], DType::f32)), op->to);
}

}  // namespace tensorferry
