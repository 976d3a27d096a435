#include "ops/nms_plugin.h"

#include <algorithm>

#include "ops/nms.h"
#include "support/error.h"
#include "support/strided.h"

namespace tensorferry {
namespace {

// Sets all but the top `k` of each group of `length` scores to -inf.
void keep_top_scores(Tensor& scores, int64_t length, int64_t k) {
  for (int64_t first = 0; k < length && first < scores.size(); first += length) {
    float* group = scores.mutable_data<float>() + first;
    Ints sorted_indices = iota(length);
    std::ranges::stable_sort(sorted_indices, std::greater<>(),
                             [&](int64_t i) { return std::isnan(group[i]) ? -INFINITY : group[i]; });
    for (const int64_t i : drop_front(sorted_indices, k)) group[i] = -INFINITY;
  }
}

}  // namespace

ValueInfos NmsPlugin::infer_types(const InferContext& c) const {
  c.expect_floats(0);
  c.expect_same_dtype(0, 1);
  c.expect_rank(0, 4);
  c.expect_rank(1, 3);
  require(max_output_boxes > 0 && max_candidates > 0, kInvalidAttribute,
          "the NMS plugin has {} output boxes and {} candidates; both must be positive", max_output_boxes,
          max_candidates);
  require(c[0].shape[2] == 1, kUnsupportedFeature,
          "the NMS plugin is supported only with boxes that all classes share");
  const Dim& batch = c[1].shape[0];
  return {{DType::i32, {batch, 1}},
          {c[0].dtype, {batch, max_output_boxes, 4}},
          {c[0].dtype, {batch, max_output_boxes}},
          {kind == kEfficient ? DType::i32 : c[0].dtype, {batch, max_output_boxes}}};
}

Tensors NmsPlugin::evaluate(const EvalContext& c) const {
  const int64_t batch_size = c[1].dim(0);
  const int64_t count = c[1].dim(1);
  const int64_t classes = c[1].dim(2);
  const Tensor boxes = c[0].cast(DType::f32).reshape({batch_size, count, 4});
  Tensor scores =
      Tensor::from_doubles(transpose_tensor(c[1], {0, 2, 1}).to_double_vector()).reshape({batch_size, classes, count});
  keep_top_scores(scores, kind == kEfficient ? classes * count : count, max_candidates);
  const auto to_exclusive_threshold = [&](float limit) {
    return kind == kEfficient ? std::nextafter(limit, -INFINITY) : limit;
  };
  const Tensors selected = run_op(Nms{{to_exclusive_threshold(iou_threshold), to_exclusive_threshold(score_threshold)}},
                                  {boxes, scores, Tensor::from_ints({max_output_boxes})});
  const Ints image = selected[0].to_int_vector();
  const Ints label = selected[1].to_int_vector();
  const Ints box_index = selected[2].to_int_vector();
  const auto get_score = [&](int64_t i) {
    return scores.data<float>()[(image[i] * classes + label[i]) * count + box_index[i]];
  };
  Ints sorted_indices = iota(std::ssize(image));
  std::ranges::stable_sort(sorted_indices, std::greater<>(), get_score);

  Tensors results;
  for (const int64_t i : iota(4))
    results.push_back(Tensor::make_splat(DType::f32, c.get_result_dims(i), i == 3 && kind == kBatched ? -1 : 0));
  for (const int64_t i : sorted_indices) {
    float& detection_count = results[0].mutable_data<float>()[image[i]];
    if (static_cast<int64_t>(detection_count) == max_output_boxes) continue;
    const int64_t row = image[i] * max_output_boxes + static_cast<int64_t>(detection_count++);
    std::copy_n(boxes.data<float>() + (image[i] * count + box_index[i]) * 4, 4,
                results[1].mutable_data<float>() + row * 4);
    results[2].mutable_data<float>()[row] = get_score(i);
    results[3].mutable_data<float>()[row] = static_cast<float>(label[i]);
  }
  for (const int64_t i : iota(4)) results[i] = results[i].cast(c.results[i].dtype);
  return results;
}

}  // namespace tensorferry
