#pragma once

#include <string_view>

namespace tensorferry::fuzz {

// If `input` is a model whose format name starts with `format`, imports it, lowers it for a target selected by its
// checksum, exports it, and evaluates it if it is small. A rejection is not a failure; any other exception propagates.
void convert_input(std::string_view input, std::string_view format);

}  // namespace tensorferry::fuzz
