#include <algorithm>
#include <utility>

#include "backends/common/lowerings.h"

namespace tensorferry {
namespace {

Op replace_window(const Node& node, const Window& window, const Ints& kernel) {
  if (const auto* conv = node.as<Conv>()) return Conv{window, conv->groups};
  if (const auto* conv = node.as<ConvTranspose>()) return ConvTranspose{{window, conv->groups}};
  return Pool{node.as<Pool>()->kind, kernel, window};
}

Value* apply_with_window(const Node& node, const Window& window, Value* x, Builder& b) {
  return b.apply(replace_window(node, window, get_kernel_shape(node)), node.get_operands_with(0, x));
}

// Applies `transform` to the operands that have spatial axes: the input and the weights.
Values transform_spatial_operands(const Node& node, const std::function<Value*(Value*)>& transform) {
  Values operands = node.operands();
  for (size_t i = 0; i < std::min<size_t>(operands.size(), 2); ++i) operands[i] = transform(operands[i]);
  return operands;
}

// Pads the input and calls `pool`. An average is then divided by the fraction of non-padding elements in its window.
Value* pool_padded_input(const Node& node, Builder& b, const std::function<Value*(Value*)>& pool) {
  const Window& window = *get_window(node);
  const Ints axes = window.get_spatial_axes();
  Value* x = node.operand(0);
  const Window::Pads pads = window.compute_pads(x->shape, get_kernel_shape(node));
  if (node.as<Pool>()->kind == Pool::kMax) return pool(b.pad(x, axes, pads.before, pads.after, -INFINITY));
  Value* pooled = pool(b.pad(x, axes, pads.before, pads.after));
  if (!window.is_padded()) return pooled;
  Shape plane = x->shape;
  plane[0] = plane[window.get_channel_axis()] = 1;
  return b.div(pooled, pool(b.pad(b.fill(x->dtype, plane, 1, {x}), axes, pads.before, pads.after)));
}

// Positive entries of `before` and `after` pad, and negative ones crop.
Value* pad_or_crop(Value* x, const Ints& axes, const Ints& before, const Ints& after, Builder& b) {
  Shape added_before;
  Shape added_after;
  for (size_t i = 0; i < axes.size(); ++i) {
    added_before.emplace_back(std::max<int64_t>(before[i], 0));
    added_after.emplace_back(std::max<int64_t>(after[i], 0));
  }
  x = b.pad(x, axes, added_before, added_after);
  for (size_t i = 0; i < axes.size(); ++i)
    x = b.slice(x, axes[i], std::max<int64_t>(-before[i], 0), after[i] < 0 ? after[i] : Slice::kMaxBound);
  return x;
}

}  // namespace

const Window* get_window(const Node& node) {
  if (const auto* conv = node.as<Conv>()) return &conv->window;
  if (const auto* conv = node.as<ConvTranspose>()) return &conv->window;
  return node.as<Pool>() ? &node.as<Pool>()->window : nullptr;
}

Ints get_kernel_shape(const Node& node) {
  return node.as<Pool>() ? node.as<Pool>()->kernel_shape : Conv{*get_window(node)}.get_kernel_shape(*node.operand(1));
}

RewriteResult convert_layout(Node& node, Builder& b) {
  const auto* shuffle = node.as<SpaceToDepth>();
  Window window = shuffle ? Window::make_default(2, shuffle->channels_last) : *get_window(node);
  const Ints permutation = window.get_layout_permutation();
  window.channels_last = !window.channels_last;
  const Op converted_op = shuffle ? SpaceToDepth{shuffle->block, window.channels_last, shuffle->inverse}
                                  : replace_window(node, window, get_kernel_shape(node));
  return b.transpose(
      b.apply(converted_op, transform_spatial_operands(node, [&](Value* x) { return b.transpose(x, permutation); })),
      invert_permutation(permutation));
}

RewriteResult add_spatial_axis(Node& node, Builder& b) {
  Window window = *get_window(node);
  const int64_t axis = window.get_spatial_axes()[0];
  for (Ints* list : {&window.strides, &window.dilations}) list->insert(list->begin(), 1);
  for (Ints* list : {&window.before, &window.after}) list->insert(list->begin(), 0);
  const Values operands = transform_spatial_operands(node, [&](Value* x) { return b.unsqueeze(x, {axis}); });
  return b.squeeze(b.apply(replace_window(node, window, concat_vectors({1}, get_kernel_shape(node))), operands),
                   {axis});
}

RewriteResult make_padding_explicit(Node& node, Builder& b) {
  const auto window = get_window(node)->to_explicit_padding(node.operand(0)->shape, get_kernel_shape(node));
  return window ? apply_with_window(node, *window, node.operand(0), b) : lower_padding_to_pad(node, b);
}

RewriteResult convert_to_same_padding(Node& node, Builder& b) {
  Window same = get_window(node)->remove_padding();
  same.padding = Window::kSame;
  Value* x = node.operand(0);
  const Ints kernel = get_kernel_shape(node);
  // Trailing padding affects only the output shape.
  const bool is_equivalent =
      same.compute_pads(x->shape, kernel).before == get_window(node)->compute_pads(x->shape, kernel).before &&
      select_elements(same.infer_result_shape(*x, kernel), same.get_spatial_axes()) ==
          select_elements(node.result()->shape, same.get_spatial_axes());
  return is_equivalent ? apply_with_window(node, same, x, b) : lower_padding_to_pad(node, b);
}

RewriteResult lower_padding_to_pad(Node& node, Builder& b) {
  const Window& window = *get_window(node);
  const auto apply_unpadded = [&](Value* x) { return apply_with_window(node, window.remove_padding(), x, b); };
  if (node.as<Pool>()) return pool_padded_input(node, b, apply_unpadded);
  const Window::Pads pads = window.compute_pads(node.operand(0)->shape, get_kernel_shape(node));
  return apply_unpadded(b.pad(node.operand(0), window.get_spatial_axes(), pads.before, pads.after));
}

RewriteResult lower_padding_to_crop(Match<ConvTranspose> conv, Builder& b) {
  Ints before = conv->window.before;
  Ints after = conv->window.after;
  for (Ints* side : {&before, &after}) std::ranges::transform(*side, side->begin(), std::negate<>());
  // Output padding also receives the bias, so the bias is added last.
  const bool grows = std::ranges::max(concat_vectors(before, after)) > 0;
  Value* bias = grows ? b.fill(conv[2]->dtype, conv[2]->shape, 0) : conv[2];
  Value* full = b.apply(ConvTranspose{{conv->window.remove_padding(), conv->groups}}, {conv[0], conv[1], bias});
  Value* y = pad_or_crop(full, conv->window.get_spatial_axes(), before, after, b);
  return grows ? b.add(y, b.reshape_to_axis(conv[2], conv->window.get_channel_axis(), y->rank())) : y;
}

RewriteResult lower_conv_transpose_to_conv(Match<ConvTranspose> conv, Builder& b) {
  Window window = conv->window.remove_padding();
  const Ints axes = window.get_spatial_axes();
  Value* x = conv[0];
  Value* weights = conv[1];
  Ints before;
  Ints after;
  for (int64_t i = 0; i < window.get_spatial_rank(); ++i) {
    const int64_t stride = std::exchange(window.strides[i], 1);
    Shape dilated_shape = x->shape;
    dilated_shape[axes[i]] = dilated_shape[axes[i]] * stride;
    x = b.reshape(b.pad(b.unsqueeze(x, {axes[i] + 1}), {axes[i] + 1}, {0}, {stride - 1}), dilated_shape);
    weights = b.reverse(weights, axes[i]);
    const int64_t full_padding = window.get_kernel_extent(get_kernel_shape(conv.node()), i) - 1;
    before.push_back(full_padding - conv->window.before[i]);
    after.push_back(full_padding - conv->window.after[i] - (stride - 1));
  }
  return b.apply(Conv{window, conv->groups}, {pad_or_crop(x, axes, before, after, b), weights, conv[2]});
}

RewriteResult lower_pool_to_slices(Match<Pool> pool, Builder& b) {
  const Window& window = pool->window;
  return pool_padded_input(pool.node(), b, [&](Value* x) {
    for (int64_t i = 0; i < window.get_spatial_rank(); ++i) {
      const int64_t axis = window.get_spatial_axes()[i];
      const Dim span = (pool.result()->shape[axis] - 1) * window.strides[i] + 1;
      Value* accumulator = b.slice(x, axis, 0, span, window.strides[i]);
      for (int64_t tap = 1; tap < pool->kernel_shape[i]; ++tap) {
        const int64_t first = tap * window.dilations[i];
        accumulator = b.binary(pool->kind == Pool::kMax ? Binary::kMax : Binary::kAdd, accumulator,
                               b.slice(x, axis, first, span + first, window.strides[i]));
      }
      x = accumulator;
    }
    return pool->kind == Pool::kMax ? x : b.div(x, product(pool->kernel_shape));
  });
}

}  // namespace tensorferry
