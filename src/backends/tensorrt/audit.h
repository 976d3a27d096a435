#pragma once

#include "frontends/common/selection.h"
#include "support/diagnostics.h"
#include "support/file.h"

namespace tensorferry::tensorrt {

// What TensorRT would reject or miscompute in an unconverted ONNX file, and whether conversion fixes it. `errors` are
// those of the conversion.
Diagnostics audit_onnx_file(const Path& file, const Selection& selection, int version, const Diagnostics& errors);

}  // namespace tensorferry::tensorrt
