// Synthetic inputs for a graph: valid values for its dynamic dimensions, and seeded random elements.
#pragma once

#include "ir/graph.h"

namespace tensorferry {

struct DynamicDims {
  int64_t batch, height, width;
};
// Odd and unequal dimensions expose most errors, but many models accept only multiples of their stride.
inline constexpr DynamicDims kDefaultDims[]{{2, 75, 89},     {2, 64, 96},   {1, 75, 89},   {1, 64, 96},
                                            {1, 224, 224},   {1, 512, 512}, {1, 4096, 16}, {1, 48000, 1},
                                            {1, 1024, 1024}, {2, 3, 3},     {1, 1, 1}};
// For a model that is too expensive at the sizes above.
inline constexpr DynamicDims kSmallDims[]{{1, 9, 11}, {1, 16, 16}, {1, 32, 32}, {1, 64, 64}};
// Together these give every dynamic dimension an odd value, an even value and 1. Later ones replace rejected ones.
inline constexpr DynamicDims kCoverageDims[]{{1, 32, 64}, {3, 1, 1}, {3, 19, 21}, {2, 8, 6},  {1, 1, 32},
                                             {1, 32, 1},  {1, 1, 1}, {1, 64, 96}, {1, 75, 89}};
inline constexpr DynamicDims kExampleDims[]{{1, 224, 224}, {1, 512, 512}};

// Candidate input shapes that satisfy `known` and the graph's shape constraints, the most likely first. A graph with
// static shapes has one candidate.
std::vector<std::vector<Ints>> get_shape_candidates(const Graph& graph, const std::vector<Shape>& known = {},
                                                    std::span<const DynamicDims> dim_candidates = kDefaultDims);
// For a model that rejects all of those: random shapes from small integers and the graph's own static dimensions.
std::vector<std::vector<Ints>> generate_random_shape_candidates(const Graph& graph, const std::vector<Shape>& known);
// Small shapes, except that each dimension with a small declared range is at its upper end.
std::vector<Ints> get_range_end_shapes(const Graph& graph, const std::vector<Shape>& known);

// Model files do not declare the range of their inputs, so several are tried.
struct ValueRange {
  double low, high;
};
struct InputDistribution {
  enum Pattern { kWaves, kPatches };
  Pattern pattern;
  ValueRange floats;
  // For integer inputs without hints. A small tensor usually holds a size.
  ValueRange small_tensor_integers, large_tensor_integers;
  bool has_compared_values = false;  // integers also take the constants that the graph compares them with
  bool has_integral_floats = false;  // so that floats can be equal, or serve as counts
  uint64_t seed = 0;
};
inline constexpr InputDistribution kDistributions[]{
    {InputDistribution::kWaves, {-1, 1}, {1, 2}, {0, 1}, true},
    {InputDistribution::kPatches, {0, 1}, {0, 1}, {1, 9}},
    {InputDistribution::kPatches, {0, 255}, {16, 31}, {-20, 20}, true},
    {InputDistribution::kPatches, {-128, 128}, {1, 1}, {1, 1}},
    {InputDistribution::kWaves, {-8, 8}, {200, 300}, {0, 255}},
};
// For a cheap model that fails, or has degenerate outputs, on all of those.
inline constexpr InputDistribution kFallbackDistributions[]{
    {InputDistribution::kWaves, {-1, 2}, {0, 3}, {0, 3}, true, true},
    {InputDistribution::kWaves, {1, 4}, {1, 5}, {1, 4}, false, true},
    {InputDistribution::kWaves, {1, 1e4}, {-2, 8}, {-1, 1}, true, false},
    {InputDistribution::kWaves, {0, 1}, {0, 0}, {0, 0}, false, false},
};

// The inputs of `graph` must have static shapes.
Tensors generate_inputs(const Graph& graph, const InputDistribution& distribution);
inline Tensors generate_inputs(const Graph& graph, ValueRange floats) {
  return generate_inputs(graph, {InputDistribution::kWaves, floats, kDistributions[0].small_tensor_integers,
                                 kDistributions[0].large_tensor_integers});
}

// A seeded linear congruential generator, so that inputs are equal on every platform.
class RandomGenerator {
 public:
  explicit RandomGenerator(uint64_t seed = 1) : state_(seed) {}

  double generate_uniform() {
    state_ = state_ * 6364136223846793005 + 1442695040888963407;
    return static_cast<double>(state_ >> 11) * 0x1p-53;
  }
  int64_t generate_index(int64_t count) {
    return static_cast<int64_t>(generate_uniform() * static_cast<double>(count));
  }

 private:
  uint64_t state_;
};

}  // namespace tensorferry
