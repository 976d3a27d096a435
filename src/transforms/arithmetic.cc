#include <algorithm>
#include <ranges>

#include "ops/shape.h"
#include "transforms/passes.h"

namespace tensorferry {
namespace {

// Other patterns then need to match a constant only as operand 1.
RewriteResult move_constant_to_rhs(Match<Binary> op, Builder& b) {
  if (!op->is_commutative() || !op[0]->constant || op[1]->constant) return no_match();
  return b.apply(*op, {op[1], op[0]});
}

RewriteResult remove_identity_operand(Match<Binary> op, Builder& /*b*/) {
  if (!op[0]->has_same_type(*op.result())) return no_match();
  const auto is_splat = [&](double number) { return op[1]->get_splat_value() == number; };
  switch (op->kind) {
    case Binary::kAdd:
    case Binary::kSub:
    case Binary::kOr: return is_splat(0) ? op[0] : no_match();
    case Binary::kMul:
    case Binary::kDiv:
    case Binary::kPow:
    case Binary::kAnd: return is_splat(1) ? op[0] : no_match();
    default: return no_match();
  }
}

RewriteResult convert_square_to_mul(Match<Binary> op, Builder& b) {
  if (op->kind != Binary::kPow || op[1]->get_splat_value() != 2 || !op[0]->has_same_type(*op.result()))
    return no_match();
  return b.mul(op[0], op[0]);
}

RewriteResult convert_min_max_to_clamp(Match<Binary> op, Builder& b) {
  if (!is_one_of(op->kind, Binary::kMin, Binary::kMax)) return no_match();
  const auto limit = op[1]->get_splat_value();
  if (!limit || op[0]->dtype != DType::f32 || !op[0]->has_same_type(*op.result()) || std::isnan(*limit))
    return no_match();
  const auto bound = static_cast<float>(*limit);
  return op->kind == Binary::kMin ? b.clamp(op[0], -INFINITY, bound) : b.clamp(op[0], bound, INFINITY);
}

RewriteResult merge_clamps(Match<Clamp> outer, Builder& b) {
  if (outer->has_bounds(-INFINITY, INFINITY)) return outer[0];
  const auto inner = match_producer<Clamp>(outer[0]);
  if (!inner) return no_match();
  const auto apply_outer = [&](float x) { return std::min(std::max(x, outer->low), outer->high); };
  return b.clamp(inner[0], apply_outer(std::min(inner->low, inner->high)), apply_outer(inner->high));
}

RewriteResult merge_casts(Match<Cast> outer, Builder& b) {
  const auto inner = match_producer<Cast>(outer[0]);
  if (!inner) return no_match();
  // An out-of-range cast wraps from an integer, but not from a float.
  const bool is_through_float =
      is_float(inner->to) && is_integer(outer->to) && !can_cast_losslessly(outer->to, inner[0]->dtype);
  if (!can_cast_losslessly(inner->to, inner[0]->dtype) || is_through_float)
    return notify_match_failure("the inner cast is lossy");
  return b.cast(inner[0], outer->to);
}

RewriteResult remove_double_negation(Match<Unary> outer, Builder& /*b*/) {
  const auto inner = match_producer<Unary>(outer[0]);
  const bool is_negation = is_one_of(outer->kind, Unary::kNot, Unary::kNeg);
  return is_negation && inner && inner->kind == outer->kind ? inner[0] : no_match();
}

RewriteResult simplify_select(Match<Select> select, Builder& b) {
  if (const auto negation = match_producer<Unary>(select[0])) return b.select(negation[0], select[2], select[1]);
  const auto condition = select[1] == select[2] ? 1 : select[0]->get_splat_value();
  if (!condition) return no_match();
  Value* selected = select[*condition != 0 ? 1 : 2];
  return selected->has_same_type(*select.result()) ? selected : no_match();
}

// An elementwise op broadcasts implicitly, so it needs neither a Broadcast operand nor a full-size splat constant.
RewriteResult remove_operand_broadcast(Node& node, Builder& b) {
  if (node.op.axis_trait() != AxisTrait::kElementwise || node.operands().size() < 2) return no_match();
  for (const auto [i, operand] : std::views::enumerate(node.operands())) {
    const auto broadcast = match_producer<Broadcast>(operand);
    if (!broadcast && (!operand->constant || operand->rank() == 0)) continue;
    const bool is_shape_implied = std::ranges::any_of(
        node.operands(), [&](const Value* other) { return other != operand && other->shape == node.result()->shape; });
    if (!is_shape_implied) continue;
    if (broadcast) return b.apply(node.op, node.get_operands_with(i, broadcast[0]));
    if (operand->constant.get_lazy_tensor() || !operand->get_splat_value()) continue;
    return b.apply(node.op, node.get_operands_with(i, b.select_index(b.flatten(operand), 0, 0)));
  }
  return no_match();
}

}  // namespace

RewritePatterns get_arithmetic_patterns() {
  return {PATTERN(move_constant_to_rhs),
          PATTERN(remove_identity_operand),
          PATTERN(convert_square_to_mul),
          PATTERN(convert_min_max_to_clamp),
          PATTERN(merge_clamps),
          PATTERN(merge_casts),
          PATTERN(remove_double_negation),
          PATTERN(simplify_select),
          PATTERN(remove_operand_broadcast)};
}

}  // namespace tensorferry
