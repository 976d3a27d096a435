#include "ir/op.h"

#include <algorithm>
#include <cmath>

#include "support/error.h"

namespace tensorferry {
namespace {

// Symbols are numbered by their node or value, so type inference is idempotent.
constexpr uint64_t kSlots = 1000;

}  // namespace

const ValueInfo& InferContext::operator[](int64_t index) const {
  if (index >= count()) fail(kInvalidOperand, "operand {} is missing", index);
  return *operands_[index];
}

std::optional<Shape> InferContext::try_get_elements(int64_t index) const {
  const ValueInfo& info = (*this)[index];
  if (!info.elements.empty()) return info.elements;
  if (!info.is_small()) return std::nullopt;
  if (info.constant) {
    const auto is_integral = [](double x) { return x == std::trunc(x) && std::abs(x) <= 0x1p24; };
    if (is_float(info.dtype) && !std::ranges::all_of(info.constant.to_double_vector(), is_integral))
      return std::nullopt;
    return to_shape(info.constant.to_int_vector());
  }
  if (!is_index(info.dtype)) return std::nullopt;
  Shape symbols;
  for (int64_t i = 0; i < info.size().value(); ++i)
    symbols.push_back(Dim::make_unknown_integer(ids_[index] * kSlots + i));
  return symbols;
}

Shape InferContext::get_elements(int64_t index, int64_t count) const {
  expect_integers(index);
  const auto elements = try_get_elements(index);
  if (!elements)
    fail(kStaticShapeRequired, "operand {} is {}; expected a static shape with at most {} elements", index,
         format_type((*this)[index]), ValueInfo::kMaxSymbolicElements);
  if (count >= 0 && std::ssize(*elements) != count)
    fail(kInvalidOperand, "operand {} has {} elements; expected {}", index, elements->size(), count);
  return *elements;
}

Dim InferContext::make_data_dependent_dim(int64_t slot, std::optional<Dim> limit) const {
  return Dim::make_data_dependent(node_id_ * kSlots * kSlots + slot, std::move(limit));
}

void InferContext::expect_operands(int64_t count) const {
  if (this->count() != count) fail(kInvalidOperand, "the op has {} operands; expected {}", this->count(), count);
}

void InferContext::expect_rank(int64_t index, int64_t rank) const {
  if ((*this)[index].rank() != rank)
    fail(kInvalidOperand, "operand {} is {}; expected rank {}", index, format_type((*this)[index]), rank);
}

void InferContext::expect_same_dtype(int64_t a, int64_t b) const {
  if ((*this)[a].dtype == (*this)[b].dtype) return;
  fail(kInvalidOperand, "{} and {} have different element types", format_type((*this)[a]), format_type((*this)[b]));
}

void InferContext::expect_integers(int64_t index) const {
  if (!is_integer((*this)[index].dtype))
    fail(kInvalidOperand, "operand {} is {}; expected an integer type", index, format_type((*this)[index]));
}

void InferContext::expect_floats(int64_t index) const {
  if (!is_float((*this)[index].dtype))
    fail(kInvalidOperand, "operand {} is {}; expected a floating-point type", index, format_type((*this)[index]));
}

void InferContext::expect_axes(const Ints& axes) const {
  const int64_t rank = (*this)[0].rank();
  if (std::ssize(get_complement_axes(axes, rank)) + std::ssize(axes) == rank) return;
  fail(kInvalidAttribute, "{} are not distinct axes of {}", to_string(axes), format_type((*this)[0]));
}

Tensors run_op(const Op& op, Tensors operands) {
  ValueInfos infos;
  std::vector<const ValueInfo*> pointers;
  infos.reserve(operands.size());
  for (Tensor& operand : operands) {
    operand = operand.materialize();
    pointers.push_back(&infos.emplace_back(ValueInfo::from_constant(operand)));
  }
  return op.evaluate({operands, op.infer_types(InferContext(pointers, {}, 0))});
}

}  // namespace tensorferry
