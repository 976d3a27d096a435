// Parses the expressions on dimensions that torch.export records: guards in Python, and the rest in SymPy's srepr form.
#pragma once

#include <string_view>

#include "ir/dim.h"

namespace tensorferry::pt2 {

// Returns the value of a symbol such as `s0`, or of a source such as `L['x'].size()[1]`. Throws if it is unknown.
using NameResolver = std::function<Dim(std::string_view name)>;

// An integer, or 0 or 1 for a condition. Throws if `text` is malformed or a Dim cannot express it exactly.
Dim parse_expression(std::string_view text, const NameResolver& resolve_name);

}  // namespace tensorferry::pt2
