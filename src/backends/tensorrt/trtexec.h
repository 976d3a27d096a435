#pragma once

#include <string>

#include "ir/graph.h"
#include "support/file.h"

namespace tensorferry::tensorrt {

// The shell command that builds an engine from `file`, which holds `graph`.
std::string format_trtexec_command(const Graph& graph, int version, const Path& file);

}  // namespace tensorferry::tensorrt
