#include "ir/value_info.h"

#include <cstring>

#include "support/error.h"

namespace tensorferry {

ValueInfo ValueInfo::from_constant(Tensor constant) {
  return {constant.dtype(), to_shape(constant.dims()), std::move(constant)};
}

bool ValueInfo::is_small() const { return is_static() && size().value() <= kMaxSymbolicElements; }

std::optional<double> ValueInfo::get_splat_value() const {
  if (!constant || constant.size() == 0) return std::nullopt;
  const Tensor tensor = constant.compute();
  const auto bytes = tensor.bytes();
  const size_t width = get_element_size(dtype);
  if (std::memcmp(bytes.data(), bytes.data() + width, bytes.size() - width) != 0) return std::nullopt;
  return Tensor::make_view(dtype, {}, bytes.first(width), nullptr).to_double();
}

Ints ValueInfo::get_constant_ints(std::string_view description) const {
  if (!constant) fail(kNonConstantOperand, "{} must be constant", description);
  return constant.to_int_vector();
}

std::string format_type(const ValueInfo& info) {
  return std::string(get_dtype_name(info.dtype)) + to_string(info.shape);
}

}  // namespace tensorferry
