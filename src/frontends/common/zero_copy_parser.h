// Parses protobuf files without copying their weights out of the memory mapping.
#pragma once

#include <google/protobuf/message.h>

#include <optional>

#include "support/file.h"
#include "support/tensor.h"

namespace tensorferry {

// Parses `bytes`, a range of `file`. If a message has the field `mapped`, a large bytes or float field is not copied:
// `mapped` receives its file offset and size. Throws if the bytes are malformed.
void parse_zero_copy(const MappedFile& file, Bytes bytes, google::protobuf::Message& message);

// Returns a view of the range in `mapped`, or else a copy of `raw` if that is not empty.
std::optional<Tensor> make_raw_tensor(DType dtype, const Ints& dims,
                                      const google::protobuf::RepeatedField<uint64_t>& mapped, const std::string& raw,
                                      const FilePtr& file);

// Copies a repeated field into a vector. `T` must be the storage type of `dtype`.
template <class T>
Tensor make_tensor_from_field(const google::protobuf::RepeatedField<T>& numbers, DType dtype) {
  Tensor tensor = Tensor::allocate(dtype, {numbers.size()});
  std::copy(numbers.begin(), numbers.end(), tensor.mutable_data<T>());
  return tensor;
}

// Copies a repeated field that holds the bits of one 16-bit float in each integer.
Tensor make_half_tensor(const google::protobuf::RepeatedField<int32_t>& bits, DType dtype);

}  // namespace tensorferry
