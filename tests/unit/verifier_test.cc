#include "ir/verifier.h"

#include <gmock/gmock.h>

#include "ir/parser.h"
#include "support/error.h"

namespace tensorferry {
namespace {

// Each test corrupts this valid graph in one way.
class IrVerifier : public testing::Test {
 protected:
  void expect_violation(const std::string& message) const {
    EXPECT_THAT([&] { verify_ir(graph_); }, testing::ThrowsMessage<InternalError>(testing::HasSubstr(message)));
  }

  Graph graph_ = parse_graph(R"(
    x: f32[3]
    c: bool[]
    a = unary.exp x
    b = if c (
      n = unary.neg a
      return n
    ) (
      return a
    )
    return b)");
  Node* exp_ = graph_.body().nodes()[0];
  Node* if_ = graph_.body().nodes()[1];
};

TEST_F(IrVerifier, AcceptsAValidGraph) { EXPECT_NO_THROW(verify_ir(graph_)); }

TEST_F(IrVerifier, RejectsAUseBeforeItsDefinition) {
  graph_.move(exp_, graph_.body().terminator());
  expect_violation("invalid IR at unary.neg (from 'n'): an operand's definition does not dominate the node");
}

TEST_F(IrVerifier, RejectsAUseOutsideTheDefiningRegion) {
  graph_.set_operand(graph_.body().terminator(), 0, if_->regions[0]->results()[0]);
  expect_violation("a use list of this region differs");
}

TEST_F(IrVerifier, RejectsAnIncompleteUseList) {
  exp_->result()->uses.pop_back();
  expect_violation("a use list of this region differs");
}

TEST_F(IrVerifier, RejectsAResultTypeThatDiffersFromTheInferredOne) {
  exp_->result()->shape = {4};
  expect_violation("unary.exp (from 'a'): the result types differ");
}

TEST_F(IrVerifier, RejectsInvalidOperands) {
  graph_.set_operand(exp_, 0, graph_.inputs()[1]);
  expect_violation("invalid IR at unary.exp");
}

TEST_F(IrVerifier, RejectsANodeWithAnotherParent) {
  Region copy = *if_->regions[0];
  if_->regions[0] = &copy;
  expect_violation("the node's parent is not the region that lists it");
}

TEST_F(IrVerifier, RejectsARegionWithAnotherOwner) {
  if_->regions[1]->owner = exp_;
  expect_violation("a region has another owner");
}

TEST_F(IrVerifier, RejectsAResultWithAnotherProducer) {
  exp_->result()->producer = if_;
  expect_violation("a result has another producer");
}

TEST_F(IrVerifier, RejectsAValueOfAnotherRegion) {
  exp_->result()->region = if_->regions[0];
  expect_violation("a value belongs to another region");
}

TEST_F(IrVerifier, RejectsADuplicateDefinition) {
  graph_.body().parameters[1] = graph_.inputs()[0];
  expect_violation("a value is defined twice");
}

TEST_F(IrVerifier, RejectsAMissingOutputName) {
  graph_.output_names.clear();
  expect_violation("differ in number from their names");
}

}  // namespace
}  // namespace tensorferry
