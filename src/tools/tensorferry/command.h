// The command line as a function: it writes the requested files, and prints nothing.
#pragma once

#include "report/render.h"

namespace tensorferry::cli {

struct CommandOutput {
  api::Status status = api::Status::kSuccess;
  std::string json;            // empty for help, the version and completions
  std::string text;            // empty after a success with --quiet
  bool is_error_text = false;  // `text` belongs on standard error
};

// `arguments` follow the program name.
CommandOutput run_command(const std::vector<std::string>& arguments, const api::Watcher& watcher,
                          ColorMode color = ColorMode::kNone);

}  // namespace tensorferry::cli
