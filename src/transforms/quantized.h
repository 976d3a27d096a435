#pragma once

#include "ops/quantize.h"
#include "rewrite/pattern.h"

namespace tensorferry {

// Puts every op of a quantized model between a Dequantize and a Quantize, which is the form that backends match.
RewritePatterns get_qdq_patterns();

// Whether a data movement op or a max pool produces the quantized operand.
bool has_data_movement_producer(Match<Dequantize> op);
// Dequantizes before that producer instead, and adds a Q/DQ pair after it.
RewriteResult hoist_dequantize(Match<Dequantize> op, Builder& b);

}  // namespace tensorferry
