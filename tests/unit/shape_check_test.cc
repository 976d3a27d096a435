// Shape constraints have no text form, so this pass has no text test.
#include "transforms/shape_check.h"

#include <gtest/gtest.h>

#include "eval/evaluate.h"
#include "ir/parser.h"
#include "ir/verifier.h"
#include "support/error.h"

namespace tensorferry {
namespace {

constexpr std::string_view kGraph = "x: f32[N] \n y = unary.neg x \n return y";

// Clears the constraints afterwards, so that only the inserted nodes can reject an input.
Graph build_checked_graph(bool runtime_checks_indices) {
  Graph graph = parse_graph(kGraph);
  graph.shape_constraints.ranges["N"] = {2, 3};
  insert_shape_check(graph, runtime_checks_indices);
  graph.shape_constraints = {};
  verify_ir(graph);
  return graph;
}

TEST(ShapeCheck, FailsOnlyOnDimensionsOutOfRange) {
  for (const bool runtime_checks_indices : {true, false}) {
    const Graph graph = build_checked_graph(runtime_checks_indices);
    EXPECT_TRUE(evaluate(graph, {Tensor::from_doubles({1, 2})})[0].is_bitwise_equal(Tensor::from_doubles({-1, -2})));
    EXPECT_THROW(evaluate(graph, {Tensor::make_splat(DType::f32, {1}, 0)}), Error);
    EXPECT_THROW(evaluate(graph, {Tensor::make_splat(DType::f32, {4}, 0)}), Error);
  }
}

TEST(ShapeCheck, AddsNoNodeWithoutConstraints) {
  Graph graph = parse_graph(kGraph);
  insert_shape_check(graph, /*runtime_checks_indices=*/true);
  EXPECT_EQ(graph.body().nodes().size(), 1);
}

}  // namespace
}  // namespace tensorferry
