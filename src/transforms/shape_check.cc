#include "transforms/shape_check.h"

#include <algorithm>

#include "ir/preconditions.h"
#include "ops/shape.h"
#include "rewrite/builder.h"

namespace tensorferry {
namespace {

constexpr double kTypicalDim = 64;

// A runtime may skip an op on an empty tensor, so outputs that can be empty come last.
std::pair<bool, double> estimate_copy_cost(const Value* output) {
  double element_count = 1;
  for (const Dim& dim : output->shape)
    element_count *= dim.is_static() ? static_cast<double>(dim.value()) : kTypicalDim;
  return {element_count == 0 || depends_on_data(output->shape), element_count};
}

}  // namespace

void insert_shape_check(Graph& graph, bool runtime_checks_indices) {
  const Dim violation_count = count_violations(graph.shape_constraints);
  if (violation_count == 0 || graph.outputs().empty()) return;
  const auto output = std::ranges::min_element(graph.outputs(), {}, estimate_copy_cost);
  Builder b(graph);
  b.source = graph.intern("shape_check");
  Value* index = b.materialize_dim(violation_count);
  if (!runtime_checks_indices) {
    // Two dynamic dimensions, because a single one would be rewritten as -1.
    Value* zero = b.apply(Reshape{}, {b.scalar(DType::f32, 0), b.materialize_shape(Shape(2, violation_count + 1))});
    index = b.reshape(b.cast(b.reduce(Reduce::kMax, zero, {0, 1}), DType::i32), {});
  }
  Value* checked = b.gather(b.unsqueeze(*output, {0}), index);
  graph.set_operand(graph.body().terminator(), output - graph.outputs().begin(), checked);
}

}  // namespace tensorferry
