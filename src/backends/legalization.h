// The passes that backends build their pipelines from.
#pragma once

#include "backends/backend.h"

namespace tensorferry {

// A backend's own passes, by their position relative to legalization.
struct PipelineStages {
  Pipeline prepare;   // whole-graph rewrites that enable lowerings
  Pipeline optimize;  // gets a lowered graph; the illegal ops that it creates are lowered again
  Pipeline finalize;  // runs after the legality check, and must keep the graph legal
};

// prepare, `legalize`, optimize, `legalize`, `materialize_literals`, `legalize`, `check_legality`, finalize.
Pipeline build_legalization_pipeline(const Backend& backend, const PipelineStages& stages);

// Pads data-dependent dimensions to their bounds, then merges the per-class NMS chains that this makes static. With
// `pads_outputs`, an output with a data-dependent dimension is cut to it only by its last op.
Pipeline build_padding_pipeline(bool pads_outputs);
Pass make_shape_check_pass(bool runtime_checks_indices);
// Resize and the nodes that satisfy `is_pinned` keep their layout, since lowering would only restore the transposes.
Pass make_backend_layout_pass(std::function<bool(const Node&)> is_pinned);
// Applies `patterns` with the reshape cleanups, but without epilogue fusion, which would undo some of them forever.
Pass make_optimization_pass(std::string_view name, const RewritePatterns& patterns);

}  // namespace tensorferry
