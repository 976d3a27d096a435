// Symbolic integers: dimensions, and the elements of small tensors that are computed from them.
#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "support/ints.h"

namespace tensorferry {

struct Atom;

struct Term {
  int64_t coefficient = 1;
  std::vector<std::shared_ptr<const Atom>> factors;
};

// A polynomial over atoms, in a normal form: equal expressions compare equal, and a constant allocates nothing.
// Arithmetic throws if a coefficient overflows or the expression grows too large to be useful.
class Dim {
 public:
  Dim(int64_t value = 0) : constant_(value) {}  // NOLINT(google-explicit-constructor)
  Dim(int64_t constant, std::vector<Term> terms);

  // A dynamic dimension of a graph input, at least 1.
  static Dim make_dynamic(std::string name);
  // A data-dependent dimension, identified by `id`.
  static Dim make_data_dependent(uint64_t id, std::optional<Dim> upper_bound = std::nullopt);
  // A data-dependent integer of any sign.
  static Dim make_unknown_integer(uint64_t id);

  bool is_static() const { return !terms_; }
  // Throws unless static.
  int64_t value() const;
  bool depends_on_data() const;
  // Null unless the expression is a single atom.
  const Atom* as_atom() const;

  int64_t constant() const { return constant_; }
  const std::vector<Term>& terms() const;
  uint64_t hash() const;
  bool operator==(const Dim& other) const;

 private:
  int64_t constant_;
  std::shared_ptr<const std::vector<Term>> terms_;
};

// An unknown bound is kUnbounded or its negative.
struct Interval {
  static constexpr int64_t kUnbounded = int64_t{1} << 62;
  int64_t low = -kUnbounded;
  int64_t high = kUnbounded;
};

struct Atom {
  enum Kind {
    kDynamic,
    kDataDependent,  // at most `a`, if `is_bounded`
    kInteger,
    kFloorDiv,  // floor(a / b)
    kRamp,      // max(a, 0)
    kStep,      // 1 if a >= 0, else 0
  };
  Kind kind;
  std::string name;
  Dim a, b;
  bool is_bounded = false;
  Interval range;
  bool depends_on_data = false;
  uint64_t hash = 0;
  int64_t complexity = 1;  // the number of atoms in the expression, this one included
};

Dim operator+(const Dim& a, const Dim& b);
Dim operator*(const Dim& a, const Dim& b);
inline Dim operator-(const Dim& a) { return a * -1; }
inline Dim operator-(const Dim& a, const Dim& b) { return a + -b; }
Dim floor_div(const Dim& a, const Dim& b);
inline Dim ceil_div(const Dim& a, const Dim& b) { return floor_div(a + b - 1, b); }
// a / b where b divides a as a polynomial.
std::optional<Dim> exact_div(const Dim& a, const Dim& b);
Dim max(const Dim& a, const Dim& b);
Dim min(const Dim& a, const Dim& b);
// Booleans are 0 and 1.
Dim make_greater_equal(const Dim& a, const Dim& b);
Dim make_select(const Dim& condition, const Dim& if_true, const Dim& if_false);

Interval compute_range(const Dim& dim);
bool is_provably_at_least(const Dim& a, const Dim& b);
bool is_provably_unequal(const Dim& a, const Dim& b);
// The largest value that `dim` can take, in terms of the input dimensions alone.
std::optional<Dim> compute_upper_bound(const Dim& dim);

// Whether the atom `symbol` occurs in `dim`.
bool contains_symbol(const Dim& dim, const Dim& symbol);
// Evaluates `dim`, with the value of each symbol from `symbol`.
int64_t evaluate(const Dim& dim, const std::function<int64_t(const Atom&)>& symbol);
// `format_name`, if given, formats the name of each dynamic dimension.
std::string to_string(const Dim& dim, std::string (*format_name)(std::string_view) = nullptr);

using Shape = std::vector<Dim>;

inline Shape to_shape(const Ints& dims) { return {dims.begin(), dims.end()}; }
// Throws unless static.
Ints to_ints(const Shape& shape);
bool is_static(const Shape& shape);
bool depends_on_data(const Shape& shape);
Dim product(const Shape& shape);
std::string to_string(const Shape& shape);

}  // namespace tensorferry
