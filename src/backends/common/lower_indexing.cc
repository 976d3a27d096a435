#include <ranges>

#include "backends/common/lowerings.h"
#include "decompositions/arrays.h"
#include "support/error.h"

namespace tensorferry {
namespace {

// The run-time equivalent of Pad::compute_source_indices.
Value* build_pad_source_indices(Pad::Mode mode, Value* indices, Value* size, Builder& b) {
  if (mode == Pad::kEdge) return b.min(b.max(indices, 0), b.sub(size, 1));
  if (mode == Pad::kWrap) return b.binary(Binary::kFloorMod, indices, size);
  const int repeat = mode == Pad::kSymmetric ? 1 : 0;
  Value* period = b.max(b.mul(b.sub(size, 1 - repeat), 2), 1);
  Value* phase = b.binary(Binary::kFloorMod, indices, period);
  return b.min(phase, b.sub(b.sub(period, repeat), phase));
}

// The ops that reduce the updates of one row, and combine them with that row.
std::pair<Reduce::Kind, Binary::Kind> get_combining_ops(Scatter::Kind kind) {
  switch (kind) {
    case Scatter::kAdd: return {Reduce::kSum, Binary::kAdd};
    case Scatter::kMul: return {Reduce::kProduct, Binary::kMul};
    case Scatter::kMin: return {Reduce::kMin, Binary::kMin};
    case Scatter::kMax: return {Reduce::kMax, Binary::kMax};
    case Scatter::kReplace: break;
  }
  fail_internal("scatter.replace has no combining op");
}

}  // namespace

RewriteResult lower_pad_to_concat_or_gather(Match<Pad> pad, Builder& b) {
  Value* x = pad[0];
  for (const auto [i, axis] : std::views::enumerate(pad->axes)) {
    const Dim before = pad[1]->get_symbolic_elements()[i];
    const Dim after = pad[2]->get_symbolic_elements()[i];
    if (before == 0 && after == 0) continue;
    if (pad->mode == Pad::kConstant) {
      if (depends_on_data({before, after})) return notify_match_failure("the pads are data-dependent");
      const auto make_border = [&](const Dim& pad_width) {
        Shape shape = x->shape;
        shape[axis] = pad_width;
        return pad_width == 0 ? Values() : Values{b.broadcast(pad[3], shape, {x})};
      };
      x = b.concat(concat_vectors(concat_vectors(make_border(before), {x}), make_border(after)), axis);
    } else if (is_static({before, after, x->shape[axis]})) {
      x = b.gather(x, b.ints(pad->compute_source_indices(x->shape[axis].value(), before.value(), after.value())), axis);
    } else {
      const auto get_pad_width = [&](int side) { return b.cast(b.select_index(pad[side], 0, i), DType::i32); };
      Value* indices =
          b.sub(b.apply(Iota{}, {b.add(b.add(b.materialize_axis_dim(x, axis), get_pad_width(1)), get_pad_width(2))}),
                get_pad_width(1));
      x = b.gather(x, build_pad_source_indices(pad->mode, indices, b.materialize_axis_dim(x, axis), b), axis);
    }
  }
  return x;
}

RewriteResult normalize_negative_indices(Match<Gather> gather, Builder& b) {
  return b.gather(gather[0], b.wrap_negative_indices(gather[1], b.materialize_axis_dim(gather[0], gather->axis)),
                  gather->axis);
}

RewriteResult lower_scatter_to_select(Match<Scatter> scatter, Builder& b) {
  Value* x = scatter[0];
  Value* updates = scatter[2];
  Value* mask = b.equal(b.unsqueeze(b.iota(x->shape[0], {x}), {1}), b.cast(scatter[1], DType::i32));
  if (scatter->kind == Scatter::kReplace) {
    if (updates->shape[0] == 1) return b.select(b.reshape_to_axis(mask, 0, x->rank()), updates, x);
    Value* last_match = b.reduce(Reduce::kMax, b.select(mask, b.iota(updates->shape[0], {updates}), -1), {1}, false);
    return b.select(b.reshape_to_axis(b.less(last_match, 0), 0, x->rank()), x, b.gather(updates, b.max(last_match, 0)));
  }
  const auto [reduce_kind, binary_kind] = get_combining_ops(scatter->kind);
  Value* masked_updates =
      b.select(b.unsqueeze(mask, iota(2, x->rank() + 1)), updates, Reduce{reduce_kind}.get_identity(x->dtype));
  return b.binary(binary_kind, x, b.reduce(reduce_kind, masked_updates, {1}, false));
}

RewriteResult lower_cumsum_to_shifts(Match<CumSum> sum, Builder& b) {
  if (!sum[0]->shape[sum->axis].is_static()) return notify_match_failure("the axis has a dynamic dimension");
  return build_cumulative_reduce(b, Reduce::kSum, sum[0], sum->axis, sum->exclusive, sum->reverse);
}

RewriteResult broadcast_to_result_shape(Match<Broadcast> broadcast, Builder& b) {
  if (!depends_on_data(broadcast.result()->shape))
    return b.apply(Broadcast{}, {broadcast[0], b.materialize_shape(broadcast.result()->shape)});
  Value* ones = b.apply(Broadcast{}, {b.scalar(broadcast[0]->dtype, 1), broadcast[1]});
  return b.binary(ones->dtype == DType::boolean ? Binary::kAnd : Binary::kMul, broadcast[0], ones);
}

RewriteResult split_top_k(Match<TopK> top, Builder& b, int64_t max_k) {
  const int64_t axis = top->axis;
  const Dim k = top.result()->shape[axis];
  if (!k.is_static() || top[0]->dtype != DType::f32)
    return notify_match_failure("k is dynamic or the input is not f32");
  Value* indices = b.reshape_to_axis(b.iota(top[0]->shape[axis], {top[0]}), axis, top[0]->rank());
  // Selected elements are masked with -inf, so a -inf in the input is raised to the lowest finite float.
  Value* keys = b.max(top[0], -0x1.fffffep127);
  Values chunks;
  for (int64_t offset = 0; offset < k.value(); offset += max_k) {
    const Values top_chunk = b.apply_all(*top, {keys, b.materialize_dim(std::min(max_k, k.value() - offset))});
    chunks.push_back(top_chunk[1]);
    Value* kth_value = b.slice(top_chunk[0], axis, -1, Slice::kMaxBound);
    Value* tied_later =
        b.logical_and(b.equal(keys, kth_value), b.less(b.slice(top_chunk[1], axis, -1, Slice::kMaxBound), indices));
    keys = b.select(b.logical_or(b.less(keys, kth_value), tied_later), keys, -INFINITY);
  }
  Value* top_indices = b.concat(chunks, axis);
  return Values{b.take_along_axis(top[0], top_indices, axis), top_indices};
}

}  // namespace tensorferry
