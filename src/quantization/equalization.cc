#include "quantization/equalization.h"

#include <algorithm>
#include <ranges>

#include "quantization/channel_classes.h"

namespace tensorferry::quantization {
namespace {

// A channel's target fraction of the tensor's range is its importance to this power. With 0, every channel would span
// the range, and the imbalance would move entirely into the consumer's weights.
constexpr float kImportanceExponent = 0.33;
// A depthwise convolution absorbs any factor without loss, so this only leaves headroom for inputs outside the
// calibrated range.
constexpr float kDepthwiseExponent = 0.2;
constexpr float kMinFactor = 1.0F / 16;
constexpr float kMaxFactor = 64;

// The measurements and constraints of one channel class.
struct ClassStatistics {
  float range_fraction = 0;  // the maximum over its tensors
  float importance = -1;     // to a non-depthwise op, relative to its most important input channel
  float min_factor = kMinFactor;
  float max_factor = kMaxFactor;
  bool has_gate_rescale = false;

  float compute_factor() const {
    if (range_fraction == 0) return 1;
    const float target_fraction = importance < 0 ? std::pow(std::min(range_fraction, 1.F), kDepthwiseExponent)
                                                 : std::pow(importance, kImportanceExponent);
    const float clamped = std::max(min_factor, std::min(max_factor, target_fraction / range_fraction));
    return has_gate_rescale
               ? 1 / (kGateRescaleStep * std::clamp(std::ceil(1 / (kGateRescaleStep * clamped)), 2.F, 255.F))
               : clamped;
  }
};

float get_range_fraction(const Range& channel_range, const Range& tensor_range) {
  return std::max(channel_range.low < 0 ? channel_range.low / tensor_range.low : 0,
                  channel_range.high > 0 ? channel_range.high / tensor_range.high : 0);
}

// Returns the range of equal width whose zero offset permits the largest scale factors.
Range choose_zero_offset(const Range& tensor_range, const std::vector<Range>& channels) {
  const auto compute_occupancy = [&](const Range& range) {
    double sum = 0;
    for (const Range& channel : channels) sum += std::log(std::max(get_range_fraction(channel, range), 1 / kMaxFactor));
    return sum;
  };
  std::vector<Range> candidates{tensor_range};
  const float width = tensor_range.high - tensor_range.low;
  for (const float negative_fraction : {0.02F, 0.05F, 0.1F, 0.2F, 0.35F, 0.5F, 0.65F})
    candidates.push_back({-negative_fraction * width, (1 - negative_fraction) * width});
  return std::ranges::min(candidates, {}, compute_occupancy);
}

void measure_range_fractions(const SharedParamsGroup& group, const RangeObservers& observers, bool is_symmetric,
                             ChannelClasses& channels, std::vector<ClassStatistics>& class_statistics) {
  ChannelClasses::ClassIds classes;
  std::vector<Range> ranges;
  Range tensor_range;
  for (const Value* source : group.sources) {
    const RangeObserver& observer = observers.at(source);
    const auto* clamp = source->get_defining_op<Clamp>();
    const ChannelClasses::ClassIds source_classes = channels.get_classes(source);
    for (size_t c = 0; c < source_classes.size(); ++c) {
      tensor_range.extend(ranges.emplace_back(Range{-observer.negative[c].get_max(), observer.positive[c].get_max()}));
      if (!clamp || clamp->high == INFINITY) continue;
      // Values below the bound must stay below it, and channels that reach it are not scaled.
      ClassStatistics& statistics = class_statistics[source_classes[c]];
      statistics.min_factor = 1;
      statistics.max_factor = std::min(statistics.max_factor, clamp->high / ranges.back().high);
    }
    classes.append_range(source_classes);
  }
  if (is_symmetric) {
    tensor_range.extend({-tensor_range.high, -tensor_range.low});
  } else if (!std::ranges::contains(classes, ChannelClasses::kFixed)) {
    tensor_range = choose_zero_offset(tensor_range, ranges);
  }
  for (const auto [class_id, range] : std::views::zip(classes, ranges)) {
    float& fraction = class_statistics[class_id].range_fraction;
    fraction = std::max(fraction, get_range_fraction(range, tensor_range));
  }
}

// An input channel's importance is its contribution to the energy of the outputs, each of which is normalized.
void measure_importance(const SharedWeights& weight_set, const ChannelClasses::ClassIds& classes,
                        std::vector<ClassStatistics>& class_statistics) {
  const Tensor weights = weight_set.get_tensor().materialize();
  std::vector<float> range_fractions;
  for (const int32_t class_id : classes) range_fractions.push_back(class_statistics[class_id].range_fraction);
  const auto compute_energy = [&, data = weights.data<float>()](int64_t c, int64_t index) {
    return data[index] * data[index] * range_fractions[c] * range_fractions[c];
  };
  std::vector<float> output_energies(weight_set.get_output_channel_count(), 1e-30F);
  std::vector<float> input_energies(weight_set.get_input_channel_count());
  weight_set.for_each_weight(
      [&](int64_t o, int64_t c, int64_t index) { output_energies[o] += compute_energy(c, index); });
  weight_set.for_each_weight(
      [&](int64_t o, int64_t c, int64_t index) { input_energies[c] += compute_energy(c, index) / output_energies[o]; });
  const float max_energy = std::max(std::ranges::max(input_energies), 1e-30F);
  for (size_t c = 0; c < classes.size(); ++c) {
    float& importance = class_statistics[classes[c]].importance;
    importance = std::max(importance, std::sqrt(input_energies[c] / max_energy));
  }
}

}  // namespace

void equalize_channels(Graph& graph, const PrecisionPlan& plan, const std::vector<SharedParamsGroup>& groups,
                       const GateRescales& gate_rescales, std::vector<SharedWeights>& weight_sets,
                       RangeObservers& observers) {
  ChannelClasses channels(graph, plan, weight_sets, gate_rescales, observers);
  std::vector<ClassStatistics> class_statistics(channels.get_class_count());
  for (const SharedParamsGroup& group : groups)
    measure_range_fractions(group, observers, plan.scheme().has_symmetric_activations, channels, class_statistics);
  for (const SharedWeights& weight_set : weight_sets) {
    if (!weight_set.is_depthwise())
      measure_importance(weight_set, channels.get_input_classes(weight_set), class_statistics);
  }
  for (const Node* rescale : gate_rescales) {
    for (const int32_t class_id : channels.get_classes(rescale->operand(0)))
      class_statistics[class_id].has_gate_rescale = true;
  }
  const auto get_factors = [&](const ChannelClasses::ClassIds& classes) {
    std::vector<float> factors;
    for (const int32_t class_id : classes)
      factors.push_back(class_id == ChannelClasses::kFixed ? 1 : class_statistics[class_id].compute_factor());
    return factors;
  };
  for (Node* rescale : gate_rescales)
    set_gate_rescale_factors(*rescale, get_factors(channels.get_classes(rescale->operand(0))), plan, graph);
  for (auto& [value, observer] : observers) observer.rescale(get_factors(channels.get_classes(value)));
  for (SharedWeights& weight_set : weight_sets) {
    const std::vector<float> inputs = get_factors(channels.get_input_classes(weight_set));
    const std::vector<float> outputs = get_factors(channels.get_output_classes(weight_set));
    if (std::ranges::any_of(concat_vectors(inputs, outputs), [](float factor) { return factor != 1; })) {
      weight_set.rescale(inputs, outputs, graph);
    }
  }
}

}  // namespace tensorferry::quantization
