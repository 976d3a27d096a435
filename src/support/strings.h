#pragma once

#include <string>
#include <string_view>
#include <vector>

namespace tensorferry {

std::string to_lower(std::string_view text);
std::string join(const std::vector<std::string>& parts, std::string_view separator);

// Escapes control characters, so that a name from a model cannot inject terminal escape sequences.
std::string escape_unprintable(std::string_view text);
// Quotes `text` as one shell argument.
std::string quote_for_shell(std::string_view text);

// The candidate with the smallest edit distance to `query`, or an empty string if none is close.
std::string find_nearest_match(std::string_view query, const std::vector<std::string>& candidates);

}  // namespace tensorferry
