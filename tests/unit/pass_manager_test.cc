#include "rewrite/pass_manager.h"

#include <gmock/gmock.h>

#include "ir/parser.h"
#include "support/error.h"

namespace tensorferry {
namespace {

using ::testing::ElementsAre;
using ::testing::Field;
using ::testing::StartsWith;
using ::testing::ThrowsMessage;

RewriteResult convert_neg_to_mul(Match<Unary> op, Builder& b) { return b.mul(op[0], -1); }
RewriteResult replace_with_wrong_type(Match<Unary> op, Builder& b) { return b.cast(op[0], DType::i32); }

RewriteResult fail_with_internal_error(Match<Unary> /*op*/, Builder& /*b*/) { fail_internal("broken invariant"); }

class PassManagerTest : public testing::Test {
 protected:
  void expect_internal_error(const Pass& pass, const std::string& prefix) {
    PassManager manager(report_);
    manager.enable_verifier();
    EXPECT_THAT([&] { manager.run(graph_, {pass}); }, ThrowsMessage<InternalError>(StartsWith(prefix)));
  }

  Graph graph_ = parse_graph("x: f32[3] \n y = unary.neg x \n return y");
  Report report_;
};

TEST_F(PassManagerTest, NotifiesTheListenerAndTimesEachPass) {
  std::vector<std::string> steps;
  PassManager manager(report_, [&](const RewriteStep& step) {
    steps.push_back(fmt::format("{} {}", step.pass, step.node ? step.pattern->name : "end"));
  });
  manager.run(graph_, {make_pattern_pass("first", {PATTERN(convert_neg_to_mul)}), make_pattern_pass("second", {})});
  EXPECT_THAT(steps, ElementsAre("first convert_neg_to_mul", "first end", "second end"));
  EXPECT_THAT(manager.get_timings(),
              ElementsAre(Field(&PassManager::Timing::pass, "first"), Field(&PassManager::Timing::pass, "second")));
}

TEST_F(PassManagerTest, NamesThePassAndPatternOfAnIllTypedReplacement) {
  expect_internal_error(make_pattern_pass("test", {PATTERN(replace_with_wrong_type)}),
                        "pass test: pattern replace_with_wrong_type: result 0 of unary.neg at 'y'");
}

TEST_F(PassManagerTest, NamesThePassAndPatternThatThrowAnInternalError) {
  expect_internal_error(make_pattern_pass("test", {PATTERN(fail_with_internal_error)}),
                        "pass test: pattern fail_with_internal_error: broken invariant");
}

TEST_F(PassManagerTest, NamesThePassThatLeavesInvalidIr) {
  const auto corrupt_graph = [](Graph& graph, PassContext&) { graph.outputs()[0]->shape = {4}; };
  expect_internal_error({"test", corrupt_graph}, "pass test: invalid IR at unary.neg");
}

}  // namespace
}  // namespace tensorferry
