#pragma once

#include "frontends/common/import_context.h"

namespace tensorferry {

void read_tflite(ImportContext& context);

}  // namespace tensorferry
