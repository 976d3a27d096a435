// The accuracy requirements that quantization options add to verification.
#pragma once

#include "quantization/options.h"
#include "verification/result.h"

namespace tensorferry {

// Fails `result` if an output is far outside `max_error`, and names the options that recover or accept lost accuracy.
void apply_accuracy_requirements(VerificationResult& result, const QuantizationOptions& quantization, bool has_samples);

}  // namespace tensorferry
