#pragma once

#include <cstddef>
#include <memory>
#include <span>
#include <vector>

#include "support/dtype.h"
#include "support/ints.h"

namespace tensorferry {

class Tensor;

// Computes the elements of a lazy tensor on demand.
struct LazyTensor {
  virtual ~LazyTensor() = default;
  virtual Tensor compute() const = 0;
};

// A row-major array that is cheap to copy. It owns its buffer, is a view of a mapped file, or is lazy.
class Tensor {
 public:
  Tensor() = default;

  static Tensor allocate(DType dtype, Ints dims);
  // `bytes` may be unaligned, and must live as long as `owner`.
  static Tensor make_view(DType dtype, Ints dims, std::span<const std::byte> bytes,
                          const std::shared_ptr<const void>& owner);
  static Tensor make_lazy(DType dtype, Ints dims, std::shared_ptr<const LazyTensor> lazy_tensor);
  static Tensor make_splat(DType dtype, Ints dims, double value);
  static Tensor make_scalar(DType dtype, double value) { return make_splat(dtype, {}, value); }
  static Tensor from_ints(const Ints& values, DType dtype = DType::i32);
  static Tensor from_doubles(const std::vector<double>& values, DType dtype = DType::f32);

  explicit operator bool() const { return data_ || lazy_tensor_; }
  DType dtype() const { return dtype_; }
  const Ints& dims() const { return dims_; }
  int64_t dim(int64_t axis) const { return dims_[normalize_axis(axis, rank())]; }
  int64_t rank() const { return std::ssize(dims_); }
  int64_t size() const { return size_; }
  int64_t byte_size() const { return size_ * get_element_size(dtype_); }
  const LazyTensor* get_lazy_tensor() const { return lazy_tensor_.get(); }

  // Computes a lazy tensor. The result is not cached, so only one weight is in memory at a time.
  Tensor compute() const;
  // Also aligns the buffer, as `data` requires.
  Tensor materialize() const;
  std::span<const std::byte> bytes() const { return {data_.get(), static_cast<size_t>(byte_size())}; }
  template <class T>
  const T* data() const {
    return reinterpret_cast<const T*>(data_.get());
  }
  // Only for filling a tensor that was just allocated.
  template <class T>
  T* mutable_data() {
    return reinterpret_cast<T*>(data_.get());
  }

  Tensor reshape(Ints dims) const;
  Tensor cast(DType dtype) const;
  Ints to_int_vector() const;
  std::vector<double> to_double_vector() const;
  // The value of a tensor with one element.
  int64_t to_int() const;
  double to_double() const;
  bool is_bitwise_equal(const Tensor& other) const;

 private:
  Tensor(DType dtype, Ints dims);

  DType dtype_ = DType::none;
  Ints dims_;
  int64_t size_ = 0;
  std::shared_ptr<std::byte> data_;
  std::shared_ptr<const LazyTensor> lazy_tensor_;
};

using Tensors = std::vector<Tensor>;

}  // namespace tensorferry
