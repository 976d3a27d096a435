#include "backends/common/lowerings.h"

namespace tensorferry {
namespace {

// The minimum and maximum coordinates, and the area, of boxes[..., 4].
struct BoxExtents {
  BoxExtents(Value* boxes, Builder& b) {
    const Values corners = b.split(boxes, -1, {1, 1, 1, 1});
    for (const int side : {0, 1}) {
      low[side] = b.squeeze(b.min(corners[side], corners[side + 2]), {-1});
      high[side] = b.squeeze(b.max(corners[side], corners[side + 2]), {-1});
    }
    area = b.mul(b.sub(high[0], low[0]), b.sub(high[1], low[1]));
  }

  // For zero-area boxes the IoU is 0 or NaN, and neither exceeds a threshold.
  Value* compute_iou(const BoxExtents& other, Builder& b) const {
    const auto compute_intersection_length = [&](int side) {
      Value* end = b.min(high[side], other.high[side]);
      return b.clamp(b.sub(end, b.max(low[side], other.low[side])), 0, INFINITY);
    };
    Value* height = compute_intersection_length(0);
    Value* intersection = b.mul(height, compute_intersection_length(1));
    return b.div(intersection, b.sub(b.add(area, other.area), intersection));
  }

  Values low{nullptr, nullptr};
  Values high{nullptr, nullptr};
  Value* area;
};

// Replaces scores at or below `score_threshold` with -inf.
Value* mask_scores_below_threshold(Match<PaddedNms> nms, Builder& b) {
  return b.select(b.less(nms->thresholds.score_threshold, nms[1]), nms[1], -INFINITY);
}

// LiteRT relies on a selected box suppressing itself, so it selects a zero-area box repeatedly. Each such box is
// replaced with a distinct strip near 2^60, which also intersects no other box.
Value* replace_degenerate_boxes(Value* boxes, Builder& b) {
  const Values corners = b.split(boxes, -1, {2, 2});
  const Values sides = b.split(b.sub(corners[1], corners[0]), -1, {1, 1});
  Value* area = b.unary(Unary::kAbs, b.mul(sides[0], sides[1]));
  Value* has_area = b.logical_and(b.less(0x1p-126, area), b.less(area, 0x1p126));
  // The strip index is computed at run time, so that the file needs no constant with one entry per box.
  Value* column = b.apply(CumSum{1}, {b.cast(b.negate(has_area), DType::f32)});
  Value* strips = b.add(b.mul(column, b.constant(Tensor::from_doubles({0, 1, 0, 1}))),
                        b.constant(Tensor::from_doubles({0x1p60, 0, 0x1p61, 1})));
  return b.select(has_area, boxes, strips);
}

}  // namespace

RewriteResult lower_nms_to_padded_nms(Match<Nms> nms, Builder& b) {
  const int64_t max_output_boxes = compute_range(min(nms[2]->get_symbolic_elements()[0], nms[1]->shape[2])).high;
  if (max_output_boxes >= While::kNoLimit) return notify_match_failure("max_output_boxes has no static upper bound");
  // The result is padded with index 0, so there must be at least one box.
  const int64_t pad_count = is_provably_at_least(nms[1]->shape[2], 1) ? 0 : 1;
  const Values selected =
      b.apply_all(PaddedNms{nms->thresholds, std::max<int64_t>(max_output_boxes, 1)},
                  {b.pad(nms[0], {1}, {0}, {pad_count}), b.pad(nms[1], {2}, {0}, {pad_count}, -INFINITY)});
  Value* counts = b.min(b.cast(selected[1], nms[2]->dtype), b.reshape(nms[2], {}));
  const Values coordinates =
      b.nonzero(b.less(b.cast(b.iota(selected[0]->shape[2]), counts->dtype), b.unsqueeze(counts, {2})));
  return Values{coordinates[0], coordinates[1], b.gather_nd(selected[0], b.stack(coordinates, 1))};
}

// Nms returns its rows grouped by image and class, so a prefix sum of the counts gives each group's offset.
RewriteResult lower_padded_nms_to_nms(Match<PaddedNms> nms, Builder& b) {
  const Shape groups = slice_vector(nms[1]->shape, 0, 2);
  const Values rows = b.apply_all(Nms{nms->thresholds}, {nms[0], nms[1], b.materialize_dim(nms->max_output_boxes)});
  Value* group_indices = b.add(b.mul(rows[0], b.materialize_axis_dim(nms[1], 1)), rows[1]);
  Value* ones = b.fill(DType::i32, group_indices->shape, 1, {group_indices});
  Value* zeros = b.fill(DType::i32, {product(groups)}, 0, {nms[1]});
  Value* counts = b.unsqueeze(b.apply(Scatter{Scatter::kAdd}, {zeros, group_indices, ones}), {1});
  Value* slots = b.iota(nms->max_output_boxes);
  Value* sources =
      b.select(b.less(slots, counts), b.add(b.apply(CumSum{}, {counts}), b.sub(b.add(slots, 1), counts)), 0);
  Value* box_indices = b.gather(b.concat({b.ints({0}), rows[2]}, 0), sources);
  return Values{b.reshape(box_indices, nms.result(0)->shape, {nms[1]}), b.reshape(counts, groups, {nms[1]})};
}

// Each iteration selects the highest-scoring remaining box of every class, and suppresses the boxes that overlap it.
RewriteResult lower_padded_nms_to_loop(Match<PaddedNms> nms, Builder& b) {
  Value* boxes = nms[0];
  const BoxExtents extents(b.unsqueeze(boxes, {1}), b);
  Value* candidates = b.iota(boxes->shape[1], {boxes});
  Value* image_offsets =
      b.reshape_to_axis(b.mul(b.iota(boxes->shape[0], {boxes}), b.materialize_axis_dim(boxes, 1)), 0, 3);
  Value* rows = b.reshape(boxes, {boxes->shape[0] * boxes->shape[1], 4});
  const Shape groups = slice_vector(nms[1]->shape, 0, 2);
  Value* scores = mask_scores_below_threshold(nms, b);
  const Values initial_state{scores, b.fill(DType::i32, concat_vectors(groups, {nms->max_output_boxes}), 0, {scores}),
                             b.fill(DType::i32, concat_vectors(groups, {1}), 0, {scores})};
  Value* true_value = b.scalar(DType::boolean, 1);

  const Values final_state =
      b.loop(b.materialize_dim(nms->max_output_boxes), true_value, initial_state,
             [&](Builder& inner, const Values& state) -> Values {
               const Values best = inner.apply_all(TopK{2}, {state[1], inner.materialize_dim(1)});
               Value* is_found = inner.less(-INFINITY, best[0]);
               const BoxExtents selected(inner.gather(rows, inner.add(best[1], image_offsets)), inner);
               Value* overlapped = inner.less(nms->thresholds.iou_threshold, extents.compute_iou(selected, inner));
               Value* suppressed = inner.logical_or(overlapped, inner.equal(candidates, best[1]));
               Value* slot = inner.logical_and(is_found, inner.equal(inner.iota(nms->max_output_boxes), state[0]));
               return {true_value, inner.select(suppressed, -INFINITY, state[1]), inner.select(slot, best[1], state[2]),
                       inner.select(is_found, inner.add(state[3], 1), state[3])};
             });
  return Values{final_state[1], b.squeeze(final_state[2], {2})};
}

// A stable sort, with the rank as the new score, breaks ties as the source does.
RewriteResult split_padded_nms_by_class(Match<PaddedNms> nms, Builder& b) {
  const Shape groups = slice_vector(nms[1]->shape, 0, 2);
  const Dim count = nms[1]->shape[2];
  Value* all_boxes = replace_degenerate_boxes(nms[0], b);
  Value* scores = b.reshape(mask_scores_below_threshold(nms, b), {product(groups), count});

  const auto suppress = [&](Builder& inner, Value* group) -> Values {
    Value* group_scores = product(groups) == 1 ? inner.flatten(scores) : inner.gather(scores, group);
    const Values sorted = inner.apply_all(TopK{0}, {group_scores, inner.materialize_dim(count, {scores})});
    Value* image =
        groups[0] == 1 ? inner.materialize_dim(0) : inner.div(group, inner.materialize_dim(groups[1], {nms[1]}));
    Value* boxes =
        inner.gather(groups[0] == 1 ? inner.squeeze(all_boxes, {0}) : inner.gather(all_boxes, image), sorted[1]);
    Value* keys = inner.apply(CumSum{.reverse = true}, {inner.cast(inner.less(-INFINITY, sorted[0]), DType::f32)});
    const Values selected = inner.apply_all(PaddedNms{{nms->thresholds.iou_threshold, 0}, nms->max_output_boxes, true},
                                            {inner.expand_rank(boxes, 3), inner.expand_rank(keys, 3)});
    Value* box_indices = inner.select(inner.less(inner.iota(nms->max_output_boxes), selected[1]),
                                      inner.gather(sorted[1], inner.squeeze(selected[0], {0})), 0);
    return {box_indices, inner.flatten(selected[1])};
  };
  Value* true_value = b.scalar(DType::boolean, 1);
  const Values empty{b.fill(DType::i32, {product(groups), nms->max_output_boxes}, 0, {nms[1]}),
                     b.fill(DType::i32, {product(groups)}, 0, {nms[1]})};
  const Values results = product(groups) == 1
                             ? suppress(b, b.materialize_dim(0))
                             : b.loop(b.materialize_dim(product(groups), {nms[1]}), true_value, empty,
                                      [&](Builder& inner, const Values& state) -> Values {
                                        const Values group_result = suppress(inner, state[0]);
                                        Value* row = inner.flatten(state[0]);
                                        return {true_value, inner.write_rows(state[1], row, group_result[0]),
                                                inner.write_rows(state[2], row, group_result[1])};
                                      });
  return Values{b.reshape(results[0], nms.result(0)->shape, {nms[1]}), b.reshape(results[1], groups, {nms[1]})};
}

}  // namespace tensorferry
