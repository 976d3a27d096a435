#pragma once

#include "ops/resize.h"
#include "rewrite/pattern.h"

namespace tensorferry {

// The integer factor of each axis if `resize` only repeats elements; otherwise empty.
inline Ints get_upsample_factors(Match<Resize> resize) {
  if (!resize || resize->kind != Resize::kNearest) return {};
  Ints factors(resize[0]->rank(), 1);
  for (int64_t k = 0; k < std::ssize(resize->axes); ++k) {
    const int64_t axis = resize->axes[k];
    if (!is_static({resize[0]->shape[axis], resize.result()->shape[axis]})) return {};
    const int64_t input_size = resize[0]->shape[axis].value();
    const int64_t output_size = resize.result()->shape[axis].value();
    if (input_size == 0 || output_size < input_size || output_size % input_size != 0) return {};
    factors[axis] = output_size / input_size;
    Ints indices = iota(output_size);
    for (int64_t& index : indices) index /= factors[axis];
    if (resize->compute_nearest_indices(k, input_size, output_size) != indices) return {};
  }
  return factors;
}

}  // namespace tensorferry
