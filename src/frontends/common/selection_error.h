#pragma once

#include "frontends/common/selection.h"
#include "support/error.h"

namespace tensorferry {

// A usage error about the tensor `name` in a selection.
class SelectionError : public UsageError {
 public:
  SelectionError(DiagnosticCode code, const std::string& message, std::string name, InputRequest suggestion)
      : UsageError(code, message), name(std::move(name)), suggestion(std::move(suggestion)) {}

  std::string name;
  InputRequest suggestion;  // a corrected name or shape; empty if there is no close match
};

}  // namespace tensorferry
