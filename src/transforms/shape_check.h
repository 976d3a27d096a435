// Makes a graph fail at run time on input shapes that violate its shape constraints.
#pragma once

#include "ir/graph.h"

namespace tensorferry {

// Routes the smallest output through a gather that copies it if the constraints hold, and whose index is out of range
// otherwise. All shapes stay as they are, so a runtime can still plan its memory ahead. Adds nothing if there are no
// constraints. For a runtime that does not check indices, the index comes from a reshape that fails instead.
void insert_shape_check(Graph& graph, bool runtime_checks_indices);

}  // namespace tensorferry
