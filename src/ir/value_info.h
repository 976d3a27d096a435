#pragma once

#include <optional>

#include "ir/dim.h"
#include "support/tensor.h"

namespace tensorferry {

// The static information about a tensor. The rank is always known.
struct ValueInfo {
  DType dtype = DType::f32;
  Shape shape;
  Tensor constant;  // set if every element is known
  Shape elements;   // set if the tensor is small and its elements are symbolic integers

  static constexpr int64_t kMaxSymbolicElements = 32;

  static ValueInfo from_constant(Tensor constant);

  int64_t rank() const { return std::ssize(shape); }
  const Dim& dim(int64_t axis) const { return shape[normalize_axis(axis, rank())]; }
  Dim size() const { return product(shape); }
  bool is_static() const { return tensorferry::is_static(shape); }
  bool is_small() const;
  bool has_same_type(const ValueInfo& other) const { return dtype == other.dtype && shape == other.shape; }

  // The value of a constant whose elements are all equal.
  std::optional<double> get_splat_value() const;
  // The elements of a constant. Otherwise throws, naming the operand by `description`.
  Ints get_constant_ints(std::string_view description) const;
};

using ValueInfos = std::vector<ValueInfo>;

// As in `f32[1,N,3]`.
std::string format_type(const ValueInfo& info);

}  // namespace tensorferry
