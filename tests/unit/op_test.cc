#include <gtest/gtest.h>

#include "ops/ops.h"

namespace tensorferry {
namespace {

TEST(OpEquality, EqualAttributesGiveEqualOpsAndHashes) {
  const Op op = Reduce{Reduce::kMax, {1, 2}};
  const Op copy = Reduce{Reduce::kMax, {1, 2}};
  EXPECT_TRUE(op == copy);
  EXPECT_EQ(op.hash(), copy.hash());
}

TEST(OpEquality, ComparesEveryAttributeType) {
  EXPECT_FALSE(Op(Softmax{.axis = 0}) == Op(Softmax{.axis = 1}));
  EXPECT_FALSE(Op(Softmax{.log = false}) == Op(Softmax{.log = true}));
  EXPECT_FALSE(Op(Unary{Unary::kSin}) == Op(Unary{Unary::kCos}));
  EXPECT_FALSE(Op(Cast{DType::i8}) == Op(Cast{DType::u8}));
  EXPECT_FALSE(Op(Clamp{0, 6}) == Op(Clamp{0, std::nextafter(6.0F, 7.0F)}));
  EXPECT_FALSE(Op(Transpose{{0, 1}}) == Op(Transpose{{1, 0}}));
  EXPECT_FALSE(Op(Resize{.scales = {2}}) == Op(Resize{.scales = {2.5}}));
}

TEST(OpEquality, ComparesTheOpType) { EXPECT_FALSE(Op(Conv{}) == Op(ConvTranspose{})); }

TEST(OpEquality, DoesNotConcatenateAdjacentLists) { EXPECT_FALSE(Op(Slice{{0, 1}, {1}}) == Op(Slice{{0}, {1, 1}})); }

TEST(OpEquality, ComparesFloatsBitwise) {
  EXPECT_FALSE(Op(Clamp{0.0F, 1}) == Op(Clamp{-0.0F, 1}));
  EXPECT_TRUE(Op(Clamp{NAN, 1}) == Op(Clamp{NAN, 1}));
}

}  // namespace
}  // namespace tensorferry
