// TensorRT's EfficientNMS and BatchedNMS plugins, as NVIDIA documents them.
#pragma once

#include "ir/op.h"

namespace tensorferry {

// boxes[batch, n, 1, 4], scores[batch, n, classes]. Returns the top m = max_output_boxes detections per image, padded:
// counts[batch, 1], boxes[batch, m, 4], scores[batch, m] and classes[batch, m].
struct NmsPlugin {
  static constexpr std::string_view kName = "nms_plugin";
  enum Kind {
    kEfficient,  // the thresholds are inclusive; the classes are int32
    kBatched,    // the classes are floats, and -1 in the padding
  };
  // EfficientNMS considers only this many top scores per image.
  static constexpr int64_t kEfficientCandidates = 5000;
  static constexpr int64_t kMaxBatchedCandidates = 4096;

  Kind kind = kEfficient;
  float iou_threshold = 0;
  float score_threshold = 0;
  int64_t max_output_boxes = 0;
  int64_t max_candidates = kEfficientCandidates;  // per image for kEfficient, per class for kBatched

  void visit_attributes(AttributeVisitor& f) {
    f("kind", kind, "efficient batched")("iou_threshold", iou_threshold)("score_threshold", score_threshold)(
        "max_output_boxes", max_output_boxes)("max_candidates", max_candidates);
  }
  ValueInfos infer_types(const InferContext& c) const;
  Tensors evaluate(const EvalContext& c) const;
};

}  // namespace tensorferry
