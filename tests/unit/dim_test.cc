#include "ir/dim.h"

#include <gtest/gtest.h>

#include <random>

#include "support/error.h"

namespace tensorferry {
namespace {

// An expression, and its value in integer arithmetic.
struct Sample {
  Dim dim;
  int64_t value;
};

Sample make_random_sample(std::mt19937& random, const std::vector<Sample>& leaves, int depth) {
  const auto number = static_cast<int64_t>(random() % 9) - 3;
  if (depth == 0) return random() % 3 == 0 ? Sample{number, number} : leaves[random() % leaves.size()];
  const Sample a = make_random_sample(random, leaves, depth - 1);
  const Sample b = make_random_sample(random, leaves, static_cast<int>(random() % depth));
  switch (random() % 7) {
    case 0: return {a.dim + b.dim, a.value + b.value};
    case 1: return {a.dim - b.dim, a.value - b.value};
    case 2: return {a.dim * b.dim, a.value * b.value};
    case 3: return {max(a.dim, b.dim), std::max(a.value, b.value)};
    case 4: return {min(a.dim, b.dim), std::min(a.value, b.value)};
    case 5:
      return {make_select(make_greater_equal(a.dim, b.dim), a.dim + number, b.dim),
              a.value >= b.value ? a.value + number : b.value};
    default: return number == 0 ? a : Sample{floor_div(a.dim, number), floor_div(a.value, number)};
  }
}

TEST(Dim, NormalFormsAndBoundsMatchIntegerArithmetic) {
  std::mt19937 random(1);
  for (int iteration = 0; iteration < 3000; ++iteration) {
    const std::vector<Sample> leaves{{Dim::make_dynamic("H"), static_cast<int64_t>(random() % 20) + 1},
                                     {Dim::make_data_dependent(1, 10), static_cast<int64_t>(random() % 11)}};
    const auto get_symbol_value = [&](const Atom& atom) { return leaves[atom.kind == Atom::kDynamic ? 0 : 1].value; };
    const Sample sample = make_random_sample(random, leaves, 3);
    SCOPED_TRACE(to_string(sample.dim));
    ASSERT_EQ(evaluate(sample.dim, get_symbol_value), sample.value);
    ASSERT_LE(compute_range(sample.dim).low, sample.value);
    ASSERT_GE(compute_range(sample.dim).high, sample.value);
    ASSERT_GE(evaluate(compute_upper_bound(sample.dim).value_or(sample.value), get_symbol_value), sample.value);
  }
}

TEST(Dim, EquivalentExpressionsCompareEqual) {
  const Dim h = Dim::make_dynamic("H");
  const Dim w = Dim::make_dynamic("W");
  EXPECT_EQ(ceil_div(ceil_div(h, 2), 2), ceil_div(h, 4));
  EXPECT_EQ(floor_div(h * w * 6, w * 3), h * 2);
  EXPECT_EQ(min(h, 100) + max(100 - h, 0), 100);
}

TEST(Dim, ThrowsOnOverflow) { EXPECT_THROW(Dim::make_dynamic("H") * INT64_MAX * 2, Error); }

}  // namespace
}  // namespace tensorferry
