#pragma once

#include <string>

namespace tensorferry::fuzz {

// Mutates one file in `input`. Protobuf and JSON usually stay well formed, so that the mutation reaches the importer: a
// field is deleted, duplicated, moved, set to a boundary value, or replaced with a field from another model.
std::string mutate_input(std::string_view input, unsigned seed);

}  // namespace tensorferry::fuzz
