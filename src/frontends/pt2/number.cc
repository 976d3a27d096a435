#include "frontends/pt2/number.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <numeric>
#include <ranges>

#include "ir/preconditions.h"
#include "support/error.h"

namespace tensorferry::pt2 {
namespace {

constexpr int64_t kMaxExactDenominator = 1024;
constexpr double kMaxExpandedExponent = 8;
constexpr std::string_view kInexact = "it depends on floating-point rounding";

// The check runs on invalid shapes too, where it must not trap on a division by zero.
Dim floor_div_safely(const Dim& dividend, const Dim& divisor) {
  if (const auto quotient = exact_div(dividend, divisor)) return *quotient;
  return floor_div(dividend, divisor + compare_equal(divisor, 0));
}

}  // namespace

Number::Number(const Dim& numerator, const Dim& denominator) : numerator_(numerator), denominator_(denominator) {
  if (!denominator.is_static()) return;
  require(denominator != 0, kInvalidOperand, "it divides by zero");
  int64_t divisor = std::gcd(denominator.value(), numerator.constant());
  for (const Term& term : numerator.terms()) divisor = std::gcd(divisor, term.coefficient);
  if (denominator.value() < 0) divisor = -divisor;
  numerator_ = floor_div(numerator, divisor);
  denominator_ = floor_div(denominator, divisor);
}

Number Number::from_double(double value) {
  const double scaled = value * kMaxExactDenominator;
  if (scaled == std::floor(scaled) && std::abs(value) < INT32_MAX)
    return {static_cast<int64_t>(scaled), kMaxExactDenominator};
  Number constant(0);
  constant.functions_.emplace_back([value](double) { return value; });
  return constant;
}

bool Number::is_exact() const {
  return functions_.empty() && denominator_.is_static() && std::has_single_bit<uint64_t>(denominator_.value());
}

double Number::evaluate_at(int64_t numerator) const {
  double value = static_cast<double>(numerator) / static_cast<double>(denominator_.value());
  for (const Function& function : functions_) value = function(value);
  return value;
}

Dim Number::to_integer() const {
  require(functions_.empty() && denominator_ == 1, kStaticShapeRequired, kInexact);
  return numerator_;
}

std::optional<double> Number::get_constant() const {
  if (!numerator_.is_static() || !denominator_.is_static()) return std::nullopt;
  return evaluate_at(numerator_.value());
}

Number Number::apply(const Function& function) const {
  if (const auto constant = get_constant()) return from_double(function(*constant));
  require(denominator_.is_static(), kStaticShapeRequired, kInexact);
  Number result = *this;
  result.functions_.push_back(function);
  return result;
}

Number Number::add(const Number& other) const {
  if (is_exact() && other.is_exact())
    return {numerator_ * other.denominator_ + other.numerator_ * denominator_, denominator_ * other.denominator_};
  if (const auto term = other.get_constant()) return apply([term](double x) { return x + *term; });
  require(get_constant().has_value(), kStaticShapeRequired, kInexact);
  return other.add(*this);
}

Number Number::multiply(const Number& other) const {
  if (is_exact() && other.is_exact()) return {numerator_ * other.numerator_, denominator_ * other.denominator_};
  if (const auto factor = other.get_constant(); factor && (*factor > 0 || get_constant()))
    return apply([factor](double x) { return x * *factor; });
  require(get_constant() > 0, kStaticShapeRequired, kInexact);
  return other.multiply(*this);
}

Number Number::divide(const Number& divisor) const {
  if (is_exact() && divisor.is_exact()) {
    // For a divisor that is not provably positive, its sign moves to the numerator.
    const Dim sign = make_greater_equal(divisor.numerator_, 0) * 2 - 1;
    return {numerator_ * divisor.denominator_ * sign, denominator_ * divisor.numerator_ * sign};
  }
  const auto constant = divisor.get_constant();
  require(constant && (*constant > 0 || get_constant()), kStaticShapeRequired, kInexact);
  return apply([constant](double x) { return x / *constant; });
}

Number Number::floor_divide(const Number& divisor) const {
  if (!is_exact() || !divisor.is_exact()) return divide(divisor).round_down();
  return Number(floor_div_safely(numerator_ * divisor.denominator_, denominator_ * divisor.numerator_));
}

Number Number::raise_to(const Number& exponent) const {
  const auto power = exponent.get_constant();
  if (!power) fail(kStaticShapeRequired, "it has a dynamic exponent");
  if (const auto base = get_constant()) return from_double(std::pow(*base, *power));
  if (*power >= 0 && *power <= kMaxExpandedExponent && *power == std::floor(*power)) {
    Number result(1);
    for (int i = 0; i < static_cast<int>(*power); ++i) result = result.multiply(*this);
    return result;
  }
  require(*power > 0 && *power != std::floor(*power), kStaticShapeRequired, kInexact);
  return apply([power](double x) { return std::pow(std::max(x, 0.0), *power); });
}

Number Number::round_down() const {
  if (functions_.empty()) return Number(floor_div_safely(numerator_, denominator_));
  return apply([](double x) { return std::floor(x); });
}

Number Number::round_up() const {
  if (functions_.empty()) return Number(-floor_div_safely(-numerator_, denominator_));
  return apply([](double x) { return std::ceil(x); });
}

Number Number::truncate() const {
  if (!functions_.empty()) return apply([](double x) { return std::trunc(x); });
  return Number(make_select(make_greater_equal(numerator_, 0), round_down().numerator_, round_up().numerator_));
}

Dim Number::compare_greater(const Number& other, bool or_equal) const {
  if (functions_.empty() && other.functions_.empty())
    return make_greater_equal(numerator_ * other.denominator_, other.numerator_ * denominator_ + (or_equal ? 0 : 1));
  const auto limit = other.get_constant();
  require((limit || get_constant()) && denominator_.is_static(), kStaticShapeRequired, kInexact);
  if (!limit) return 1 - other.compare_greater(*this, !or_equal);
  // Dimensions are int32, so a bound beyond that range is always or never met.
  const auto numerators = std::views::iota(int64_t{-INT32_MAX}, int64_t{INT32_MAX});
  const auto threshold = std::ranges::partition_point(
      numerators, [&](int64_t x) { return or_equal ? evaluate_at(x) < *limit : evaluate_at(x) <= *limit; });
  if (threshold == numerators.begin()) return 1;
  return threshold == numerators.end() ? 0 : make_greater_equal(numerator_, *threshold);
}

}  // namespace tensorferry::pt2
