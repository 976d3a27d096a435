#include "decompositions/activations.h"

#include "decompositions/arrays.h"
#include "decompositions/math.h"

namespace tensorferry {

Value* build_celu(Builder& b, Value* x, double alpha) {
  if (alpha > 0) return b.mul(b.unary(Unary::kElu, b.div(x, alpha)), alpha);
  return b.select(b.less(0, x), x, b.mul(build_expm1(b, b.div(x, alpha)), alpha));
}

Value* build_glu(Builder& b, Value* x, int64_t axis) {
  const Values halves = build_even_split(b, x, axis, 2);
  return b.mul(halves[0], b.unary(Unary::kSigmoid, halves[1]));
}

Value* build_soft_shrink(Builder& b, Value* x, double threshold) {
  return b.sub(x, b.clamp(x, static_cast<float>(-threshold), static_cast<float>(threshold)));
}

Value* build_hard_shrink(Builder& b, Value* x, double threshold) {
  return b.select(b.less_equal(b.unary(Unary::kAbs, x), threshold), 0, x);
}

}  // namespace tensorferry
