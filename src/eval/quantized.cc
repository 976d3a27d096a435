#include "eval/quantized.h"

#include "ir/graph.h"
#include "ir/lazy_op.h"
#include "ops/ops.h"

namespace tensorferry {
namespace {

// Adapts a quantization parameter to a reshape from `from` to `to`, if the reshape preserves the quantized axis.
std::optional<Tensor> reshape_quantization_parameter(const Tensor& parameter, const Ints& from, const Ints& to) {
  if (parameter.size() == 1) return parameter.reshape({});
  if (from == to) return parameter;
  for (int64_t axis = 0; axis < parameter.rank(); ++axis) {
    for (int64_t new_axis = 0; parameter.dim(axis) == parameter.size() && new_axis < std::ssize(to); ++new_axis) {
      if (to[new_axis] != from[axis] || product(slice_vector(to, 0, new_axis)) != product(slice_vector(from, 0, axis)))
        continue;
      Ints dims(to.size(), 1);
      dims[new_axis] = to[new_axis];
      return parameter.reshape(dims);
    }
  }
  return std::nullopt;
}

}  // namespace

Tensor QuantizedTensor::to_dequantized(DType to) const {
  return Tensor::make_lazy(
      to, integers.dims(),
      std::make_shared<const LazyOp>(Dequantize{to}, Tensors{integers, scale, zero_point}, integers.dims()));
}

Ints get_quantized_axes(const Tensor& scale, const Tensor& zero_point) {
  Ints axes = iota(std::max(scale.rank(), zero_point.rank()));
  const auto varies = [](const Tensor& parameter, int64_t axis) {
    return parameter.rank() > 0 && parameter.dim(axis) != 1;
  };
  std::erase_if(axes, [&](int64_t axis) { return !varies(scale, axis) && !varies(zero_point, axis); });
  return axes;
}

std::optional<QuantizedTensor> match_quantized_tensor(const Tensor& tensor) {
  const LazyOp* lazy_op = LazyOp::from_tensor(tensor);
  if (!lazy_op || !lazy_op->op.as<Dequantize>() || lazy_op->operands[0].dims() != lazy_op->dims) return std::nullopt;
  const auto scale = reshape_quantization_parameter(lazy_op->operands[1], lazy_op->dims, tensor.dims());
  const auto zero_point = reshape_quantization_parameter(lazy_op->operands[2], lazy_op->dims, tensor.dims());
  if (!scale || !zero_point) return std::nullopt;
  return QuantizedTensor{lazy_op->operands[0].reshape(tensor.dims()), *scale, *zero_point};
}

bool has_weight_only_quantization(const Node& node) {
  if (!node.as<Conv>() && !node.as<Dense>() && !node.as<MatMul>()) return false;
  const auto weights = node.operand(1)->constant ? match_quantized_tensor(node.operand(1)->constant) : std::nullopt;
  if (!weights || get_element_size(weights->integers.dtype()) != 1 || node.operand(0)->dtype != DType::f32)
    return false;
  const Node* producer = node.operand(0)->producer;
  while (producer && (producer->op.traits().is_data_movement || producer->as<Pad>()))
    producer = producer->operand(0)->producer;
  return !producer || !producer->as<Dequantize>();
}

}  // namespace tensorferry
