#include "ops/control.h"

#include "ir/graph.h"
#include "support/error.h"

namespace tensorferry {
namespace {

constexpr int64_t kSlotsPerResult = 32;

void expect_boolean_scalar(const ValueInfo& info) {
  if (info.dtype != DType::boolean || info.rank() != 0)
    fail(kInvalidOperand, "the condition is {}; expected a boolean scalar", format_type(info));
}

bool has_same_dtype_and_rank(const ValueInfo& a, const ValueInfo& b) {
  return a.dtype == b.dtype && a.rank() == b.rank();
}

}  // namespace

ValueInfos If::infer_types(const InferContext& c) const {
  expect_boolean_scalar(c[0]);
  const Values& then_results = c.region(0).results();
  const Values& else_results = c.region(1).results();
  require(then_results.size() == else_results.size(), kInvalidOperand,
          "the then branch has {} results and the else branch has {}", then_results.size(), else_results.size());
  const auto condition = c.try_get_elements(0);
  ValueInfos results;
  for (int64_t i = 0; i < std::ssize(then_results); ++i) {
    if (!has_same_dtype_and_rank(*then_results[i], *else_results[i]))
      fail(kInvalidOperand, "result {} is {} in the then branch and {} in the else branch", i,
           format_type(*then_results[i]), format_type(*else_results[i]));
    Shape shape = then_results[i]->shape;
    for (int64_t axis = 0; axis < then_results[i]->rank(); ++axis) {
      const Dim& other = else_results[i]->shape[axis];
      if (shape[axis] == other) continue;
      const Dim merged_dim = c.make_data_dependent_dim(i * kSlotsPerResult + axis, max(shape[axis], other));
      const Dim selected_dim = condition ? make_select((*condition)[0], shape[axis], other) : merged_dim;
      // Symbols defined inside a branch are not visible outside it.
      shape[axis] = selected_dim.depends_on_data() ? merged_dim : selected_dim;
    }
    results.push_back({then_results[i]->dtype, shape});
  }
  return results;
}

ValueInfos While::infer_types(const InferContext& c) const {
  if (c[0].dtype != DType::i32 || c[0].rank() != 0)
    fail(kInvalidOperand, "the trip count is {}; expected an int32 scalar", format_type(c[0]));
  expect_boolean_scalar(c[1]);
  const Region& body = c.region(0);
  require(std::ssize(body.parameters) + 1 == c.count() && body.results().size() == body.parameters.size(),
          kInvalidOperand, "the loop body has {} parameters and {} results; expected {} of each",
          body.parameters.size(), body.results().size(), c.count() - 1);
  expect_boolean_scalar(*body.results()[0]);
  ValueInfos results;
  for (int64_t i = 1; i < std::ssize(body.parameters); ++i) {
    const ValueInfo& first = c[i + 1];
    const ValueInfo& next = *body.results()[i];
    if (!has_same_dtype_and_rank(first, next))
      fail(kInvalidOperand, "a loop-carried value changes from {} to {}", format_type(first), format_type(next));
    Shape shape = first.shape;
    for (int64_t axis = 0; axis < first.rank(); ++axis) {
      const bool is_invariant = next.shape[axis] == shape[axis] || next.shape[axis] == body.parameters[i]->shape[axis];
      if (!is_invariant) shape[axis] = c.make_data_dependent_dim(i * kSlotsPerResult + axis);
    }
    results.push_back({first.dtype, shape});
  }
  return results;
}

}  // namespace tensorferry
