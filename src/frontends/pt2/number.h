// Python's arithmetic on symbolic dimensions, with float64 semantics. Throws if a result cannot be exact.
#pragma once

#include "ir/dim.h"

namespace tensorferry::pt2 {

// A ratio of integers, to which a chain of nondecreasing functions is applied. With any such function, as in
// `trunc(0.7 * n)`, it is not a polynomial, but its comparison with a constant is still a bound on the numerator.
class Number {
 public:
  using Function = std::function<double(double)>;

  explicit Number(Dim integer) : numerator_(std::move(integer)) {}
  static Number from_double(double value);

  Dim to_integer() const;
  std::optional<double> get_constant() const;

  Number add(const Number& other) const;
  Number multiply(const Number& other) const;
  Number divide(const Number& divisor) const;
  Number floor_divide(const Number& divisor) const;
  Number raise_to(const Number& exponent) const;
  Number round_down() const;
  Number round_up() const;
  Number truncate() const;
  // `function` is nondecreasing.
  Number apply(const Function& function) const;
  // 1 if this is greater than `other`, or equal to it if `or_equal`, else 0.
  Dim compare_greater(const Number& other, bool or_equal) const;

 private:
  Number(const Dim& numerator, const Dim& denominator);
  // Whether a double holds the value without rounding.
  bool is_exact() const;
  double evaluate_at(int64_t numerator) const;

  Dim numerator_;
  Dim denominator_ = 1;  // positive; static if there are functions
  std::vector<Function> functions_;
};

}  // namespace tensorferry::pt2
