#include "decompositions/math.h"
#include "decompositions/normalization.h"
#include "frontends/onnx/node.h"
#include "support/error.h"

namespace tensorferry::onnx {
namespace {

constexpr float kContribEpsilon = 1e-12;

float get_epsilon(N n) { return n.get_float_attribute("epsilon", 1e-5); }

struct Moments {
  Moments(Value* x, const Ints& axes, Builder& b)
      : mean(b.reduce(Reduce::kMean, x, axes)),
        centered(b.sub(x, mean)),
        variance(b.reduce(Reduce::kMean, b.mul(centered, centered), axes)) {}
  Value* mean;
  Value* centered;
  Value* variance;
};

Results import_batch_norm(N n, Builder& b) {
  // In opset 7, the statistics may be per activation (spatial=0) instead of per channel.
  Value* x = n[1]->rank() > 1 ? b.reshape(n[0], {n[0]->dim(0), n[1]->size()}) : n[0];
  const int64_t axis = x->rank() > 1 ? 1 : 0;
  const auto normalize_with = [&](Value* mean, Value* variance) {
    return b.reshape(build_batch_norm(b, x, axis, n[1], n[2], mean, variance, get_epsilon(n)), n[0]->shape, {n[0]});
  };
  if (!n.get_bool_attribute("training_mode", n.opset < 14 && n.has_output(1))) return normalize_with(n[3], n[4]);
  n.context.report.notes.add(kBatchStatistics, "a batch norm is in training mode, so it uses batch statistics",
                             b.source);
  const Moments moments(upcast_to_float32(b, x), get_complement_axes({axis}, x->rank()), b);
  Value* mean = b.reshape(moments.mean, n[3]->shape);
  Value* variance = b.reshape(moments.variance, n[4]->shape);
  const auto update_running = [&, momentum = n.get_float_attribute("momentum", 0.9)](Value* running_value,
                                                                                     Value* batch_value) {
    return b.add(b.mul(running_value, momentum), b.mul(b.cast(batch_value, running_value->dtype), 1 - momentum));
  };
  return Values{normalize_with(mean, variance), update_running(n[3], mean), update_running(n[4], variance)};
}

Ints get_normalized_axes(N n) { return iota(n.get_axis_attribute(-1), n[0]->rank()); }

Results import_layer_norm(N n, Builder& b) {
  Value* y = build_layer_norm(b, n[0], get_normalized_axes(n), n.get_optional_input(1), n.get_optional_input(2),
                              get_epsilon(n));
  if (n.get_output_count() == 1) return y;
  const Moments moments(b.cast(n[0], n.get_dtype_attribute("stash_type", DType::f32)), get_normalized_axes(n), b);
  return Values{y, moments.mean, b.unary(Unary::kRsqrt, b.add(moments.variance, get_epsilon(n)))};
}

Results import_rms_norm(N n, Builder& b) {
  return b.cast(build_rms_norm(b, n[0], get_normalized_axes(n), n[1], get_epsilon(n)), n[1]->dtype);
}

// In opset 18, scale and bias are per group instead of per channel.
Results import_group_norm(N n, Builder& b) {
  const int64_t groups = n.get_int_attribute("num_groups");
  require(groups >= 1, kInvalidAttribute, "attribute 'num_groups' is {}; expected at least 1", groups);
  const auto expand_to_channels = [&](Value* vector) {
    if (vector->size() == n[0]->dim(1)) return vector;
    return b.flatten(b.broadcast(b.reshape_to_axis(vector, 0, 2), {groups, floor_div(n[0]->dim(1), groups)}));
  };
  return build_group_norm(b, n[0], 1, groups, expand_to_channels(n[1]), expand_to_channels(n[2]), get_epsilon(n));
}

// Dividing by the maximum magnitude first prevents the squares from overflowing.
Results import_lp_norm(N n, Builder& b) {
  const int64_t p = n.get_int_attribute("p", 2);
  require(p == 1 || p == 2, kInvalidAttribute, "attribute 'p' is {}; expected 1 or 2", p);
  const Ints axes{n.get_axis_attribute(-1)};
  Value* x = upcast_to_float32(b, n[0]);
  Value* max_magnitude = b.reduce(Reduce::kMax, b.unary(Unary::kAbs, x), axes);
  x = b.div(x, b.select(b.equal(max_magnitude, 0), 1, max_magnitude));
  return b.cast(p == 2 ? build_l2_normalization(b, x, axes, 1)
                       : b.div(x, b.max(b.reduce(Reduce::kSum, b.unary(Unary::kAbs, x), axes), 1)),
                n[0]->dtype);
}

Results import_mean_variance_norm(N n, Builder& b) {
  const Ints axes = n.get_ints_attribute("axes", {0, 2, 3});
  const Moments moments(upcast_to_float32(b, n[0]), axes.empty() ? iota(n[0]->rank()) : axes, b);
  return b.cast(
      b.div(moments.centered, b.add(b.unary(Unary::kSqrt, moments.variance), n.get_float_attribute("epsilon", 1e-9))),
      n[0]->dtype);
}

Results import_lrn(N n, Builder& b) {
  const int64_t size = n.get_int_attribute("size");
  require(size >= 1, kInvalidAttribute, "attribute 'size' is {}; expected at least 1", size);
  const float alpha = n.get_float_attribute("alpha", 1e-4) / static_cast<float>(size);
  return build_local_response_norm(
      b, n[0], 1,
      {(size - 1) / 2, size / 2, n.get_float_attribute("bias", 1), alpha, n.get_float_attribute("beta", 0.75)});
}

// Runtimes honor training_mode, and Monte Carlo dropout relies on that.
Results import_dropout(N n, Builder& b) {
  const bool has_zero_ratio = n.get_optional_input(1) && n[1]->get_splat_value() == 0;
  if (n.get_optional_input(2) && !has_zero_ratio && n.get_constant_input(2, "training_mode").to_double() != 0) {
    if (n.get_optional_input(1) && !n[1]->constant) n.fail_non_constant("the ratio of Dropout in training mode", n[1]);
    fail(kUnsupportedFeature,
         "Dropout with training_mode=true generates random numbers; <option:set={}=false> removes it",
         n.get_input_name(2));
  }
  const DType mask = n.opset < 10 ? n[0]->dtype : DType::boolean;
  return Values{n[0], n.has_output(1) ? b.fill(mask, n[0]->shape, 1, {n[0]}) : nullptr};
}

// Outputs 1 and 2 (mean and inverse standard deviation) are used only in training.
Results import_skip_norm(N n, Builder& b) {
  const bool subtracts_mean = n.get_op_type() == "SkipLayerNormalization";
  Value* sum = b.add(n[0], n[1]);
  if (Value* bias = n.get_optional_input(subtracts_mean ? 4 : 3)) sum = b.add(sum, bias);
  const float epsilon = n.get_float_attribute("epsilon", kContribEpsilon);
  Value* y = subtracts_mean ? build_layer_norm(b, sum, {-1}, n[2], n.get_optional_input(3), epsilon)
                            : build_rms_norm(b, sum, {-1}, n[2], epsilon);
  return Values{y, nullptr, nullptr, sum};
}

Results import_embed_norm(N n, Builder& b) {
  Value* positions = n.get_optional_input(8) ? n[8] : b.iota(n[0]->dim(1), {n[0]});
  Value* sum = b.add(b.gather(n[2], n[0]), b.gather(n[3], positions));
  if (n.get_optional_input(1)) sum = b.add(sum, b.gather(n[4], n[1]));
  Value* lengths = n.get_optional_input(7) ? b.reduce(Reduce::kSum, b.cast(b.equal(n[7], 1), DType::i32), {1}, false)
                                           : b.fill(DType::i32, {n[0]->dim(0)}, 0, {n[0]});
  return Values{build_layer_norm(b, sum, {-1}, n[5], n[6], n.get_float_attribute("epsilon", kContribEpsilon)), lengths,
                sum};
}

}  // namespace

Importers get_normalization_importers() {
  return {
      {"BatchNormalization", import_batch_norm},
      {"InstanceNormalization",
       [](N n, Builder& b) { return build_instance_norm(b, n[0], 1, n[1], n[2], get_epsilon(n)); }},
      {"LayerNormalization", import_layer_norm},
      {"RMSNormalization", import_rms_norm},
      {"SimplifiedLayerNormalization", import_rms_norm},
      {"GroupNormalization", import_group_norm},
      {"LpNormalization", import_lp_norm},
      {"MeanVarianceNormalization", import_mean_variance_norm},
      {"LRN", import_lrn},
      {"Dropout", import_dropout},
      {"com.microsoft.SkipLayerNormalization", import_skip_norm},
      {"com.microsoft.SkipSimplifiedLayerNormalization", import_skip_norm},
      {"com.microsoft.EmbedLayerNormalization", import_embed_norm},
  };
}

}  // namespace tensorferry::onnx
