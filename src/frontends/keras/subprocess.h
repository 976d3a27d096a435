#pragma once

#include <cstdint>
#include <functional>
#include <string>

namespace tensorferry::keras {

// Runs `task` in a child process and returns its result. The result is empty or truncated if the child crashed, threw
// or exceeded the CPU time limit.
std::string run_in_subprocess(const std::function<std::string()>& task, uint64_t cpu_time_limit_seconds);

}  // namespace tensorferry::keras
