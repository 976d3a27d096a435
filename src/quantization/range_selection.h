// Selects the clipping range of each activation from its observed distribution.
#pragma once

#include "quantization/calibration.h"

namespace tensorferry::quantization {

// Clips the observed peaks to the range in which the users of `value`, such as a sigmoid, do not saturate.
void trim_saturated_range(const Value* value, const PrecisionPlan& plan, RangeObserver& observer);

// Whether a channel would use only a few levels of a per-tensor scale, as scores concatenated with boxes do.
bool has_imbalanced_channels(const RangeObserver& observer);

// Returns the parameters that minimize the sum of the group's rounding and clipping errors.
QuantizationParams choose_activation_params(const SharedParamsGroup& group, const PrecisionPlan& plan,
                                            const RangeObservers& observers);

}  // namespace tensorferry::quantization
