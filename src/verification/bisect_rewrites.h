#pragma once

#include <functional>
#include <string>

#include "rewrite/pass.h"

namespace tensorferry {

// Describes the first step of `run_pipeline` after which the imported graph is no longer correct. Bisects the step
// count.
std::string bisect_rewrites(const std::function<Graph()>& import_graph,
                            const std::function<void(Graph&, const RewriteListener&)>& run_pipeline,
                            const std::function<bool(const Graph&)>& is_correct);

}  // namespace tensorferry
