#pragma once

#include "frontends/tensorflow/body.h"

namespace tensorferry::tf {

// Infers the output nodes of a graph with inputs `sources`, in graph order. `ranked_names` receives them sorted by
// likelihood. Throws if a training graph has several candidates.
std::vector<std::string> find_outputs(const Body& body, const std::vector<Edge>& sources,
                                      std::vector<std::string>& ranked_names);

}  // namespace tensorferry::tf
