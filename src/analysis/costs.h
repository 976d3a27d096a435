#pragma once

#include "ir/graph.h"

namespace tensorferry {

// The costs of one inference. A dynamic batch dimension counts as 1; a cost that depends on any other is unknown.
struct Costs {
  int64_t parameters = 0;
  std::optional<int64_t> multiply_adds;
  std::optional<int64_t> peak_activation_bytes;
};

Costs compute_costs(const Graph& graph);

// For ranking nodes by cost: every dynamic dimension counts as 1, and every loop as one iteration.
double estimate_multiply_adds(const Node& node);

}  // namespace tensorferry
