// Importers for dense, activation, reshaping and identity layers.
#include <algorithm>

#include "decompositions/arrays.h"
#include "decompositions/einsum.h"
#include "decompositions/math.h"
#include "frontends/keras/call.h"
#include "support/error.h"

namespace tensorferry::keras {
namespace {

WeightSpecs get_single_weight_spec(const ConfigValue& /*config*/) { return WeightSpecs(1); }

// A nested model's InputLayer casts its argument, and adds or removes a trailing dimension of 1 to match its rank.
Results import_input(LayerCall& n, Builder& b) {
  Value* x = n.get_argument(0).value;
  require(x, kUnsupportedType, "an input is not a dense numeric tensor");
  const auto rank = std::ssize(n["batch_shape batch_input_shape"].items);
  if (rank > 0 && x->rank() == rank + 1) x = b.squeeze(x, {-1});
  if (x->rank() == rank - 1) x = b.unsqueeze(x, {-1});
  const DType dtype = to_dtype(n["dtype"].text);
  return dtype == DType::none ? x : b.cast(x, dtype);
}

Results import_dense(LayerCall& n, Builder& b) {
  return n.apply_activation(emit_dense(b, n.get_float_input(), n.get_weight(0),
                                       n.get_required_config("use_bias").get_bool() ? n.get_weight(1) : nullptr));
}

Results import_einsum_dense(LayerCall& n, Builder& b) {
  Value* y = build_einsum(b, n.get_required_config("equation").get_string(), {n.get_float_input(), n.get_weight(0)});
  return n.apply_activation(n["bias_axes"] ? b.add(y, n.get_weight(1)) : y);
}

Results import_embedding(LayerCall& n, Builder& b) {
  Value* x = n.get_input();
  if (n.get_required_config("mask_zero").get_bool()) n.masks = {b.negate(b.equal(x, 0))};
  return b.gather(n.get_weight(0), is_index(x->dtype) ? x : b.cast(x, DType::i32));
}

Results import_masking(LayerCall& n, Builder& b) {
  Value* x = n.get_input();
  Value* is_valid = b.reduce(Reduce::kMax, b.negate(b.equal(x, n["mask_value"].get_float(0))), {-1});
  n.masks = {b.squeeze(is_valid, {-1})};
  return b.select(is_valid, x, 0);
}

Results import_softmax(LayerCall& n, Builder& b) {
  Value* mask =
      n.arguments.positional[1].value ? b.cast(n.arguments.positional[1].value, DType::boolean) : n.get_input_mask();
  return emit_masked_softmax(b, n.get_float_input(), n["axis"] ? n["axis"].get_ints() : Ints{-1}, mask,
                             n.version >= Version{3, 10});
}

// Imports layers that are the identity at inference, such as Dropout.
Results import_training_only(LayerCall& n, Builder& /*b*/) {
  return n.layer.kind.starts_with("Rand") ? n.get_float_input() : n.get_input();
}

Results import_flatten(LayerCall& n, Builder& b) {
  Value* x = n.get_input();
  if (!n.is_channels_last() && x->rank() > 1) x = b.transpose(x, make_move_axis_permutation(x->rank(), 1, -1));
  return b.reshape(x, {x->dim(0), product(drop_front(x->shape, 1))});
}

Results import_reshape(LayerCall& n, Builder& b) {
  Value* x = n.get_input();
  Shape shape = to_shape(n.get_required_config("target_shape").get_ints());
  const auto inferred_dim = std::ranges::find(shape, Dim(-1));
  if (inferred_dim != shape.end()) *inferred_dim = floor_div(product(drop_front(x->shape, 1)), -product(shape));
  return b.reshape(x, concat_vectors({x->dim(0)}, shape));
}

Results import_repeat_vector(LayerCall& n, Builder& b) {
  Value* x = n.get_input();
  return b.broadcast(b.unsqueeze(x, {1}), {x->dim(0), n.get_required_config("n").get_int(), x->dim(1)});
}

Value* emit_category_encoding(const LayerCall& n, Builder& b, Value* ids, int64_t depth) {
  const std::string mode = n.get_required_config("output_mode").get_string();
  require(!n["sparse"].get_bool() && !n["count_weights"], kUnsupportedFeature,
          "encodings with 'sparse' or 'count_weights' are not supported");
  if (mode == "one_hot" && ids->rank() > 1 && ids->dim(-1) == 1) ids = b.squeeze(ids, {-1});
  Value* encoding = build_one_hot(b, ids, b.scalar(DType::i32, static_cast<double>(depth)), b.scalar(n.dtype, 1),
                                  b.scalar(n.dtype, 0), -1);
  if (mode == "one_hot") return encoding;
  if (ids->rank() > 2)
    fail(kUnsupportedFeature, "output_mode '{}' is not supported for input {}; expected rank 2 or less", mode,
         format_type(*ids));
  return b.reduce(mode == "count" ? Reduce::kSum : Reduce::kMax, encoding, {-2}, false);
}

Results import_discretization(LayerCall& n, Builder& b) {
  Value* boundaries = n.get_required_config("bin_boundaries").to_tensor(b, DType::f32);
  Value* is_above_boundary = b.less_equal(boundaries, b.unsqueeze(b.cast(n.get_input(), DType::f32), {-1}));
  Value* bins = b.reduce(Reduce::kSum, b.cast(is_above_boundary, DType::i32), {-1}, false);
  if (n["output_mode"].get_string("int") != "int")
    return emit_category_encoding(n, b, bins, boundaries->size().value() + 1);
  const DType requested_dtype = to_dtype(n["dtype"].text);
  return is_integer(requested_dtype) ? b.cast(bins, requested_dtype) : bins;
}

// Folds the time axis into the batch axis and applies the wrapped layer once.
Results import_time_distributed(LayerCall& n, Builder& b) {
  const Values inputs = n.get_inputs();
  const Shape batch_time_dims{inputs[0]->dim(0), inputs[0]->dim(1)};
  const auto merge_batch_time = [&](Value* x) {
    return b.reshape(x, concat_vectors({product(batch_time_dims)}, drop_front(x->shape, 2)));
  };
  const auto split_batch_time = [&](Value* x) {
    return b.reshape(x, concat_vectors(batch_time_dims, drop_front(x->shape, 1)));
  };
  Value* mask = n.get_input_mask();
  std::vector<ConfigValue> merged_inputs;
  for (Value* x : inputs) merged_inputs.push_back(ConfigValue::from_tensor(merge_batch_time(x)));
  if (mask && mask->rank() > 2) merged_inputs[0].mask = merge_batch_time(mask);
  const Arguments arguments{
      ConfigValue::make_list({ConfigValue::make_list(merged_inputs)}), {}, n.arguments.is_training};
  Values results;
  for (const ConfigValue& result : import_layer(n.layer.get_sublayer("layer"), arguments, n.context, b)) {
    results.push_back(split_batch_time(result.value));
    if (n.version >= kKeras3) {
      n.masks.push_back(compute_sequence_output_mask(n, mask));
    } else if (result.mask) {
      n.masks.push_back(split_batch_time(result.mask));
    } else {
      n.masks.push_back(mask ? b.reduce(Reduce::kMax, mask, iota(2, mask->rank()), false) : nullptr);
    }
  }
  return results;
}

}  // namespace

WeightSpecs make_kernel_bias_specs(const ConfigValue& config, int count, const std::string& owner) {
  return WeightSpecs(count + (config["use_bias"].get_bool(true) ? 1 : 0), {owner});
}

Value* emit_dense(Builder& b, Value* x, Value* kernel, Value* bias) {
  return b.apply(Dense{}, {x, b.transpose(kernel, {1, 0}), bias ? bias : b.fill(x->dtype, {kernel->dim(1)}, 0)});
}

Value* emit_masked_softmax(Builder& b, Value* x, const Ints& axes, Value* mask, bool zeroes_masked) {
  if (mask) x = b.select(mask, x, x->dtype == DType::f16 ? -3e4 : -1e9);
  if (axes.size() == 1) {
    x = b.apply(Softmax{normalize_axis(axes[0], x->rank())}, {x});
  } else {
    x = b.unary(Unary::kExp, b.sub(x, b.reduce(Reduce::kMax, x, axes)));
    x = b.div(x, b.reduce(Reduce::kSum, x, axes));
  }
  return mask && zeroes_masked ? b.select(mask, x, 0) : x;
}

LayerTypes get_core_layers() {
  using enum LayerType::MaskPolicy;
  return {
      {"InputLayer", import_input, kPropagatesMask},
      {"Dense", import_dense, kPropagatesMask,
       [](const ConfigValue& config) { return make_kernel_bias_specs(config); }},
      {"EinsumDense", import_einsum_dense, kDropsMask,
       [](const ConfigValue& config) { return WeightSpecs(config["bias_axes"] ? 2 : 1); }},
      {"Embedding", import_embedding, kDropsMask, get_single_weight_spec},
      {"Masking", import_masking},
      {"TimeDistributed", import_time_distributed},

      {"Activation", [](LayerCall& n, Builder&) { return n.apply_activation(n.get_input()); }, kPropagatesMask},
      {"ReLU", import_relu, kPropagatesMask},
      {"LeakyReLU",
       [](LayerCall& n, Builder& b) {
         return b.binary(Binary::kPrelu, n.get_float_input(), n["negative_slope alpha"].get_float());
       },
       kPropagatesMask},
      {"PReLU", [](LayerCall& n, Builder& b) { return b.binary(Binary::kPrelu, n.get_float_input(), n.get_weight(0)); },
       kPropagatesMask, get_single_weight_spec},
      {"ELU", [](LayerCall& n, Builder& b) { return build_elu(b, n.get_float_input(), n["alpha"].get_float(1)); },
       kPropagatesMask},
      {"ThresholdedReLU",
       [](LayerCall& n, Builder& b) {
         return b.select(b.less(n.get_required_config("theta").get_float(), n.get_float_input()), n.get_float_input(),
                         0);
       },
       kPropagatesMask},
      {"Softmax", import_softmax, kPropagatesMask},

      {"Identity ActivityRegularization", [](LayerCall& n, Builder&) { return n.get_inputs(); }, kPropagatesMask},
      {"Dropout SpatialDropout1D SpatialDropout2D SpatialDropout3D AlphaDropout GaussianDropout GaussianNoise "
       "RandAugment RandomBrightness RandomColorDegeneration RandomColorJitter RandomContrast RandomElasticTransform "
       "RandomErasing RandomFlip RandomGaussianBlur RandomGrayscale RandomHeight RandomHue RandomInvert "
       "RandomPerspective RandomPosterization RandomRotation RandomSaturation RandomSharpness RandomShear "
       "RandomTranslation RandomWidth RandomZoom",
       import_training_only, kPropagatesMask},

      {"Flatten", import_flatten},
      {"Reshape", import_reshape},
      {"Permute",
       [](LayerCall& n, Builder& b) {
         return b.transpose(n.get_input(), concat_vectors({0}, n.get_required_config("dims").get_ints()));
       }},
      {"RepeatVector", import_repeat_vector},

      {"CategoryEncoding",
       [](LayerCall& n, Builder& b) {
         return emit_category_encoding(n, b, b.cast(n.get_input(), DType::i32),
                                       n.get_required_config("num_tokens").get_int());
       }},
      {"Discretization", import_discretization},

      // LayerScale and CustomScaleLayer are defined in keras.applications.
      {"LayerScale",
       [](LayerCall& n, Builder& b) {
         return b.mul(n.get_float_input(),
                      b.reshape(n.get_weight(0), {n.get_required_config("projection_dim").get_int()}));
       },
       kDropsMask, get_single_weight_spec},
      {"CustomScaleLayer",
       [](LayerCall& n, Builder& b) {
         const Values inputs = n.get_inputs();
         require(inputs.size() == 2, kInvalidOperand, "CustomScaleLayer has {} inputs; expected 2", inputs.size());
         return b.add(inputs[0], b.mul(inputs[1], n.get_required_config("scale").get_float()));
       }},
  };
}

}  // namespace tensorferry::keras
