// Exporters wrap every index in case it is negative. These patterns remove the wrapping where it cannot be.
#include "transforms/signs.h"

#include <algorithm>

#include "ops/ops.h"
#include "transforms/patterns.h"

namespace tensorferry {
namespace {

RewriteResult remove_index_wrapping_select(Match<Select> select, Builder& /*b*/) {
  const auto comparison = match_producer(select[0], Binary::kLess);
  const bool is_identity = comparison && comparison[0] == select[2] && comparison[1]->get_splat_value() == 0 &&
                           is_never_negative(comparison[0]);
  return is_identity && select[2]->has_same_type(*select.result()) ? select[2] : no_match();
}

RewriteResult remove_gather_wrapping(Match<Gather> gather, Builder& b) {
  return gather->wraps_negative_indices && is_never_negative(gather[1]) ? b.gather(gather[0], gather[1], gather->axis)
                                                                        : no_match();
}

}  // namespace

bool is_never_negative(const Value* x) {
  const auto preserves_sign = [](const Node& node) {
    if (const auto* cast = node.as<Cast>()) return can_cast_losslessly(cast->to, node.operand(0)->dtype);
    return node.op.traits().is_data_movement && !node.as<Concat>();
  };
  for (int depth = 0; depth < 16 && x->producer && preserves_sign(*x->producer); ++depth) x = x->producer->operand(0);
  if (const auto* clamp = x->get_defining_op<Clamp>()) return std::min(clamp->low, clamp->high) >= 0;
  if (x->get_defining_op<TopK>()) return x == x->producer->result(1);
  return x->get_defining_op<NonZero>() || x->get_defining_op<Iota>() || x->get_defining_op<ArgReduce>() ||
         x->get_defining_op<Nms>() || x->get_defining_op<PaddedNms>();
}

RewritePatterns get_index_sign_patterns() {
  return {PATTERN(remove_index_wrapping_select), PATTERN(remove_gather_wrapping)};
}

}  // namespace tensorferry
