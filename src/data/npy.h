// NumPy's .npy format.
#pragma once

#include "support/tensor.h"
#include "support/zip.h"

namespace tensorferry {

inline bool is_npy(std::string_view bytes) { return bytes.starts_with("\x93NUMPY"); }

// A view of an array, in C or Fortran order and in either byte order.
class NpyArray {
 public:
  // Throws if `file` is not a complete .npy file with a numeric element type.
  explicit NpyArray(const SharedBytes& file);
  // Views row-major, little-endian elements. Throws if `data` is too short.
  NpyArray(DType dtype, Ints dims, const SharedBytes& data);

  DType dtype() const { return dtype_; }
  const Ints& dims() const { return dims_; }
  // Returns `count` rows along axis 0, starting at `first`. A scalar has one row.
  Tensor read_rows(int64_t first, int64_t count) const;
  Tensor read_all() const { return read_rows(0, dims_.empty() ? 1 : dims_[0]).reshape(dims_); }

 private:
  void set_data(const SharedBytes& data);

  SharedBytes data_;  // not a Tensor, since a data set may exceed its size limit
  DType dtype_ = DType::none;
  Ints dims_;
  bool is_fortran_ = false;
  bool is_big_endian_ = false;
};

}  // namespace tensorferry
