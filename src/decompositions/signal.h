// Signal processing. No target supports complex numbers, so a DFT is a multiplication by a constant matrix.
#pragma once

#include "rewrite/builder.h"

namespace tensorferry {

inline constexpr int64_t kMaxDftLength = 8192;

struct Complex {
  Value* real;
  Value* imaginary = nullptr;  // zeros if null
};

// Replaces `axis` with two axes: the complete frames, and the `length` samples of each.
Value* build_frames(Builder& b, Value* x, int64_t axis, int64_t length, int64_t step);
// The first `bins` of the DFT along `axis`, truncated or padded to `length`. The inverse divides by `length`.
Complex build_dft(Builder& b, const Complex& x, int64_t axis, int64_t length, int64_t bins, bool inverse = false);
// The real signal of `length` samples, from its first length / 2 + 1 bins. Missing bins are zero.
Value* build_inverse_real_dft(Builder& b, const Complex& x, int64_t axis, int64_t length);

}  // namespace tensorferry
