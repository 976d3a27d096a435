// Importers for non-maximum suppression (NMS). The op versions differ only in which thresholds are operands.
#include <algorithm>

#include "decompositions/detection.h"
#include "frontends/tensorflow/node.h"
#include "support/error.h"

namespace tensorferry::tf {
namespace {

// Returns the IoU of each box with the box at `selected_index`.
Value* emit_iou(Value* boxes, Value* selected_index, Builder& b) {
  const Values corners = b.split(boxes, 1, {2, 2});
  Value* low = b.min(corners[0], corners[1]);
  Value* high = b.max(corners[0], corners[1]);
  const auto emit_area = [&](Value* from, Value* to) {
    return b.reduce(Reduce::kProduct, b.clamp(b.sub(to, from), 0, INFINITY), {1}, false);
  };
  Value* areas = emit_area(low, high);
  Value* intersection =
      emit_area(b.max(low, b.gather(low, selected_index)), b.min(high, b.gather(high, selected_index)));
  return b.select(b.less(0, intersection),
                  b.div(intersection, b.sub(b.add(areas, b.gather(areas, selected_index)), intersection)), 0);
}

// NMS as a loop, for non-constant thresholds and for Soft-NMS, which decays the scores of overlapping boxes. Each
// iteration selects the highest-scoring remaining box. Returns the selected indices and scores.
Values emit_nms_loop(N n, Builder& b) {
  const auto get_threshold = [&](size_t i, double fallback) {
    return i < n.inputs.size() ? n.inputs[i] : b.scalar(n[1]->dtype, fallback);
  };
  Value* score_threshold = get_threshold(4, -INFINITY);
  Value* sigma = get_threshold(5, 0);
  // A sentinel box keeps the input of TopK non-empty.
  Value* boxes = b.pad(n[0], {0}, {0}, {1});
  const auto make_zeros = [&](DType dtype) { return b.apply(Broadcast{}, {b.scalar(dtype, 0), b.flatten(n[2])}); };
  const Values initial_values{b.pad(n[1], {0}, {0}, {1}, -INFINITY), make_zeros(DType::i32), make_zeros(n[1]->dtype),
                              b.ints({0})};
  const Values final_values =
      b.loop(n[2], b.scalar(DType::boolean, 1), initial_values, [&](Builder& body, const Values& state) -> Values {
        // Soft-NMS increases negative scores, but TensorFlow still selects those boxes in their original order.
        const bool is_soft = sigma->get_splat_value() != 0;
        Values best = body.apply_all(
            TopK{0}, {is_soft ? body.min(state[1], initial_values[0]) : state[1], body.materialize_dim(1)});
        if (is_soft) best[0] = body.gather(state[1], best[1]);
        Value* found = body.less(score_threshold, best[0]);
        Value* iou = emit_iou(boxes, best[1], body);
        Value* decayed_scores =
            body.mul(state[1], body.unary(Unary::kExp, body.mul(body.mul(iou, iou), body.div(-0.5, sigma))));
        Value* scores =
            body.select(body.less(0, sigma), decayed_scores, body.select(body.less(n[3], iou), -INFINITY, state[1]));
        Value* is_candidate = body.logical_and(body.less(score_threshold, state[1]),
                                               body.negate(body.equal(body.iota(boxes->dim(0), {boxes}), best[1])));
        return {found, body.select(is_candidate, scores, -INFINITY), body.write_rows(state[2], state[4], best[1]),
                body.write_rows(state[3], state[4], best[0]), body.add(state[4], body.cast(found, DType::i32))};
      });
  const auto slice_selected = [&](Value* values) {
    return b.apply(Slice{{0}, {1}}, {values, b.ints({0}), final_values[3]});
  };
  Value* indices = slice_selected(final_values[1]);
  return {indices, b.reshape(slice_selected(final_values[2]), indices->shape, {indices})};
}

Values emit_nms(N n, Builder& b) {
  const Values thresholds = drop_front(n.inputs, 3);
  const bool is_static_hard_nms =
      std::ranges::all_of(thresholds, [](const Value* value) { return value->get_splat_value().has_value(); }) &&
      (thresholds.size() < 3 || thresholds[2]->get_splat_value() == 0);
  if (!is_static_hard_nms) return emit_nms_loop(n, b);
  NmsThresholds attributes{n.get_float_attribute("iou_threshold", 0.5)};
  if (!thresholds.empty()) attributes.iou_threshold = static_cast<float>(get_constant_scalar(n[3], "iou_threshold"));
  if (thresholds.size() > 1)
    attributes.score_threshold = static_cast<float>(get_constant_scalar(n[4], "score_threshold"));
  Value* indices = b.apply_all(Nms{attributes}, {b.expand_rank(n[0], 3), b.expand_rank(n[1], 3), n[2]})[2];
  return {indices, b.gather(n[1], indices)};
}

Results import_nms(N n, Builder& b) {
  Values results = emit_nms(n, b);
  Value* count = b.materialize_axis_dim(results[0], 0);
  if (n.op() != "NonMaxSuppressionV5") results.pop_back();
  for (Value*& result : results) {
    if (!n.get_bool_attribute("pad_to_max_output_size")) break;
    result = b.apply(Pad{{0}}, {result, b.ints({0}), b.flatten(b.sub(n[2], count)), b.scalar(result->dtype, 0)});
  }
  return concat_vectors(results, {count});
}

Results import_combined_nms(N n, Builder& b) {
  const int64_t max_per_class = n.get_constant_int(2, "max_output_size_per_class");
  int64_t max_total = n.get_constant_int(3, "max_total_size");
  if (n.get_bool_attribute("pad_per_class"))
    max_total = std::min(max_total, checked_mul(max_per_class, n[1]->dim(2).value()));
  const NmsThresholds thresholds{static_cast<float>(get_constant_scalar(n[4], "iou_threshold")),
                                 static_cast<float>(get_constant_scalar(n[5], "score_threshold"))};
  const Detections best = build_combined_nms(b, n[0], n[1], thresholds, max_per_class, max_total);
  return Values{n.get_bool_attribute("clip_boxes", true) ? b.clamp(best.boxes, 0, 1) : best.boxes, best.scores,
                b.cast(best.classes, DType::f32), best.counts};
}

}  // namespace

Importers get_nms_importers() {
  return {
      {"NonMaxSuppression", import_nms},   {"NonMaxSuppressionV2", import_nms},
      {"NonMaxSuppressionV3", import_nms}, {"NonMaxSuppressionV4", import_nms},
      {"NonMaxSuppressionV5", import_nms}, {"CombinedNonMaxSuppression", import_combined_nms},
  };
}

}  // namespace tensorferry::tf
