// A compact record of a run: a sketch of every value, from which the distance between any two values can be estimated.
// Values of two graphs are matched by sketch alone, so names and structure may differ.
#pragma once

#include <array>

#include "verification/model_under_test.h"

namespace tensorferry {

// A count sketch: each element is added to one bucket with a random sign, which keeps Euclidean distances.
struct Sketch {
  static constexpr int64_t kBuckets = 64;

  explicit Sketch(const Tensor& x);

  // The L2 norm of the difference, divided by `norm`.
  double compute_relative_distance(const Sketch& other) const;

  int64_t size = 0;
  double norm = 0;
  double centered_norm_ratio = 0;  // the norm after subtracting the mean, divided by the norm
  std::array<double, kBuckets> buckets{};
};

class Trace {
 public:
  enum Layouts { kOwnLayout, kAllLayouts };
  // The sketches of a value in one loop iteration, one per layout. Empty for a degenerate value.
  using Snapshot = std::vector<Sketch>;
  using Snapshots = std::span<const Snapshot>;
  static constexpr size_t kTracedIterationCount = 3;

  Trace(const Run& run, Layouts layouts, const Progress& progress, const Observer& perturb = {});

  // The snapshots of the first iterations and of the last one, at most `max_count`.
  Snapshots get_snapshots(const Value* value, size_t max_count = SIZE_MAX) const;

  const Run& run;
  Values values;  // in the order in which they were first computed
  Tensors outputs;

 private:
  std::unordered_map<const Value*, std::vector<Snapshot>> snapshots_;
};

// The value of the other run that is nearest to a source value.
struct ValueMatch {
  Value* value = nullptr;
  double error = INFINITY;
  double norm_ratio = 1;  // its norm divided by the source value's
  double centered_norm_ratio = 0;

  // Unrelated values, and permutations of the same elements, exceed this error.
  bool is_similar() const { return error < centered_norm_ratio / 2; }
};

// Nearest-neighbor search over values of a trace.
class NearestValueIndex {
 public:
  NearestValueIndex(const Trace& trace, const Values& values);

  // For a value in a loop, returns the match of the iteration with the largest error.
  ValueMatch find_nearest(Trace::Snapshots snapshots) const;
  // The values within `limit` of any of `snapshots`.
  Values find_within(Trace::Snapshots snapshots, double limit) const;

 private:
  // Calls `callback` for each value that is nearer than `limit`, which `callback` may lower.
  void search(const Trace::Snapshot& snapshot, const double& limit,
              const std::function<void(ValueMatch)>& callback) const;

  struct Entry {
    Value* value;
    const Sketch* sketch;
    double get_norm() const { return sketch->norm; }
  };
  std::unordered_map<int64_t, std::vector<Entry>> by_size_;  // by ascending norm
};

}  // namespace tensorferry
