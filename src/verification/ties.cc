#include "verification/ties.h"

#include <algorithm>
#include <cmath>
#include <map>

#include "ops/indexing.h"
#include "ops/layers.h"
#include "ops/quantize.h"
#include "support/strided.h"
#include "verification/distance.h"
#include "verification/io_mapping.h"

namespace tensorferry {
namespace {

constexpr int64_t kMaxRetainedBytes = int64_t{1} << 30;
constexpr size_t kMaxCandidates = 8;
// The factor by which a channel may exceed the limit for the whole tensor.
constexpr double kChannelLimitFactor = 10;

Tensor to_float32(const Tensor& x) { return x.materialize().cast(DType::f32); }

// Returns the candidate whose elements are all within `limit` of `x` in some layout, in the layout of `x`, or else `x`.
Tensor find_matching_tensor(const Tensor& x, const Tensors& candidates, double limit) {
  const double absolute_limit = limit * compute_magnitude(x);
  const auto is_near = [&](float a, float b) {
    return a == b || std::abs(a - b) <= std::max(absolute_limit, limit * std::min(std::abs(a), std::abs(b)));
  };
  for (const Ints& permutation : get_layout_permutations(x.rank())) {
    const Tensor permuted = transpose_if_needed(to_float32(x), permutation);
    for (const Tensor& candidate : candidates) {
      if (std::equal(permuted.data<float>(), permuted.data<float>() + x.size(), candidate.data<float>(), is_near) &&
          compute_distance(permuted, candidate.reshape(permuted.dims()), Arithmetic::kLowPrecision).value <=
              kChannelLimitFactor * limit)
        return transpose_if_needed(candidate.reshape(permuted.dims()), invert_permutation(permutation)).cast(x.dtype());
    }
  }
  return x;
}

// Finds float32 tensors by their size and L1 norm, which do not depend on the layout.
using NormIndex = std::unordered_map<int64_t, std::multimap<double, Tensor>>;

double compute_norm(const Tensor& x) {
  double norm = 0;
  for (const float element : std::span(x.data<float>(), x.size()))
    norm += std::isfinite(element) ? std::abs(element) : 0;
  return norm;
}

// The nearest first.
Tensors find_nearest(const NormIndex& index, const Tensor& x) {
  const auto found = index.find(x.size());
  if (found == index.end()) return {};
  const double norm = compute_norm(x);
  auto above = found->second.lower_bound(norm);
  auto below = std::reverse_iterator(above);
  Tensors nearest;
  while (nearest.size() < std::min(kMaxCandidates, found->second.size())) {
    const bool takes_above =
        below == found->second.rend() || (above != found->second.end() && above->first - norm <= norm - below->first);
    nearest.push_back(takes_above ? (above++)->second : (below++)->second);
  }
  return nearest;
}

}  // namespace

Observer make_layer_synchronizer(const Run& reference, double limit, const Progress& progress) {
  NormIndex index;
  int64_t retained_bytes = 0;
  const auto add_to_index = [&](const Tensor& x) {
    retained_bytes += x.byte_size() + static_cast<int64_t>(sizeof(Tensor));
    if (retained_bytes > kMaxRetainedBytes) {
      fail<EvaluationLimitError>(
          kLimitExceeded, "the source is numerically unstable, and a layer-by-layer comparison needs more than {} MiB",
          kMaxRetainedBytes >> 20);
    }
    index[x.size()].emplace(compute_norm(x), x);
  };
  reference.compute_outputs("Comparing layer by layer", progress, [&](const Node& node, Tensors& results) {
    for (const Tensor& x : results) {
      if (is_float(x.dtype()) && !node.as<Scatter>()) add_to_index(to_float32(x));
    }
    // The other model may implement it as a loop, with a value for each time step.
    for (int64_t step = 0; node.as<Recurrent>() && step < results[0].dim(0); ++step)
      add_to_index(to_float32(gather_tensor(results[0], 0, {step})));
  });
  return [index = std::move(index), limit](const Node& node, Tensors& results) {
    for (Tensor& x : results) {
      if (is_float(x.dtype()) && !node.as<Scatter>())
        x = find_matching_tensor(x, find_nearest(index, to_float32(x)), limit);
    }
  };
}

Observer make_tie_synchronizer(const Run& converted, const Values& values, double limit, const Progress& progress) {
  std::unordered_set<const Value*> kept(values.begin(), values.end());
  for (const Node* node : converted.graph.body().collect_nodes_recursively()) {
    if (node->as<Quantize>()) kept.insert(node->operand(0));
  }
  std::unordered_map<int64_t, Tensors> by_size;
  converted.compute_outputs("Looking for near ties", progress, [&](const Node& node, Tensors& results) {
    for (size_t i = 0; i < results.size(); ++i) {
      if (kept.contains(node.results[i])) by_size[results[i].size()].push_back(to_float32(results[i]));
    }
  });
  return [by_size = std::move(by_size), limit](const Node& /*node*/, Tensors& results) {
    for (Tensor& x : results) {
      const auto found = by_size.find(x.size());
      if (found != by_size.end() && is_float(x.dtype())) x = find_matching_tensor(x, found->second, limit);
    }
  };
}

}  // namespace tensorferry
