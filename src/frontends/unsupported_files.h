// Diagnostics for files that are not models, and for models whose inference configuration is ambiguous.
#pragma once

#include <string>

#include "frontends/common/selection_error.h"
#include "support/file.h"

namespace tensorferry {

// If `file` is of a type often mistaken for a model, describes it and how to obtain a model. Otherwise returns "".
std::string describe_unsupported_file(const FilePtr& file);

// Notes: a boolean placeholder that selects training mode is replaced by this constant, which selects inference.
inline constexpr DiagnosticCode kTrainingFlagFalse{"training-flag-false"};
inline constexpr DiagnosticCode kTrainingFlagTrue{"training-flag-true"};

// No output is selected, and the graph has several candidates. `suggestion` is the most likely one.
struct AmbiguousOutputError : SelectionError {
  using SelectionError::SelectionError;
};

}  // namespace tensorferry
