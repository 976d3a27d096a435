#pragma once

#include <fmt/core.h>

#include <stdexcept>
#include <string>
#include <utility>

#include "support/diagnostic_codes.h"

namespace tensorferry {

// A problem with the user's model, data or files. The message names options as in support/option_spelling.h.
class Error : public std::runtime_error {
 public:
  Error(DiagnosticCode code, const std::string& message) : std::runtime_error(message), code_(code) {}

  DiagnosticCode code() const { return code_; }

 private:
  DiagnosticCode code_;
};

// Options that are invalid, or do not match the model.
class UsageError : public Error {
 public:
  using Error::Error;
};

// A bug in the converter. It is not an Error, so code that recovers from those cannot hide it.
class InternalError : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

template <class E = Error, class... Args>
[[noreturn]] void fail(DiagnosticCode code, fmt::format_string<Args...> message, Args&&... args) {
  throw E(code, fmt::format(message, std::forward<Args>(args)...));
}

template <class... Args>
void require(bool condition, DiagnosticCode code, fmt::format_string<Args...> message, Args&&... args) {
  if (!condition) fail(code, message, std::forward<Args>(args)...);
}

template <class... Args>
[[noreturn]] void fail_internal(fmt::format_string<Args...> message, Args&&... args) {
  throw InternalError(fmt::format(message, std::forward<Args>(args)...));
}

}  // namespace tensorferry
