#include "decompositions/detection.h"

#include <algorithm>

#include "ops/indexing.h"
#include "support/error.h"

namespace tensorferry {

Detections build_combined_nms(Builder& b, Value* boxes, Value* scores, const NmsThresholds& thresholds,
                              int64_t max_per_class, int64_t max_total) {
  require(boxes->rank() == 4 && scores->rank() == 3, kInvalidOperand,
          "the boxes have rank {} and the scores rank {}; expected 4 and 3", boxes->rank(), scores->rank());
  require(max_per_class >= 1 && max_total >= 1, kInvalidOperand,
          "the maximum number of detections is {} per class and {} in total; both must be positive", max_per_class,
          max_total);
  const Dim batch = scores->dim(0);
  const Dim count = scores->dim(1);
  const int64_t classes = scores->dim(2).value();
  if (count.is_static()) max_per_class = std::clamp<int64_t>(count.value(), 1, max_per_class);
  max_per_class = std::min(max_per_class, max_total);
  const bool share_boxes = boxes->dim(2) == 1;
  scores = b.transpose(scores, {0, 2, 1});
  boxes = b.transpose(boxes, {0, 2, 1, 3});
  const Dim images = share_boxes ? batch : batch * classes;
  const Values selected = b.apply_all(
      PaddedNms{thresholds, max_per_class},
      {b.reshape(boxes, {images, count, 4}), b.reshape(scores, {images, share_boxes ? classes : 1, count})});
  Value* indices = b.reshape(selected[0], {batch, classes, max_per_class});
  Value* is_selected = b.less(b.iota(max_per_class), b.reshape(selected[1], {batch, classes, 1}));

  const int64_t output_count = std::min(max_total, checked_mul(classes, max_per_class));
  const auto flatten_classes = [&](Value* x) { return b.reshape(x, {batch, classes * max_per_class}); };
  const Values top =
      b.apply_all(TopK{1}, {flatten_classes(b.select(is_selected, b.take_along_axis(scores, indices, 2), -INFINITY)),
                            b.materialize_dim(output_count)});
  Value* is_valid = b.less(-INFINITY, top[0]);
  Value* top_classes = b.div(top[1], max_per_class);
  Value* top_indices = b.take_along_axis(flatten_classes(indices), top[1], 1);
  Value* box_rows =
      share_boxes ? top_indices : b.add(b.mul(top_classes, b.materialize_dim(count, {scores})), top_indices);
  Value* top_boxes = b.gather_nd(b.reshape(boxes, {batch, boxes->dim(1) * count, 4}), b.unsqueeze(box_rows, {2}), 1);
  const auto mask_and_pad = [&](Value* x) {
    return b.pad(b.select(x->rank() == 3 ? b.unsqueeze(is_valid, {2}) : is_valid, x, 0), {1}, {0},
                 {max_total - output_count});
  };
  Value* counts = b.reduce(Reduce::kSum, b.cast(is_valid, DType::i32), {1});
  return {mask_and_pad(top_boxes),           mask_and_pad(top[0]), mask_and_pad(top_classes), mask_and_pad(top_indices),
          b.less(b.iota(max_total), counts), b.flatten(counts)};
}

}  // namespace tensorferry
