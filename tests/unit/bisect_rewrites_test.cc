#include "verification/bisect_rewrites.h"

#include <gmock/gmock.h>

#include "eval/evaluate.h"
#include "ir/parser.h"
#include "rewrite/pass_manager.h"

namespace tensorferry {
namespace {

using ::testing::HasSubstr;

Graph make_graph() {
  return parse_graph(R"(
    x: f32[2]
    a = binary.sub x 1.5
    b = binary.div a 4.0
    c = binary.sub b 0.5
    return c)");
}

RewriteResult rewrite_sub_as_add(Match<Binary> x, Builder& b) {
  return x->kind == Binary::kSub ? b.add(x[0], b.negate(x[1])) : no_match();
}

RewriteResult miscompile_div(Match<Binary> x, Builder& b) {
  return x->kind == Binary::kDiv ? b.mul(x[0], x[1]) : no_match();
}

std::string find_faulty_step(const RewritePatterns& patterns) {
  const Tensors inputs{Tensor::from_doubles({3, -7})};
  const Tensor expected = evaluate(make_graph(), inputs)[0];
  return bisect_rewrites(
      make_graph,
      [&](Graph& graph, const RewriteListener& listener) {
        Report report;
        PassManager(report, listener).run(graph, {make_pattern_pass("test", patterns)});
      },
      [&](const Graph& graph) { return evaluate(graph, inputs)[0].is_bitwise_equal(expected); });
}

TEST(BisectRewrites, NamesTheFaultyPattern) {
  EXPECT_THAT(find_faulty_step({PATTERN(rewrite_sub_as_add), PATTERN(miscompile_div)}),
              HasSubstr("pattern miscompile_div of pass test, which rewrites binary.div"));
}

TEST(BisectRewrites, NamesSerializationIfEveryRewriteIsCorrect) {
  EXPECT_THAT(find_faulty_step({PATTERN(rewrite_sub_as_add)}), HasSubstr("serializing"));
}

}  // namespace
}  // namespace tensorferry
