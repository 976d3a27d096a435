#pragma once

#include "ops/nms.h"
#include "rewrite/builder.h"

namespace tensorferry {

// Sorted by descending score, and padded with zeros to [batch, max_total].
struct Detections {
  Value* boxes;  // [batch, max_total, 4]
  Value* scores;
  Value* classes;  // int32
  Value* indices;  // int32, into the candidate boxes
  Value* is_valid;
  Value* counts;  // int32[batch]
};

// Runs NMS per class and keeps the highest scores over all classes. Ties go to the lower class index.
// boxes[batch, n, 1 or classes, 4], scores[batch, n, classes].
Detections build_combined_nms(Builder& b, Value* boxes, Value* scores, const NmsThresholds& thresholds,
                              int64_t max_per_class, int64_t max_total);

}  // namespace tensorferry
