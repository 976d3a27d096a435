#include "quantization/range_selection.h"

#include <algorithm>

#include "ops/ops.h"

namespace tensorferry::quantization {
namespace {

// Unseen inputs are assumed to exceed each observed peak by this fraction of its distance from the tail's smallest
// peak.
constexpr float kExtrapolationFraction = 0.2;
// A peak represents its neighborhood, and clipping errors are correlated, unlike rounding errors.
constexpr double kPeakWeight = 8;
constexpr int kProbeCount = 1024;
// A function is saturated where it changes by less than this fraction of its range.
constexpr double kSaturationTolerance = 1.0 / 4096;
constexpr size_t kMaxChainLength = 12;
constexpr float kImbalanceRatio = 16;
// With fewer values, a channel's range may be narrow by chance.
constexpr double kMinValuesPerChannel = 16;

using Tails = std::vector<const DistributionTail*>;

float extrapolate_peak(const DistributionTail& tail, float peak) {
  return peak + kExtrapolationFraction * (peak - tail.peaks.back());
}

float get_extrapolated_max(const Tails& tails) {
  float maximum = 0;
  for (const DistributionTail* tail : tails)
    maximum = std::max(maximum, tail->peaks.empty() ? 0 : extrapolate_peak(*tail, tail->get_max()));
  return maximum;
}

// Returns the clipping threshold that minimizes the squared error of `count` values. `get_width` maps a threshold to
// the width of the quantized range.
float find_mse_threshold(const Tails& tails, double count, const std::function<float(float)>& get_width) {
  float min_threshold = 0;
  for (const DistributionTail* tail : tails) min_threshold = std::max(min_threshold, tail->get_threshold());
  std::vector<float> peaks{min_threshold};
  for (const DistributionTail* tail : tails) {
    for (const float peak : tail->peaks) {
      if (extrapolate_peak(*tail, peak) > min_threshold) peaks.push_back(extrapolate_peak(*tail, peak));
    }
  }
  std::ranges::sort(peaks, std::greater<>());
  float best = peaks[0];
  double min_error = INFINITY;
  double sum = 0;
  double square_sum = 0;
  for (size_t clipped = 0; clipped < peaks.size(); ++clipped) {
    const double threshold = peaks[clipped];
    const double scale = get_width(peaks[clipped]) / 255.0;
    const double clipping = square_sum - 2 * threshold * sum + static_cast<double>(clipped) * threshold * threshold;
    const double error = count * scale * scale / 12 + kPeakWeight * clipping;
    if (error < min_error) std::tie(best, min_error) = std::pair(peaks[clipped], error);
    sum += threshold;
    square_sum += threshold * threshold;
  }
  return best;
}

// Evaluates the elementwise ops that depend only on `value`, such as an activation, at `probes`. Returns the values
// that other ops consume.
Tensors evaluate_elementwise_users(const Value* value, const Tensor& probes) {
  std::unordered_map<const Value*, Tensor> known{{value, probes}};
  std::unordered_set<const Node*> visited;
  std::vector<const Value*> order{value};
  for (size_t next = 0; next < order.size() && order.size() < kMaxChainLength; ++next) {
    for (const Use& use : order[next]->uses) {
      const Node& node = *use.node;
      Tensors operands;
      for (const Value* x : node.operands()) {
        if (known.contains(x)) operands.push_back(known.at(x));
        if (x->constant && x->size() == 1) operands.push_back(x->constant.reshape({}));
      }
      const bool is_elementwise =
          node.op.axis_trait() == AxisTrait::kElementwise && operands.size() == node.operands().size();
      const auto is_other = [&](const Value* x) { return x != order[next] && known.contains(x); };
      const bool is_data_movement =
          node.op.traits().is_data_movement && std::ranges::none_of(node.operands(), is_other);
      if ((!is_elementwise && !is_data_movement) || node.result()->dtype != DType::f32 || !visited.insert(&node).second)
        continue;
      known[node.result()] = is_elementwise ? run_op(node.op, operands)[0] : known.at(order[next]);
      order.push_back(node.result());
    }
  }
  Tensors results;
  for (const Value* x : order) {
    const auto is_external_use = [&](const Use& use) {
      return !visited.contains(use.node) && !use.node->as<ShapeOf>();
    };
    if (std::ranges::any_of(x->uses, is_external_use)) results.push_back(known.at(x));
  }
  return results;
}

Range find_unsaturated_range(const Value* value, const Range& range) {
  std::vector<double> probes;
  for (int i = 0; i <= kProbeCount; ++i)
    probes.push_back(range.low + (range.high - range.low) * static_cast<float>(i) / kProbeCount);
  int64_t first = kProbeCount;
  int64_t last = 0;
  for (const Tensor& response : evaluate_elementwise_users(value, Tensor::from_doubles(probes))) {
    const std::vector<double> y = response.to_double_vector();
    if (!std::ranges::all_of(y, [](double x) { return std::isfinite(x); })) return range;
    const double tolerance = kSaturationTolerance * (std::ranges::max(y) - std::ranges::min(y));
    const auto make_differs_from = [&](double end) { return [=](double x) { return std::abs(x - end) > tolerance; }; };
    first = std::min(first, std::ranges::find_if(y, make_differs_from(y.front())) - y.begin() - 1);
    last = std::max(last, y.rend() - std::find_if(y.rbegin(), y.rend(), make_differs_from(y.back())));
  }
  if (first >= last) return range;
  return {std::min(static_cast<float>(probes[first]), 0.F), std::max(static_cast<float>(probes[last]), 0.F)};
}

bool is_input_data(const Value* value) {
  while (value->producer && copies_elements(*value->producer)) value = value->producer->operand(0);
  return !value->producer;
}

// LiteRT requires these output parameters for sigmoid and tanh, and they are valid for every asymmetric scheme.
std::optional<QuantizationParams> get_fixed_params(const SharedParamsGroup& group) {
  const auto are_sources_unary = [&](Unary::Kind kind) {
    return std::ranges::all_of(group.sources, [&](const Value* x) {
      return x->get_defining_op<Unary>() && x->get_defining_op<Unary>()->kind == kind;
    });
  };
  if (are_sources_unary(Unary::kSigmoid)) return QuantizationParams{DType::i8, 1.0F / 256, -128};
  return are_sources_unary(Unary::kTanh) ? std::optional(QuantizationParams{DType::i8, 1.0F / 128, 0}) : std::nullopt;
}

}  // namespace

void trim_saturated_range(const Value* value, const PrecisionPlan& plan, RangeObserver& observer) {
  Range range = find_unsaturated_range(value, observer.get_range());
  // Saturating the highest scores would change their ranking.
  if (!plan.reaches_weighted_op(value)) range.high = INFINITY;
  for (size_t c = 0; c < observer.positive.size(); ++c) {
    for (float& peak : observer.negative[c].peaks) peak = std::min(peak, -range.low);
    for (float& peak : observer.positive[c].peaks) peak = std::min(peak, range.high);
  }
}

bool has_imbalanced_channels(const RangeObserver& observer) {
  if (observer.count < kMinValuesPerChannel * static_cast<double>(observer.positive.size())) return false;
  const Range tensor_range = observer.get_range();
  return std::ranges::any_of(iota(std::ssize(observer.positive)), [&](int64_t c) {
    const float width = observer.negative[c].get_max() + observer.positive[c].get_max();
    return width > 0 && kImbalanceRatio * width < tensor_range.high - tensor_range.low;
  });
}

QuantizationParams choose_activation_params(const SharedParamsGroup& group, const PrecisionPlan& plan,
                                            const RangeObservers& observers) {
  const QuantizationScheme& scheme = plan.scheme();
  if (const auto params = get_fixed_params(group); params && !scheme.has_symmetric_activations)
    return params->convert_to(scheme.activation_dtype);
  Tails negative;
  Tails positive;
  double count = 0;
  Range range;
  for (const Value* source : group.sources) {
    const RangeObserver& observer = observers.at(source);
    Tails source_negative;
    Tails source_positive;
    for (const DistributionTail& tail : observer.negative) source_negative.push_back(&tail);
    for (const DistributionTail& tail : observer.positive) source_positive.push_back(&tail);
    Range source_range{-get_extrapolated_max(source_negative), get_extrapolated_max(source_positive)};
    if (const auto* clamp = source->get_defining_op<Clamp>())
      source_range = {std::max(source_range.low, clamp->low), std::min(source_range.high, clamp->high)};
    // Graph inputs use the observed range without extrapolation, so that integer pixel values are represented exactly.
    range.extend(is_input_data(source) ? observer.get_range() : source_range);
    negative.append_range(source_negative);
    positive.append_range(source_positive);
    count += observer.count;
  }
  // Positive predictions are outliers, so the results of the final weighted ops are never clipped.
  const auto is_head_value = [&](const Value* value) { return !plan.reaches_weighted_op(value); };
  if (std::ranges::any_of(group.values, is_head_value)) return compute_params(range, scheme);

  if (scheme.has_symmetric_activations) {
    const float threshold =
        find_mse_threshold(concat_vectors(positive, negative), count, [](float x) { return 2 * x; });
    return compute_params({std::max(range.low, -threshold), std::min(range.high, threshold)}, scheme);
  }
  const float high =
      std::min(range.high, find_mse_threshold(positive, count, [&](float threshold) { return threshold - range.low; }));
  const float low =
      std::max(range.low, -find_mse_threshold(negative, count, [&](float threshold) { return threshold + high; }));
  return compute_params({low, high}, scheme);
}

}  // namespace tensorferry::quantization
