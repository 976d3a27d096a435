#pragma once

#include <map>

#include "support/tensor.h"
#include "support/zip.h"

namespace tensorferry::keras {

// The contents of an HDF5 file, keyed by path. The path of an attribute is `group@name`.
struct Hdf5File {
  std::map<std::string, Tensor> datasets;  // numeric only; contiguous datasets are views of the file
  std::map<std::string, std::vector<std::string>> string_attributes;
};

inline bool is_hdf5(std::string_view bytes) { return bytes.starts_with("\x89HDF\r\n\x1a\n"); }

// Throws if the file is corrupt or references an external file.
Hdf5File read_hdf5(const SharedBytes& file);

}  // namespace tensorferry::keras
