#include "decompositions/arrays.h"
#include "decompositions/math.h"
#include "decompositions/normalization.h"
#include "frontends/tensorflow/node.h"
#include "support/error.h"

namespace tensorferry::tf {
namespace {

bool has_channels_last(N n) { return !n.get_string_attribute("data_format", "NHWC").starts_with("NC"); }

// Returns the spatial elements of a per-axis attribute. MaxPoolV2 takes ksize and strides as operands.
Ints get_spatial_attribute(N n, std::string_view key, const Window& window) {
  const bool is_operand = n.op() == "MaxPoolV2" && key != "dilations";
  const Ints values = is_operand ? n[key == "ksize" ? 1 : 2]->get_constant_ints(key)
                                 : n.get_ints_attribute(key, Ints(window.get_spatial_rank() + 2, 1));
  if (std::ssize(values) != window.get_spatial_rank() + 2 || values[0] != 1 || values[window.get_channel_axis()] != 1) {
    fail(kUnsupportedFeature, "'{}' is {}; expected {} elements, with 1 on the batch and channel axes", key,
         to_string(values), window.get_spatial_rank() + 2);
  }
  return select_elements(values, window.get_spatial_axes());
}

Window get_window_attributes(N n, int64_t rank) {
  require(rank > 2, kInvalidOperand, "the input has rank {}; expected at least 3", rank);
  Window window = Window::make_default(rank - 2, has_channels_last(n));
  window.strides = get_spatial_attribute(n, "strides", window);
  window.dilations = get_spatial_attribute(n, n.has_attribute("rates") ? "rates" : "dilations", window);
  if (n.get_string_attribute("padding") == "SAME") window.padding = Window::kSame;
  if (n.get_string_attribute("padding") == "EXPLICIT") {
    const Ints pairs = n.get_ints_attribute("explicit_paddings");
    require(std::ssize(pairs) == 2 * rank, kInvalidAttribute,
            "attribute 'explicit_paddings' has {} elements; expected {}", pairs.size(), 2 * rank);
    for (int64_t i = 0; i < window.get_spatial_rank(); ++i) {
      window.before[i] = pairs[2 * window.get_spatial_axes()[i]];
      window.after[i] = pairs[2 * window.get_spatial_axes()[i] + 1];
    }
  }
  return window;
}

// Transposes [spatial..., input channels, output channels] to the weight layout that matches the data format.
Value* transpose_filter(Value* filter, const Window& window, Builder& b) {
  filter = b.transpose(filter, make_move_axis_permutation(filter->rank(), -1, 0));
  return b.transpose(filter, make_move_axis_permutation(filter->rank(), -1, window.get_channel_axis()));
}

Value* emit_conv(N n, Value* filter, Builder& b) {
  const Window window = get_window_attributes(n, n[0]->rank());
  const Dim& channels = n[0]->shape[window.get_channel_axis()];
  const bool is_depthwise = n.op().starts_with("Depthwise");
  const int64_t groups = is_depthwise
                             ? n[1]->dim(2).value()
                             : (channels.is_static() ? floor_div(channels.value(), filter->dim(-2).value()) : 1);
  return b.apply(Conv{window, std::max<int64_t>(groups, 1)},
                 {n[0], transpose_filter(filter, window, b), b.fill(filter->dtype, {filter->dim(-1)}, 0)});
}

Results import_depthwise(N n, Builder& b) {
  return emit_conv(n, b.reshape(n[1], {n[1]->dim(0), n[1]->dim(1), 1, n[1]->dim(2) * n[1]->dim(3)}), b);
}

Results import_conv(N n, Builder& b) { return emit_conv(n, n[1], b); }

// The last two operands are the paddings and the filter.
Results import_padded_conv(N n, Builder& b) {
  const int64_t last = std::ssize(n.inputs) - 1;
  Value* x = last == 2 ? n[0]
                       : build_image_resize(b, n[0], n[1], Resize::kLinear,
                                            n.get_bool_attribute("resize_align_corners"), false);
  x = build_pad_from_pairs(b, x, n[last - 1],
                           n.get_string_attribute("mode") == "REFLECT" ? Pad::kReflect : Pad::kSymmetric, nullptr);
  return emit_conv(n.replace_inputs({x}), n[last], b);
}

// The output shape operand may omit the batch and channel dimensions.
Results import_conv_transpose(N n, Builder& b) {
  const Window window = get_window_attributes(n, n[2]->rank());
  Value* weights = transpose_filter(b.transpose(n[1], make_move_axis_permutation(n[1]->rank(), -1, -2)), window, b);
  Value* shape = n[0];
  if (shape->size() == window.get_spatial_rank())
    shape = b.pad(shape, {0}, {window.channels_last ? 1 : 2}, {window.channels_last ? 1 : 0});
  require(shape->size() == n[2]->rank(), kInvalidOperand, "operand 'input_sizes' has {} elements; expected {} or {}",
          to_string(shape->size()), window.get_spatial_rank(), n[2]->rank());
  const Dim channels = get_symbolic_elements(shape)[window.get_channel_axis()];
  require(shape != n[0] || !is_provably_unequal(channels, weights->shape[0]), kUnsupportedFeature,
          "a transposed convolution with groups is not supported");
  return build_conv_transpose(b, window, n[2], weights, b.fill(weights->dtype, {weights->shape[0]}, 0), shape);
}

// Imports Grappler's fused ops: a Conv2D or MatMul, then `fused_ops`, which consume the remaining operands in order.
Results import_fused(N n, Builder& b) {
  const std::string_view layer = n.op().substr(std::string_view("_Fused").size());
  Value* x = (*find_importer(layer))(n.replace_inputs({n[0], n[1]}), b)[0];
  int64_t next = 2;
  for (const std::string& op : n.get_strings_attribute("fused_ops")) {
    if (op == "LeakyRelu") {
      x = b.binary(Binary::kPrelu, x, n.get_float_attribute("leakyrelu_alpha", 0.2));
    } else if (op == "FusedBatchNorm") {
      x = build_batch_norm(b, x, has_channels_last(n) ? -1 : 1, n[next], n[next + 1], n[next + 2], n[next + 3],
                           n.get_float_attribute("epsilon", 1e-4));
      next += 4;
    } else if (op == "BiasAdd" || op == "Add") {
      x = (*find_importer(op))(n.replace_inputs({x, n[next++]}), b)[0];
    } else if (op == "Relu" || op == "Relu6" || op == "Elu" || op == "Tanh" || op == "Sigmoid") {
      x = (*find_importer(op))(n.replace_inputs({x}), b)[0];
    } else {
      fail(kUnsupportedFeature, "{} in attribute 'fused_ops' of {} is not supported", op, n.op());
    }
  }
  return x;
}

// Returns [batch, spatial..., kernel elements, channels], padded with `pad_value`.
Value* extract_patches(N n, Value* x, const Ints& kernel, double pad_value, Builder& b) {
  const Window window = get_window_attributes(n, x->rank());
  window.check_attributes(*x, kernel);
  const Shape result = window.infer_result_shape(*x, kernel);
  const Window::Pads margins = window.compute_pads(x->shape, kernel);
  const int64_t rank = window.get_spatial_rank();
  Value* patches = b.pad(x, window.get_spatial_axes(), margins.before, margins.after, pad_value);
  Ints permutation(2 * rank + 2, 2 * rank + 1);
  permutation[0] = 0;
  for (int64_t i = rank - 1; i >= 0; --i) {
    Value* starts = b.unsqueeze(b.mul(b.iota(result[i + 1], {x}), window.strides[i]), {1});
    patches = b.gather(patches, b.add(starts, b.mul(b.iota(kernel[i]), window.dilations[i])), i + 1);
    permutation[1 + i] = 1 + 2 * i;
    permutation[1 + rank + i] = 2 + 2 * i;
  }
  return b.reshape(b.transpose(patches, permutation),
                   concat_vectors(slice_vector(result, 0, rank + 1), {product(kernel), x->dim(-1)}), {x});
}

Results import_patches(N n, Builder& b) {
  Value* patches =
      extract_patches(n, n[0], get_spatial_attribute(n, "ksizes", get_window_attributes(n, n[0]->rank())), 0, b);
  return b.reshape(patches, concat_vectors(slice_vector(patches->shape, 0, n[0]->rank() - 1),
                                           {patches->dim(-2) * patches->dim(-1)}));
}

Results import_dilation(N n, Builder& b) {
  Value* patches = extract_patches(n, n[0], to_ints(slice_vector(n[1]->shape, 0, 2)), -INFINITY, b);
  return b.reduce(Reduce::kMax, b.add(patches, b.reshape(n[1], drop_front(patches->shape, 3))), {3}, false);
}

Results import_max_pool_with_argmax(N n, Builder& b) {
  const Ints kernel = get_spatial_attribute(n, "ksize", get_window_attributes(n, n[0]->rank()));
  Value* patches = extract_patches(n, n[0], kernel, get_lowest_value(n[0]->dtype), b);
  Value* maximum = b.reduce(Reduce::kMax, patches, {3});
  Shape index_shape = n[0]->shape;
  if (!n.get_bool_attribute("include_batch_in_index")) index_shape[0] = 1;
  Value* flat_indices = extract_patches(n, b.reshape(b.iota(product(index_shape), {n[0]}), index_shape, {n[0]}), kernel,
                                        Slice::kMaxBound, b);
  Value* argmax =
      b.reduce(Reduce::kMin, b.select(b.equal(patches, maximum), flat_indices, Slice::kMaxBound), {3}, false);
  return Values{b.squeeze(maximum, {3}), b.cast(argmax, n.get_dtype_attribute("Targmax", DType::i64))};
}

Importer make_pool_importer(Pool::Kind kind) {
  return [kind](N n, Builder& b) {
    const Window window = get_window_attributes(n, n[0]->rank());
    return b.cast(b.apply(Pool{kind, get_spatial_attribute(n, "ksize", window), window},
                          {is_float(n[0]->dtype) ? n[0] : b.cast(n[0], DType::f32)}),
                  n[0]->dtype);
  };
}

// The second and third results are the running mean and variance.
Results import_batch_norm(N n, Builder& b) {
  const int64_t axis = normalize_axis(has_channels_last(n) ? -1 : 1, n[0]->rank());
  const float epsilon = n.get_float_attribute("epsilon", 1e-4);
  if (!n.get_bool_attribute("is_training", true))
    return Values{build_batch_norm(b, n[0], axis, n[1], n[2], n[3], n[4], epsilon), n[3], n[4]};
  n.context.report.notes.add(kBatchStatistics,
                             "a batch norm was saved in training mode, so it normalizes with per-batch statistics",
                             b.source);
  const Ints reduced_axes = get_complement_axes({axis}, n[0]->rank());
  Value* x = b.cast(n[0], n[1]->dtype);
  Value* mean = b.reduce(Reduce::kMean, x, reduced_axes);
  Value* deviation = b.sub(x, mean);
  Value* variance = b.reduce(Reduce::kMean, b.mul(deviation, deviation), reduced_axes, false);
  Value* count = b.cast(b.materialize_dim(product(select_elements(x->shape, reduced_axes)), {x}), x->dtype);
  const auto update_running_statistic = [&, rate = n.get_float_attribute("exponential_avg_factor", 1)](Value* previous,
                                                                                                       Value* current) {
    return rate == 1 ? current : b.add(b.mul(previous, 1 - rate), b.mul(current, rate));
  };
  return Values{build_batch_norm(b, n[0], axis, n[1], n[2], b.flatten(mean), variance, epsilon),
                update_running_statistic(n[3], b.flatten(mean)),
                update_running_statistic(n[4], b.mul(variance, b.div(count, b.max(b.sub(count, 1), 1))))};
}

Results import_global_batch_norm(N n, Builder& b) {
  Value* scale = n.get_bool_attribute("scale_after_normalization") ? n[4] : b.fill(n[3]->dtype, n[3]->shape, 1);
  return build_batch_norm(b, n[0], -1, scale, n[3], n[1], n[2], n.get_float_attribute("variance_epsilon", 0));
}

Results import_lrn(N n, Builder& b) {
  const int64_t radius = n.get_int_attribute("depth_radius", 5);
  return build_local_response_norm(b, n[0], -1,
                                   {radius, radius, n.get_float_attribute("bias", 1), n.get_float_attribute("alpha", 1),
                                    n.get_float_attribute("beta", 0.5)});
}

Results import_bias(N n, Builder& b) {
  return b.add(n[0], b.reshape_to_axis(n[1], has_channels_last(n) ? -1 : 1, n[0]->rank()));
}

// Returns the loss and its gradient with respect to the logits.
Results import_cross_entropy(N n, Builder& b) {
  Value* labels = n[1];
  if (n.op().starts_with("Sparse"))
    labels = build_one_hot(b, labels, b.materialize_axis_dim(n[0], 1), b.scalar(n[0]->dtype, 1),
                           b.scalar(n[0]->dtype, 0), -1);
  Value* terms = b.select(b.equal(labels, 0), 0, b.mul(labels, b.apply(Softmax{1, true}, {n[0]})));
  return Values{b.negate(b.reduce(Reduce::kSum, terms, {1}, false)), b.sub(b.apply(Softmax{1}, {n[0]}), labels)};
}

Importer make_softmax_importer(bool log) {
  return [log](N n, Builder& b) { return b.apply(Softmax{n[0]->rank() - 1, log}, {n[0]}); };
}

Importer make_space_to_depth_importer(bool inverse) {
  return [inverse](N n, Builder& b) {
    return b.apply(SpaceToDepth{n.get_int_attribute("block_size", 0), has_channels_last(n), inverse}, {n[0]});
  };
}

}  // namespace

Importers get_layer_importers() {
  return {
      {"Conv2D", import_conv},
      {"Conv3D", import_conv},
      {"DepthwiseConv2dNative", import_depthwise},
      {"Conv2DBackpropInput", import_conv_transpose},
      {"Conv3DBackpropInputV2", import_conv_transpose},
      {"FusedPadConv2D", import_padded_conv},
      {"FusedResizeAndPadConv2D", import_padded_conv},
      {"_FusedConv2D", import_fused},
      {"_FusedMatMul", import_fused},

      {"MaxPool", make_pool_importer(Pool::kMax)},
      {"MaxPoolV2", make_pool_importer(Pool::kMax)},
      {"MaxPool3D", make_pool_importer(Pool::kMax)},
      {"AvgPool", make_pool_importer(Pool::kAverage)},
      {"AvgPool3D", make_pool_importer(Pool::kAverage)},
      {"MaxPoolWithArgmax", import_max_pool_with_argmax},
      {"Dilation2D", import_dilation},
      {"ExtractImagePatches", import_patches},
      {"ExtractVolumePatches", import_patches},

      {"BiasAdd", import_bias},
      {"BiasAddV1", import_bias},
      {"LRN", import_lrn},
      {"BatchNormWithGlobalNormalization", import_global_batch_norm},
      {"FusedBatchNorm", import_batch_norm},
      {"FusedBatchNormV2", import_batch_norm},
      {"FusedBatchNormV3", import_batch_norm},

      {"Relu", [](N n, Builder& b) { return b.clamp(n[0], 0, INFINITY); }},
      {"Relu6", [](N n, Builder& b) { return b.clamp(n[0], 0, 6); }},
      {"LeakyRelu",
       [](N n, Builder& b) { return b.binary(Binary::kPrelu, n[0], n.get_float_attribute("alpha", 0.2)); }},
      {"Elu", [](N n, Builder& b) { return b.unary(Unary::kElu, n[0]); }},
      {"Selu", [](N n, Builder& b) { return build_selu(b, n[0]); }},
      {"Softsign", [](N n, Builder& b) { return build_softsign(b, n[0]); }},
      {"Softplus", [](N n, Builder& b) { return b.unary(Unary::kSoftplus, n[0]); }},
      {"Softmax", make_softmax_importer(false)},
      {"LogSoftmax", make_softmax_importer(true)},
      {"SoftmaxCrossEntropyWithLogits", import_cross_entropy},
      {"SparseSoftmaxCrossEntropyWithLogits", import_cross_entropy},
      {"ReluGrad", [](N n, Builder& b) { return b.select(b.less(0, n[1]), n[0], 0); }},
      {"SigmoidGrad", [](N n, Builder& b) { return b.mul(n[1], b.mul(n[0], b.sub(1, n[0]))); }},
      {"TanhGrad", [](N n, Builder& b) { return b.mul(n[1], b.sub(1, b.mul(n[0], n[0]))); }},

      {"SpaceToBatch",
       [](N n, Builder& b) {
         return build_space_to_batch(b, n[0], Ints(2, n.get_int_attribute("block_size", 0)), n[1]);
       }},
      {"BatchToSpace",
       [](N n, Builder& b) {
         return build_batch_to_space(b, n[0], Ints(2, n.get_int_attribute("block_size", 0)), n[1]);
       }},
      {"SpaceToBatchND",
       [](N n, Builder& b) { return build_space_to_batch(b, n[0], n[1]->get_constant_ints("block_shape"), n[2]); }},
      {"BatchToSpaceND",
       [](N n, Builder& b) { return build_batch_to_space(b, n[0], n[1]->get_constant_ints("block_shape"), n[2]); }},
      {"SpaceToDepth", make_space_to_depth_importer(false)},
      {"DepthToSpace", make_space_to_depth_importer(true)},
  };
}

}  // namespace tensorferry::tf
