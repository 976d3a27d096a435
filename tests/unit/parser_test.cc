#include "ir/parser.h"

#include <gmock/gmock.h>

#include "ir/printer.h"
#include "ir/verifier.h"
#include "support/error.h"

namespace tensorferry {
namespace {

using ::testing::ElementsAre;
using ::testing::HasSubstr;
using ::testing::ThrowsMessage;

Graph expect_round_trip(const std::string& text) {
  Graph graph = parse_graph(text);
  verify_ir(graph);
  EXPECT_EQ(to_string(graph), text);
  return graph;
}

TEST(Parser, InfersOmittedResultTypesAndSkipsComments) {
  const Graph graph = parse_graph(R"(
    // A comment line.
    x: f32[N,3]
    y = binary.add x 0.5  // A trailing comment.

    z = reduce.max y {axes=[1]}
    return z)");
  EXPECT_EQ(to_string(graph),
            "x: f32[N,3]\n%1: f32[N,3] = binary.add x 0.5\n%2: f32[N,1] = reduce.max %1 {axes=[1]}\nreturn %2\n");
}

TEST(Parser, RoundTripsNestedRegionsWithCaptures) {
  const Graph graph = expect_round_trip(R"(x: f32[3]
c: bool[]
%2: f32[3] = while 4 true x (
  %3: i32[]
  %4: f32[3]
  %5: f32[3] = if c (
    %6: f32[3] = binary.add %4 x
    return %6
  ) (
    return %4
  )
  return true %5
)
return %2
)");
  EXPECT_THAT(graph.outputs()[0]->producer->regions[0]->collect_captures(),
              testing::UnorderedElementsAreArray(graph.inputs()));
}

TEST(Parser, RoundTripsEveryAttributeType) {
  expect_round_trip(R"(x: f32[2,4]
%1: f32[2,4] = cumsum x {axis=1 reverse=true}
%2: f32[2,4] = clamp %1 {low=-1e-07 high=6}
%3: f32[2,6] = resize.linear %2 [6] {axes=[1] rounding=half_up divides_by_scale=true scales=[1.5]}
%4: f16[2,6] = cast %3 {to=f16}
return %4
)");
}

TEST(Parser, ReadsSymbolicDimensions) {
  const Graph graph = parse_graph("x: f32[2*H*W-1,floor(H+1,2),max(H,W),(H>=W),-H+9]\nreturn x");
  const Dim h = Dim::make_dynamic("H");
  const Dim w = Dim::make_dynamic("W");
  EXPECT_THAT(graph.inputs()[0]->shape,
              ElementsAre(h * w * 2 - 1, ceil_div(h, 2), max(h, w), make_greater_equal(h, w), 9 - h));
  expect_round_trip(to_string(graph));
}

TEST(Parser, KeepsTheIdsOfDataDependentDimensions) {
  const Graph graph = expect_round_trip("x: bool[8]\n%1: i32[?70] = nonzero x\nreturn %1 [?70,#71]\n");
  EXPECT_TRUE(graph.outputs()[0]->shape[0].depends_on_data());

  EXPECT_EQ(graph.outputs()[1]->elements[0], graph.outputs()[0]->shape[0]);
}

TEST(Parser, RoundTripsExpressionsOfBoundedDataDependentDimensions) {
  expect_round_trip(to_string(parse_graph(R"(
    x: bool[8]
    a = nonzero x
    b = nonzero x
    c = nonzero x
    d = nonzero x
    all = concat a b c d
    y = slice all [0] [10] {axes=[0] steps=[1]}
    return y)")));
}

TEST(Parser, RoundTripsQuotedNames) {
  const Graph graph = expect_round_trip(R"("scope/input:0": f32["batch size","max"]
"return": f32[]
"a\"b\\c\x0ad": f32[]
"größe": f32[]
"%5": f32[]
%5: f32[] = unary.neg "%5"
return "scope/input:0" "return" "%5" %5
)");
  EXPECT_THAT(graph.input_names, ElementsAre("scope/input:0", "return", "a\"b\\c\nd", "größe", "%5"));
  EXPECT_EQ(graph.inputs()[0]->shape[0], Dim::make_dynamic("batch size"));
}

TEST(Parser, RoundTripsEveryLiteralForm) {
  const std::pair<std::string, std::string> cases[]{
      {"-7", "i32[]"},
      {"0.5", "f32[]"},
      {"1.e+20", "f32[]"},
      {"-inf", "f32[]"},
      {"nan", "f32[]"},
      {"true", "bool[]"},
      {"[]", "i32[0]"},
      {"[1,-2]", "i32[2]"},
      {"[0.25,inf]", "f32[2]"},
      {"[true,false]", "bool[2]"},
      {"[true_count,2*N+1,3]", "i32[3]"},
      {"i32[]:[N]", "i32[]"},
      {"i64[2]:[-9223372036854775808,9223372036854775807]", "i64[2]"},
      {"f64[]:[0.123456789012345]", "f64[]"},
      {"u8[2,2]:[0,1,2,255]", "u8[2,2]"},
      {"f32[0]:[]", "f32[0]"},
      {"f16[4,5]:...", "f16[4,5]"},
  };
  for (const auto& [literal, type] : cases)
    EXPECT_EQ(format_type(*expect_round_trip("return " + literal + "\n").outputs()[0]), type);
}

TEST(Parser, SeedsTheValuesOfElidedConstants) {
  const std::string text = "return f32[20]:... f32[20]:...";
  const Graph graph = parse_graph(text);
  EXPECT_FALSE(graph.outputs()[0]->constant.is_bitwise_equal(graph.outputs()[1]->constant));
  EXPECT_TRUE(graph.outputs()[0]->constant.is_bitwise_equal(parse_graph(text).outputs()[0]->constant));
}

TEST(Parser, ReportsTheLineAndTheCauseOfAnError) {
  const std::pair<std::string, std::string> cases[]{
      {"y = relu x", "unknown op 'relu'"},
      {"y = unary.neg z", "value 'z' is not defined"},
      {"y = unary.relu x", "'kind' is 'relu'; expected one of: not abs"},
      {"y = softmax x {dim=0}", "softmax has no attribute 'dim'"},
      {"y = softmax x {axis=first}", "expected a number"},
      {"y = softmax x {axis=5}", "softmax: "},
      {"y = top_k x 1", "top_k has 2 results"},
      {"y = if true (return x)", "if has 1 regions; expected 2"},
      {"y = unary.neg x (return x)", "unary.neg has 1 regions; expected 0"},
      {"y", "parameter 'y' has no type"},
      {"y: float[2]", "expected an element type"},
      {"y: f32[2 3]", "expected ','"},
      {"\"y: f32[2]", "a quoted name is not closed"},
      {"\"\\xzz\": f32[2]", "expected two hexadecimal digits"},
      {"return f32[3]:[1,2]", "the literal has 2 elements; expected 3"},
      {"return f32[N]:...", "a literal has the type f32[N]; expected static, non-negative dimensions"},
      {"return f32[-1]:...", "a literal has the type f32[-1]; expected static, non-negative dimensions"},
      {"return x )", "expected the end of the text"},
      {"y: f32[" + std::string(300, '('), "the nesting is too deep"},
  };
  for (const auto& [line, message] : cases)
    EXPECT_THAT([&] { parse_graph("x: f32[2]\n" + line); }, ThrowsMessage<Error>(HasSubstr("line 2: " + message)));
}

}  // namespace
}  // namespace tensorferry
