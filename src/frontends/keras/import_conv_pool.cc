// Importers for convolution and pooling layers of any spatial rank.
#include "decompositions/numpy.h"
#include "frontends/keras/call.h"
#include "support/error.h"
#include "support/strings.h"

namespace tensorferry::keras {
namespace {

Value* get_bias(const LayerCall& n, size_t index) {
  return n.get_required_config("use_bias").get_bool() ? n.get_weight(index) : nullptr;
}

// Transposes [spatial..., input channels, output channels] to the weight layout of Conv.
Value* transpose_kernel(Builder& b, Value* kernel, const Window& window) {
  const int64_t spatial_rank = window.get_spatial_rank();
  return b.transpose(kernel, window.channels_last
                                 ? concat_vectors({spatial_rank + 1}, iota(spatial_rank + 1))
                                 : concat_vectors({spatial_rank + 1, spatial_rank}, iota(spatial_rank)));
}

Value* emit_input_conv(const LayerCall& n, Builder& b, Value* kernel, Value* bias) {
  Window window = get_window_attributes(n, kernel->rank());
  if (n["padding"].text == "causal") window.before[0] = window.get_kernel_extent(to_ints(kernel->shape), 0) - 1;
  return apply_over_batch_axes(b, n.get_float_input(), n.get_float_input()->rank() - kernel->rank() + 1,
                               [&](Value* x) { return emit_conv(b, x, kernel, bias, window); });
}

// Reshapes [spatial..., channels, multiplier] to the kernel of a convolution with one group per channel.
Value* get_depthwise_kernel(const LayerCall& n, Builder& b) {
  Value* kernel = n.get_weight(0);
  return b.reshape(kernel, concat_vectors(slice_vector(kernel->shape, 0, kernel->rank() - 2),
                                          {1, kernel->dim(-2) * kernel->dim(-1)}));
}

Results import_conv(LayerCall& n, Builder& b) {
  return n.apply_activation(emit_input_conv(n, b, n.get_weight(0), get_bias(n, 1)));
}

Results import_depthwise(LayerCall& n, Builder& b) {
  return n.apply_activation(emit_input_conv(n, b, get_depthwise_kernel(n, b), get_bias(n, 1)));
}

Results import_separable(LayerCall& n, Builder& b) {
  Value* x = emit_input_conv(n, b, get_depthwise_kernel(n, b), nullptr);
  return n.apply_activation(
      emit_conv(b, x, n.get_weight(1), get_bias(n, 2), Window::make_default(x->rank() - 2, n.is_channels_last())));
}

Results import_conv_transpose(LayerCall& n, Builder& b) {
  Value* x = n.get_float_input();
  const Window window = get_window_attributes(n, x->rank());
  Value* weights = transpose_kernel(
      b, b.transpose(n.get_weight(0), make_move_axis_permutation(n.get_weight(0)->rank(), -1, -2)), window);
  const Ints kernel = Conv{window}.get_kernel_shape(*weights);
  window.check_attributes(*x, kernel);
  const ConfigValue& output_padding = n["output_padding"];
  const bool is_same = window.padding == Window::kSame;
  Shape shape = x->shape;
  for (int64_t i = 0; i < window.get_spatial_rank(); ++i) {
    const int64_t effective_kernel_size = window.get_kernel_extent(kernel, i);
    const int64_t stride = window.strides[i];
    const int64_t trailing_size = output_padding ? (is_same ? effective_kernel_size % 2 : effective_kernel_size) +
                                                       output_padding.get_ints(window.get_spatial_rank())[i]
                                                 : (is_same ? stride : std::max(effective_kernel_size, stride));
    Dim& size = shape[window.get_spatial_axes()[i]];
    size = (size - 1) * stride + trailing_size;
  }
  Value* bias = get_bias(n, 1);
  return n.apply_activation(build_conv_transpose(
      b, window, x, weights, bias ? bias : b.fill(x->dtype, {weights->dim(0)}, 0), b.materialize_shape(shape, {x})));
}

Importer make_pool_importer(Pool::Kind kind) {
  return [kind](LayerCall& n, Builder& b) {
    Value* x = n.get_float_input();
    Window window = get_window_attributes(n, x->rank());
    const Ints size = n["pool_size"].get_ints(window.get_spatial_rank());
    if (!n["strides"]) window.strides = size;
    return b.apply(Pool{kind, size, window}, {x});
  };
}

Importer make_adaptive_pool_importer(Pool::Kind kind) {
  return [kind](LayerCall& n, Builder& b) {
    Value* x = n.get_float_input();
    Window window = get_window_attributes(n, x->rank());
    const Ints output_size = n.get_required_config("output_size").get_ints(window.get_spatial_rank());
    for (int64_t i = 0; i < window.get_spatial_rank(); ++i) {
      const int64_t size = x->shape[window.get_spatial_axes()[i]].value();
      if (output_size[i] < 1 || size % output_size[i] != 0)
        fail(kUnsupportedFeature, "adaptive pooling needs output_size {} to divide input dimension {}; {}",
             output_size[i], size, kPythonApiHint);
      window.strides[i] = size / output_size[i];
    }
    return b.apply(Pool{kind, window.strides, window}, {x});
  };
}

Importer make_global_pool_importer(Reduce::Kind kind) {
  return [kind](LayerCall& n, Builder& b) {
    Value* x = n.get_float_input();
    const Ints axes = get_window_attributes(n, x->rank()).get_spatial_axes();
    const bool keep_dims = n["keepdims"].get_bool();
    Value* mask = n.layer.kind == "GlobalAveragePooling1D" ? n.get_input_mask() : nullptr;
    if (!mask) return b.reduce(kind, x, axes, keep_dims);
    mask = b.unsqueeze(mask, {n.is_channels_last() ? 2 : 1});
    return b.div(b.reduce(Reduce::kSum, b.select(mask, x, 0), axes, keep_dims),
                 b.reduce(Reduce::kSum, b.cast(mask, x->dtype), axes, keep_dims));
  };
}

}  // namespace

Window get_window_attributes(const LayerCall& n, int64_t rank) {
  require(rank > 2, kInvalidOperand, "input 0 has rank {}; expected at least 3", rank);
  Window window = Window::make_default(rank - 2, n.is_channels_last());
  window.strides = n["strides"].get_ints(rank - 2, 1);
  window.dilations = n["dilation_rate"].get_ints(rank - 2, 1);
  const std::string padding = to_lower(n["padding"].get_string("valid"));
  if (padding != "valid" && padding != "same" && padding != "causal")
    fail(kUnsupportedFeature, "padding '{}' is not supported; expected valid, same or causal", padding);
  if (padding == "same") window.padding = Window::kSame;
  return window;
}

Value* emit_conv(Builder& b, Value* x, Value* kernel, Value* bias, const Window& window) {
  const Dim& channels = x->dim(window.get_channel_axis());
  const int64_t groups = channels.is_static() ? floor_div(channels, kernel->dim(-2)).value() : 1;
  return b.apply(Conv{window, std::max<int64_t>(groups, 1)},
                 {x, transpose_kernel(b, kernel, window), bias ? bias : b.fill(x->dtype, {kernel->dim(-1)}, 0)});
}

LayerTypes get_conv_pool_layers() {
  using enum LayerType::MaskPolicy;
  const auto get_weight_specs = [](const ConfigValue& config) { return make_kernel_bias_specs(config); };
  return {
      {"Conv1D Conv2D Conv3D", import_conv, kDropsMask, get_weight_specs},
      {"DepthwiseConv1D DepthwiseConv2D", import_depthwise, kDropsMask, get_weight_specs},
      {"SeparableConv1D SeparableConv2D", import_separable, kDropsMask,
       [](const ConfigValue& config) { return make_kernel_bias_specs(config, 2); }},
      {"Conv1DTranspose Conv2DTranspose Conv3DTranspose", import_conv_transpose, kDropsMask, get_weight_specs},
      {"MaxPooling1D MaxPooling2D MaxPooling3D", make_pool_importer(Pool::kMax)},
      {"AveragePooling1D AveragePooling2D AveragePooling3D", make_pool_importer(Pool::kAverage)},
      {"AdaptiveMaxPooling1D AdaptiveMaxPooling2D AdaptiveMaxPooling3D", make_adaptive_pool_importer(Pool::kMax)},
      {"AdaptiveAveragePooling1D AdaptiveAveragePooling2D AdaptiveAveragePooling3D",
       make_adaptive_pool_importer(Pool::kAverage)},
      {"GlobalMaxPooling1D GlobalMaxPooling2D GlobalMaxPooling3D", make_global_pool_importer(Reduce::kMax)},
      {"GlobalAveragePooling1D GlobalAveragePooling2D GlobalAveragePooling3D",
       make_global_pool_importer(Reduce::kMean)},
  };
}

}  // namespace tensorferry::keras
