#include "formats/tflite/quantization.h"

#include <algorithm>

#include "eval/quantized.h"
#include "ir/lazy_op.h"
#include "ops/elementwise.h"
#include "ops/quantize.h"

namespace tensorferry::tflite {
namespace {

// Returns the axis along which the parameters vary, -1 if there is none, or nullopt if there are several.
std::optional<int64_t> find_quantized_axis(const QuantizedTensor& form) {
  int64_t found = -1;
  for (const Tensor* parameter : {&form.scale, &form.zero_point}) {
    for (int64_t axis = 0; axis < parameter->rank(); ++axis) {
      if (parameter->dim(axis) == 1) continue;
      if (found >= 0 && found != axis) return std::nullopt;
      found = axis;
    }
  }
  return found;
}

}  // namespace

std::optional<QuantizationParams> Quantization::to_per_tensor(DType dtype) const {
  return scales.size() == 1 ? std::optional(QuantizationParams{dtype, scales[0], zero_points[0]}) : std::nullopt;
}

StoredConstant StoredConstant::convert_to(DType dtype) const {
  const int64_t shift = QuantizationParams{elements.dtype()}.convert_to(dtype).zero_point;
  if (shift == 0) return *this;
  Tensor flipped = Tensor::allocate(dtype, elements.dims());
  std::ranges::transform(elements.compute().bytes(), flipped.mutable_data<std::byte>(),
                         [](std::byte bits) { return bits ^ std::byte{0x80}; });
  return {flipped, {quantization.scales, add_offset(quantization.zero_points, shift), quantization.axis}};
}

StoredConstant quantize_constant(const Tensor& values, const QuantizationParams& params) {
  return {params.quantize(values), Quantization::from_params(params)};
}

std::optional<QuantizationParams> find_input_quantization(const Value& input) {
  const auto use =
      std::ranges::find_if(input.uses, [](const Use& candidate) { return candidate.node->as<Dequantize>(); });
  return use == input.uses.end() ? std::nullopt : match_quantization_params(use->node);
}

std::optional<StoredConstant> find_stored_constant(const Tensor& constant) {
  if (constant.dtype() != DType::f32) return std::nullopt;
  const LazyOp* lazy_tensor = LazyOp::from_tensor(constant);
  if (lazy_tensor && lazy_tensor->op.as<Cast>() && lazy_tensor->operands[0].dtype() == DType::f16)
    return StoredConstant{lazy_tensor->operands[0].reshape(constant.dims())};
  const auto form = match_quantized_tensor(constant);
  const auto axis = form && get_element_size(form->integers.dtype()) == 1 ? find_quantized_axis(*form) : std::nullopt;
  if (!axis || constant.size() == 0) return std::nullopt;
  const std::vector<double> scales = form->scale.to_double_vector();
  Quantization q{{scales.begin(), scales.end()}, form->zero_point.to_int_vector(), std::max<int64_t>(*axis, 0)};
  if (!std::ranges::all_of(q.scales, [](float scale) { return std::isnormal(scale) && scale > 0; }))
    return std::nullopt;
  // Old kernels treat equal per-axis scales as per-tensor, and then read the per-tensor scale, which is unset.
  const bool is_per_tensor =
      std::ranges::count(scales, scales[0]) == std::ssize(scales) && all_equal(q.zero_points, q.zero_points[0]);
  const size_t count = is_per_tensor ? 1 : constant.dim(*axis);
  if (is_per_tensor) q.axis = 0;
  q.scales.resize(count, q.scales[0]);
  q.zero_points.resize(count, q.zero_points[0]);
  return StoredConstant{form->integers, q};
}

std::optional<QuantizationParams> find_constant_quantization(const Tensor& constant) {
  const auto form = find_stored_constant(constant);
  return form ? form->quantization.to_per_tensor(form->elements.dtype()) : std::nullopt;
}

}  // namespace tensorferry::tflite
