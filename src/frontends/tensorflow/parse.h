#pragma once

#include <google/protobuf/message.h>

#include "support/file.h"

namespace tensorferry::tf {

// Returns the first field name if `bytes` is in protobuf text format, and otherwise an empty string.
std::string_view get_first_text_field(std::string_view bytes);
// Parses binary or text protobuf. Throws if the file is malformed.
void parse_message(const MappedFile& file, google::protobuf::Message& message);

}  // namespace tensorferry::tf
