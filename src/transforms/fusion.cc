#include <algorithm>

#include "eval/quantized.h"
#include "ops/ops.h"
#include "transforms/passes.h"

namespace tensorferry {
namespace {

constexpr int64_t kImageRank = 4;

// The channel axis in the result of a weighted op: a convolution or dense op with constant weights and bias.
std::optional<int64_t> get_output_channel_axis(const Node* node) {
  if (!node || node->operands().size() != 3 || !node->operand(1)->constant || !node->operand(2)->constant)
    return std::nullopt;
  if (const auto* conv = node->as<Conv>()) return conv->window.get_channel_axis();
  if (const auto* conv = node->as<ConvTranspose>()) return conv->window.get_channel_axis();
  return node->as<Dense>() ? std::optional(node->result()->rank() - 1) : std::nullopt;
}

bool is_finite(const Tensor& tensor) {
  return std::ranges::all_of(tensor.to_double_vector(), [](double x) { return std::isfinite(x); });
}

// Frontends import batch normalization and biases as arithmetic with a per-channel constant.
RewriteResult fold_into_weights(Match<Binary> op, Builder& b) {
  if (!op->is_basic_arithmetic() || !op[1]->constant || op[0]->dtype != DType::f32 || !op[0]->get_single_user())
    return no_match();
  const Node* weighted_op = op[0]->producer;
  const auto axis = get_output_channel_axis(weighted_op);
  if (!axis || op[0]->shape != op.result()->shape) return no_match();
  if (op[1]->size() != 1 && op[1]->size() != op[1]->shape[*axis])
    return notify_match_failure("the constant varies within a channel");
  if (match_quantized_tensor(weighted_op->operand(op->is_multiplicative() ? 1 : 2)->constant))
    return notify_match_failure("the weights or the bias are quantized");
  if (!is_finite(op[1]->constant) || (op->kind == Binary::kDiv && !is_finite(b.div(1, op[1])->constant))) {
    return notify_match_failure("the constant is not finite");
  }
  Value* weights = weighted_op->operand(1);
  if (op->is_multiplicative()) weights = b.apply(*op, {weights, b.reshape_to_axis(op[1], 0, weights->rank())});
  b.source = weighted_op->source;
  return b.apply(weighted_op->op,
                 {weighted_op->operand(0), weights, b.apply(*op, {weighted_op->operand(2), b.flatten(op[1])})});
}

// Hoists a clamp or constant arithmetic above reshapes and transposes, toward the weighted op that can fuse it.
RewriteResult hoist_toward_weighted_op(Node& node, Builder& b) {
  const auto* binary = node.as<Binary>();
  if (!node.as<Clamp>() && !(binary && binary->is_basic_arithmetic() && node.operand(1)->constant)) return no_match();
  const auto is_single_use_shuffle = [](const Value* x) {
    return x->get_single_user() &&
           (x->get_defining_op<Reshape>() || x->get_defining_op<Transpose>() || x->get_defining_op<SpaceToDepth>());
  };
  const Value* origin = node.operand(0);
  while (is_single_use_shuffle(origin)) origin = origin->producer->operand(0);
  if (origin == node.operand(0) || !origin->get_single_user() || !get_output_channel_axis(origin->producer))
    return no_match();
  if (node.operand(0)->shape != node.result()->shape) return no_match();

  const Node& shuffle = *node.operand(0)->producer;
  if (shuffle.operand(0)->rank() > std::max(node.result()->rank(), kImageRank))
    return notify_match_failure("it would undo a backend's rank reduction");
  Values operands = node.get_operands_with(0, shuffle.operand(0));
  if (binary && operands[1]->rank() > 0) {
    if (const auto* transpose = shuffle.as<Transpose>()) {
      operands[1] = b.transpose(operands[1], invert_permutation(transpose->permutation));
    } else if (shuffle.as<Reshape>() && operands[0]->rank() > 0 && operands[1]->size() == operands[1]->dim(-1) &&
               operands[1]->dim(-1) == operands[0]->dim(-1)) {
      operands[1] = b.flatten(operands[1]);
    } else {
      return notify_match_failure("the constant's axis is split or merged");
    }
  }
  return b.apply(shuffle.op, shuffle.get_operands_with(0, b.apply(node.op, operands)));
}

RewriteResult convert_matmul_to_dense(Match<MatMul> product, Builder& b) {
  Value* weights = product[1];
  if (!weights->constant || !is_float(weights->dtype) || weights->rank() > product[0]->rank()) return no_match();
  if (weights->size() != weights->dim(-2) * weights->dim(-1)) return no_match();
  weights = b.transpose(b.reshape(weights, drop_front(weights->shape, weights->rank() - 2)), {1, 0});
  return b.apply(Dense{}, {product[0], weights, b.fill(weights->dtype, {weights->shape[0]}, 0)});
}

// The zero padding of `input` on every axis. A crop counts as negative padding.
struct ZeroPadding {
  Value* input;
  Shape before, after;
};

ZeroPadding match_zero_padding(Value* x) {
  ZeroPadding padding{x, Shape(x->rank()), Shape(x->rank())};
  const auto pad = match_producer<Pad>(x);
  if (!pad || pad->mode != Pad::kConstant || pad[3]->get_splat_value() != 0) return padding;
  const Shape before = pad[1]->get_symbolic_elements();
  const Shape after = pad[2]->get_symbolic_elements();
  if (before.empty() || after.empty()) return padding;
  padding.input = pad[0];
  for (size_t i = 0; i < before.size(); ++i) {
    padding.before[pad->axes[i]] = before[i];
    padding.after[pad->axes[i]] = after[i];
  }
  return padding;
}

// Adds `padding` to the window's pads. Fails unless it is static and spatial, and the sums are not negative.
std::optional<Window> add_window_padding(Window window, const ZeroPadding& padding) {
  for (const auto& [pads, extra] :
       {std::pair(&window.before, &padding.before), std::pair(&window.after, &padding.after)}) {
    if (!is_static(*extra) || (*extra)[0] != 0 || (*extra)[window.get_channel_axis()] != 0) return std::nullopt;
    for (int64_t i = 0; i < window.get_spatial_rank(); ++i)
      (*pads)[i] += (*extra)[window.get_spatial_axes()[i]].value();
    if (std::ranges::min(*pads) < 0) return std::nullopt;
  }
  return window;
}

RewriteResult fold_pad_into_conv(Match<Conv> conv, Builder& b) {
  const ZeroPadding padding = match_zero_padding(conv[0]);
  if (padding.input == conv[0]) return no_match();
  const auto explicit_window = conv->window.to_explicit_padding(conv[0]->shape, conv->get_kernel_shape(*conv[1]));
  if (!explicit_window) return notify_match_failure("SAME padding depends on the padded size");
  const auto window = add_window_padding(*explicit_window, padding);
  if (!window) return notify_match_failure("the pads are dynamic or on a non-spatial axis");
  return b.apply(Conv{*window, conv->groups}, conv.node().get_operands_with(0, padding.input));
}

// TensorFlow decomposes a dilated convolution into pad, space_to_batch, conv, batch_to_space and crop.
RewriteResult fuse_dilated_conv(Match<SpaceToBatch> batch_to_space, Builder& b) {
  const auto conv = match_single_use_producer<Conv>(batch_to_space[0]);
  if (!batch_to_space->inverse || !conv) return no_match();
  const auto space_to_batch = match_producer<SpaceToBatch>(conv[0]);
  if (!space_to_batch || space_to_batch->inverse || space_to_batch->block != batch_to_space->block) return no_match();
  Window window = conv->window;
  if (!window.channels_last || window.is_padded() || !all_equal(window.strides, 1) ||
      window.get_spatial_rank() != std::ssize(space_to_batch->block)) {
    return notify_match_failure("the convolution is padded, strided or channels-first");
  }
  for (int64_t i = 0; i < window.get_spatial_rank(); ++i) window.dilations[i] *= space_to_batch->block[i];
  b.source = conv.node().source;
  return b.apply(Conv{window, conv->groups}, conv.node().get_operands_with(0, space_to_batch[0]));
}

// Cropping the result of a convolution with stride 1 is the same as padding its input less.
RewriteResult fold_crop_into_conv(Match<Slice> crop, Builder& b) {
  const auto conv = match_single_use_producer<Conv>(crop[0]);
  const Shape begin = crop[1]->get_symbolic_elements();
  if (!conv || begin.empty() || !all_equal(crop->steps, 1) || !all_equal(conv->window.strides, 1)) return no_match();
  const auto explicit_window = conv->window.to_explicit_padding(conv[0]->shape, conv->get_kernel_shape(*conv[1]));
  ZeroPadding padding = match_zero_padding(conv[0]);
  for (size_t i = 0; i < begin.size(); ++i) {
    const int64_t axis = crop->axes[i];
    if (!is_provably_at_least(begin[i], 0)) return no_match();
    padding.before[axis] = padding.before[axis] - begin[i];
    padding.after[axis] = padding.after[axis] - (crop[0]->shape[axis] - begin[i] - crop.result()->shape[axis]);
  }
  const auto window = explicit_window ? add_window_padding(*explicit_window, padding) : std::nullopt;
  if (!window) return notify_match_failure("the crop is dynamic or exceeds the padding");
  b.source = conv.node().source;
  return b.apply(Conv{*window, conv->groups}, conv.node().get_operands_with(0, padding.input));
}

RewriteResult convert_global_pool_to_reduce(Match<Pool> pool, Builder& b) {
  const Ints axes = pool->window.get_spatial_axes();
  const bool is_global =
      select_elements(pool[0]->shape, axes) == to_shape(pool->kernel_shape) && all_equal(pool->window.dilations, 1);
  if (!is_global || pool->window.is_padded() || pool->kind != Pool::kAverage) return no_match();
  return b.reduce(Reduce::kMean, pool[0], axes);
}

}  // namespace

RewritePatterns get_weight_folding_patterns() {
  return {PATTERN(fold_into_weights), PATTERN(hoist_toward_weighted_op)};
}

RewritePatterns get_fusion_patterns() {
  return {PATTERN(convert_matmul_to_dense), PATTERN(fold_pad_into_conv), PATTERN(fuse_dilated_conv),
          PATTERN(fold_crop_into_conv), PATTERN(convert_global_pool_to_reduce)};
}

}  // namespace tensorferry
