#include <algorithm>
#include <array>
#include <numeric>

#include "backends/common/lowerings.h"
#include "backends/common/upsampling.h"
#include "backends/litert/xnnpack.h"
#include "eval/quantized.h"
#include "transforms/signs.h"

namespace tensorferry {
namespace {

// A depthwise convolution with more taps runs as a grouped convolution, one channel at a time.
constexpr int64_t kMaxDepthwiseTaps = 25;
// The kernels always compute at least this many output channels.
constexpr int64_t kSimdLanes = 8;
// At or above these limits, splitting a dilated convolution saves more than the input copies cost.
constexpr int64_t kMinChannelsToSplit = 64;
constexpr int64_t kMinDilationToSplit = 4;
// Below this many multiply-adds, the overhead of an extra op exceeds the savings.
constexpr int64_t kMinMultiplyAdds = 1 << 17;

// Whether a convolution is 2-D, in float32, and has constant weights that are not quantized.
bool is_float_conv2d(const Node& conv) {
  const Value* x = conv.operand(0);
  const Tensor& weights = conv.operand(1)->constant;
  return x->rank() == 4 && get_window(conv)->channels_last && x->dtype == DType::f32 &&
         !x->get_defining_op<Dequantize>() && weights && !match_quantized_tensor(weights) && conv.operand(2)->constant;
}

// Returns the window with explicit padding, if `is_float_conv2d` holds.
std::optional<Window> match_float_conv2d(Match<Conv> conv) {
  return is_float_conv2d(conv.node())
             ? conv->window.to_explicit_padding(conv[0]->shape, conv->get_kernel_shape(*conv[1]))
             : std::nullopt;
}

Value* make_zero_bias(Match<Conv> conv, Builder& b) { return b.fill(DType::f32, conv[2]->shape, 0); }

// Splits the kernel in two along its height, or along its width if the height is 1. The driver splits the parts again.
RewriteResult split_depthwise_kernel(Match<Conv> conv, Builder& b) {
  const auto window = match_float_conv2d(conv);
  const Ints kernel = conv->get_kernel_shape(*conv[1]);
  if (!window || conv->groups == 1 || conv[1]->dim(0) != conv->groups || conv[1]->dim(3) != 1 ||
      product(kernel) <= kMaxDepthwiseTaps)
    return no_match();
  const int64_t i = kernel[0] > 1 ? 0 : 1;
  const int64_t max_rows = std::max<int64_t>(kMaxDepthwiseTaps / kernel[1 - i], 1);
  const int64_t split_index = ceil_div(kernel[i] / 2, max_rows) * max_rows;
  const auto convolve_taps = [&](int64_t begin, int64_t end, Value* bias) {
    Window partial_window = *window;
    partial_window.before[i] -= begin * partial_window.dilations[i];
    partial_window.after[i] -= (kernel[i] - end) * partial_window.dilations[i];
    // Negative padding becomes a slice.
    Value* x = b.slice(conv[0], i + 1, std::max<int64_t>(-partial_window.before[i], 0),
                       partial_window.after[i] < 0 ? partial_window.after[i] : Slice::kMaxBound);
    for (int64_t* side : {&partial_window.before[i], &partial_window.after[i]}) *side = std::max<int64_t>(*side, 0);
    return b.apply(Conv{partial_window, conv->groups}, {x, b.slice(conv[1], i + 1, begin, end), bias});
  };
  const int64_t extent = window->get_kernel_extent(kernel, i);
  if (!is_provably_at_least(conv[0]->shape[i + 1], extent - std::min(window->before[i], window->after[i])))
    return no_match();
  Value* first = convolve_taps(0, split_index, conv[2]);
  return b.add(first, convolve_taps(split_index, kernel[i], make_zero_bias(conv, b)));
}

// With a large dilation, a tap reads padding for many outputs. One convolution per tap skips those outputs.
RewriteResult split_dilated_conv_by_tap(Match<Conv> conv, Builder& b) {
  const auto window = match_float_conv2d(conv);
  const Shape& shape = conv.result()->shape;
  if (!window || conv->groups > 1 || !all_equal(window->strides, 1) || !is_static(drop_front(shape, 1)) ||
      !is_static(drop_front(conv[0]->shape, 1)) || shape[3].value() < kMinChannelsToSplit)
    return no_match();
  for (const int64_t i : {0, 1}) {
    const int64_t axis = i + 1;
    const int64_t length = shape[axis].value();
    const int64_t taps = conv[1]->shape[axis].value();
    // The output range in which `tap` reads no padding, and the offset from output to input indices.
    const auto get_valid_range = [&](int64_t tap) {
      const int64_t offset = tap * window->dilations[i] - window->before[i];
      const int64_t end = std::min(conv[0]->shape[axis].value() - offset, length);
      return std::array{std::max<int64_t>(-offset, 0), end, offset};
    };
    Ints valid_lengths;
    for (const int64_t tap : iota(taps)) valid_lengths.push_back(get_valid_range(tap)[1] - get_valid_range(tap)[0]);
    const bool is_profitable = 5 * std::reduce(valid_lengths.begin(), valid_lengths.end()) <= 4 * taps * length;
    if (window->dilations[i] < kMinDilationToSplit || taps == 1 || std::ranges::min(valid_lengths) < 1 ||
        !is_profitable)
      continue;
    Window partial_window = *window;
    partial_window.before[i] = partial_window.after[i] = 0;
    partial_window.dilations[i] = 1;
    Value* sum = nullptr;
    for (const int64_t tap : iota(taps)) {
      const auto [begin, end, offset] = get_valid_range(tap);
      Value* x = b.slice(conv[0], axis, begin + offset, end + offset);
      Value* y = b.apply(Conv{partial_window}, {x, b.slice(conv[1], axis, tap, tap + 1), make_zero_bias(conv, b)});
      y = b.pad(y, {axis}, {begin}, {length - end});
      sum = sum ? b.add(sum, y) : y;
    }
    return conv[2]->get_splat_value() == 0 ? sum : b.add(sum, conv[2]);
  }
  return no_match();
}

// Few output channels leave SIMD lanes unused, so a wider kernel computes adjacent output pixels as extra channels.
RewriteResult pack_pixels_into_channels(Match<Conv> conv, Builder& b) {
  auto window = match_float_conv2d(conv);
  const Shape& shape = conv.result()->shape;
  if (!window || conv->groups > 1 || window->dilations[1] > 1 || !is_static(drop_front(shape, 1))) return no_match();
  const int64_t width = shape[2].value();
  const int64_t pixel_count = std::min(kSimdLanes / std::max<int64_t>(shape[3].value(), 1), width);
  const int64_t taps = conv[1]->dim(2).value();
  const int64_t stride = window->strides[1];
  const int64_t extra_taps = (pixel_count - 1) * stride;
  const int64_t window_count = ceil_div(width, std::max<int64_t>(pixel_count, 1));
  const bool is_profitable = 4 * window_count * (taps + extra_taps) <= 3 * width * taps;
  if (pixel_count < 2 || !is_profitable || !is_provably_at_least(shape[1] * width * conv[1]->size(), kMinMultiplyAdds))
    return no_match();
  Values weights;
  for (const int64_t pixel : iota(pixel_count))
    weights.push_back(b.pad(conv[1], {2}, {pixel * stride}, {extra_taps - pixel * stride}));
  window->strides[1] *= pixel_count;
  window->after[1] += (window_count * pixel_count - width) * stride;
  Value* y = b.apply(Conv{*window}, {conv[0], b.concat(weights, 0), b.concat(Values(pixel_count, conv[2]), 0)});
  return b.slice(b.reshape(y, {shape[0], shape[1], window_count * pixel_count, shape[3]}), 2, 0, width);
}

// After nearest upsampling, several taps read the same input pixel. Summing their weights gives a transposed
// convolution.
RewriteResult fuse_upsample_into_conv(Match<Conv> conv, Builder& b) {
  auto window = match_float_conv2d(conv);
  const auto mirror_pad = match_single_use_producer<Pad>(conv[0]);
  const auto resize = match_single_use_producer<Resize>(mirror_pad ? mirror_pad[0] : conv[0]);
  const Ints factors = get_upsample_factors(resize);
  if (!window || factors.empty() || factors[0] * factors[3] > 1 || conv->groups > 1 || !all_equal(window->strides, 1) ||
      !all_equal(window->dilations, 1) || product(conv->get_kernel_shape(*conv[1])) == 1)
    return no_match();
  Value* x = resize[0];
  if (mirror_pad) {
    // Reflection by 1 after upsampling by 2 or more repeats the edge pixel, as symmetric padding of the input does.
    const Shape one{0, 1, 1, 0};
    if (mirror_pad->mode != Pad::kReflect || mirror_pad[1]->get_symbolic_elements() != one ||
        mirror_pad[2]->get_symbolic_elements() != one || window->is_padded() || std::min(factors[1], factors[2]) < 2)
      return no_match();
    x = b.apply(Pad{mirror_pad->axes, Pad::kSymmetric}, mirror_pad.node().get_operands_with(0, x));
    window->before = window->after = {1 - factors[1], 1 - factors[2]};
  }
  Value* weights = conv[1];
  for (const int64_t i : {0, 1}) {
    const int64_t full_padding = weights->shape[i + 1].value() - 1;
    if (std::max(window->before[i], window->after[i]) > full_padding) return no_match();
    Value* reversed = b.reverse(weights, i + 1);
    for (const int64_t copy : iota(factors[i + 1])) {
      Value* shifted = b.pad(reversed, {i + 1}, {copy}, {factors[i + 1] - 1 - copy});
      weights = copy == 0 ? shifted : b.add(weights, shifted);
    }
    window->strides[i] = factors[i + 1];
    window->before[i] = full_padding - window->before[i];
    window->after[i] = full_padding - window->after[i];
  }
  return weights->constant ? b.apply(ConvTranspose{{*window}}, {x, weights, conv[2]}) : no_match();
}

// XNNPACK computes a transposed convolution one pixel at a time. A convolution followed by depth-to-space is faster.
RewriteResult lower_conv_transpose_to_subpixel_conv(Match<ConvTranspose> conv, Builder& b) {
  const Window& window = conv->window;
  if (!is_float_conv2d(conv.node()) || conv->groups > 1 || !all_equal(window.dilations, 1)) return no_match();
  const Ints& block = window.strides;
  const Ints kernel = get_kernel_shape(conv.node());
  const bool is_square = block[0] == block[1];
  if (product(block) == 1 || (!is_square && !conv[0]->is_static())) return no_match();

  const Ints taps{ceil_div(kernel[0], block[0]), ceil_div(kernel[1], block[1])};
  const Ints extra_taps{taps[0] * block[0] - kernel[0], taps[1] * block[1] - kernel[1]};
  const Dim outputs = conv[1]->shape[0];
  const Dim inputs = conv[1]->shape[3];
  Value* weights = b.pad(conv[1], {1, 2}, {0, 0}, to_shape(extra_taps));
  weights =
      b.transpose(b.reshape(weights, {outputs, taps[0], block[0], taps[1], block[1], inputs}), {2, 4, 0, 1, 3, 5});
  weights = b.reshape(weights, {outputs * product(block), taps[0], taps[1], inputs});
  weights = b.reverse(b.reverse(weights, 1), 2);
  if (!weights->constant) return no_match();

  // Crop complete blocks by reducing the convolution's padding.
  Conv subpixel_conv{Window::make_default(2, true)};
  Ints first = window.before;
  Ints last{window.after[0] + extra_taps[0], window.after[1] + extra_taps[1]};
  for (const int64_t i : {0, 1}) {
    for (const auto& [crop, padding] :
         {std::pair(&first[i], &subpixel_conv.window.before[i]), std::pair(&last[i], &subpixel_conv.window.after[i])}) {
      const int64_t blocks = std::min(*crop / block[i], taps[i] - 1);
      *padding = taps[i] - 1 - blocks;
      *crop -= blocks * block[i];
    }
  }
  Value* y = b.apply(subpixel_conv, {conv[0], weights, b.concat(Values(product(block), conv[2]), 0)});
  const Shape shape = y->shape;
  if (is_square) {
    y = b.apply(SpaceToDepth{block[0], true, true}, {y});
  } else {
    y = b.transpose(b.reshape(y, {shape[0] * shape[1], shape[2], block[0], outputs * block[1]}), {0, 2, 1, 3});
    y = b.reshape(y, {shape[0], shape[1] * block[0], shape[2] * block[1], outputs});
  }
  for (int64_t& crop : last) crop = crop == 0 ? Slice::kMaxBound : -crop;
  return b.apply(Slice{{1, 2}, {1, 1}}, {y, b.ints(first), b.ints(last)});
}

// Decoders concatenate an upsampled tensor with a skip connection. One convolution for each enables
// `fuse_upsample_into_conv`.
RewriteResult split_conv_of_upsampled_concat(Match<Conv> conv, Builder& b) {
  const auto concat = match_producer<Concat>(conv[0]);
  if (!concat || concat->axis != 3 || concat.operands().size() != 2 || !match_float_conv2d(conv) || conv->groups > 1 ||
      !all_equal(conv->window.strides, 1) || !all_equal(conv->window.dilations, 1) || !conv[0]->get_single_user())
    return no_match();
  const auto is_upsampled = [&](const Value* x) {
    return x->get_single_user() && product(get_upsample_factors(match_producer<Resize>(x))) > 1 &&
           is_provably_at_least(x->shape[3], kSimdLanes);
  };
  if (std::ranges::none_of(concat.operands(), is_upsampled)) return no_match();
  const Values weights = b.split(conv[1], 3, {concat[0]->shape[3], concat[1]->shape[3]});
  Value* first = b.apply(*conv, {concat[0], weights[0], conv[2]});
  return b.add(first, b.apply(*conv, {concat[1], weights[1], make_zero_bias(conv, b)}));
}

// Zero padding equals -inf padding if the input is non-negative and every window contains an input pixel.
RewriteResult pad_max_pool_with_zeros(Match<Pool> pool, Builder& b) {
  const auto pad = match_producer<Pad>(pool[0]);
  if (pool->kind != Pool::kMax || !pad || pad->mode != Pad::kConstant || pad[3]->get_splat_value() != -INFINITY ||
      !pad[1]->constant || !pad[2]->constant || !is_never_negative(pad[0]) || pool->window.is_padded())
    return no_match();
  const Ints size{1, pool->kernel_shape[0], pool->kernel_shape[1], 1};
  for (const int64_t axis : iota(4)) {
    if (std::max(pad[1]->constant.to_int_vector()[axis], pad[2]->constant.to_int_vector()[axis]) >= size[axis])
      return no_match();
  }
  return b.apply(*pool, {b.apply(*pad, pad.node().get_operands_with(3, b.scalar(pad[0]->dtype, 0)))});
}

}  // namespace

RewritePatterns get_xnnpack_window_patterns() {
  return {PATTERN(split_depthwise_kernel),         PATTERN(split_dilated_conv_by_tap),
          PATTERN(fuse_upsample_into_conv),        PATTERN(lower_conv_transpose_to_subpixel_conv),
          PATTERN(split_conv_of_upsampled_concat), PATTERN(pack_pixels_into_channels),
          PATTERN(pad_max_pool_with_zeros)};
}

}  // namespace tensorferry
