#pragma once

#include "ir/graph.h"

namespace tensorferry {

// Whether the elements of `x` come from an op that returns indices, or from a clamp with non-negative bounds.
bool is_never_negative(const Value* x);

}  // namespace tensorferry
