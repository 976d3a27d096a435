#pragma once

#include <functional>
#include <string_view>

namespace tensorferry {

// Receives the current stage and its completed fraction. It is called often, and only on the caller's thread.
// To cancel, it throws anything that is not a std::exception; no output file is then written.
using Progress = std::function<void(std::string_view stage, double share)>;

inline void ignore_progress(std::string_view /*stage*/, double /*fraction*/) {}

}  // namespace tensorferry
