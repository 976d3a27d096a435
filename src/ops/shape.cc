#include "ops/shape.h"

#include <algorithm>
#include <numeric>

#include "ops/elementwise.h"
#include "support/error.h"
#include "support/strided.h"

namespace tensorferry {

ValueInfos Reshape::infer_types(const InferContext& c) const {
  Shape shape = c.get_elements(1);
  const auto fail_on_mismatch = [&] {
    fail(kInvalidOperand, "{} cannot be reshaped to {}", format_type(c[0]), to_string(c.get_elements(1)));
  };
  Ints inferred_axes;  // axes whose dimension is -1, or may be at run time
  Dim known = 1;
  for (int64_t axis = 0; axis < std::ssize(shape); ++axis) {
    const Dim& dim = shape[axis];
    if (dim.is_static() && dim.value() < -1) fail_on_mismatch();
    if (dim == -1 || (dim.depends_on_data() && !is_provably_at_least(dim, 0))) {
      inferred_axes.push_back(axis);
    } else {
      known = known * dim;
    }
  }
  if (std::ranges::count(shape, Dim(-1)) > 1) fail_on_mismatch();
  if (inferred_axes.size() == 1 && known != 0) {
    shape[inferred_axes[0]] = floor_div(c[0].size(), known);
  } else {
    for (const int64_t axis : inferred_axes)
      shape[axis] = c[0].is_static() && known == 0 ? Dim(0) : c.make_data_dependent_dim(axis);
  }
  if (const Dim size = product(shape); size.is_static() && c[0].is_static() && size != c[0].size()) fail_on_mismatch();
  return {{c[0].dtype, shape}};
}

bool Transpose::is_reshape(const Shape& shape) const {
  Ints non_unit_axes = permutation;
  std::erase_if(non_unit_axes, [&](int64_t axis) { return shape[axis] == 1; });
  return std::ranges::is_sorted(non_unit_axes);
}

ValueInfos Transpose::infer_types(const InferContext& c) const {
  if (!is_permutation(permutation) || std::ssize(permutation) != c[0].rank()) {
    fail(kInvalidAttribute, "{} is not a permutation of the axes of {}", to_string(permutation), format_type(c[0]));
  }
  return {{c[0].dtype, select_elements(c[0].shape, permutation)}};
}

Tensors Transpose::evaluate(const EvalContext& c) const { return {transpose_tensor(c[0], permutation)}; }

ValueInfos Broadcast::infer_types(const InferContext& c) const {
  return {{c[0].dtype, broadcast_shapes({c[0].shape, c.get_elements(1)}, c)}};
}

Tensors Broadcast::evaluate(const EvalContext& c) const {
  return {read_strided(c.get_result_dims(), c[0], {compute_broadcast_strides(c[0].dims(), c.results[0].rank())})};
}

ValueInfos Iota::infer_types(const InferContext& c) const {
  const Dim count = c.get_elements(0, 1)[0];
  return {{DType::i32, {count.is_static() || count.depends_on_data() ? max(count, 0) : count}}};
}

Tensors Iota::evaluate(const EvalContext& c) const {
  Tensor result = c.allocate();
  std::iota(result.mutable_data<int32_t>(), result.mutable_data<int32_t>() + result.size(), 0);
  return {result};
}

}  // namespace tensorferry
