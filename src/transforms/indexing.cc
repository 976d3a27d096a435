#include "ops/indexing.h"

#include <algorithm>
#include <map>

#include "ops/shape.h"
#include "ops/slicing.h"
#include "transforms/passes.h"
#include "transforms/slice_range.h"

namespace tensorferry {
namespace {

RewriteResult convert_gather_to_slice(Match<Gather> gather, Builder& b) {
  const Dim& length = gather[0]->shape[gather->axis];
  if (gather[1]->get_defining_op<Iota>() && gather[1]->shape[0] == length) return gather[0];
  if (!gather[1]->constant || gather[1]->constant.size() == 0 || depends_on_data(gather.result()->shape))
    return no_match();
  Ints indices = gather[1]->constant.to_int_vector();
  if (gather->wraps_negative_indices && (length.is_static() || std::ranges::min(indices) >= 0)) {
    for (int64_t& index : indices) index += index < 0 ? length.value() : 0;
    return b.gather(gather[0], b.constant(Tensor::from_ints(indices).reshape(gather[1]->constant.dims())),
                    gather->axis);
  }
  const int64_t end = indices[0] + std::ssize(indices);
  if (indices != iota(indices[0], end) || indices[0] < 0 || !is_provably_at_least(length, end)) return no_match();
  return b.reshape(b.slice(gather[0], gather->axis, indices[0], end), gather.result()->shape);
}

RewriteResult merge_slices(Match<Slice> outer, Builder& b) {
  const auto inner = match_producer<Slice>(outer[0]);
  const auto first = get_slice_range(inner);
  const auto second = get_slice_range(outer);
  if (!first || !second || first->axis != second->axis) return no_match();
  return b.slice(inner[0], first->axis, first->begin + second->begin, first->begin + second->end);
}

RewriteResult fold_slice_of_concat(Match<Slice> slice, Builder& b) {
  const auto concat = match_producer<Concat>(slice[0]);
  const auto range = get_slice_range(slice);
  if (!concat || !range || range->axis != concat->axis || !range->end.is_static() || !range->begin.is_static())
    return no_match();
  int64_t offset = 0;
  for (Value* part : concat.operands()) {
    if (!part->shape[range->axis].is_static()) break;
    const int64_t end = offset + part->shape[range->axis].value();
    if (range->begin.value() >= offset && range->end.value() <= end)
      return b.slice(part, range->axis, range->begin - offset, range->end - offset);
    offset = end;
  }
  return no_match();
}

RewriteResult push_slice_into_gather(Match<Slice> slice, Builder& b) {
  const auto gather = match_single_use_producer<Gather>(slice[0]);
  const auto range = get_slice_range(slice);
  if (!gather || !range || range->axis < gather->axis || range->axis >= gather->axis + gather[1]->rank())
    return no_match();
  return b.apply(*gather, {gather[0], b.slice(gather[1], range->axis - gather->axis, range->begin, range->end)});
}

// Models often write top-k as a full sort and a slice.
RewriteResult shrink_top_k(Match<TopK> top, Builder& b) {
  int64_t used_count = 0;
  for (const Value* result : top.node().results) {
    for (const Use& use : result->uses) {
      const auto range = get_slice_range(Match<Slice>(use.node));
      if (!range || use.operand != 0 || range->axis != top->axis || !range->end.is_static()) return no_match();
      used_count = std::max(used_count, range->end.value());
    }
  }
  const Dim k = top.result()->shape[top->axis];
  if (k.depends_on_data() || !is_provably_at_least(k, used_count + 1)) return no_match();
  // The padding keeps the shapes until `fold_slice_of_pad` has removed it.
  Values results = b.apply_all(*top, {top[0], b.materialize_dim(used_count)});
  for (Value*& result : results) result = b.pad(result, {top->axis}, {0}, {k - used_count});
  return results;
}

RewriteResult fold_slice_of_pad(Match<Slice> slice, Builder& b) {
  const auto pad = match_producer<Pad>(slice[0]);
  const auto range = get_slice_range(slice);
  if (!pad || !range || pad->axes != Ints{range->axis} || pad[1]->get_splat_value() != 0) return no_match();
  return is_provably_at_least(pad[0]->shape[range->axis], range->end)
             ? b.slice(pad[0], range->axis, range->begin, range->end)
             : no_match();
}

// A chain of scatters at constant, consecutive indices, as in an unrolled loop, is a concat.
RewriteResult convert_scatters_to_concat(Match<Scatter> last, Builder& b) {
  if (last->kind != Scatter::kReplace) return no_match();
  if (last[1]->get_defining_op<Iota>() && last[2]->shape == last[0]->shape) return last[2];
  const Dim length = last[0]->shape[0];
  const Node* next = last.result()->get_single_user();
  const auto has_constant_indices = [&](const Node* node) {
    return node && node->op == last.node().op && node->operand(1)->constant && node->operand(1)->constant.size() > 0;
  };
  if (!length.is_static() || (has_constant_indices(next) && next->operand(0) == last.result())) return no_match();

  std::map<int64_t, Value*> writes;
  Value* base = last.result();
  for (; has_constant_indices(base->producer); base = base->producer->operand(0)) {
    const Ints indices = base->producer->operand(1)->constant.to_int_vector();
    if (indices != iota(indices[0], indices[0] + std::ssize(indices))) break;
    if (!writes.emplace(indices[0], base->producer->operand(2)).second) break;
  }
  Values parts;
  int64_t covered = 0;
  for (const auto& [first, rows] : writes) {
    if (first < covered || !rows->shape[0].is_static()) return notify_match_failure("the writes overlap");
    if (first > covered) parts.push_back(b.slice(base, 0, covered, first));
    parts.push_back(rows);
    covered = first + rows->shape[0].value();
  }
  if (writes.empty() || covered > length.value()) return no_match();
  if (covered < length.value()) parts.push_back(b.slice(base, 0, covered, length));
  return b.concat(parts, 0);
}

}  // namespace

RewritePatterns get_indexing_patterns() {
  return {PATTERN(convert_gather_to_slice),   PATTERN(merge_slices),      PATTERN(fold_slice_of_concat),
          PATTERN(push_slice_into_gather),    PATTERN(fold_slice_of_pad), PATTERN(shrink_top_k),
          PATTERN(convert_scatters_to_concat)};
}

}  // namespace tensorferry
