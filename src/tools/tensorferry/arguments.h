#pragma once

#include <variant>

#include "driver/request.h"

namespace tensorferry::cli {

// The arguments after the program name.
using ArgumentList = std::vector<std::string>;

struct Invocation {
  Request request;
  bool quiet = false;
};

// A misspelled command or flag, with the arguments that were probably intended.
class MisspellingError : public UsageError {
 public:
  MisspellingError(const std::string& message, ArgumentList corrected)
      : UsageError(kInvalidOption, message), corrected(std::move(corrected)) {}

  ArgumentList corrected;
};

// Returns text if printing it is all that is requested, as by --help. Throws a UsageError.
std::variant<Invocation, std::string> parse_arguments(const ArgumentList& arguments);

}  // namespace tensorferry::cli
