// Queries on the installed result types.
#pragma once

#include <ranges>

#include "tensorferry/results.h"

namespace tensorferry {

inline std::vector<api::Diagnostic> get_diagnostics(const api::CallResult& result, api::Severity severity) {
  return result.diagnostics |
         std::views::filter([&](const api::Diagnostic& diagnostic) { return diagnostic.severity == severity; }) |
         std::ranges::to<std::vector>();
}

}  // namespace tensorferry
