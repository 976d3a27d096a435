// Fuses the decomposed norms that exporters emit for older opsets, so that runtimes use their norm kernels.
#include "ops/instance_norm.h"
#include "ops/ops.h"
#include "transforms/patterns.h"

namespace tensorferry {
namespace {

// deviation / sqrt(mean(deviation * deviation) + epsilon), where the deviation is x - mean(x).
struct Standardization {
  Value* x;
  Ints axes;
  float epsilon;
};

Match<Reduce> match_mean(const Value* y) {
  const auto reduce = match_producer<Reduce>(y);
  return reduce && reduce->kind == Reduce::kMean ? reduce : Match<Reduce>(nullptr);
}

// Matches x / sqrt(y), x * rsqrt(y) and x * (1 / sqrt(y)). Returns y, or null.
Value* match_sqrt_divisor(Match<Binary> op) {
  const auto inverse = op->kind == Binary::kMul ? match_producer(op[1], Binary::kDiv) : Match<Binary>(nullptr);
  const bool is_inverse = inverse && inverse[0]->get_splat_value() == 1;
  const auto root = match_producer<Unary>(is_inverse ? inverse[1] : op[1]);
  if (!root || !op->is_multiplicative()) return nullptr;
  return root->kind == (op->kind == Binary::kDiv || is_inverse ? Unary::kSqrt : Unary::kRsqrt) ? root[0] : nullptr;
}

std::optional<Standardization> match_standardization(Match<Binary> op) {
  const auto deviation = match_producer(op[0], Binary::kSub);
  if (!deviation || op[0]->dtype != DType::f32 || !match_sqrt_divisor(op)) return std::nullopt;
  const auto sum = match_producer(match_sqrt_divisor(op), Binary::kAdd);
  if (!sum || !sum[1]->constant || sum[1]->size() != 1) return std::nullopt;
  const auto mean = match_mean(deviation[1]);
  const auto variance = match_mean(sum[0]);
  if (!mean || !variance || mean[0] != deviation[0] || mean->axes != variance->axes) return std::nullopt;
  const auto square = match_producer(variance[0], Binary::kMul);
  if (!square || square[0] != op[0] || square[1] != op[0]) return std::nullopt;
  return Standardization{mean[0], mean->axes, static_cast<float>(sum[1]->constant.to_double())};
}

Value* build_norm_without_affine(const Op& norm, Value* x, const Dim& count, Builder& b) {
  return b.apply(norm, {x, b.fill(x->dtype, {count}, 1), b.fill(x->dtype, {count}, 0)});
}

RewriteResult fuse_layer_norm(Match<Binary> op, Builder& b) {
  const auto found = match_standardization(op);
  const int64_t last = op[0]->rank() - 1;
  if (!found || found->axes != Ints{last} || !found->x->shape[last].is_static()) return no_match();
  return build_norm_without_affine(LayerNorm{last, found->epsilon}, found->x, found->x->shape[last], b);
}

RewriteResult fuse_instance_norm(Match<Binary> op, Builder& b) {
  const auto found = match_standardization(op);
  if (!found || found->axes != iota(2, op[0]->rank()) || !found->x->shape[1].is_static()) return no_match();

  return build_norm_without_affine(InstanceNorm{found->epsilon}, found->x, found->x->shape[1], b);
}

// Folds a following per-channel scale or bias into a norm whose bias is 0.
RewriteResult fold_affine_into_norm(Match<Binary> op, Builder& b) {
  const Node* norm = op[0]->get_single_user() ? op[0]->producer : nullptr;
  if (!norm || (!norm->as<LayerNorm>() && !norm->as<InstanceNorm>())) return no_match();
  const Value* scale = norm->operand(1);
  if (!is_one_of(op->kind, Binary::kMul, Binary::kAdd) || !op[1]->constant || op[1]->constant.get_lazy_tensor() ||
      op[1]->rank() == 0 || !scale->constant || scale->rank() != 1 || norm->operand(2)->get_splat_value() != 0)
    return no_match();
  if (op[1]->size() != scale->size() || op[1]->dim(norm->as<LayerNorm>() ? -1 : 1) != scale->size()) return no_match();
  const int64_t factor = op->kind == Binary::kMul ? 1 : 2;
  return b.apply(norm->op, norm->get_operands_with(factor, b.apply(*op, {norm->operand(factor), b.flatten(op[1])})));
}

// Rewrites (deviation * inverse_std) * scale as deviation * (inverse_std * scale), which has one full-size product.
RewriteResult reassociate_norm_scale(Match<Binary> outer, Builder& b) {
  const auto inner = match_single_use_producer<Binary>(outer[0]);
  if (outer->kind != Binary::kMul || !outer[1]->constant || !inner || !match_standardization(inner)) return no_match();
  Value* factor = inner->kind == Binary::kMul ? b.mul(inner[1], outer[1]) : b.div(outer[1], inner[1]);
  return is_provably_at_least(inner[0]->size(), factor->size() * 2) ? b.mul(inner[0], factor) : no_match();
}

}  // namespace

RewritePatterns get_layer_norm_patterns() { return {PATTERN(fuse_layer_norm), PATTERN(fold_affine_into_norm)}; }
RewritePatterns get_instance_norm_patterns() { return {PATTERN(fuse_instance_norm), PATTERN(fold_affine_into_norm)}; }
RewritePatterns get_decomposed_norm_patterns() { return {PATTERN(reassociate_norm_scale)}; }

}  // namespace tensorferry
