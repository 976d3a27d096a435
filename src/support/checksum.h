#pragma once

#include <cstdint>

#include "support/file.h"

namespace tensorferry {

// Zip archives use CRC-32, and TensorFlow checkpoints CRC-32C. `mapped_bytes` must be a range of a MappedFile, since
// its pages are released as they are read.
uint32_t compute_crc32(Bytes mapped_bytes);
uint32_t compute_crc32c(Bytes mapped_bytes);

}  // namespace tensorferry
