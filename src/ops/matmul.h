#pragma once

#include "ir/op.h"

namespace tensorferry {

// c[m, n] += a[m, k] * b, where b is [k, n], or [n, k] if `transpose_b`. The strides are row strides.
struct Gemm {
  int64_t m, n, k;
  bool transpose_b;
  void accumulate_into(float* c, int64_t c_stride, const float* a, int64_t a_stride, const float* b) const;
};

// a[..., m, k] times b[..., k, n]; the leading axes broadcast.
struct MatMul {
  static constexpr std::string_view kName = "matmul";
  static constexpr OpTraits kTraits{.is_contraction = true};
  ValueInfos infer_types(const InferContext& c) const;
  Tensors evaluate(const EvalContext& c) const;
};

// x[..., k], weights[n, k], bias[n]
struct Dense {
  static constexpr std::string_view kName = "dense";
  static constexpr OpTraits kTraits{.is_contraction = true};
  ValueInfos infer_types(const InferContext& c) const;
  Tensors evaluate(const EvalContext& c) const;
};

}  // namespace tensorferry
