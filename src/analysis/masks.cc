#include "analysis/masks.h"

#include "ops/ops.h"

namespace tensorferry {
namespace {

// Calls `visit` for each use of `value`, and for the uses of a node's result if `visit` returns true for the node.
void visit_uses(const Value* value, const std::function<bool(const Use&)>& visit) {
  std::unordered_set<const Node*> visited;
  for (std::vector<Use> pending = value->uses; !pending.empty();) {
    const Use use = pending.back();
    pending.pop_back();
    if (visit(use) && visited.insert(use.node).second) pending.append_range(use.node->result()->uses);
  }
}

// A test against 0 or 1, the complement, or a product that zeroes the elements of a float tensor.
bool is_masking_use(const Use& use) {
  if (const auto* cast = use.node->as<Cast>()) return cast->to == DType::boolean;
  const auto* binary = use.node->as<Binary>();
  if (!binary) return false;
  const Value* other = use.node->operand(1 - use.operand);
  const double number = other->get_splat_value().value_or(NAN);
  if (binary->is_comparison()) return number >= 0 && number <= 1;
  if (binary->kind == Binary::kSub) return number == 1 && (use.operand == 1 || is_float(other->dtype));
  if (binary->kind == Binary::kAdd) {
    // Decoders add the padding mask to the causal mask, and test the sum.
    const Node* user = use.node->result()->get_single_user();
    const bool is_tested = user && user->as<Binary>() && user->as<Binary>()->kind == Binary::kEqual &&
                           user->operand(1)->get_splat_value() == 0;
    return is_float(other->dtype) && (number == -1 || is_tested);
  }
  return binary->kind == Binary::kMul && is_float(other->dtype) && !other->is_literal();
}

// Counting the ones, for lengths and position ids, or applying the mask to integers.
bool is_counting_use(const Use& use) {
  const auto* binary = use.node->as<Binary>();
  if (binary) return binary->kind == Binary::kMul && !use.node->operand(1 - use.operand)->is_literal();
  return use.node->as<Reduce>() || use.node->as<CumSum>() || use.node->as<MatMul>() || use.node->as<ArgReduce>() ||
         use.node->as<ShapeOf>();
}

// Hashes end in a remainder, and their inputs are often also compared with a padding id of 0.
bool reaches_integer_division(const Value* input) {
  bool divides = false;
  visit_uses(input, [&](const Use& use) {
    const Node& node = *use.node;
    if (node.results.empty() || node.as<ShapeOf>() || !is_integer(node.result()->dtype)) return false;
    divides |= node.as<Binary>() && node.as<Binary>()->may_fail(node.result()->dtype);
    return true;
  });
  return divides;
}

}  // namespace

bool is_used_as_mask(const Value* input) {
  bool has_masking_use = false;
  bool has_other_use = false;
  visit_uses(input, [&](const Use& use) {
    const Node& node = *use.node;
    if (is_masking_use(use)) {
      has_masking_use = true;
      return false;
    }
    if (node.as<Cast>() || ((node.op.traits().is_data_movement || node.as<Pad>()) && node.op.is_data(use.operand)))
      return true;
    has_other_use |= !is_counting_use(use);
    return false;
  });
  return is_integer(input->dtype) && has_masking_use && !has_other_use && !reaches_integer_division(input);
}

}  // namespace tensorferry
