// Strided iteration over n-dimensional arrays, shared by the reference kernels.
#pragma once

#include <functional>

#include "support/parallel.h"
#include "support/tensor.h"

namespace tensorferry {

// Iterates over `dims` in several arrays at once, row by row. Axes that are contiguous in every array are coalesced.
class RowIterator {
 public:
  RowIterator(const Ints& dims, const std::vector<Ints>& strides);

  int64_t row_length() const { return dims_.back(); }
  int64_t get_stride(size_t array) const { return strides_[array].back(); }
  // Calls `row` with the offset of the row's first element in each array.
  void run(const std::function<void(const int64_t* offsets)>& row, bool in_parallel = true) const;

 private:
  Ints dims_;
  std::vector<Ints> strides_;
};

// The strides that read an array of `dims` as if it were broadcast to rank `rank`.
Ints compute_broadcast_strides(const Ints& dims, int64_t rank);

// The layout of a strided view into a tensor.
struct StridedLayout {
  Ints strides;
  int64_t offset = 0;
};

void copy_strided(const Ints& dims, const Tensor& from, const StridedLayout& source, Tensor& to,
                  const StridedLayout& destination);
Tensor read_strided(const Ints& dims, const Tensor& from, const StridedLayout& source);
Tensor transpose_tensor(const Tensor& x, const Ints& permutation);
// The slices of `x` at `indices` along `axis`.
Tensor gather_tensor(const Tensor& x, int64_t axis, const Ints& indices);

// A shape collapsed to rank 3 around one axis.
struct AxisSplit {
  AxisSplit(const Ints& dims, int64_t axis);
  int64_t outer;
  int64_t length;
  int64_t inner;
};

}  // namespace tensorferry
