#pragma once

#include "backends/legality.h"

namespace tensorferry::tensorrt {

LegalityRules get_quantization_rules(int version);

}  // namespace tensorferry::tensorrt
