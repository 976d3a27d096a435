#include "decompositions/normalization.h"

#include <algorithm>

#include "decompositions/math.h"
#include "ops/layers.h"
#include "support/error.h"

namespace tensorferry {
namespace {

constexpr int64_t kMaxLrnRadius = 1024;

Value* divide_by_rms(Builder& b, Value* x, const Ints& axes, float epsilon) {
  return b.mul(x, b.unary(Unary::kRsqrt, b.add(b.reduce(Reduce::kMean, b.mul(x, x), axes), epsilon)));
}

Value* build_affine(Builder& b, Value* x, Value* scale, Value* bias) {
  if (scale) x = b.mul(x, b.cast(scale, x->dtype));
  return bias ? b.add(x, b.cast(bias, x->dtype)) : x;
}

Value* build_channel_affine(Builder& b, Value* x, int64_t axis, Value* scale, Value* bias) {
  return build_affine(b, x, scale ? b.reshape_to_axis(scale, axis, x->rank()) : nullptr,
                      bias ? b.reshape_to_axis(bias, axis, x->rank()) : nullptr);
}

}  // namespace

Value* build_standardization(Builder& b, Value* x, const Ints& axes, float epsilon) {
  Value* wide = upcast_to_float32(b, x);
  return b.cast(divide_by_rms(b, b.sub(wide, b.reduce(Reduce::kMean, wide, axes)), axes, epsilon), x->dtype);
}

Value* build_layer_norm(Builder& b, Value* x, const Ints& axes, Value* scale, Value* bias, float epsilon) {
  const int64_t first = x->rank() - std::ssize(axes);
  const bool is_trailing = !axes.empty() && sort_values(normalize_axes(axes, x->rank())) == iota(first, x->rank());
  const Shape normalized_shape = is_trailing ? drop_front(x->shape, first) : Shape();
  const auto has_normalized_shape = [&](const Value* factor) {
    return !factor || (factor->size() == product(normalized_shape) && factor->rank() >= std::ssize(normalized_shape) &&
                       drop_front(factor->shape, factor->rank() - std::ssize(normalized_shape)) == normalized_shape);
  };
  if (!is_trailing || !is_static(normalized_shape) || !has_normalized_shape(scale) || !has_normalized_shape(bias))
    return build_affine(b, build_standardization(b, x, axes, epsilon), scale, bias);
  const auto get_or_fill = [&](Value* factor, double number) {
    return factor ? b.cast(b.reshape(factor, normalized_shape), x->dtype) : b.fill(x->dtype, normalized_shape, number);
  };
  return b.apply(LayerNorm{first, epsilon}, {x, get_or_fill(scale, 1), get_or_fill(bias, 0)});
}

Value* build_rms_norm(Builder& b, Value* x, const Ints& axes, Value* scale, float epsilon) {
  return build_affine(b, b.cast(divide_by_rms(b, upcast_to_float32(b, x), axes, epsilon), x->dtype), scale, nullptr);
}

Value* build_group_norm(Builder& b, Value* x, int64_t channel_axis, int64_t groups, Value* scale, Value* bias,
                        float epsilon) {
  const int64_t axis = normalize_axis(channel_axis, x->rank());
  require(groups >= 1 && axis > 0, kInvalidAttribute,
          "group norm has {} groups and channel axis {}; both must be positive", groups, axis);
  if (x->shape[axis] == groups) return build_instance_norm(b, x, axis, scale, bias, epsilon);
  const Dim inner = floor_div(product(drop_front(x->shape, axis)), groups);
  Value* grouped = axis == 1
                       ? build_standardization(b, b.reshape(x, {x->shape[0], groups, inner}), {2}, epsilon)
                       : build_standardization(
                             b, b.reshape(x, {x->shape[0], product(slice_vector(x->shape, 1, axis)), groups, inner}),
                             {1, 3}, epsilon);
  return build_channel_affine(b, b.reshape(grouped, x->shape, {x}), axis, scale, bias);
}

Value* build_instance_norm(Builder& b, Value* x, int64_t channel_axis, Value* scale, Value* bias, float epsilon) {
  const Ints spatial = get_complement_axes({0, normalize_axis(channel_axis, x->rank())}, x->rank());
  return build_channel_affine(b, build_standardization(b, x, spatial, epsilon), channel_axis, scale, bias);
}

Value* build_l2_normalization(Builder& b, Value* x, const Ints& axes, float min_norm) {
  Value* wide = upcast_to_float32(b, x);
  return b.cast(b.div(wide, b.max(b.unary(Unary::kSqrt, b.reduce(Reduce::kSum, b.mul(wide, wide), axes)), min_norm)),
                x->dtype);
}

Value* build_local_response_norm(Builder& b, Value* x, int64_t channel_axis, const LrnOptions& norm) {
  require(std::min(norm.before, norm.after) >= 0 && std::max(norm.before, norm.after) <= kMaxLrnRadius, kLimitExceeded,
          "the LRN window extends {} channels before and {} after; expected 0 to {}", norm.before, norm.after,
          kMaxLrnRadius);
  const Dim channels = x->dim(channel_axis);
  Value* squares = b.pad(b.mul(x, x), {channel_axis}, {norm.before}, {norm.after});
  Value* sum = b.slice(squares, channel_axis, 0, channels);
  for (int64_t k = 1; k <= norm.before + norm.after; ++k)
    sum = b.add(sum, b.slice(squares, channel_axis, k, channels + k));
  return b.mul(x, b.binary(Binary::kPow, b.add(b.mul(sum, norm.alpha), norm.bias), -norm.beta));
}

}  // namespace tensorferry
