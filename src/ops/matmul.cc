#include "ops/matmul.h"

#include <dnnl.h>

#include "ops/elementwise.h"
#include "ops/kernel.h"
#include "support/error.h"
#include "support/strided.h"

namespace tensorferry {
namespace {

void expect_equal_contraction_dims(const InferContext& c, int64_t axis) {
  c.expect_same_dtype(0, 1);
  if (is_provably_unequal(c[0].dim(-1), c[1].dim(axis))) {
    fail(kInvalidOperand, "the contraction dimensions of {} and {} differ", format_type(c[0]), format_type(c[1]));
  }
}

Ints get_batch_strides(const Tensor& x, int64_t rank) {
  return slice_vector(compute_broadcast_strides(x.dims(), rank), 0, rank - 2);
}

template <class T>
void accumulate_product(const Gemm& p, T* c, const T* a, const T* b) {
  if constexpr (std::is_same_v<T, float>) {
    p.accumulate_into(c, p.n, a, p.k, b);
  } else {
    // oneDNN has no exact GEMM for these types, which only index arithmetic uses.
    for (int64_t i = 0; i < p.m * p.n; ++i) {
      for (int64_t j = 0; j < p.k; ++j) c[i] += a[i / p.n * p.k + j] * b[j * p.n + i % p.n];
    }
  }
}

}  // namespace

void Gemm::accumulate_into(float* c, int64_t c_stride, const float* a, int64_t a_stride, const float* b) const {
  if (m == 0 || n == 0 || k == 0) return;
  const dnnl_status_t status =
      dnnl_sgemm('N', transpose_b ? 'T' : 'N', m, n, k, 1, a, a_stride, b, transpose_b ? k : n, 1, c, c_stride);
  if (status == dnnl_out_of_memory) throw std::bad_alloc();
  if (status != dnnl_success) {
    fail_internal("dnnl_sgemm returned status {} for m={}, n={}, k={}", std::to_underlying(status), m, n, k);
  }
}

ValueInfos MatMul::infer_types(const InferContext& c) const {
  expect_equal_contraction_dims(c, -2);
  const Shape batch =
      broadcast_shapes({slice_vector(c[0].shape, 0, c[0].rank() - 2), slice_vector(c[1].shape, 0, c[1].rank() - 2)}, c);
  return {{c[0].dtype, concat_vectors(batch, {c[0].dim(-2), c[1].dim(-1)})}};
}

Tensors MatMul::evaluate(const EvalContext& c) const {
  return {dispatch_compute_type(c[0].dtype(), [&]<class T>(T) {
    const Tensor a = c[0].cast(kDTypeOf<T>);
    const Tensor b = c[1].cast(kDTypeOf<T>);
    Tensor result = Tensor::make_splat(a.dtype(), c.get_result_dims(), 0);
    const int64_t rank = result.rank();
    const Gemm p{a.dim(-2), b.dim(-1), a.dim(-1), false};
    const RowIterator walk(slice_vector(result.dims(), 0, rank - 2),
                           {get_batch_strides(result, rank), get_batch_strides(a, rank), get_batch_strides(b, rank)});
    const auto process_row = [&](const int64_t* offsets) {
      for (int64_t i = 0; i < walk.row_length(); ++i) {
        accumulate_product(p, result.mutable_data<T>() + offsets[0] + i * walk.get_stride(0),
                           a.data<T>() + offsets[1] + i * walk.get_stride(1),
                           b.data<T>() + offsets[2] + i * walk.get_stride(2));
      }
    };
    walk.run(process_row, /*in_parallel=*/false);
    return result.cast(c[0].dtype());
  })};
}

ValueInfos Dense::infer_types(const InferContext& c) const {
  c.expect_floats(0);
  c.expect_rank(1, 2);
  expect_equal_contraction_dims(c, 1);
  c.expect_same_dtype(0, 2);
  if (c[2].shape != Shape{c[1].shape[0]})
    fail(kInvalidOperand, "the bias {} does not match the weights {}", format_type(c[2]), format_type(c[1]));
  return {{c[0].dtype, concat_vectors(slice_vector(c[0].shape, 0, c[0].rank() - 1), {c[1].shape[0]})}};
}

Tensors Dense::evaluate(const EvalContext& c) const {
  Tensor result =
      read_strided(c.get_result_dims(), c[2].cast(DType::f32), {compute_broadcast_strides(c[2].dims(), c[0].rank())});
  const Gemm p{AxisSplit(c[0].dims(), c[0].rank() - 1).outer, c[1].dim(0), c[1].dim(1), true};
  p.accumulate_into(result.mutable_data<float>(), p.n, c[0].cast(DType::f32).data<float>(), p.k,
                    c[1].cast(DType::f32).data<float>());
  return {result.cast(c[0].dtype())};
}

}  // namespace tensorferry
