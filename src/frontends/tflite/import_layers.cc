#include "decompositions/normalization.h"
#include "eval/quantized.h"
#include "frontends/tflite/node.h"

namespace tensorferry::tflite {
namespace {

Value* get_bias(N n, int64_t index, const Value* weights, Builder& b) {
  return n.get_optional_input(index) ? b.cast(b.flatten(n.get_float_input(index, b)), weights->dtype)
                                     : b.fill(weights->dtype, {weights->dim(0)}, 0);
}

// In a model with dynamic-range ops, quantized weights mark such an op. One whose weights pass through DEQUANTIZE
// computes in float, so it gets plain floats.
Value* get_weights(N n, Builder& b) {
  const bool is_float_op = n[1]->constant && n.scope.get_tensor(n.op.inputs()->Get(1)).type() == TensorType::FLOAT32 &&
                           !n[0]->get_defining_op<Dequantize>();
  if (!is_float_op || !n.scope.context.report.has_dynamic_quantization || !match_quantized_tensor(n[1]->constant))
    return n[1];
  return b.constant(n[1]->constant.compute());
}

Value* build_conv(N n, const Window& window, Value* weights, Activation activation, Builder& b) {
  // depth_multiplier is unreliable, so it is used only if the channel dimension is dynamic.
  const int64_t multiplier = n[0]->dim(-1).is_static() ? 0 : n.get_options<DepthwiseConv2DOptions>().depth_multiplier();
  const Dim groups =
      multiplier > 0 ? floor_div(weights->dim(0), multiplier) : floor_div(n[0]->dim(-1), weights->dim(-1));
  return apply_activation(
      b.apply(Conv{window, groups.is_static() ? groups.value() : 1}, {n[0], weights, get_bias(n, 2, weights, b)}),
      activation, b);
}

template <class Options>
Results import_conv(N n, Builder& b) {
  const auto& o = n.get_options<Options>();
  Value* weights = get_weights(n, b);
  if (!std::is_same_v<Options, Conv2DOptions>) weights = b.transpose(weights, {3, 1, 2, 0});
  return build_conv(
      n, make_window(o.padding(), {o.stride_h(), o.stride_w()}, {o.dilation_h_factor(), o.dilation_w_factor()}),
      weights, o.fused_activation_function(), b);
}

Window make_window_3d(const Conv3DOptions& o) {
  return make_window(o.padding(), {o.stride_d(), o.stride_h(), o.stride_w()},
                     {o.dilation_d_factor(), o.dilation_h_factor(), o.dilation_w_factor()});
}

Results import_conv_3d(N n, Builder& b) {
  const auto& o = n.get_options<Conv3DOptions>();
  return build_conv(n, make_window_3d(o), b.transpose(n[1], {4, 0, 1, 2, 3}), o.fused_activation_function(), b);
}

Results import_conv_transpose(N n, Builder& b) {
  const auto& o = n.get_options<TransposeConvOptions>();
  Value* y = build_conv_transpose(b, make_window(o.padding(), {o.stride_h(), o.stride_w()}), n[2], n[1],
                                  get_bias(n, 3, n[1], b), n[0]);
  return apply_activation(y, o.fused_activation_function(), b);
}

Results import_conv_3d_transpose(N n, Builder& b) {
  const auto& o = n.get_options<Conv3DOptions>();
  Value* weights = b.transpose(n[1], {3, 0, 1, 2, 4});
  return apply_activation(build_conv_transpose(b, make_window_3d(o), n[2], weights, get_bias(n, 3, weights, b), n[0]),
                          o.fused_activation_function(), b);
}

Importer make_pool_importer(Pool::Kind kind, bool is_l2 = false) {
  return [=](N n, Builder& b) {
    const auto& o = n.get_options<Pool2DOptions>();
    const Pool op{kind, {o.filter_height(), o.filter_width()}, make_window(o.padding(), {o.stride_h(), o.stride_w()})};
    Value* y = is_l2 ? b.unary(Unary::kSqrt, b.apply(op, {b.mul(n[0], n[0])})) : b.apply(op, {n[0]});
    return apply_activation(y, o.fused_activation_function(), b);
  };
}

Results import_fully_connected(N n, Builder& b) {
  const auto& o = n.get_options<FullyConnectedOptions>();
  require(o.weights_format() == 0, kUnsupportedFeature,
          "FULLY_CONNECTED with shuffled weights (weights_format = {}) is not supported", int{o.weights_format()});
  const Dim& width = n[1]->dim(-1);
  Value* x = o.keep_num_dims() ? n[0] : b.reshape(n[0], {floor_div(n[0]->size(), width), width});
  Value* weights = is_float(n[1]->dtype) ? b.cast(get_weights(n, b), x->dtype) : n[1];
  return apply_activation(b.apply(Dense{}, {x, weights, get_bias(n, 2, weights, b)}), o.fused_activation_function(), b);
}

Results import_softmax(N n, Builder& b) {
  const float beta = n.get_options<SoftmaxOptions>().beta();
  return b.apply(Softmax{n[0]->rank() - 1}, {beta == 1 ? n[0] : b.mul(n[0], beta)});
}

Results import_l2_norm(N n, Builder& b) {
  constexpr float kMinNorm = 1e-6;
  return apply_activation(build_l2_normalization(b, n[0], {-1}, kMinNorm),
                          n.get_options<L2NormOptions>().fused_activation_function(), b);
}

Results import_lrn(N n, Builder& b) {
  const auto& o = n.get_options<LocalResponseNormalizationOptions>();
  return build_local_response_norm(b, n[0], n[0]->rank() - 1, {o.radius(), o.radius(), o.bias(), o.alpha(), o.beta()});
}

template <class Options>
Importer make_resize_importer(Resize::Kind kind) {
  return [kind](N n, Builder& b) {
    return build_image_resize(b, n[0], n[1], kind, n.get_options<Options>().align_corners(),
                              n.get_options<Options>().half_pixel_centers());
  };
}

// LiteRT also suppresses a box whose IoU equals the threshold, and the order of equal scores is unspecified.
Values import_nms(N n, Builder& b) {
  const NmsThresholds thresholds{
      std::nextafter(static_cast<float>(get_constant_scalar(n[3], "iou_threshold")), -INFINITY),
      static_cast<float>(get_constant_scalar(n[4], "score_threshold"))};
  const Values selected =
      b.apply_all(PaddedNms{thresholds, n.get_int_input(2), true}, {b.expand_rank(n[0], 3), b.expand_rank(n[1], 3)});
  return Values{b.flatten(selected[0]), b.reshape(selected[1], {})};
}

Results import_nms_with_scores(N n, Builder& b) {
  require(get_constant_scalar(n[5], "soft_nms_sigma") == 0, kUnsupportedFeature,
          "Soft-NMS (soft_nms_sigma other than 0) is not supported");
  const Values selected = import_nms(n, b);
  Value* scores = b.select(b.less(b.iota(selected[0]->size()), selected[1]), b.gather(n[1], selected[0]), 0);
  return Values{selected[0], scores, selected[1]};
}

}  // namespace

Importers get_layer_importers() {
  return {
      {OpCode::CONV_2D, import_conv<Conv2DOptions>},
      {OpCode::DEPTHWISE_CONV_2D, import_conv<DepthwiseConv2DOptions>},
      {OpCode::CONV_3D, import_conv_3d},
      {OpCode::TRANSPOSE_CONV, import_conv_transpose},
      {OpCode::CONV_3D_TRANSPOSE, import_conv_3d_transpose},
      {OpCode::L2_POOL_2D, make_pool_importer(Pool::kAverage, /*is_l2=*/true)},
      {OpCode::MAX_POOL_2D, make_pool_importer(Pool::kMax)},
      {OpCode::AVERAGE_POOL_2D, make_pool_importer(Pool::kAverage)},
      {OpCode::FULLY_CONNECTED, import_fully_connected},
      {OpCode::L2_NORMALIZATION, import_l2_norm},
      {OpCode::LOCAL_RESPONSE_NORMALIZATION, import_lrn},
      {OpCode::SOFTMAX, import_softmax},
      {OpCode::LOG_SOFTMAX, [](N n, Builder& b) { return b.apply(Softmax{n[0]->rank() - 1, true}, {n[0]}); }},
      {OpCode::SPACE_TO_DEPTH,
       [](N n, Builder& b) {
         return b.apply(SpaceToDepth{n.get_options<SpaceToDepthOptions>().block_size(), true}, {n[0]});
       }},
      {OpCode::DEPTH_TO_SPACE,
       [](N n, Builder& b) {
         return b.apply(SpaceToDepth{n.get_options<DepthToSpaceOptions>().block_size(), true, true}, {n[0]});
       }},
      {OpCode::RESIZE_BILINEAR, make_resize_importer<ResizeBilinearOptions>(Resize::kLinear)},
      {OpCode::RESIZE_NEAREST_NEIGHBOR, make_resize_importer<ResizeNearestNeighborOptions>(Resize::kNearest)},
      {OpCode::NON_MAX_SUPPRESSION_V4, import_nms},
      {OpCode::NON_MAX_SUPPRESSION_V5, import_nms_with_scores},
  };
}

}  // namespace tensorferry::tflite
