// The steps of a conversion before serialization, which dry runs share.
#pragma once

#include "driver/backend_selection.h"
#include "transforms/passes.h"

namespace tensorferry {

// Simplifies an imported graph, applies `layout`, and runs the pipeline of `backend`, which may be null. Returns the
// permutations that `layout` applied to the inputs and outputs.
Permutations lower_graph(Graph& graph, const BackendPtr& backend, api::Layout layout, Report& report,
                         const std::function<void(const Graph&)>& before_legalization = {},
                         const RewriteListener& listener = {});

// Throws a CorrectableError if int8 is requested, and neither samples nor the lowered graph give the ranges.
void require_calibration_ranges(const Graph& graph, Request request);

// Whether the request imports and lowers without errors.
bool dry_run_conversion(const Model& model, const Request& request);

}  // namespace tensorferry
