// Moves ops to the side of a resize, pool or matmul that has fewer elements.
#include <algorithm>

#include "ops/ops.h"
#include "transforms/patterns.h"

namespace tensorferry {
namespace {

bool is_pointwise_conv(Match<Conv> conv) {
  const Ints spatial = conv->window.get_spatial_axes();
  return all_equal(conv->get_kernel_shape(*conv[1]), 1) && all_equal(conv->window.strides, 1) &&
         select_elements(conv.result()->shape, spatial) == select_elements(conv[0]->shape, spatial);
}

// Interpolation is linear and its weights sum to 1, so it commutes with a pointwise convolution.
RewriteResult hoist_conv_above_upsample(Match<Conv> conv, Builder& b) {
  const auto resize = match_single_use_producer<Resize>(conv[0]);
  if (!resize || !is_pointwise_conv(conv)) return no_match();
  const bool is_upsample = std::ranges::all_of(resize->axes, [&](int64_t axis) {
    return contains(conv->window.get_spatial_axes(), axis) &&
           is_provably_at_least(conv[0]->shape[axis], resize[0]->shape[axis]);
  });
  return is_upsample ? b.apply(*resize, {b.apply(*conv, conv.node().get_operands_with(0, resize[0])), resize[1]})
                     : no_match();
}

// An average over pixels commutes with a pointwise convolution.
RewriteResult hoist_average_above_conv(Node& node, Builder& b) {
  const auto* pool = node.as<Pool>();
  const auto* reduce = node.as<Reduce>();
  if (!(pool && pool->kind == Pool::kAverage) && !(reduce && reduce->kind == Reduce::kMean)) return no_match();
  const auto conv = match_single_use_producer<Conv>(node.operand(0));
  if (!conv || !is_pointwise_conv(conv)) return no_match();
  const bool is_downsample = pool ? pool->window.channels_last == conv->window.channels_last &&
                                        !pool->window.is_padded() && product(pool->window.strides) > 1
                                  : reduce->axes == conv->window.get_spatial_axes();
  if (!is_downsample) return no_match();
  Value* average = b.apply(node.op, {conv[0]});
  b.source = conv.node().source;
  return b.apply(*conv, conv.node().get_operands_with(0, average));
}

RewriteResult hoist_clamp_above_upsample(Match<Clamp> clamp, Builder& b) {
  const auto resize = match_single_use_producer<Resize>(clamp[0]);
  if (!resize || resize->kind != Resize::kNearest || !is_provably_at_least(clamp[0]->size(), resize[0]->size()))
    return no_match();
  return b.apply(*resize, {b.apply(*clamp, {resize[0]}), resize[1]});
}

// Attention scales the score matrix, which is much larger than the query matrix.
RewriteResult hoist_scale_above_matmul(Match<Binary> op, Builder& b) {
  const auto product = match_single_use_producer<MatMul>(op[0]);
  const bool is_scaling = op->is_multiplicative() && op[1]->constant && op[1]->rank() == 0;
  if (!product || !is_scaling || op[0]->dtype != DType::f32 || product[0]->get_defining_op<Dequantize>() ||
      !is_provably_at_least(op[0]->size(), product[0]->size() * 2))
    return no_match();
  const double number = std::abs(op[1]->constant.to_double());
  const bool is_attenuation = std::isnormal(number) && (op->kind == Binary::kMul ? number < 1 : number > 1);
  return is_attenuation ? b.apply(MatMul{}, {b.apply(*op, {product[0], op[1]}), product[1]}) : no_match();
}

}  // namespace

RewritePatterns get_reordering_patterns() {
  return {PATTERN(hoist_conv_above_upsample), PATTERN(hoist_average_above_conv), PATTERN(hoist_clamp_above_upsample),
          PATTERN(hoist_scale_above_matmul)};
}

}  // namespace tensorferry
