// Interval analysis: bounds on the elements of each tensor, for every input that the model accepts.
#pragma once

#include <cmath>
#include <unordered_map>

#include "ir/graph.h"

namespace tensorferry {

// A closed interval. It says nothing about NaN.
struct ValueRange {
  double low = -INFINITY;
  double high = INFINITY;

  bool operator==(const ValueRange&) const = default;
  bool contains(const ValueRange& other) const { return low <= other.low && other.high <= high; }
};

// A dynamic dimension or iteration count that has no upper bound is assumed to be at most this.
inline constexpr double kMaxDynamicDimension = 0x1p24;

// The interval in which `dtype` represents every integer: [-2^24, 2^24] for float32.
ValueRange get_exact_integer_range(DType dtype);

// Looks only at the nearest producers of `value`, so it takes bounded time and suits rewrite patterns.
ValueRange estimate_value_range(const Value* value);

// The ranges of a whole graph, loops included. A graph input has the range of its type, unless it is used as an index,
// since an index out of bounds is an error. Valid until the graph changes.
class ValueRanges {
 public:
  using Map = std::unordered_map<const Value*, ValueRange>;

  // `assumed_ranges` holds bounds that the caller knows or assumes, for graph inputs and the results of pure ops.
  explicit ValueRanges(const Graph& graph, Map assumed_ranges = {});

  ValueRange get(const Value* value) const;

 private:
  void set_range(const Value* value, ValueRange range);
  void analyze_region(const Region& region);
  void analyze_loop(const Node& loop);

  Map assumed_ranges_;
  mutable Map ranges_;                                   // literals are added on first use
  std::unordered_map<const Value*, int> update_counts_;  // of loop-carried values
};

}  // namespace tensorferry
