#include "backends/common/lowerings.h"
#include "decompositions/normalization.h"
#include "decompositions/recurrent.h"

namespace tensorferry {

RewriteResult decompose_layer_norm(Match<LayerNorm> norm, Builder& b) {
  Value* y = build_standardization(b, norm[0], iota(norm->first_axis, norm[0]->rank()), norm->epsilon);
  if (norm[1]->get_splat_value() != 1) y = b.mul(y, norm[1]);
  return norm[2]->get_splat_value() == 0 ? y : b.add(y, norm[2]);
}

RewriteResult decompose_recurrent(Match<Recurrent> layer, Builder& b) {
  return build_recurrent_steps(
      b, {*layer, layer[0], layer[1], layer[2], layer[3], layer[4], layer[5], layer.operands().back()});
}

}  // namespace tensorferry
