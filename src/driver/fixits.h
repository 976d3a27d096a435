// Usage errors, and the commands that correct them.
#pragma once

#include "driver/request.h"
#include "frontends/model.h"

namespace tensorferry {

// A file to write is also read, or is written twice.
inline constexpr DiagnosticCode kFileConflict{"file-conflict"};

// Throws a UsageError if the request writes a file that it reads, or writes one file twice.
void reject_file_conflicts(const Request& request, const Model& model);

// Corrects one usage error after another, so that a single fix-it covers them all, and throws them as a FixitError.
// Returns if the request has none, or has one that cannot be corrected.
void report_fixits(Request request);

}  // namespace tensorferry
