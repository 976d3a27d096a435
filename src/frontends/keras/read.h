// The frontend for .h5 and .keras files, which store layer configs instead of an op graph.
#pragma once

#include "frontends/common/import_context.h"

namespace tensorferry::keras {

bool is_keras(std::string_view bytes);
// Returns the weights file if `path` is an unzipped .keras directory, and otherwise `path`.
Path resolve_model_file(const Path& path);
// Returns the config and metadata files of an unzipped .keras directory.
std::vector<Path> list_auxiliary_files(const MappedFile& file);
void import_model(ImportContext& context);
// Returns the sorted names of the supported layers, activations and ops.
std::vector<std::string> get_supported_op_names();

}  // namespace tensorferry::keras
