// The NMS plugins return boxes, where the graph expects their indices. Recovering the indices leaves the rest of the
// model and its outputs unchanged.
#include "ops/nms_plugin.h"

#include <algorithm>

#include "backends/common/lowerings.h"
#include "backends/tensorrt/passes.h"
#include "backends/tensorrt/versions.h"
#include "support/error.h"

namespace tensorferry::tensorrt {
namespace {

// Says how the NMS plugin differs from the source, or that none is used.
constexpr DiagnosticCode kNmsPlugin{"nms-plugin"};

// One plugin ignores flipped corners and the other reorders them, so they are sorted first.
Value* sort_corners(Value* boxes, Builder& b) {
  const Values corners = b.split(boxes, 2, {2, 2});
  return b.concat({b.min(corners[0], corners[1]), b.max(corners[0], corners[1])}, 2);
}

// Both plugins pad their results with the score 0, so the score threshold must be at least 0.
NmsPlugin configure_plugin(Match<PaddedNms> nms, int version) {
  const Dim& count = nms[1]->shape[2];
  const float score = std::max(nms->thresholds.score_threshold, 0.F);
  if (version >= kV8) {
    const auto make_inclusive = [](float limit) { return std::max(std::nextafter(limit, INFINITY), 0x1p-126F); };
    return {NmsPlugin::kEfficient, make_inclusive(nms->thresholds.iou_threshold), make_inclusive(score),
            nms->max_output_boxes};
  }
  require(nms[1]->is_static(), kStaticShapeRequired,
          "BatchedNMS_TRT needs static shapes; give them with <option:input=NAME=SHAPE>");
  const int64_t candidates = std::min(count.value(), NmsPlugin::kMaxBatchedCandidates);
  return {NmsPlugin::kBatched, nms->thresholds.iou_threshold, score, std::min(nms->max_output_boxes, candidates),
          candidates};
}

// The index of the candidate that matches each detection, as [batch, max_output_boxes].
Value* recover_indices(const Values& detections, Value* labels, Value* boxes, Value* scores, Builder& b) {
  Value* class_scores = b.gather_nd(scores, b.unsqueeze(labels, {2}), 1);
  Value* distance = b.unary(Unary::kAbs, b.sub(class_scores, b.unsqueeze(detections[2], {2})));
  for (const int64_t i : iota(4)) {
    Value* difference = b.sub(b.unsqueeze(b.select_index(boxes, 2, i), {1}), b.slice(detections[1], 2, i, i + 1));
    distance = b.add(distance, b.unary(Unary::kAbs, difference));
  }
  // A NaN box must not be selected.
  Value* similarity = b.select(b.less(distance, INFINITY), b.negate(distance), -INFINITY);
  return b.squeeze(b.apply_all(TopK{2}, {similarity, b.materialize_dim(1)})[1], {2});
}

Values build_plugin_call(Match<PaddedNms> nms, const NmsPlugin& plugin, Builder& b) {
  Value* boxes = sort_corners(b.cast(nms[0], DType::f32), b);
  Value* scores = b.cast(nms[1], DType::f32);
  const Values detections = b.apply_all(plugin, {b.unsqueeze(boxes, {2}), b.transpose(scores, {0, 2, 1})});
  Value* labels = b.max(b.cast(detections[3], DType::i32), 0);
  Value* indices = recover_indices(detections, labels, boxes, scores, b);

  // num_detections is unreliable: with a low threshold, EfficientNMS_TRT counts rows that it has discarded.
  Value* is_valid = b.unsqueeze(b.less(0, detections[2]), {1});
  Value* is_in_class = b.logical_and(
      is_valid, b.equal(b.unsqueeze(labels, {1}), b.reshape_to_axis(b.iota(scores->shape[1], {scores}), 1, 3)));
  Value* counts = b.reduce(Reduce::kSum, b.cast(is_in_class, DType::i32), {2});
  // The rows are sorted by score, so each class selects its rows in order.
  Value* ranks = b.cast(b.sub(plugin.max_output_boxes, b.iota(plugin.max_output_boxes)), DType::f32);
  Value* rows = b.apply_all(TopK{2}, {b.select(is_in_class, ranks, 0), b.materialize_dim(plugin.max_output_boxes)})[1];
  Value* class_indices =
      b.select(b.less(b.iota(plugin.max_output_boxes), counts), b.gather_nd(indices, b.unsqueeze(rows, {3}), 1), 0);
  return {b.pad(class_indices, {2}, {0}, {nms->max_output_boxes - plugin.max_output_boxes}), b.squeeze(counts, {2})};
}

std::string describe_differences(Match<PaddedNms> nms, const NmsPlugin& plugin) {
  const bool is_efficient = plugin.kind == NmsPlugin::kEfficient;
  std::string text = fmt::format(
      "NMS uses the plugin {}, which differs from the source: it considers only {}; equal scores come in any "
      "order",
      is_efficient ? "EfficientNMS_TRT" : "BatchedNMS_TRT",
      is_efficient ? "an image's best 5000 scores (2000 on Jetson Nano, TX1 and TX2)"
                   : fmt::format("the best {} scores of each class", plugin.max_candidates));
  if (nms[1]->shape[1] != 1)
    text += fmt::format("; it keeps {} boxes in all, not of each class", plugin.max_output_boxes);
  return nms->thresholds.score_threshold < 0 ? text + "; only scores above 0 count" : text;
}

}  // namespace

void use_nms_plugin(Graph& graph, int version, PassContext& context) {
  Diagnostics& notes = context.report.notes;
  if (version >= kV8_5) apply_patterns(graph, {PATTERN(lower_nms_to_padded_nms)}, context);
  bool is_used = false;
  for (Node* node : graph.body().collect_nodes_recursively()) {
    const Match<PaddedNms> nms(node);
    if (!nms || !node->parent() || nms->max_output_boxes == 0) continue;
    const NmsPlugin plugin = configure_plugin(nms, version);
    notes.add(kNmsPlugin, describe_differences(nms, plugin), node->source);
    Builder b(graph, node);
    context.replace_node(graph, *node, build_plugin_call(nms, plugin, b));
    is_used = true;
  }
  if (!is_used)
    notes.add(kNmsPlugin, "the model has no NMS with a static max_output_boxes, so <option:nms=plugin> has no effect");
}

}  // namespace tensorferry::tensorrt
