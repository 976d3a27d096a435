#include "ops/indexing.h"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "ops/kernel.h"
#include "support/error.h"
#include "support/strided.h"

namespace tensorferry {
namespace {

template <class T>
T combine_values(Scatter::Kind kind, T old_value, T new_value) {
  switch (kind) {
    case Scatter::kReplace: return new_value;
    case Scatter::kAdd: return old_value + new_value;
    case Scatter::kMul: return old_value * new_value;
    case Scatter::kMin: return std::min(old_value, new_value);
    default: return std::max(old_value, new_value);
  }
}

}  // namespace

ValueInfos Gather::infer_types(const InferContext& c) const {
  c.expect_axes({axis});
  c.expect_integers(1);
  require(c[0].dtype != DType::none, kInvalidOperand, "a tensor list is read before it is written");
  return {{c[0].dtype, concat_vectors(concat_vectors(slice_vector(c[0].shape, 0, axis), c[1].shape),
                                      drop_front(c[0].shape, axis + 1))}};
}

Tensors Gather::evaluate(const EvalContext& c) const {
  Ints indices = c[1].to_int_vector();
  for (int64_t& index : indices) index += wraps_negative_indices && index < 0 ? c[0].dim(axis) : 0;
  return {gather_tensor(c[0], axis, indices).reshape(c.get_result_dims())};
}

ValueInfos Scatter::infer_types(const InferContext& c) const {
  c.expect_axes({0});
  c.expect_integers(1);
  c.expect_rank(1, 1);
  c.expect_same_dtype(0, 2);
  c.expect_rank(2, c[0].rank());
  for (int64_t axis = 0; axis < c[0].rank(); ++axis) {
    if (is_provably_unequal(c[2].shape[axis], c[axis == 0 ? 1 : 0].shape[axis])) {
      fail(kInvalidOperand, "the updates {} do not match the data {} and {} indices", format_type(c[2]),
           format_type(c[0]), to_string(c[1].shape[0]));
    }
  }
  return {{c[0].dtype, c[0].shape}};
}

Tensors Scatter::evaluate(const EvalContext& c) const {
  const AxisSplit rows(c[0].dims(), 0);
  return {dispatch_compute_type(c[0].dtype(), [&]<class T>(T) {
    Tensor result = read_strided(c[0].dims(), c[0].cast(kDTypeOf<T>), {compute_row_major_strides(c[0].dims())});
    const Tensor updates = c[2].cast(kDTypeOf<T>);
    const T* update = updates.data<T>();
    for (const int64_t index : c[1].to_int_vector()) {
      if (index < 0 || index >= rows.length)
        fail(kInvalidOperand, "index {} is out of range for a dimension of {}", index, rows.length);
      T* row = result.mutable_data<T>() + index * rows.inner;
      for (int64_t i = 0; i < rows.inner; ++i) row[i] = combine_values(kind, row[i], *update++);
    }
    return result.cast(c[0].dtype());
  })};
}

ValueInfos NonZero::infer_types(const InferContext& c) const {
  c.expect_rank(0, 1);
  require(c[0].dtype == DType::boolean, kInvalidOperand, "the condition is {}; expected boolean",
          get_dtype_name(c[0].dtype));
  return {{DType::i32, {c.make_data_dependent_dim(0, c[0].shape[0])}}};
}

Tensors NonZero::evaluate(const EvalContext& c) const {
  Ints indices;
  for (int64_t i = 0; i < c[0].size(); ++i) {
    if (c[0].data<uint8_t>()[i] != 0) indices.push_back(i);
  }
  return {Tensor::from_ints(indices)};
}

ValueInfos TopK::infer_types(const InferContext& c) const {
  c.expect_axes({axis});
  Shape shape = c[0].shape;
  shape[axis] = c.get_elements(1, 1)[0];
  if (is_provably_at_least(shape[axis], c[0].shape[axis] + 1) || is_provably_at_least(-1, shape[axis])) {
    fail(kInvalidOperand, "k={} is out of range for axis {} of {}", to_string(shape[axis]), axis, format_type(c[0]));
  }
  return {{c[0].dtype, shape}, {DType::i32, shape}};
}

Tensors TopK::evaluate(const EvalContext& c) const {
  const AxisSplit in(c[0].dims(), axis);
  const int64_t k = c.get_result_dims()[axis];
  return dispatch_compute_type(c[0].dtype(), [&]<class T>(T) -> Tensors {
    const Tensor x = c[0].cast(kDTypeOf<T>);
    Tensor values = Tensor::allocate(x.dtype(), c.get_result_dims());
    Tensor indices = c.allocate(1);
    parallel_for(in.outer * in.inner, 4 * in.length, [&](int64_t begin, int64_t end) {
      std::vector<int32_t> sorted_indices(in.length);
      for (int64_t lane = begin; lane < end; ++lane) {
        const T* lane_data = x.data<T>() + lane / in.inner * in.length * in.inner + lane % in.inner;
        // NaN sorts last, which keeps this a strict weak ordering.
        const auto precedes = [&](int32_t i, int32_t j) {
          const T a = lane_data[i * in.inner];
          const T b = lane_data[j * in.inner];
          return a > b || (!(a < b) && (std::isnan(a) == std::isnan(b) ? i < j : std::isnan(b)));
        };
        std::iota(sorted_indices.begin(), sorted_indices.end(), 0);
        std::partial_sort(sorted_indices.begin(), sorted_indices.begin() + k, sorted_indices.end(), precedes);
        for (int64_t i = 0, to = lane / in.inner * k * in.inner + lane % in.inner; i < k; ++i, to += in.inner) {
          values.mutable_data<T>()[to] = lane_data[sorted_indices[i] * in.inner];
          indices.mutable_data<int32_t>()[to] = sorted_indices[i];
        }
      }
    });
    return {values.cast(c[0].dtype()), indices};
  });
}

}  // namespace tensorferry
