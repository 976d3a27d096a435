// Converts neural networks for LiteRT, ONNX Runtime and TensorRT, and verifies the outputs.
#pragma once

#include "tensorferry/functions.h"

#pragma GCC visibility push(default)

namespace tensorferry {

// The typed API: convert_model, inspect_model and verify_model, with their options and results.
using namespace api;  // NOLINT(google-build-using-namespace)

// The command line's own entry points.
inline namespace v0 {

// Command-line arguments, as in {"--target", "tensorrt", "--input", "image=1,288,512,3"}.
using Flags = std::vector<std::string>;

struct Result {
  // The first four are the command's exit codes.
  enum Status { kDone, kCannotConvert, kWrongUsage, kNumbersDiffer, kCancelled };

  Status status = kDone;
  std::string text;  // what the command prints
  std::string json;  // what it prints with --json

  explicit operator bool() const { return status == kDone; }
};

// These parse `flags`, and then behave as the functions of the typed API.
Result convert(const std::filesystem::path& model, const std::filesystem::path& output, const Flags& flags = {},
               const Watcher& watcher = {});
Result inspect(const std::filesystem::path& model, const Flags& flags = {}, const Watcher& watcher = {});
Result verify(const std::filesystem::path& source, const std::filesystem::path& converted, const Flags& flags = {},
              const Watcher& watcher = {});

}  // namespace v0
}  // namespace tensorferry

#pragma GCC visibility pop
