#include "decompositions/normalization.h"
#include "decompositions/numpy.h"
#include "frontends/keras/call.h"
#include "support/error.h"

namespace tensorferry::keras {
namespace {

constexpr float kKerasEpsilon = 1e-7;

bool has_scale(const ConfigValue& config) { return config["scale"].get_bool(true) || config["rms_scaling"].get_bool(); }
bool has_offset(const ConfigValue& config) {
  return config["center"].get_bool(true) && !config["rms_scaling"].get_bool();
}
WeightSpecs get_affine_weight_specs(const ConfigValue& config) {
  return WeightSpecs((has_scale(config) ? 1 : 0) + (has_offset(config) ? 1 : 0));
}

// The leading weights, gamma and beta. Either may be null.
struct AffineParams {
  explicit AffineParams(const LayerCall& n)
      : scale(has_scale(n.layer.config) ? n.get_weight(0) : nullptr),
        offset(has_offset(n.layer.config) ? n.get_weight(scale ? 1 : 0) : nullptr),
        weight_count(get_affine_weight_specs(n.layer.config).size()),
        epsilon(static_cast<float>(n.get_required_config("epsilon").get_float())) {}
  Value* scale;
  Value* offset;
  size_t weight_count;
  float epsilon;
};

// Reshapes weights that span `axes` to the rank of `x`, for broadcasting.
Value* expand_weights(Builder& b, Value* weights, const Value* x, const Ints& axes) {
  if (!weights) return nullptr;
  Shape shape(x->rank(), 1);
  for (const int64_t axis : normalize_axes(axes, x->rank())) shape[axis] = x->shape[axis];
  return b.reshape(weights, shape);
}

Results import_batch_norm(LayerCall& n, Builder& b) {
  Value* x = n.get_float_input();
  const Ints axes = normalize_axes(n.get_required_config("axis").get_ints(), x->rank());
  if (axes.size() != 1 || n["virtual_batch_size"]) {
    fail(kUnsupportedFeature, "batch normalization with multiple axes or 'virtual_batch_size' is not supported; {}",
         kPythonApiHint);
  }
  const AffineParams affine(n);
  if (n.arguments.is_training && !overrides_training(n.version) && n["trainable"].get_bool(true)) {
    require(!n.get_input_mask() && !n["renorm"].get_bool(), kUnsupportedFeature,
            "batch normalization in training mode with a mask or 'renorm' is not supported");
    n.add_note(kBatchStatistics, "a batch norm was saved in training mode, so it normalizes with per-batch statistics");
    return build_layer_norm(b, x, get_complement_axes(axes, x->rank()), expand_weights(b, affine.scale, x, axes),
                            expand_weights(b, affine.offset, x, axes), affine.epsilon);
  }
  Value* mean = n.get_weight(affine.weight_count);
  return build_batch_norm(b, x, axes[0], affine.scale ? affine.scale : b.fill(x->dtype, mean->shape, 1),
                          affine.offset ? affine.offset : b.fill(x->dtype, mean->shape, 0), mean,
                          n.get_weight(affine.weight_count + 1), affine.epsilon);
}

Results import_layer_norm(LayerCall& n, Builder& b) {
  Value* x = n.get_float_input();
  const Ints axes = n.get_required_config("axis").get_ints();
  const AffineParams affine(n);
  Value* scale = expand_weights(b, affine.scale, x, axes);
  if (!n["rms_scaling"].get_bool())
    return build_layer_norm(b, x, axes, scale, expand_weights(b, affine.offset, x, axes), affine.epsilon);
  // Despite its name, rms_scaling divides by the standard deviation.
  return b.mul(b.mul(x, b.unary(Unary::kRsqrt, b.add(build_variance(b, x, axes, true), affine.epsilon))), scale);
}

Results import_group_norm(LayerCall& n, Builder& b) {
  require(n.version >= kKeras3 || !n.get_input_mask(), kUnsupportedFeature,
          "GroupNormalization with a mask is not supported");
  Value* x = n.get_float_input();
  const int64_t axis = n.get_required_config("axis").get_int();
  const int64_t groups = n.get_required_config("groups").get_int();
  const AffineParams affine(n);
  return build_group_norm(b, x, axis, groups == -1 ? x->dim(axis).value() : groups, affine.scale, affine.offset,
                          affine.epsilon);
}

Results import_normalization(LayerCall& n, Builder& b) {
  Value* x = n.get_float_input();
  const Ints axes =
      sort_values(normalize_axes(n.get_required_config("axis") ? n["axis"].get_ints() : Ints(), x->rank()));
  const auto get_statistic = [&](std::string_view key, size_t index) {
    Value* values = n[key] ? n[key].to_tensor(b, n.dtype) : n.get_weight(index);
    return expand_weights(b, b.broadcast(values, select_elements(x->shape, axes)), x, axes);
  };
  Value* mean = get_statistic("mean", 0);
  Value* stddev = b.max(b.unary(Unary::kSqrt, get_statistic("variance", 1)), kKerasEpsilon);
  return n["invert"].get_bool() ? b.add(b.mul(x, stddev), mean) : b.div(b.sub(x, mean), stddev);
}

}  // namespace

LayerTypes get_normalization_layers() {
  using enum LayerType::MaskPolicy;
  const WeightSpec statistic{.trainable = false};
  return {
      {"BatchNormalization BatchNormalizationV1 SyncBatchNormalization", import_batch_norm, kPropagatesMask,
       [=](const ConfigValue& config) {
         return concat_vectors(get_affine_weight_specs(config),
                               WeightSpecs(config["renorm"].get_bool() ? 5 : 2, statistic));
       }},
      {"LayerNormalization", import_layer_norm, kPropagatesMask, get_affine_weight_specs},
      {"GroupNormalization", import_group_norm, kPropagatesMask, get_affine_weight_specs},
      {"RMSNormalization",
       [](LayerCall& n, Builder& b) {
         return build_rms_norm(b, n.get_float_input(), n.get_required_config("axis").get_ints(), n.get_weight(0),
                               static_cast<float>(n.get_required_config("epsilon").get_float()));
       },
       kDropsMask, [](const ConfigValue&) { return WeightSpecs(1); }},
      {"UnitNormalization",
       [](LayerCall& n, Builder& b) {
         return build_l2_normalization(b, n.get_float_input(), n.get_required_config("axis").get_ints(),
                                       n.version >= kKeras3 ? 1e-12 : 1e-6);
       },
       kPropagatesMask},
      {"Normalization", import_normalization, kPropagatesMask,
       [=](const ConfigValue& config) { return WeightSpecs(config["mean"] ? 0 : 3, statistic); }},
  };
}

}  // namespace tensorferry::keras
