#include "verification/result.h"

#include <fmt/core.h>

#include <algorithm>

#include "support/strings.h"

namespace tensorferry {

std::string format_display_type(const ValueInfo& type) {
  std::vector<std::string> dims;
  for (const Dim& dim : type.shape) dims.push_back(dim.depends_on_data() ? "?" : to_string(dim));
  return fmt::format("{}[{}]", get_dtype_name(type.dtype), join(dims, ","));
}

std::optional<DiagnosticCode> VerificationResult::get_code() const {
  if (verdict == kPassed) return std::nullopt;
  if (verdict == kInconclusive) return kVerificationInconclusive;
  const auto is_inaccurate = [](const OutputComparison& output) { return output.accuracy && !output.is_passing(); };
  return std::ranges::any_of(outputs, is_inaccurate) ? kAccuracyTooLow : kVerificationMismatch;
}

}  // namespace tensorferry
