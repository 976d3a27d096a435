// The smallest subgraph of a private model that still fails, in a form that can be shared.
#pragma once

#include "driver/request.h"
#include "frontends/model.h"

namespace tensorferry {

// Writes `request.options.repro` and adds its command to `result`, or adds a note that says why it did not. A
// reproducer is written only if converting it fails in the same way.
void write_reproducer(const Model& model, const Request& request, api::ConversionResult& result);

}  // namespace tensorferry
