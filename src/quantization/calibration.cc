#include "quantization/calibration.h"

#include <omp.h>

#include <algorithm>
#include <cstring>
#include <mutex>

#include "ops/slicing.h"
#include "support/error.h"
#include "support/strided.h"
#include "support/target_clones.h"

namespace tensorferry::quantization {
namespace {

constexpr int64_t kNeighborhoodSize = 16;
constexpr int64_t kTotalPatchCount = 2048;
constexpr int64_t kMinPatchesPerSample = 8;
// The patches of this many samples are accumulated in one GEMM.
constexpr int64_t kSamplesPerBatch = 8;

using Patches = std::unordered_map<const Node*, Tensor>;

// For channels-last tensors, a neighborhood is a run of rows.
TENSORFERRY_WIDE_VECTORS void add_rows(const float* rows, int64_t count, int64_t channels, RangeObserver& observer) {
  std::vector<float> lows(channels);
  std::vector<float> highs(channels);
  for (int64_t first = 0; first < count; first += kNeighborhoodSize) {
    std::ranges::fill(lows, 0);
    std::ranges::fill(highs, 0);
    for (int64_t row = first; row < std::min(first + kNeighborhoodSize, count); ++row) {
      const float* in = rows + row * channels;
#pragma omp simd
      for (int64_t c = 0; c < channels; ++c) {
        lows[c] = in[c] < lows[c] ? in[c] : lows[c];
        highs[c] = in[c] > highs[c] ? in[c] : highs[c];
      }
    }
    for (int64_t c = 0; c < channels; ++c) {
      observer.negative[c].add(-lows[c]);
      observer.positive[c].add(highs[c]);
    }
  }
}

// Most neighborhoods lie within the recorded thresholds, so a vector comparison skips them.
TENSORFERRY_WIDE_VECTORS void add_plane(const float* values, int64_t count, DistributionTail& negative,
                                        DistributionTail& positive) {
  using Floats = float __attribute__((vector_size(kNeighborhoodSize / 2 * sizeof(float))));
  using Words = int64_t __attribute__((vector_size(sizeof(Floats))));
  Range known_range{-negative.get_threshold(), positive.get_threshold()};
  for (int64_t first = 0; first < count; first += kNeighborhoodSize) {
    if (first + kNeighborhoodSize <= count) {
      Floats half[2];
      std::memcpy(half, values + first, sizeof(half));
      const auto outside_mask = reinterpret_cast<Words>((half[0] < known_range.low) | (half[0] > known_range.high) |
                                                        (half[1] < known_range.low) | (half[1] > known_range.high));
      if ((outside_mask[0] | outside_mask[1] | outside_mask[2] | outside_mask[3]) == 0) continue;
    }
    Range range;
    for (const float x : std::span(values + first, std::min(kNeighborhoodSize, count - first))) range.extend({x, x});
    negative.add(-range.low);
    positive.add(range.high);
    known_range = {-negative.get_threshold(), positive.get_threshold()};
  }
}

void require_finite(const Tensor& x, const Graph& graph, const Value* value) {
  const auto input = std::ranges::find(graph.inputs(), value);
  if (input == graph.inputs().end()) return;
  if (std::all_of(x.data<float>(), x.data<float>() + x.size(), [](float element) { return std::isfinite(element); }))
    return;
  fail(kInvalidSamples, "the data for {} holds NaN or infinity", graph.input_names[input - graph.inputs().begin()]);
}

void accumulate_moments(const std::vector<Patches>& patches_by_sample, SharedWeights& weight_set) {
  for (int64_t first = 0; first < std::ssize(patches_by_sample); first += kSamplesPerBatch) {
    Tensors batch;
    for (int64_t i = first; i < std::min(first + kSamplesPerBatch, std::ssize(patches_by_sample)); ++i) {
      for (const Node* weighted_op : weight_set.ops) batch.push_back(patches_by_sample[i].at(weighted_op));
    }
    weight_set.accumulate_moments(run_op(Concat{1}, batch)[0]);
  }
}

}  // namespace

void DistributionTail::insert(float magnitude) {
  // An infinite value is a mask, and saturating it is harmless.
  if (std::isinf(magnitude)) return;
  peaks.insert(std::ranges::upper_bound(peaks, magnitude, std::greater<>()), magnitude);
  if (peaks.size() > kLength) peaks.pop_back();
}

void RangeObserver::add(const Tensor& x, std::optional<int64_t> axis) {
  const AxisSplit split = axis ? AxisSplit(x.dims(), *axis) : AxisSplit({1, x.size()}, 0);
  negative.resize(split.length);
  positive.resize(split.length);
  count += static_cast<double>(x.size());
  if (split.inner == 1) return add_rows(x.data<float>(), split.outer, split.length, *this);
  for (int64_t plane = 0; plane < split.outer * split.length; ++plane) {
    const int64_t c = plane % split.length;
    add_plane(x.data<float>() + plane * split.inner, split.inner, negative[c], positive[c]);
  }
}

Range RangeObserver::get_range() const {
  Range range;
  for (size_t c = 0; c < positive.size(); ++c) range.extend({-negative[c].get_max(), positive[c].get_max()});
  return range;
}

void RangeObserver::rescale(const std::vector<float>& factors) {
  for (size_t c = 0; c < positive.size(); ++c) {
    for (DistributionTail* tail : {&negative[c], &positive[c]}) {
      for (float& peak : tail->peaks) peak *= factors[c];
    }
  }
}

void evaluate_sample(const Graph& graph, Tensors sample, const std::function<void(const Value*, Tensor&)>& visit) {
  const auto visit_all = [&](const Values& values, Tensors& tensors) {
    for (size_t i = 0; i < values.size(); ++i) {
      if (values[i]->dtype == DType::f32) visit(values[i], tensors[i]);
    }
  };
  for (size_t i = 0; i < sample.size(); ++i) sample[i] = sample[i].cast(graph.inputs()[i]->dtype);
  visit_all(graph.inputs(), sample);
  evaluate(graph, sample, [&](const Node& node, Tensors& results) { visit_all(node.results, results); });
}

RangeObservers calibrate(const Graph& graph, const PrecisionPlan& plan, const Values& observed_values,
                         std::vector<SharedWeights>& weight_sets, const Samples& samples, const Progress& progress) {
  RangeObservers observers;
  std::unordered_map<const Value*, std::mutex> locks;
  for (const Value* value : observed_values) {
    observers.try_emplace(value);
    locks.try_emplace(value);
  }
  const auto weights_by_op = index_by_op(weight_sets);
  const int64_t max_patch_count = std::max(ceil_div(kTotalPatchCount, samples.size()), kMinPatchesPerSample);

  const auto observe_sample = [&](int64_t index) {
    Patches patches;
    evaluate_sample(graph, samples[index], [&](const Value* value, Tensor& x) {
      x = x.materialize();
      require_finite(x, graph, value);
      if (observers.contains(value)) {
        const std::scoped_lock lock(locks.at(value));
        observers.at(value).add(x, plan.get_channel_axis(value));
      }
      for (const Use& use : value->uses) {
        if (!weights_by_op.contains(use.node)) continue;
        patches[use.node] = weights_by_op.at(use.node)->sample_patches(*use.node, x, max_patch_count, index);
      }
    });
    return patches;
  };

  const int64_t chunk_size = ceil_div(omp_get_max_threads(), kSamplesPerBatch) * kSamplesPerBatch;
  for (int64_t first = 0; first < samples.size(); first += chunk_size) {
    progress("Calibrating", static_cast<double>(first) / static_cast<double>(samples.size()));
    std::vector<Patches> patches_by_sample(std::min(chunk_size, samples.size() - first));
    parallel_for(std::ssize(patches_by_sample), kTaskPerIndex, [&](int64_t begin, int64_t end) {
      for (int64_t i = begin; i < end; ++i) patches_by_sample[i] = observe_sample(first + i);
    });
    parallel_for(std::ssize(weight_sets), kTaskPerIndex, [&](int64_t begin, int64_t end) {
      for (int64_t i = begin; i < end; ++i) accumulate_moments(patches_by_sample, weight_sets[i]);
    });
  }
  return observers;
}

}  // namespace tensorferry::quantization
