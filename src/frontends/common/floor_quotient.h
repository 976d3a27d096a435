#pragma once

#include "rewrite/builder.h"

namespace tensorferry {

// TensorFlow's floor division. It floors the rounded quotient of floats, so 1.0 // 0.1 is 10, where Python gives 9.
inline Value* build_floor_quotient(Builder& b, Value* x, Value* y) {
  return is_float(x->dtype) ? b.unary(Unary::kFloor, b.div(x, y)) : b.binary(Binary::kFloorDiv, x, y);
}

}  // namespace tensorferry
