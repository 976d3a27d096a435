#include "ops/quantize.h"

#include "ops/elementwise.h"
#include "support/error.h"

namespace tensorferry {
namespace {

ValueInfos infer_result_type(const InferContext& c, DType to) {
  c.expect_operands(3);
  c.expect_floats(1);
  c.expect_integers(2);
  return {{to, broadcast_shapes({c[0].shape, c[1].shape, c[2].shape}, c)}};
}

Tensor apply_binary_op(Binary::Kind kind, const Tensor& a, const Tensor& b) {
  return run_op(Binary{kind}, {a.cast(DType::f32), b.cast(DType::f32)})[0];
}

}  // namespace

ValueInfos Quantize::infer_types(const InferContext& c) const {
  c.expect_floats(0);
  require(is_integer(to), kInvalidAttribute, "the quantized type is {}; expected an integer type", get_dtype_name(to));
  return infer_result_type(c, to);
}

Tensors Quantize::evaluate(const EvalContext& c) const {
  const Tensor steps = run_op(Unary{Unary::kRound}, {apply_binary_op(Binary::kDiv, c[0], c[1])})[0];
  const Clamp saturate{static_cast<float>(get_lowest_value(to)), static_cast<float>(get_highest_value(to))};
  return {run_op(saturate, {apply_binary_op(Binary::kAdd, steps, c[2])})[0].cast(to)};
}

ValueInfos Dequantize::infer_types(const InferContext& c) const {
  c.expect_integers(0);
  require(is_float(to), kInvalidAttribute, "the dequantized type is {}; expected a float type", get_dtype_name(to));
  return infer_result_type(c, to);
}

Tensors Dequantize::evaluate(const EvalContext& c) const {
  return {apply_binary_op(Binary::kMul, apply_binary_op(Binary::kSub, c[0], c[2]), c[1]).cast(to)};
}

}  // namespace tensorferry
