#pragma once

#include "ir/graph.h"

namespace tensorferry {

// Whether the graph uses an integer input only as a mask of zeros and ones. Models declare masks as int64, and nothing
// in a graph bounds them, so this is inferred from the uses and is not a proof.
bool is_used_as_mask(const Value* input);

}  // namespace tensorferry
