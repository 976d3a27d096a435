#include "ops/nms.h"

#include <algorithm>

#include "support/error.h"
#include "support/strided.h"

namespace tensorferry {
namespace {

struct Box {
  explicit Box(const float* corners) {
    std::tie(top, bottom) = std::minmax(corners[0], corners[2]);
    std::tie(left, right) = std::minmax(corners[1], corners[3]);
  }
  float compute_area() const { return (bottom - top) * (right - left); }
  float compute_iou(const Box& other) const {
    const float height = std::max(std::min(bottom, other.bottom) - std::max(top, other.top), 0.F);
    const float width = std::max(std::min(right, other.right) - std::max(left, other.left), 0.F);
    const float intersection = height * width;
    return intersection > 0 ? intersection / (compute_area() + other.compute_area() - intersection) : 0;
  }
  float top = 0, left = 0, bottom = 0, right = 0;
};

Ints run_nms(const float* boxes, const float* scores, int64_t count, const NmsThresholds& thresholds,
             int64_t max_output_boxes) {
  Ints candidates;
  for (int64_t i = 0; i < count; ++i) {
    if (scores[i] > thresholds.score_threshold) candidates.push_back(i);
  }
  const auto has_lower_priority = [&](int64_t i, int64_t j) {
    return scores[i] < scores[j] || (scores[i] == scores[j] && i > j);
  };
  std::ranges::make_heap(candidates, has_lower_priority);
  Ints selected;
  std::vector<Box> selected_boxes;
  for (; !candidates.empty() && std::ssize(selected) < max_output_boxes; candidates.pop_back()) {
    std::ranges::pop_heap(candidates, has_lower_priority);
    const Box box(boxes + 4 * candidates.back());
    if (std::ranges::any_of(selected_boxes,
                            [&](const Box& other) { return box.compute_iou(other) > thresholds.iou_threshold; }))
      continue;
    selected_boxes.push_back(box);
    selected.push_back(candidates.back());
  }
  return selected;
}

// Returns the selected box indices for each image and class.
std::vector<Ints> run_batched_nms(const EvalContext& c, const NmsThresholds& thresholds, int64_t max_output_boxes) {
  const Tensor boxes = c[0].cast(DType::f32);
  const Tensor scores = c[1].cast(DType::f32);
  const int64_t classes = scores.dim(1);
  const int64_t count = scores.dim(2);
  std::vector<Ints> selected(scores.dim(0) * classes);
  parallel_for(std::ssize(selected), 50 * count, [&](int64_t begin, int64_t end) {
    for (int64_t i = begin; i < end; ++i) {
      selected[i] = run_nms(boxes.data<float>() + i / classes * count * 4, scores.data<float>() + i * count, count,
                            thresholds, max_output_boxes);
    }
  });
  return selected;
}

void check_nms_operands(const InferContext& c) {
  for (const int64_t operand : {0, 1}) {
    c.expect_floats(operand);
    c.expect_rank(operand, 3);
  }
  if (is_provably_unequal(c[0].shape[0], c[1].shape[0]) || is_provably_unequal(c[0].shape[1], c[1].shape[2]) ||
      is_provably_unequal(c[0].shape[2], 4)) {
    fail(kInvalidOperand, "the boxes are {} and the scores are {}; expected [batch, n, 4] and [batch, classes, n]",
         format_type(c[0]), format_type(c[1]));
  }
}

}  // namespace

ValueInfos Nms::infer_types(const InferContext& c) const {
  check_nms_operands(c);
  const Dim max_output_boxes = c.get_elements(2, 1)[0];
  const Dim max_per_class = is_provably_at_least(max_output_boxes, 2'147'483'647)
                                ? c[1].shape[2]
                                : min(max(max_output_boxes, 0), c[1].shape[2]);
  return ValueInfos(3, {DType::i32, {c.make_data_dependent_dim(0, c[1].shape[0] * c[1].shape[1] * max_per_class)}});
}

Tensors Nms::evaluate(const EvalContext& c) const {
  Ints batch_indices;
  Ints classes;
  Ints box_indices;
  int64_t group = 0;
  for (const Ints& selected : run_batched_nms(c, thresholds, c[2].to_int())) {
    box_indices.insert(box_indices.end(), selected.begin(), selected.end());
    batch_indices.resize(box_indices.size(), group / c[1].dim(1));
    classes.resize(box_indices.size(), group++ % c[1].dim(1));
  }
  return {Tensor::from_ints(batch_indices), Tensor::from_ints(classes), Tensor::from_ints(box_indices)};
}

ValueInfos PaddedNms::infer_types(const InferContext& c) const {
  check_nms_operands(c);
  require(max_output_boxes >= 0, kInvalidAttribute, "the maximum number of output boxes is {}; expected at least 0",
          max_output_boxes);
  return {{DType::i32, {c[1].shape[0], c[1].shape[1], max_output_boxes}}, {DType::i32, slice_vector(c[1].shape, 0, 2)}};
}

Tensors PaddedNms::evaluate(const EvalContext& c) const {
  Tensor box_indices = Tensor::make_splat(DType::i32, c.get_result_dims(), 0);
  Ints counts;
  for (const Ints& selected : run_batched_nms(c, thresholds, max_output_boxes)) {
    std::ranges::copy(selected, box_indices.mutable_data<int32_t>() + std::ssize(counts) * max_output_boxes);
    counts.push_back(std::ssize(selected));
  }
  return {box_indices, Tensor::from_ints(counts).reshape(c.get_result_dims(1))};
}

}  // namespace tensorferry
