#pragma once

#include "frontends/common/import_context.h"

namespace tensorferry {

void read_onnx(ImportContext& context);
std::vector<Path> get_onnx_external_data_files(const MappedFile& model);

}  // namespace tensorferry
