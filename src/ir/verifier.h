#pragma once

#include "ir/graph.h"

namespace tensorferry {

// Checks dominance, use lists, ownership links and result types. Throws an InternalError that names the first
// violation.
void verify_ir(const Graph& graph);

// Whether `replacement` may take the place of `original`: equal element types and ranks, and no conflicting static
// dimensions. Symbolic dimensions may differ, since equal values have many expressions.
bool is_compatible_type(const ValueInfo& replacement, const ValueInfo& original);

}  // namespace tensorferry
