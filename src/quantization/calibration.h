// Calibration: one float pass over the samples that records activation ranges and the input moments of weighted ops.
#pragma once

#include "data/samples.h"
#include "eval/evaluate.h"
#include "quantization/precision_plan.h"
#include "quantization/weight_quantizer.h"
#include "support/parallel.h"
#include "support/progress.h"

namespace tensorferry::quantization {

// The largest magnitudes on one side of a distribution. The optimal 8-bit threshold clips only a few values in 100,000,
// so no histogram is needed.
struct DistributionTail {
  static constexpr size_t kLength = 32;
  std::vector<float> peaks;  // in descending order; at most one for each neighborhood of elements

  float get_max() const { return peaks.empty() ? 0 : peaks.front(); }
  // Magnitudes below the threshold are not recorded.
  float get_threshold() const { return peaks.size() < kLength ? 0 : peaks.back(); }
  void add(float magnitude) {
    if (magnitude > get_threshold()) insert(magnitude);
  }

 private:
  void insert(float magnitude);
};

struct RangeObserver {
  std::vector<DistributionTail> negative, positive;  // for each channel
  double count = 0;

  // The result is independent of the order of calls. `axis` is the channel axis, if there is one.
  void add(const Tensor& x, std::optional<int64_t> axis);
  Range get_range() const;
  void rescale(const std::vector<float>& factors);
};

using RangeObservers = std::unordered_map<const Value*, RangeObserver>;

// Returns an observer for each of `observed_values`, and accumulates the moments of `weight_sets`. The result is
// independent of the thread count.
RangeObservers calibrate(const Graph& graph, const PrecisionPlan& plan, const Values& observed_values,
                         std::vector<SharedWeights>& weight_sets, const Samples& samples, const Progress& progress);

// Calls `visit` with each float32 graph input and node result, which it may modify.
void evaluate_sample(const Graph& graph, Tensors sample, const std::function<void(const Value*, Tensor&)>& visit);

// A `cost` for parallel_for that makes each index a separate task.
inline constexpr int64_t kTaskPerIndex = INT32_MAX;

}  // namespace tensorferry::quantization
