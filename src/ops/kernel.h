// Helpers for the ops' reference kernels.
#pragma once

#include <type_traits>

#include "support/tensor.h"

namespace tensorferry {

// Returns the dtype in which kernels compute: f32, f64, i32 or i64.
inline DType get_compute_dtype(DType dtype) {
  if (is_float(dtype)) return dtype == DType::f64 ? dtype : DType::f32;
  return can_cast_losslessly(DType::i32, dtype) ? DType::i32 : DType::i64;
}

// Calls `f` with a zero of the C++ type for get_compute_dtype(dtype).
template <class F>
auto dispatch_compute_type(DType dtype, F f) {
  switch (get_compute_dtype(dtype)) {
    case DType::f32: return f(float{});
    case DType::f64: return f(double{});
    case DType::i32: return f(int32_t{});
    default: return f(int64_t{});
  }
}

}  // namespace tensorferry
