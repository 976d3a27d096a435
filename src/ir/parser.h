#pragma once

#include <string_view>

#include "ir/graph.h"

namespace tensorferry {

// Parses the text form of docs/ir.md. Result types may be omitted, and an elided constant gets seeded random values.
// Nothing is folded; all nodes are left stale, so that the pattern driver folds them.
Graph parse_graph(std::string_view text);

}  // namespace tensorferry
