#pragma once

#include "backends/legality.h"

namespace tensorferry::litert {

LegalityRules get_quantization_rules();

}  // namespace tensorferry::litert
