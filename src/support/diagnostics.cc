#include "support/diagnostics.h"

#include <algorithm>

namespace tensorferry {

void Diagnostics::add(DiagnosticCode code, std::string_view message, std::string_view node) {
  auto found = std::ranges::find(list_, message, &Diagnostic::message);
  if (found == list_.end()) found = list_.insert(found, {code, severity_, std::string(message), {}});
  if (!node.empty() && !std::ranges::contains(found->nodes, node)) found->nodes.emplace_back(node);
}

}  // namespace tensorferry
