// Formats the shell commands of fix-its and suggestions.
#pragma once

#include "driver/request.h"

namespace tensorferry {

// `arguments` follow the program name.
std::string format_command(std::vector<std::string> arguments);
std::string format_command(const Request& request);

// Prefixes a path that starts with a dash, which would be parsed as a flag.
std::string to_path_argument(const Path& path);

}  // namespace tensorferry
