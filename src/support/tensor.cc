#include "support/tensor.h"

#include <fp16.h>

#include <algorithm>
#include <bit>
#include <cmath>
#include <cstring>
#include <limits>

#include "support/error.h"

namespace tensorferry {
namespace {

constexpr int64_t kMaxTensorBytes = int64_t{1} << 33;

struct Half {
  uint16_t bits;
  explicit Half(float x) : bits(fp16_ieee_from_fp32_value(x)) {}
  float value() const { return fp16_ieee_to_fp32_value(bits); }
};

struct BFloat16 {
  uint16_t bits;
  explicit BFloat16(float x) {
    const auto wide = std::bit_cast<uint32_t>(x);
    bits = std::isnan(x) ? 0x7fc0 : (wide + 0x7fff + ((wide >> 16) & 1)) >> 16;
  }
  float value() const { return std::bit_cast<float>(uint32_t{bits} << 16); }
};

// A file may store any byte value for a bool.
struct BoolByte {
  uint8_t bits;
  explicit BoolByte(bool x) : bits(static_cast<uint8_t>(x)) {}
  bool value() const { return bits != 0; }
};

template <class To, class From>
To convert(From x) {
  if constexpr (std::is_class_v<From>) {
    return convert<To>(x.value());
  } else if constexpr (std::is_same_v<To, BoolByte>) {
    return BoolByte(x != From{});
  } else if constexpr (std::is_class_v<To>) {
    return To(static_cast<float>(x));
  } else if constexpr (std::is_integral_v<To> && std::is_floating_point_v<From>) {
    // Runtimes disagree out of range, and C++ leaves it undefined; we wrap through 64 bits.
    return static_cast<To>(std::abs(x) < From{0x1p63} ? static_cast<int64_t>(x) : std::numeric_limits<int64_t>::min());
  } else {
    return static_cast<To>(x);
  }
}

template <class F>
void dispatch_dtype(DType dtype, F f) {
  switch (dtype) {
    case DType::none: fail(kUnsupportedFeature, "a tensor list is read before it is written");
    case DType::boolean: return f(std::type_identity<BoolByte>{});
    case DType::i8: return f(std::type_identity<int8_t>{});
    case DType::u8: return f(std::type_identity<uint8_t>{});
    case DType::i16: return f(std::type_identity<int16_t>{});
    case DType::u16: return f(std::type_identity<uint16_t>{});
    case DType::i32: return f(std::type_identity<int32_t>{});
    case DType::u32: return f(std::type_identity<uint32_t>{});
    case DType::i64: return f(std::type_identity<int64_t>{});
    case DType::u64: return f(std::type_identity<uint64_t>{});
    case DType::f16: return f(std::type_identity<Half>{});
    case DType::bf16: return f(std::type_identity<BFloat16>{});
    case DType::f32: return f(std::type_identity<float>{});
    case DType::f64: return f(std::type_identity<double>{});
  }
}

template <class T>
Tensor copy_to_tensor(const std::vector<T>& values) {
  Tensor tensor = Tensor::allocate(kDTypeOf<T>, {std::ssize(values)});
  std::ranges::copy(values, tensor.mutable_data<T>());
  return tensor;
}

template <class T>
std::vector<T> copy_elements(const Tensor& tensor) {
  const Tensor wide = tensor.cast(kDTypeOf<T>).materialize();
  return {wide.data<T>(), wide.data<T>() + wide.size()};
}

}  // namespace

Tensor::Tensor(DType dtype, Ints dims) : dtype_(dtype), dims_(std::move(dims)), size_(product(dims_)) {
  if (std::ranges::any_of(dims_, [](int64_t dim) { return dim < 0; }))
    fail(kInvalidOperand, "shape {} has a negative dimension", to_string(dims_));
  if (checked_mul(size_, get_element_size(dtype)) > kMaxTensorBytes) {
    fail(kLimitExceeded, "a tensor of shape {} is larger than the limit of 8 GiB", to_string(dims_));
  }
}

Tensor Tensor::allocate(DType dtype, Ints dims) {
  Tensor tensor(dtype, std::move(dims));
  tensor.data_.reset(new std::byte[tensor.byte_size()], [](const std::byte* bytes) { delete[] bytes; });
  return tensor;
}

Tensor Tensor::make_view(DType dtype, Ints dims, std::span<const std::byte> bytes,
                         const std::shared_ptr<const void>& owner) {
  Tensor tensor(dtype, std::move(dims));
  if (tensor.byte_size() != std::ssize(bytes)) {
    fail(kMalformedFile, "a {}{} tensor has {} bytes of data; expected {}", get_dtype_name(dtype),
         to_string(tensor.dims_), bytes.size(), tensor.byte_size());
  }
  if (bytes.empty()) return allocate(dtype, tensor.dims_);
  tensor.data_ = std::shared_ptr<std::byte>(owner, const_cast<std::byte*>(bytes.data()));
  return tensor;
}

Tensor Tensor::make_lazy(DType dtype, Ints dims, std::shared_ptr<const LazyTensor> lazy_tensor) {
  Tensor tensor(dtype, std::move(dims));
  tensor.lazy_tensor_ = std::move(lazy_tensor);
  return tensor;
}

Tensor Tensor::make_splat(DType dtype, Ints dims, double value) {
  Tensor tensor = allocate(dtype, std::move(dims));
  dispatch_dtype(dtype, [&]<class T>(std::type_identity<T>) {
    std::fill_n(tensor.mutable_data<T>(), tensor.size(), convert<T>(value));
  });
  return tensor;
}

Tensor Tensor::from_ints(const Ints& values, DType dtype) { return copy_to_tensor(values).cast(dtype); }

Tensor Tensor::from_doubles(const std::vector<double>& values, DType dtype) {
  return copy_to_tensor(values).cast(dtype);
}

Tensor Tensor::compute() const { return lazy_tensor_ ? lazy_tensor_->compute().reshape(dims_) : *this; }

Tensor Tensor::materialize() const {
  Tensor source = compute();
  if (reinterpret_cast<uintptr_t>(source.data_.get()) % std::max<int64_t>(get_element_size(dtype_), 1) == 0)
    return source;
  Tensor aligned = allocate(dtype_, dims_);
  std::memcpy(aligned.data_.get(), source.data_.get(), byte_size());
  return aligned;
}

Tensor Tensor::reshape(Ints dims) const {
  Tensor tensor(dtype_, std::move(dims));
  if (tensor.size_ != size_)
    fail(kInvalidOperand, "{} cannot be reshaped to {}", to_string(dims_), to_string(tensor.dims_));
  tensor.data_ = data_;
  tensor.lazy_tensor_ = lazy_tensor_;
  return tensor;
}

Tensor Tensor::cast(DType dtype) const {
  if (dtype == dtype_) return *this;
  const Tensor source = materialize();
  Tensor result = allocate(dtype, dims_);
  dispatch_dtype(dtype_, [&]<class From>(std::type_identity<From>) {
    dispatch_dtype(dtype, [&]<class To>(std::type_identity<To>) {
      std::transform(source.data<From>(), source.data<From>() + size_, result.mutable_data<To>(),
                     [](From x) { return convert<To>(x); });
    });
  });
  return result;
}

Ints Tensor::to_int_vector() const { return copy_elements<int64_t>(*this); }

std::vector<double> Tensor::to_double_vector() const { return copy_elements<double>(*this); }

int64_t Tensor::to_int() const { return reshape({}).to_int_vector()[0]; }

double Tensor::to_double() const { return reshape({}).to_double_vector()[0]; }

bool Tensor::is_bitwise_equal(const Tensor& other) const {
  if (dtype_ != other.dtype_ || dims_ != other.dims_) return false;
  const Tensor a = compute();
  const Tensor b = other.compute();
  return std::memcmp(a.data_.get(), b.data_.get(), byte_size()) == 0;
}

}  // namespace tensorferry
