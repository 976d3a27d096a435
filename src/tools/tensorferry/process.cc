#include "tools/tensorferry/process.h"

#include <fmt/core.h>
#include <malloc.h>
#include <unistd.h>

#include <algorithm>
#include <chrono>
#include <utility>

#include "tools/tensorferry/command.h"
#include "tools/tensorferry/signals.h"

namespace tensorferry::cli {
namespace {

std::string_view get_environment_variable(const char* name) {
  const char* value = std::getenv(name);
  return value ? value : "";
}

bool is_terminal(int descriptor) { return isatty(descriptor) != 0 && get_environment_variable("TERM") != "dumb"; }

// A line on standard error that appears after 300 ms.
class ProgressLine {
 public:
  void show_stage(std::string_view stage, double fraction) {
    if (!is_enabled_ || (Clock::now() < next_update_ && (stage_.empty() || stage_ == stage))) return;
    next_update_ = Clock::now() + std::chrono::milliseconds(100);
    clear_line();
    stage_ = stage;
    fmt::print(stderr, "{}... {}", stage, fraction > 0 ? fmt::format("{:.0f}%", 100 * fraction) : "");
  }
  void clear_line() const {
    if (!stage_.empty()) std::fputs("\r\x1b[K", stderr);
  }

 private:
  using Clock = std::chrono::steady_clock;
  bool is_enabled_ = is_terminal(STDERR_FILENO);
  Clock::time_point next_update_ = Clock::now() + std::chrono::milliseconds(300);
  std::string stage_;  // empty until something is shown
};

api::Status run_and_print(const std::vector<std::string>& arguments) {
  const bool uses_color =
      is_terminal(STDOUT_FILENO) && is_terminal(STDERR_FILENO) && get_environment_variable("NO_COLOR").empty();
  ProgressLine line;
  const auto watcher = [&](std::string_view stage, double fraction) {
    line.show_stage(stage, fraction);
    return true;
  };
  const CommandOutput output = run_command(arguments, watcher, uses_color ? ColorMode::kTerminal : ColorMode::kNone);
  line.clear_line();
  const bool as_json = !output.json.empty() && std::ranges::contains(arguments, "--json");
  std::FILE* const stream = output.is_error_text && !as_json ? stderr : stdout;
  if (std::fputs((as_json ? output.json : output.text).c_str(), stream) != EOF && std::fflush(stream) == 0)
    return output.status;
  std::perror("error: cannot write the result to standard output");
  return output.status == api::Status::kSuccess ? api::Status::kFailure : output.status;
}

}  // namespace

int run_main(int argc, char** argv) {
  // Tensors are short-lived, and page faults on newly mapped memory cost more than the arithmetic on them.
  mallopt(M_MMAP_THRESHOLD, 1 << 30);
  mallopt(M_TRIM_THRESHOLD, 1 << 30);
  install_signal_handlers();
  return std::to_underlying(run_and_print({argv + 1, argv + argc}));
}

}  // namespace tensorferry::cli
