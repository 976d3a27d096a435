#include "eval/symbolic.h"

#include <numeric>

#include "ops/elementwise.h"
#include "ops/reduce.h"
#include "support/strided.h"

namespace tensorferry {
namespace {

using OptionalDim = std::optional<Dim>;

Dim evaluate_equal(const Dim& a, const Dim& b) { return make_greater_equal(a, b) * make_greater_equal(b, a); }

OptionalDim evaluate_binary(Binary::Kind kind, const Dim& a, const Dim& b, bool is_float_result) {
  switch (kind) {
    case Binary::kAdd: return a + b;
    case Binary::kSub: return a - b;
    case Binary::kAnd:
    case Binary::kMul: return a * b;
    case Binary::kDiv:
      if (is_float_result || !is_provably_at_least(b, 0)) return exact_div(a, b);
      return make_select(make_greater_equal(a, 0), floor_div(a, b), -floor_div(-a, b));
    case Binary::kFloorDiv: return floor_div(a, b);
    case Binary::kFloorMod: return a - floor_div(a, b) * b;
    case Binary::kMin: return min(a, b);
    case Binary::kMax: return max(a, b);
    case Binary::kOr: return a + b - a * b;
    case Binary::kEqual: return evaluate_equal(a, b);
    case Binary::kLess: return make_greater_equal(b, a + 1);
    case Binary::kLessEqual: return make_greater_equal(b, a);
    default: return std::nullopt;
  }
}

OptionalDim evaluate_unary(Unary::Kind kind, const Dim& x) {
  switch (kind) {
    case Unary::kNot: return 1 - x;
    case Unary::kNeg: return -x;
    case Unary::kAbs: return max(x, -x);
    case Unary::kFloor:
    case Unary::kCeil:
    case Unary::kRound: return x;
    default: return std::nullopt;
  }
}

OptionalDim evaluate_element(const Op& op, const Shape& x, DType dtype) {
  if (const auto* arithmetic = op.as<Binary>()) return evaluate_binary(arithmetic->kind, x[0], x[1], is_float(dtype));
  if (const auto* function = op.as<Unary>()) return evaluate_unary(function->kind, x[0]);
  if (op.as<Select>()) return make_select(x[0], x[1], x[2]);
  if (!op.as<Cast>()) return std::nullopt;
  if (dtype == DType::boolean) return 1 - evaluate_equal(x[0], 0);
  // These dtypes represent a dimension exactly. A data-dependent integer may be inexact as a float.
  const bool is_exact = is_index(dtype) || (is_one_of(dtype, DType::f32, DType::f64) && !x[0].depends_on_data());
  return is_exact ? OptionalDim(x[0]) : std::nullopt;
}

// Returns consecutive indices from `first` in the shape of `operand`, as placeholders for its symbolic elements.
Tensor make_element_indices(const ValueInfo& operand, int64_t first) {
  return Tensor::from_ints(iota(first, first + operand.size().value())).reshape(to_ints(operand.shape));
}

std::optional<Shape> evaluate_elementwise(const Op& op, const InferContext& c, const ValueInfo& result) {
  std::vector<Shape> columns(result.size().value());
  for (int64_t k = 0; k < c.count(); ++k) {
    const auto elements = c.try_get_elements(k);
    if (!elements) return std::nullopt;
    const Tensor indices = make_element_indices(c[k], 0);
    const Ints broadcast_indices =
        read_strided(to_ints(result.shape), indices, {compute_broadcast_strides(indices.dims(), result.rank())})
            .to_int_vector();
    for (size_t i = 0; i < columns.size(); ++i) columns[i].push_back((*elements)[broadcast_indices[i]]);
  }
  Shape elements;
  for (const Shape& column : columns) {
    const OptionalDim next = evaluate_element(op, column, result.dtype);
    if (!next) return std::nullopt;
    elements.push_back(*next);
  }
  return elements;
}

std::optional<Shape> evaluate_data_movement(const Op& op, const InferContext& c) {
  Shape source_elements;
  Tensors operands;
  for (int64_t k = 0; k < c.count(); ++k) {
    if (!op.is_data(k)) {
      if (!c[k].constant) return std::nullopt;
      operands.push_back(c[k].constant);
    } else if (const auto elements = c.try_get_elements(k)) {
      operands.push_back(make_element_indices(c[k], std::ssize(source_elements)));
      source_elements.append_range(*elements);
    } else {
      return std::nullopt;
    }
  }
  return select_elements(source_elements, run_op(op, operands)[0].to_int_vector());
}

std::optional<Shape> evaluate_reduction(Reduce::Kind kind, const InferContext& c) {
  const auto elements = c.try_get_elements(0);
  if (!elements || elements->empty() || kind == Reduce::kMean) return std::nullopt;
  return Shape{
      std::accumulate(elements->begin() + 1, elements->end(), elements->front(), [&](const Dim& a, const Dim& b) {
        if (kind == Reduce::kSum) return a + b;
        if (kind == Reduce::kProduct) return a * b;
        return kind == Reduce::kMin ? min(a, b) : max(a, b);
      })};
}

}  // namespace

std::optional<Shape> evaluate_symbolically(const Op& op, const InferContext& operands, const ValueInfo& result) {
  if (op.axis_trait() == AxisTrait::kElementwise) return evaluate_elementwise(op, operands, result);
  if (op.traits().is_data_movement) return evaluate_data_movement(op, operands);
  if (const auto* reduce = op.as<Reduce>(); reduce && result.size() == 1)
    return evaluate_reduction(reduce->kind, operands);
  return std::nullopt;
}

}  // namespace tensorferry
