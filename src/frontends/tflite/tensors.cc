#include "frontends/tflite/tensors.h"

#include <algorithm>
#include <cstring>

namespace tensorferry::tflite {
namespace {

using Array = tensorferry::Tensor;

// Lazily unpacks int4 values: two per byte, low nibble first.
struct LazyInt4Tensor final : LazyTensor {
  LazyInt4Tensor(Array packed, int64_t count) : packed(std::move(packed)), count(count) {}
  Array compute() const override {
    Array values = Array::allocate(DType::i8, {count});
    for (int64_t i = 0; i < count; ++i)
      values.mutable_data<int8_t>()[i] =
          static_cast<int8_t>(((packed.data<uint8_t>()[i / 2] >> (i % 2 * 4) & 15) ^ 8) - 8);
    return values;
  }

  Array packed;
  int64_t count;
};

Ints read_index_vector(SparseIndexVector type, const void* table) {
  require(table != nullptr, kMalformedFile, "a sparse tensor lacks array_segments or array_indices");
  switch (type) {
    case SparseIndexVector::Int32Vector: return to_ints(static_cast<const Int32Vector*>(table)->values());
    case SparseIndexVector::Uint16Vector: return to_ints(static_cast<const Uint16Vector*>(table)->values());
    case SparseIndexVector::Uint8Vector: return to_ints(static_cast<const Uint8Vector*>(table)->values());
    default: fail(kMalformedFile, "a sparse tensor has the unknown index vector type {}", static_cast<int>(type));
  }
}

// The axes of a sparse tensor: the original axes in units of blocks, then the axes within a block.
struct SparseAxes {
  SparseAxes(const SparsityParameters& sparsity, const Ints& dims)
      : order(to_ints(sparsity.traversal_order())), lengths(dims), strides(compute_row_major_strides(dims)) {
    const Ints blocked = to_ints(sparsity.block_map());
    require(order.size() == dims.size() + blocked.size() && is_permutation(order), kMalformedFile,
            "traversal_order of a sparse tensor is not a permutation of {} axes", dims.size() + blocked.size());
    for (const int64_t axis : blocked) {
      const int64_t block = get_entry(sparsity.dim_metadata(), invert_permutation(order)[lengths.size()]).dense_size();
      require(axis >= 0 && axis < std::ssize(dims) && block > 0 && lengths[axis] % block == 0, kMalformedFile,
              "block size {} does not divide axis {} of a sparse tensor", block, axis);
      lengths.push_back(block);
      strides.push_back(strides[axis]);
      lengths[axis] /= block;
      strides[axis] *= block;
    }
  }

  Ints order, lengths, strides;
};

// Returns the dense offset of each stored element. The elements are the leaves of a tree with one level per axis.
Ints get_dense_offsets(const SparsityParameters& sparsity, const Ints& dims, int64_t max_count) {
  const SparseAxes axes(sparsity, dims);
  Ints offsets{0};
  for (size_t level = 0; level < axes.order.size(); ++level) {
    const DimensionMetadata& axis = get_entry(sparsity.dim_metadata(), static_cast<int64_t>(level));
    const int64_t length = axes.lengths[axes.order[level]];
    const bool is_dense = axis.format() == DimensionType::DENSE;
    require(!is_dense || std::ssize(offsets) * length <= max_count, kMalformedFile,
            "a sparse tensor stores more elements than the file's {} bytes", max_count);
    const Ints starts = is_dense ? Ints() : read_index_vector(axis.array_segments_type(), axis.array_segments());
    const Ints indices = is_dense ? iota(length) : read_index_vector(axis.array_indices_type(), axis.array_indices());
    require(is_dense || (starts.size() > offsets.size() && std::ranges::is_sorted(starts) && starts[0] >= 0 &&
                         starts.back() <= std::ssize(indices)),
            kMalformedFile, "a sparse tensor has invalid array_segments at level {}", level);
    Ints children;
    for (size_t parent = 0; parent < offsets.size(); ++parent) {
      const int64_t first = is_dense ? 0 : starts[parent];
      const int64_t end = is_dense ? length : starts[parent + 1];
      require(end - first <= length, kMalformedFile, "a sparse segment has {} indices; expected at most {}",
              end - first, length);
      for (int64_t i = first; i < end; ++i) {
        require(indices[i] >= 0 && indices[i] < length, kMalformedFile, "sparse index {} is out of range [0, {})",
                indices[i], length);
        children.push_back(offsets[parent] + indices[i] * axes.strides[axes.order[level]]);
      }
    }
    offsets = std::move(children);
  }
  return offsets;
}

Array densify_tensor(const SparsityParameters& sparsity, DType dtype, const Ints& dims, Bytes bytes,
                     const MappedFile& file) {
  require(product(dims) <= INT32_MAX, kLimitExceeded, "a sparse tensor has {} elements; the maximum is {}",
          product(dims), INT32_MAX);
  Array dense = Array::make_splat(dtype, dims, 0);
  // Each tree node occupies at least one byte, so the file size bounds their count.
  const Ints offsets = dense.size() > 0 ? get_dense_offsets(sparsity, dims, std::ssize(file.bytes())) : Ints();
  const int64_t width = get_element_size(dtype);
  require(std::ssize(bytes) == std::ssize(offsets) * width, kMalformedFile,
          "a sparse tensor has {} bytes of data; expected {}", bytes.size(), std::ssize(offsets) * width);
  for (int64_t i = 0; i < std::ssize(offsets); ++i)
    std::memcpy(dense.mutable_data<std::byte>() + offsets[i] * width, &bytes[i * width], width);
  return dense;
}

// Returns the operands of Quantize or Dequantize: x, scale and zero point.
Values make_qdq_operands(Builder& b, Value* x, const Tensor& like, DType dtype) {
  const QuantizationParameters& parameters = *like.quantization();
  const std::vector<double> scales = to_vector<double>(parameters.scale());
  Ints zero_points = to_ints(parameters.zero_point());
  if (zero_points.size() <= 1) zero_points.resize(scales.size(), zero_points.empty() ? 0 : zero_points[0]);
  require(zero_points.size() == scales.size(), kMalformedFile,
          "a tensor has {} zero points; expected {}, one per scale", zero_points.size(), scales.size());
  require(std::ranges::all_of(zero_points,
                              [&](int64_t zero) {
                                return static_cast<double>(zero) >= get_lowest_value(dtype) &&
                                       static_cast<double>(zero) <= get_highest_value(dtype);
                              }),
          kMalformedFile, "a zero point is outside the range of {}", get_dtype_name(dtype));
  Ints dims;
  if (scales.size() > 1) {
    // In old models, a depthwise bias has the quantized_dimension of its weights.
    const int64_t axis = x->rank() == 1 ? 0 : normalize_axis(parameters.quantized_dimension(), x->rank());
    if (x->shape[axis] != std::ssize(scales))
      fail(kMalformedFile, "{} scales do not match axis {} of {}", scales.size(), axis, format_type(*x));
    dims.assign(x->rank(), 1);
    dims[axis] = std::ssize(scales);
  }
  return {x, b.constant(Array::from_doubles(scales).reshape(dims)),
          b.constant(Array::from_ints(zero_points, dtype).reshape(dims))};
}

}  // namespace

Bytes get_buffer_bytes(const flatbuffers::Vector<uint8_t>* inline_data, uint64_t offset, uint64_t size,
                       const MappedFile& file) {
  if (offset > 1) return file.get_range(offset, size);
  return inline_data ? std::as_bytes(std::span(inline_data->data(), inline_data->size())) : Bytes();
}

DType to_dtype(TensorType type) {
  if (type == TensorType::INT4) return DType::i8;
  const auto code = static_cast<uint8_t>(type);
  if (code >= kDTypes.size() || kDTypes[code] == DType::none)
    fail(kUnsupportedType, "the TFLite element type {} is not supported", EnumNameTensorType(type));
  return kDTypes[code];
}

Array read_constant(const Tensor& tensor, const Model& model, const FilePtr& file) {
  require(tensor.external_buffer() == 0, kUnsupportedFeature,
          "a TFLite tensor with an external_buffer is not supported");
  const DType dtype = to_dtype(tensor.type());
  const Ints dims = to_ints(tensor.shape());
  if (tensor.is_variable()) {
    const Ints zero_points = is_quantized(tensor) ? to_ints(tensor.quantization()->zero_point()) : Ints();
    return Array::make_splat(dtype, dims, zero_points.empty() ? 0 : static_cast<double>(zero_points[0]));
  }
  const Buffer& buffer = get_entry(model.buffers(), tensor.buffer());
  const Bytes bytes = get_buffer_bytes(buffer.data(), buffer.offset(), buffer.size(), *file);
  if (tensor.type() == TensorType::INT4) {
    const Array packed = Array::make_view(DType::u8, {ceil_div(product(dims), 2)}, bytes, file);
    return Array::make_lazy(dtype, dims, std::make_shared<const LazyInt4Tensor>(packed, product(dims)));
  }
  return tensor.sparsity() ? densify_tensor(*tensor.sparsity(), dtype, dims, bytes, *file)
                           : Array::make_view(dtype, dims, bytes, file);
}

// Some converters mark an unquantized tensor with a single scale of 0.
bool is_quantized(const Tensor& tensor) {
  const auto* scales = tensor.quantization() ? tensor.quantization()->scale() : nullptr;
  const auto code = static_cast<uint8_t>(tensor.type());
  const bool has_integers = tensor.type() == TensorType::INT4 || (code < kDTypes.size() && is_integer(kDTypes[code]));
  return has_integers && scales && (scales->size() > 1 || (scales->size() == 1 && scales->Get(0) != 0));
}

bool is_quantized_per_axis(const Tensor& tensor) {
  return is_quantized(tensor) && tensor.quantization()->scale()->size() > 1;
}

Value* build_dequantize(Builder& b, Value* integers, const Tensor& like) {
  return b.apply(Dequantize{}, make_qdq_operands(b, integers, like, integers->dtype));
}

Value* build_quantize(Builder& b, Value* values, const Tensor& like) {
  require(like.type() != TensorType::INT4, kUnsupportedType, "a TFLite activation of type INT4 is not supported");
  const DType dtype = to_dtype(like.type());
  return b.apply(Quantize{dtype}, make_qdq_operands(b, values, like, dtype));
}

}  // namespace tensorferry::tflite
