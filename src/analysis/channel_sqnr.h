// The SQNR of an output for each index along one axis, so that large channels cannot hide the loss of small ones.
#pragma once

#include <cmath>
#include <optional>

#include "support/tensor.h"

namespace tensorferry {

struct ChannelSqnr {
  int64_t axis;
  int64_t index;
  double sqnr_db;
};

// A logit that is masked with a large constant, which both models reproduce, is no part of the signal.
inline bool is_mask_value(double expected, double actual) {
  return !std::isfinite(expected) || (expected <= -1e4 && actual == expected);
}

class ChannelStatistics {
 public:
  // An axis that may be spatial is measured only in groups of similar magnitude, and not index by index.
  ChannelStatistics(int64_t axis, bool may_be_spatial) : axis_(axis), may_be_spatial_(may_be_spatial) {}

  // Both are loaded float32 tensors of one shape.
  void add(const Tensor& expected, const Tensor& actual);
  // None if the dimension differs between samples, or no channel has enough values to measure.
  std::optional<ChannelSqnr> find_worst_channel() const;

  struct Channel {
    int64_t index = 0;
    double signal = 0;
    double noise = 0;
    double cross_product_sum = 0;
    double fourth_power_sum = 0;
    double peak = 0;
    int64_t nonzero_count = 0;
    bool is_probability = true;  // all values are in [0, 1]
  };

 private:
  int64_t axis_;
  bool may_be_spatial_;
  std::vector<Channel> channels_;
  bool is_dynamic_ = false;
};

}  // namespace tensorferry
