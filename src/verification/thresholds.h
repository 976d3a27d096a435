// Lowers the score thresholds that no score reaches, so that a detector's post-processing runs on synthetic inputs.
#pragma once

#include <map>

#include "verification/model_under_test.h"

namespace tensorferry {

using ThresholdMap = std::map<float, float>;

// For each threshold of an NMS or a comparison that is above all its scores in `run`, one that a few scores exceed.
ThresholdMap choose_lower_thresholds(const Run& run, const Progress& progress);

// Returns the replacements whose threshold the graph has.
ThresholdMap replace_thresholds(Graph& graph, const ThresholdMap& replacements);

}  // namespace tensorferry
