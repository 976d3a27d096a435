#include "verification/trace.h"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "ops/shape.h"
#include "verification/distance.h"
#include "verification/io_mapping.h"

namespace tensorferry {
namespace {

// Larger magnitudes are mask values, which would dominate the sketch.
constexpr float kMaxSketchedMagnitude = 1e8;

// SplitMix64.
constexpr uint64_t compute_hash(uint64_t x) {
  x = (x + 1) * 0x9e3779b97f4a7c15;
  x = (x ^ (x >> 30)) * 0xbf58476d1ce4e5b9;
  x = (x ^ (x >> 27)) * 0x94d049bb133111eb;
  return x ^ (x >> 31);
}

// Each half period of signs is followed by its negation, so that the mean cancels in the buckets.
constexpr uint64_t kPeriod = 2048;
constexpr auto kSigns = [] {
  std::array<float, kPeriod + Sketch::kBuckets> signs{};
  for (size_t i = 0; i < signs.size(); ++i)
    signs[i] = (compute_hash(i % (kPeriod / 2)) + i / (kPeriod / 2)) % 2 == 0 ? 1 : -1;
  return signs;
}();

Trace::Snapshot take_snapshot(const Tensor& x, Trace::Layouts layouts) {
  Trace::Snapshot snapshot;
  if (x.dtype() == DType::none || (x.size() < 2 && !is_float(x.dtype())) || !is_non_degenerate(x)) return snapshot;
  for (const Ints& permutation :
       layouts == Trace::kAllLayouts ? get_layout_permutations(x.rank()) : Permutations{iota(x.rank())}) {
    if (snapshot.empty() || !Transpose{permutation}.is_reshape(to_shape(x.dims())))
      snapshot.emplace_back(transpose_if_needed(x, permutation));
  }
  return snapshot;
}

}  // namespace

Sketch::Sketch(const Tensor& x) : size(x.size()) {
  const Tensor floats = x.materialize().cast(DType::f32);
  // Fixed-size blocks and per-lane sums let the compiler vectorize.
  std::array<double, kBuckets> sums{}, lane_squares{};
  std::array<double, 2 * kBuckets> rotated{};
  for (int64_t first = 0; first < size; first += kBuckets) {
    std::array<float, kBuckets> block{};
    std::copy_n(floats.data<float>() + first, std::min(kBuckets, size - first), block.begin());
    for (float& element : block) element = std::abs(element) < kMaxSketchedMagnitude ? element : 1;
    const uint64_t hash = compute_hash(first);
    const float* signs = &kSigns[hash / kBuckets % kPeriod];
    double* destination = &rotated[hash % kBuckets];
    for (int64_t i = 0; i < kBuckets; ++i) {
      sums[i] += block[i];
      lane_squares[i] += static_cast<double>(block[i]) * block[i];
      destination[i] += block[i] * signs[i];
    }
  }
  for (int64_t i = 0; i < kBuckets; ++i) buckets[i] = rotated[i] + rotated[i + kBuckets];
  const double sum = std::reduce(sums.begin(), sums.end());
  const double squares = std::reduce(lane_squares.begin(), lane_squares.end());
  for (const double bucket : buckets) norm += bucket * bucket;
  norm = std::sqrt(norm);
  centered_norm_ratio = size == 1 ? 1 : std::sqrt(std::max(0.0, 1 - sum * sum / static_cast<double>(size) / squares));
}

double Sketch::compute_relative_distance(const Sketch& other) const {
  if (size != other.size) return INFINITY;
  double sum = 0;
  for (size_t i = 0; i < buckets.size(); ++i) sum += (buckets[i] - other.buckets[i]) * (buckets[i] - other.buckets[i]);
  return sum == 0 ? 0 : std::sqrt(sum) / norm;
}

Trace::Trace(const Run& run, Layouts layouts, const Progress& progress, const Observer& perturb) : run(run) {
  std::unordered_map<const Value*, Tensor> last_iterations;
  const auto record_value = [&](Value* value, const Tensor& x) {
    std::vector<Snapshot>& snapshots = snapshots_[value];
    if (snapshots.empty()) values.push_back(value);
    if (snapshots.size() < kTracedIterationCount)
      snapshots.push_back(take_snapshot(x, layouts));
    else
      last_iterations[value] = x;
  };
  for (size_t i = 0; i < run.inputs.size(); ++i) record_value(run.graph.inputs()[i], run.inputs[i]);
  outputs = run.compute_outputs("Comparing layer by layer", progress, [&](const Node& node, Tensors& results) {
    if (perturb) perturb(node, results);
    for (size_t i = 0; i < results.size(); ++i) record_value(node.results[i], results[i]);
  });
  for (const auto& [value, x] : last_iterations) snapshots_[value].push_back(take_snapshot(x, layouts));
}

Trace::Snapshots Trace::get_snapshots(const Value* value, size_t max_count) const {
  const auto found = snapshots_.find(value);
  return found == snapshots_.end() ? Snapshots()
                                   : Snapshots(found->second).first(std::min(max_count, found->second.size()));
}

NearestValueIndex::NearestValueIndex(const Trace& trace, const Values& values) {
  for (Value* value : values) {
    for (const Trace::Snapshot& snapshot : trace.get_snapshots(value)) {
      if (!snapshot.empty()) by_size_[snapshot[0].size].push_back({value, snapshot.data()});
    }
  }
  for (auto& [size, entries] : by_size_) std::ranges::stable_sort(entries, {}, &Entry::get_norm);
}

void NearestValueIndex::search(const Trace::Snapshot& snapshot, const double& limit,
                               const std::function<void(ValueMatch)>& callback) const {
  const auto found = snapshot.empty() ? by_size_.end() : by_size_.find(snapshot[0].size);
  if (found == by_size_.end()) return;
  const std::vector<Entry>& entries = found->second;
  for (const Sketch& sketch : snapshot) {
    // By the triangle inequality, the difference of the norms is a lower bound of the distance.
    const auto visit_entry = [&](const Entry& other) {
      if (std::abs(sketch.norm - other.get_norm()) > limit * sketch.norm) return false;
      if (const double error = sketch.compute_relative_distance(*other.sketch); error < limit)
        callback({other.value, error, other.get_norm() / sketch.norm, sketch.centered_norm_ratio});
      return true;
    };
    auto larger = std::ranges::lower_bound(entries, sketch.norm, {}, &Entry::get_norm);
    auto smaller = std::reverse_iterator(larger);
    while (larger != entries.end() || smaller != entries.rend()) {
      if (larger != entries.end()) larger = visit_entry(*larger) ? larger + 1 : entries.end();
      if (smaller != entries.rend()) smaller = visit_entry(*smaller) ? smaller + 1 : entries.rend();
    }
  }
}

ValueMatch NearestValueIndex::find_nearest(Trace::Snapshots snapshots) const {
  std::optional<ValueMatch> worst;
  for (const Trace::Snapshot& snapshot : snapshots) {
    if (snapshot.empty()) continue;
    ValueMatch best;
    search(snapshot, best.error, [&](ValueMatch nearer) { best = nearer; });
    if (!worst || best.error > worst->error) worst = best;
  }
  return worst.value_or(ValueMatch());
}

Values NearestValueIndex::find_within(Trace::Snapshots snapshots, double limit) const {
  Values near;
  for (const Trace::Snapshot& snapshot : snapshots)
    search(snapshot, limit, [&](const ValueMatch& match) { near.push_back(match.value); });
  return near;
}

}  // namespace tensorferry
