// Greedy non-maximum suppression (NMS) of boxes[batch, n, 4] by scores[batch, classes, n], per image and class.
// A box is two opposite corners. Ties go to the lower index.
#pragma once

#include <cmath>

#include "ir/op.h"

namespace tensorferry {

struct NmsThresholds {
  float iou_threshold = 0;            // a box is suppressed if its IoU with a selected box exceeds this
  float score_threshold = -INFINITY;  // only higher scores are candidates

  bool operator==(const NmsThresholds&) const = default;
  void visit_attributes(AttributeVisitor& f) { f("iou_threshold", iou_threshold)("score_threshold", score_threshold); }
};

// boxes, scores, max_output_boxes per class. Returns int32 vectors of the selected batch, class and box indices.
struct Nms {
  static constexpr std::string_view kName = "nms";
  static constexpr OpTraits kTraits{.is_ranking = true};
  NmsThresholds thresholds;

  void visit_attributes(AttributeVisitor& f) { thresholds.visit_attributes(f); }
  ValueInfos infer_types(const InferContext& c) const;
  Tensors evaluate(const EvalContext& c) const;
};

// boxes, scores. Returns indices[batch, classes, max_output_boxes], padded with 0, and counts[batch, classes].
struct PaddedNms {
  static constexpr std::string_view kName = "padded_nms";
  static constexpr OpTraits kTraits{.is_ranking = true};
  NmsThresholds thresholds;
  int64_t max_output_boxes = 0;
  bool has_distinct_scores = false;  // no two scores above the threshold are equal

  void visit_attributes(AttributeVisitor& f) {
    thresholds.visit_attributes(f("max_output_boxes", max_output_boxes)("distinct_scores", has_distinct_scores));
  }
  ValueInfos infer_types(const InferContext& c) const;
  Tensors evaluate(const EvalContext& c) const;
};

}  // namespace tensorferry
