#include "analysis/channel_sqnr.h"

#include <algorithm>
#include <ranges>

#include "support/strided.h"

namespace tensorferry {
namespace {

using Channel = ChannelStatistics::Channel;

// Channels whose peaks are this many times smaller than all larger ones are another quantity, as scores are to boxes.
constexpr double kGroupRatio = 8;
// With fewer nonzero values, a group may be small by chance. Below this peak, it holds only rounding residue.
constexpr int64_t kMinGroupValueCount = 4;
constexpr double kMinGroupPeak = 1e-6;
// A channel whose energy lies in fewer values has no reliable SQNR, and counts only as part of its group.
constexpr double kMinEffectiveValueCount = 8;
// Probabilities share the scale of the strongest one, since those of rare classes are noisy in a working detector. One
// that reaches this fraction of the largest has its own scale if less than this gain of it is left.
constexpr double kMinProbabilityFraction = 0.25;
constexpr double kMinProbabilityGain = 0.1;

// `channels` is sorted by descending peak. Returns the size of its first group.
size_t get_group_size(std::span<const Channel> channels) {
  for (size_t i = 1; i < channels.size() && channels[i].peak >= kMinGroupPeak; ++i) {
    if (channels[i - 1].peak <= kGroupRatio * channels[i].peak) continue;
    if (channels[i - 1].is_probability && channels[i].is_probability) continue;
    int64_t value_count = 0;
    for (const Channel& channel : channels.subspan(i)) value_count += channel.nonzero_count;
    if (value_count >= kMinGroupValueCount) return i;
  }
  return channels.size();
}

}  // namespace

void ChannelStatistics::add(const Tensor& expected, const Tensor& actual) {
  is_dynamic_ |= axis_ >= expected.rank() || (!channels_.empty() && expected.dim(axis_) != std::ssize(channels_));
  if (is_dynamic_) return;
  const AxisSplit split(expected.dims(), axis_);
  channels_.resize(split.length);
  for (int64_t i = 0; i < expected.size(); ++i) {
    const int64_t index = i / split.inner % split.length;
    Channel& channel = channels_[index];
    channel.index = index;
    const double x = expected.data<float>()[i];
    const double y = actual.data<float>()[i];
    if (is_mask_value(x, y)) continue;
    channel.signal += x * x;
    channel.noise += std::isnan(y) ? INFINITY : (y - x) * (y - x);
    channel.cross_product_sum += x * y;
    channel.fourth_power_sum += x * x * x * x;
    channel.peak = std::max(channel.peak, std::abs(x));
    channel.nonzero_count += x != 0 ? 1 : 0;
    channel.is_probability &= x >= 0 && x <= 1;
  }
}

std::optional<ChannelSqnr> ChannelStatistics::find_worst_channel() const {
  if (is_dynamic_ || channels_.size() < 2) return std::nullopt;
  std::optional<ChannelSqnr> worst;
  const auto record = [&](const Channel& channel, double signal, double noise) {
    const double sqnr_db = 10 * std::log10(signal / noise);
    if (noise > 0 && (!worst || sqnr_db < worst->sqnr_db)) worst = {axis_, channel.index, sqnr_db};
  };
  std::vector<Channel> sorted = channels_;
  std::ranges::stable_sort(sorted, std::greater(), &Channel::peak);
  Channel strongest;
  for (const Channel& channel : sorted | std::views::filter(&Channel::is_probability)) {
    strongest.peak = std::max(strongest.peak, channel.peak);
    strongest.signal = std::max(strongest.signal, channel.signal);
  }
  const auto shares_scale = [&](const Channel& channel) {
    return channel.is_probability && (channel.peak < kMinProbabilityFraction * strongest.peak ||
                                      channel.cross_product_sum >= kMinProbabilityGain * channel.signal);
  };
  for (std::span<Channel> remaining = sorted; !remaining.empty();) {
    const std::span<Channel> group = remaining.first(get_group_size(remaining));
    remaining = remaining.subspan(group.size());
    auto signals = group | std::views::transform(&Channel::signal) | std::ranges::to<std::vector>();
    std::ranges::sort(signals);
    // A channel that happens to be near zero in these samples has the scale of the rest of its group.
    const double median_signal = signals[(signals.size() - 1) / 2];
    double signal = 0;
    double noise = 0;
    for (const Channel& channel : group) {
      signal += channel.signal;
      noise += channel.noise;
      if (!may_be_spatial_ && channel.signal * channel.signal > kMinEffectiveValueCount * channel.fourth_power_sum)
        record(channel, shares_scale(channel) ? strongest.signal : std::max(channel.signal, median_signal),
               channel.noise);
    }
    if (group.size() < sorted.size()) record(std::ranges::max(group, {}, &Channel::noise), signal, noise);
  }
  return worst;
}

}  // namespace tensorferry
