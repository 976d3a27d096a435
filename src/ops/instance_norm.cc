#include "ops/instance_norm.h"

#include "ops/elementwise.h"
#include "ops/layers.h"

namespace tensorferry {

Tensors InstanceNorm::evaluate(const EvalContext& c) const {
  const Ints spatial_dims = drop_front(c[0].dims(), 2);
  const auto make_splat = [&](double number) { return Tensor::make_splat(c[0].dtype(), spatial_dims, number); };
  const Ints channels = concat_vectors({1, c[0].dim(1)}, Ints(spatial_dims.size(), 1));
  const Tensor normalized = run_op(LayerNorm{2, epsilon}, {c[0], make_splat(1), make_splat(0)})[0];
  const Tensor scaled = run_op(Binary{Binary::kMul}, {normalized, c[1].reshape(channels)})[0];
  return run_op(Binary{Binary::kAdd}, {scaled, c[2].reshape(channels)});
}

}  // namespace tensorferry
