// JPEG and PNG files.
#pragma once

#include "support/file.h"
#include "support/tensor.h"

namespace tensorferry {

bool is_image(std::string_view bytes);

// Returns uint8 [height, width, 3] in RGB order, with the EXIF orientation applied and alpha dropped. Gamma and color
// profiles are ignored, and 16-bit samples are truncated to their high byte. A large JPEG may be downscaled, as long as
// both sides are at least `min_side`.
Tensor decode_image(Bytes file, int64_t min_side);

}  // namespace tensorferry
