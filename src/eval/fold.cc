#include "eval/fold.h"

#include <algorithm>

#include "eval/quantized.h"
#include "eval/symbolic.h"
#include "ir/lazy_op.h"
#include "ops/elementwise.h"
#include "ops/quantize.h"
#include "ops/shape.h"
#include "ops/slicing.h"
#include "support/error.h"

namespace tensorferry {
namespace {

constexpr int64_t kMinLazyBytes = 16 << 10;
constexpr int kMaxLazyDepth = 8;
constexpr int64_t kMaxRank = 32;

Tensor make_lazy_result(const Op& op, const Tensors& operands, DType dtype, const Ints& dims) {
  const auto lazy_op = std::make_shared<const LazyOp>(op, operands, dims);
  const Tensor result = Tensor::make_lazy(dtype, dims, lazy_op);
  // These stay lazy, because writers serialize the narrower operand.
  const bool upcasts_float16 =
      op.as<Cast>() && operands[0].dtype() == DType::f16 && result.size() > ValueInfo::kMaxSymbolicElements;
  if (op.as<Dequantize>() || upcasts_float16) return result;
  return result.byte_size() < kMinLazyBytes || lazy_op->depth > kMaxLazyDepth ? result.compute() : result;
}

// Indices are int32 throughout the IR, so every dimension must fit in int32.
void check_shape(const ValueInfo& result) {
  if (result.rank() > kMaxRank)
    fail(kLimitExceeded, "a result has rank {}; the maximum is {}", result.rank(), kMaxRank);
  for (const Dim& dim : result.shape) {
    if (dim.is_static() && (dim.value() < 0 || dim.value() > INT32_MAX))
      fail(kInvalidOperand, "a result would have the dimension {}; expected 0 to {}", dim.value(), INT32_MAX);
  }
}

bool is_within_budget(const Op& op, const Values& operands, const ValueInfos& results) {
  int64_t growth = 0;
  for (const Value* operand : operands) growth -= operand->constant.byte_size();
  for (const ValueInfo& result : results) {
    // An op that widens weights is evaluated lazily, so it is counted at the operand's element size.
    const int64_t width = operands.size() == 1 || op.as<Dequantize>() ? get_element_size(operands[0]->dtype)
                                                                      : get_element_size(result.dtype);
    if (result.is_static()) growth = checked_add(growth, checked_mul(result.size().value(), width));
  }
  return growth <= kFoldingBudgetBytes;
}

void fold_constants(const Op& op, const Values& operands, ValueInfos& results) {
  Tensors constants;
  for (const Value* operand : operands) constants.push_back(operand->constant);
  if (results.size() == 1 && results[0].is_static()) {
    results[0] = ValueInfo::from_constant(fold_op(op, constants, results[0]));
  } else {
    std::ranges::transform(run_op(op, constants), results.begin(), ValueInfo::from_constant);
  }
}

}  // namespace

LazyOp::LazyOp(Op op, Tensors operands, Ints dims)
    : op(std::move(op)), operands(std::move(operands)), dims(std::move(dims)) {
  for (const Tensor& operand : this->operands) {
    if (const LazyOp* inner = from_tensor(operand)) depth = std::max(depth, inner->depth + 1);
  }
}

Tensor fold_transpose(const Tensor& x, const Ints& permutation) {
  const Ints dims = select_elements(x.dims(), permutation);
  if (x.rank() == 0 || Transpose{permutation}.is_reshape(to_shape(x.dims()))) return x.reshape(dims);
  const auto form = match_quantized_tensor(x);
  const Tensor dequantized = form ? form->to_dequantized(x.dtype()) : x;
  const LazyOp* lazy_op = LazyOp::from_tensor(dequantized);
  if (lazy_op && lazy_op->op.as<Cast>())
    return make_lazy_result(lazy_op->op, {fold_transpose(lazy_op->operands[0].reshape(x.dims()), permutation)},
                            x.dtype(), dims);
  if (lazy_op && lazy_op->dims == x.dims()) {
    if (const auto* first = lazy_op->op.as<Transpose>())
      return fold_transpose(lazy_op->operands[0], select_elements(first->permutation, permutation));
    if (lazy_op->op.axis_trait() == AxisTrait::kElementwise) {
      Tensors operands = lazy_op->operands;
      for (Tensor& operand : operands) operand = operand.rank() == 0 ? operand : fold_transpose(operand, permutation);
      return make_lazy_result(lazy_op->op, operands, x.dtype(), dims);
    }
  }
  return make_lazy_result(Transpose{permutation}, {x}, x.dtype(), dims);
}

Tensor fold_op(const Op& op, const Tensors& operands, const ValueInfo& result) {
  if (op.as<Reshape>()) return operands[0].reshape(to_ints(result.shape));
  if (const auto* transpose = op.as<Transpose>()) return fold_transpose(operands[0], transpose->permutation);
  // Slices before transposing; otherwise each slice would transpose the entire weight.
  const LazyOp* lazy_op = op.as<Slice>() ? LazyOp::from_tensor(operands[0]) : nullptr;
  if (const auto* inner_transpose =
          lazy_op && lazy_op->dims == operands[0].dims() ? lazy_op->op.as<Transpose>() : nullptr) {
    const ValueInfo untransposed_type{result.dtype,
                                      select_elements(result.shape, invert_permutation(inner_transpose->permutation))};
    const Tensors slice_operands{lazy_op->operands[0], operands[1], operands[2]};
    return fold_transpose(fold_op(op.with_axes(select_elements(inner_transpose->permutation, op.axes())),
                                  slice_operands, untransposed_type),
                          inner_transpose->permutation);
  }
  // Float arithmetic cannot fail, so lazy evaluation hides no error.
  if ((op.axis_trait() == AxisTrait::kElementwise || op.as<Slice>()) && is_float(result.dtype))
    return make_lazy_result(op, operands, result.dtype, to_ints(result.shape));
  return run_op(op, operands)[0];
}

ValueInfos infer_results(const Op& op, const Values& operands, uint64_t node_id, std::span<Region* const> regions) {
  const std::vector<const ValueInfo*> operand_types(operands.begin(), operands.end());
  std::vector<uint64_t> ids;
  for (const Value* operand : operands) ids.push_back(operand->id);
  const InferContext context(operand_types, ids, node_id, regions);
  ValueInfos results = op.infer_types(context);
  std::ranges::for_each(results, check_shape);
  if (!op.is_pure()) return results;

  const bool constant =
      std::ranges::all_of(operands, [](const Value* operand) { return static_cast<bool>(operand->constant); });
  try {
    if (constant && !op.as<ShapeOf>()) {
      if (is_within_budget(op, operands, results)) fold_constants(op, operands, results);
    } else if (results.size() == 1 && results[0].elements.empty() && results[0].is_small()) {
      results[0].elements = evaluate_symbolically(op, context, results[0]).value_or(Shape());
    }
  } catch (const Error&) {
    // For example an out-of-range index, which is harmless if the node never runs. The node is left unfolded.
  }
  for (ValueInfo& result : results) {
    if (result.constant || result.dtype == DType::none || !result.is_static() || !is_static(result.elements)) continue;
    if (std::ssize(result.elements) != result.size().value()) continue;
    result = ValueInfo::from_constant(
        Tensor::from_ints(to_ints(result.elements), DType::i64).cast(result.dtype).reshape(to_ints(result.shape)));
  }
  return results;
}

}  // namespace tensorferry
