// Decompositions of activation functions.
#pragma once

#include "rewrite/builder.h"

namespace tensorferry {

Value* build_celu(Builder& b, Value* x, double alpha);
// Splits `axis` into halves a and b, and computes a * sigmoid(b).
Value* build_glu(Builder& b, Value* x, int64_t axis);
// Zero where |x| <= `threshold`. Elsewhere, hard shrink is x, and soft shrink is x - sign(x) * `threshold`.
Value* build_soft_shrink(Builder& b, Value* x, double threshold);
Value* build_hard_shrink(Builder& b, Value* x, double threshold);

}  // namespace tensorferry
