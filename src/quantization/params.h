// Derives 8-bit quantization parameters from value ranges, and applies them.
#pragma once

#include "eval/quantization_params.h"
#include "quantization/scheme.h"
#include "rewrite/builder.h"

namespace tensorferry::quantization {

// For |value| < 2^22. The addition leaves no mantissa bits for a fraction; unlike a libm call, it vectorizes.
inline float round_half_to_even(float value) { return value + 0x1.8p23F - 0x1.8p23F; }

// Always contains zero.
struct Range {
  float low = 0;
  float high = 0;

  void extend(const Range& other) { *this = {std::min(low, other.low), std::max(high, other.high)}; }
};

using ParamsByValue = std::unordered_map<const Value*, QuantizationParams>;

// Returns activation parameters whose representable range covers `range`.
QuantizationParams compute_params(const Range& range, const QuantizationScheme& scheme);
Range get_representable_range(const QuantizationParams& params);

// Quantizes and dequantizes a float32 tensor.
Tensor fake_quantize(const Tensor& x, const QuantizationParams& params);

Value* build_quantize(Builder& b, Value* x, const QuantizationParams& params);
Value* build_dequantize(Builder& b, Value* integers, const QuantizationParams& params);

}  // namespace tensorferry::quantization
