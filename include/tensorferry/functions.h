// The functions of the typed API. Include <tensorferry/tensorferry.h>, which makes them members of `tensorferry`.
#pragma once

#include "tensorferry/results.h"

#pragma GCC visibility push(default)

namespace tensorferry::api {
inline namespace v0 {

// These print nothing, and report every failure in the result. They may run on several threads at once.

// Converts `model`, verifies the result, and writes `output`. Unless it succeeds, `output` is left as it was.
ConversionResult convert_model(const ModelSource& model, const std::filesystem::path& output,
                               const ConvertOptions& options = {}, const Watcher& watcher = {});
// Describes `model`. Given a target, it also reports every error that converting for it would.
InspectionResult inspect_model(const ModelSource& model, const ConvertOptions& options = {},
                               const Watcher& watcher = {});
// Compares the outputs of `converted`, which any tool may have written, with those of `source`.
VerificationResult verify_model(const ModelSource& source, const std::filesystem::path& converted,
                                const ConvertOptions& options = {}, const Watcher& watcher = {});

}  // namespace v0
}  // namespace tensorferry::api

#pragma GCC visibility pop
