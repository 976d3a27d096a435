// The types, constants and quantization of a TFLite file's tensors.
#pragma once

#include <cstring>

#include "formats/tflite/op_mapping.h"
#include "rewrite/builder.h"
#include "support/error.h"
#include "support/file.h"

namespace tensorferry::tflite {

// `list` may be null, and int64 data may be misaligned.
template <class To, class T>
std::vector<To> to_vector(const flatbuffers::Vector<T>* list) {
  std::vector<T> values(flatbuffers::VectorLength(list));
  if (!values.empty()) std::memcpy(values.data(), list->Data(), values.size() * sizeof(T));
  return {values.begin(), values.end()};
}

template <class T>
Ints to_ints(const flatbuffers::Vector<T>* list) {
  return to_vector<int64_t>(list);
}

template <class T>
const T& get_entry(const flatbuffers::Vector<flatbuffers::Offset<T>>* list, int64_t index) {
  require(list && index >= 0 && index < list->size(), kMalformedFile, "table index {} is out of range [0, {})", index,
          flatbuffers::VectorLength(list));
  return *list->Get(index);
}

// The data is inside the FlatBuffer, or appended after it if `offset` is greater than 1.
Bytes get_buffer_bytes(const flatbuffers::Vector<uint8_t>* inline_data, uint64_t offset, uint64_t size,
                       const MappedFile& file);

// Throws for an element type that the IR lacks, such as STRING or COMPLEX64. INT4 maps to int8.
DType to_dtype(TensorType type);
// Densifies a sparse tensor. A variable tensor reads as zero.
tensorferry::Tensor read_constant(const Tensor& tensor, const Model& model, const FilePtr& file);

// Whether `tensor` has a per-tensor or per-axis scale.
bool is_quantized(const Tensor& tensor);
bool is_quantized_per_axis(const Tensor& tensor);
// These use the scale and zero point of `like`.
Value* build_dequantize(Builder& b, Value* integers, const Tensor& like);
Value* build_quantize(Builder& b, Value* values, const Tensor& like);

}  // namespace tensorferry::tflite
