// Checks that a transformation preserves a graph's results.
#pragma once

#include "ir/graph.h"

namespace tensorferry::opt {

// Evaluates `graph` on seeded inputs: floats in [-2, 2), integers in [0, 4), and 6 for every dynamic dimension.
Tensors evaluate_on_seeded_inputs(const Graph& graph);

// Throws unless shapes are equal, and each element is within `tolerance * max(1, |expected|)`.
void require_close(const Tensors& actual, const Tensors& expected, double tolerance);

}  // namespace tensorferry::opt
