#include "eval/fold.h"

#include <gtest/gtest.h>

#include "ir/parser.h"
#include "rewrite/pass.h"

namespace tensorferry {
namespace {

Graph parse_and_fold(std::string_view text) {
  Graph graph = parse_graph(text);
  Report report;
  PassContext context{report};
  apply_patterns(graph, {}, context);
  return graph;
}

TEST(Folding, PropagatesDynamicDimensionsThroughShapeArithmetic) {
  const Graph graph = parse_and_fold(R"(
    x: f32[N,H,W,3]
    shape = shape x
    size = slice shape [1] [3] {axes=[0] steps=[1]}
    doubled = binary.mul size 2
    y = resize.nearest x doubled {axes=[1,2]}
    return y)");
  EXPECT_EQ(graph.body().nodes().size(), 1);
  EXPECT_EQ(format_type(*graph.outputs()[0]), "f32[N,2*H,2*W,3]");
}

TEST(Folding, SkipsABroadcastThatExceedsTheBudget) {
  EXPECT_EQ(parse_and_fold("y = broadcast 1.0 [100,100] \n return y").body().nodes().size(), 0);
  EXPECT_EQ(parse_and_fold("y = broadcast 1.0 [10000,10000] \n return y").body().nodes().size(), 1);
}

TEST(Folding, TransposesWeightsLazilyAndCancelsInverseTransposes) {
  const Tensor weights = Tensor::make_splat(DType::f32, {300, 200}, 1);
  const Tensor transposed = fold_transpose(weights, {1, 0});
  EXPECT_NE(transposed.get_lazy_tensor(), nullptr);
  EXPECT_EQ(fold_transpose(transposed, {1, 0}).data<float>(), weights.data<float>());
}

}  // namespace
}  // namespace tensorferry
