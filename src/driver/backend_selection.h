// Selects the backend of a request from its target and its output's extension.
#pragma once

#include "backends/registry.h"
#include "driver/request.h"

namespace tensorferry {

// Null if the request needs none. Throws a CorrectableError if the target, its options and the output conflict.
BackendPtr select_backend(const Request& request);

// A path like `path`, with `extension`, at which no file exists.
Path make_unused_path(const Path& path, std::string_view extension);

}  // namespace tensorferry
