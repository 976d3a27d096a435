// Normalization by statistics computed from the input. Axes may be negative.
#pragma once

#include "rewrite/builder.h"

namespace tensorferry {

// (x - mean) / sqrt(variance + epsilon)
Value* build_standardization(Builder& b, Value* x, const Ints& axes, float epsilon);
// The scale and the bias broadcast against `x`, and may be null.
Value* build_layer_norm(Builder& b, Value* x, const Ints& axes, Value* scale, Value* bias, float epsilon);
Value* build_rms_norm(Builder& b, Value* x, const Ints& axes, Value* scale, float epsilon);
// Normalizes each group of channels over all non-batch axes. `scale` and `bias` are vectors, or null.
Value* build_group_norm(Builder& b, Value* x, int64_t channel_axis, int64_t groups, Value* scale, Value* bias,
                        float epsilon);
Value* build_instance_norm(Builder& b, Value* x, int64_t channel_axis, Value* scale, Value* bias, float epsilon);
// x / max(L2 norm, min_norm)
Value* build_l2_normalization(Builder& b, Value* x, const Ints& axes, float min_norm);

// x / (bias + alpha * sum) ^ beta, where `sum` is the sum of squares over a window of channels.
struct LrnOptions {
  int64_t before, after;
  float bias, alpha, beta;
};
Value* build_local_response_norm(Builder& b, Value* x, int64_t channel_axis, const LrnOptions& norm);

}  // namespace tensorferry
