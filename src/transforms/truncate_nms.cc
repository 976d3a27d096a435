// PyTorch's detectors run NMS without a limit and slice the first boxes. That slice bounds max_output_boxes.
#include <algorithm>

#include "ops/ops.h"
#include "transforms/patterns.h"

namespace tensorferry {
namespace {

// Matches x[0:n] for a constant n > 0, and returns n.
std::optional<int64_t> match_prefix_length(Match<Slice> slice) {
  const bool is_prefix = slice && slice->axes == Ints{0} && slice->steps == Ints{1} &&
                         slice[1]->get_splat_value() == 0 && slice[2]->constant && slice[2]->constant.to_int() > 0;
  return is_prefix ? std::optional(slice[2]->constant.to_int()) : std::nullopt;
}

// The user's result, if its row i depends only on row i of the operand; otherwise null.
const Value* get_rowwise_result(const Use& use) {
  const Node& node = *use.node;
  if (node.as<Yield>()) {
    const Node* owner = node.parent()->owner;
    return owner && owner->as<If>() ? owner->result(use.operand) : nullptr;
  }
  const Dim& rows = node.operand(use.operand)->shape[0];
  if (node.results.size() != 1 || node.result()->rank() == 0 || node.result()->shape[0] != rows) return nullptr;
  if (const auto* gather = node.as<Gather>())
    return (gather->axis == 0) == (use.operand == 1) ? node.result() : nullptr;
  if (node.as<Reshape>())
    return use.operand == 0 && node.operand(1)->get_symbolic_elements()[0] == -1 ? node.result() : nullptr;
  const bool is_rowwise =
      node.op.axis_trait() != AxisTrait::kOpaque && !contains(node.op.axes(), 0) && node.op.is_data(use.operand);
  return is_rowwise ? node.result() : nullptr;
}

// The number of leading rows of `values` that are used, if every chain of row-wise users ends in a prefix slice.
std::optional<int64_t> count_used_rows(const Values& values) {
  std::unordered_set<const Value*> dependents(values.begin(), values.end());
  int64_t used_count = 0;
  for (std::vector<const Value*> pending(values.begin(), values.end()); !pending.empty();) {
    const Value* value = pending.back();
    pending.pop_back();
    for (const Use& use : value->uses) {
      const auto prefix_length = use.operand == 0 ? match_prefix_length(Match<Slice>(use.node)) : std::nullopt;
      const Value* next = prefix_length ? nullptr : get_rowwise_result(use);
      if (!prefix_length && !next) return std::nullopt;
      used_count = std::max(used_count, prefix_length.value_or(0));
      if (next && dependents.insert(next).second) pending.push_back(next);
    }
  }
  // An operand from another producer would keep all of its rows, and the shapes would no longer match.
  for (const Value* value : dependents) {
    const Node& node = *value->producer;
    if (!is_one_of(node.op.axis_trait(), AxisTrait::kElementwise, AxisTrait::kAllAlongAxes)) continue;
    const auto is_truncatable = [&](const Value* x) {
      return dependents.contains(x) || x->rank() == 0 || x->shape[0] == 1;
    };
    if (!std::ranges::all_of(node.operands(), is_truncatable)) return std::nullopt;
  }
  return used_count;
}

RewriteResult reduce_nms_output_limit(Match<Nms> nms, Builder& b) {
  const auto used_count = nms[2]->constant ? count_used_rows(nms.node().results) : std::nullopt;
  if (!used_count || *used_count >= nms[2]->constant.to_int()) return no_match();
  return b.apply_all(*nms, nms.node().get_operands_with(2, b.materialize_dim(*used_count)));
}

}  // namespace

RewritePatterns get_nms_patterns() { return {PATTERN(reduce_nms_output_limit)}; }

}  // namespace tensorferry
