#pragma once

#include <optional>

#include "support/tensor.h"
#include "support/zip.h"

namespace tensorferry::pt2 {

// The location of a weight. An archive member is one storage, which several weights may share.
struct WeightEntry {
  std::string name;
  std::string member;
  bool is_pickled = false;
  DType dtype = DType::none;
  Ints dims;
  Ints strides;
  int64_t offset = 0;

  // Returns a view of the archive, or a lazy tensor if the elements are not in row-major order.
  Tensor read_tensor(const ZipArchive& archive) const;
};

// See `Variable::layout`. An unknown dimension or stride is negative.
std::optional<Ints> compute_layout(const Ints& dims, const Ints& strides);
bool is_row_major(const Ints& layout);
// Returns the minimum storage size, in elements, of a strided tensor.
int64_t compute_storage_size(const Ints& dims, const Ints& strides, int64_t offset);

}  // namespace tensorferry::pt2
