#include "ir/dim.h"

#include <algorithm>
#include <numeric>

#include "support/error.h"
#include "support/strings.h"

namespace tensorferry {
namespace {

constexpr int64_t kMaxComplexity = 20'000;
constexpr int64_t kMaxBoundComplexity = 500;

uint64_t combine_hash(uint64_t seed, uint64_t value) {
  seed = (seed ^ (seed >> 29) ^ value) * 0xbf58476d1ce4e5b9;
  return (seed ^ (seed >> 32)) + 0x9e3779b97f4a7c15;
}

bool is_atom_less(const std::shared_ptr<const Atom>& a, const std::shared_ptr<const Atom>& b) {
  return a->hash < b->hash;
}

// A monomial order, as polynomial division needs: higher degrees first.
bool is_term_less(const Term& a, const Term& b) {
  if (a.factors.size() != b.factors.size()) return a.factors.size() > b.factors.size();
  return std::ranges::lexicographical_compare(a.factors, b.factors, is_atom_less);
}

int64_t get_complexity(const Dim& dim) {
  int64_t complexity = 0;
  for (const Term& term : dim.terms()) {
    for (const auto& factor : term.factors) complexity += factor->complexity;
  }
  return complexity;
}

// The terms with the constant as the last of them.
std::vector<Term> get_all_terms(const Dim& dim) {
  std::vector<Term> terms = dim.terms();
  if (dim.constant() != 0) terms.push_back({dim.constant(), {}});
  return terms;
}

Dim from_atom(Atom atom) {
  atom.hash = combine_hash(combine_hash(combine_hash(atom.kind, std::hash<std::string>{}(atom.name)), atom.a.hash()),
                           atom.b.hash());
  atom.complexity = 1 + get_complexity(atom.a) + get_complexity(atom.b);
  atom.depends_on_data |= atom.a.depends_on_data() || atom.b.depends_on_data();
  return {0, {{1, {std::make_shared<const Atom>(std::move(atom))}}}};
}

Dim make_ramp(const Dim& a) {
  if (a.is_static()) return std::max<int64_t>(a.value(), 0);
  // max(a, 0) = a + max(-a, 0): the sign is canonicalized so that both forms compare equal.
  const Interval range = compute_range(a);
  if (range.low >= 0) return a;
  if (range.high <= 0) return 0;
  if (a.terms()[0].coefficient < 0) return a + from_atom({.kind = Atom::kRamp, .a = -a, .range = {0, -range.low}});
  return from_atom({.kind = Atom::kRamp, .a = a, .range = {0, range.high}});
}

// floor(rest / divisor), where every coefficient of `rest` lies in [0, divisor).
Dim floor_div_remainder(const Dim& rest, int64_t divisor) {
  if (rest.is_static()) return 0;
  int64_t common = divisor;
  for (const Term& term : rest.terms()) common = std::gcd(common, term.coefficient);
  if (common > 1) return floor_div(*exact_div(rest - rest.constant() % common, common), divisor / common);

  const Dim symbolic = rest - rest.constant();
  if (const Atom* inner = symbolic.as_atom(); inner && inner->kind == Atom::kFloorDiv && inner->b.is_static()) {
    return floor_div(inner->a + inner->b * rest.constant(), inner->b * divisor);
  }
  const auto divided = [&](int64_t end) {
    return std::abs(end) < Interval::kUnbounded ? floor_div(end, divisor) : end;
  };
  const Interval whole = compute_range(rest);
  const Interval range{divided(whole.low), divided(whole.high)};
  if (range.low == range.high) return range.low;
  return from_atom({.kind = Atom::kFloorDiv, .a = rest, .b = divisor, .range = range});
}

std::string to_string(const Atom& atom, std::string (*format_name)(std::string_view)) {
  switch (atom.kind) {
    case Atom::kFloorDiv:
      return fmt::format("floor({},{})", to_string(atom.a, format_name), to_string(atom.b, format_name));
    case Atom::kRamp: return fmt::format("max({},0)", to_string(atom.a, format_name));
    case Atom::kStep: return fmt::format("({}>=0)", to_string(atom.a, format_name));
    default: return format_name && atom.kind == Atom::kDynamic ? format_name(atom.name) : atom.name;
  }
}

}  // namespace

Dim::Dim(int64_t constant, std::vector<Term> terms) : constant_(constant) {
  std::ranges::sort(terms, is_term_less);
  std::vector<Term> merged;
  for (Term& term : terms) {
    if (term.factors.empty()) {
      constant_ = checked_add(constant_, term.coefficient);
    } else if (!merged.empty() && !is_term_less(merged.back(), term)) {
      merged.back().coefficient = checked_add(merged.back().coefficient, term.coefficient);
    } else {
      merged.push_back(std::move(term));
    }
  }
  std::erase_if(merged, [](const Term& term) { return term.coefficient == 0; });
  if (merged.empty()) return;
  terms_ = std::make_shared<const std::vector<Term>>(std::move(merged));
  require(get_complexity(*this) <= kMaxComplexity, kStaticShapeRequired,
          "a symbolic dimension has more than {} atoms; set static input shapes with <option:input>", kMaxComplexity);
}

Dim Dim::make_dynamic(std::string name) {
  return from_atom({.kind = Atom::kDynamic, .name = std::move(name), .range = {1, Interval::kUnbounded}});
}

Dim Dim::make_data_dependent(uint64_t id, std::optional<Dim> upper_bound) {
  const int64_t high = upper_bound ? compute_range(*upper_bound).high : Interval::kUnbounded;
  if (high <= 0) return 0;
  // Upper bounds nest, so a cascade of filters would double the expression at every stage.
  if (upper_bound && get_complexity(*upper_bound) > kMaxBoundComplexity)
    upper_bound = compute_upper_bound(*upper_bound);
  return from_atom({.kind = Atom::kDataDependent,
                    .name = fmt::format("?{}", id),
                    .a = upper_bound.value_or(0),
                    .is_bounded = upper_bound.has_value(),
                    .range = {0, high},
                    .depends_on_data = true});
}

Dim Dim::make_unknown_integer(uint64_t id) {
  return from_atom({.kind = Atom::kInteger, .name = fmt::format("#{}", id), .depends_on_data = true});
}

int64_t Dim::value() const {
  if (terms_)
    fail(kStaticShapeRequired, "dimension {} must be static; set static input shapes with <option:input>",
         to_string(*this));
  return constant_;
}

bool Dim::depends_on_data() const {
  return std::ranges::any_of(terms(), [](const Term& term) {
    return std::ranges::any_of(term.factors, [](const auto& factor) { return factor->depends_on_data; });
  });
}

const Atom* Dim::as_atom() const {
  if (constant_ != 0 || terms().size() != 1) return nullptr;
  const Term& term = terms()[0];
  return term.coefficient == 1 && term.factors.size() == 1 ? term.factors[0].get() : nullptr;
}

const std::vector<Term>& Dim::terms() const {
  static const std::vector<Term> kNone;
  return terms_ ? *terms_ : kNone;
}

uint64_t Dim::hash() const {
  uint64_t hash = combine_hash(1, constant_);
  for (const Term& term : terms()) {
    hash = combine_hash(hash, term.coefficient);
    for (const auto& factor : term.factors) hash = combine_hash(hash, factor->hash);
  }
  return hash;
}

bool Dim::operator==(const Dim& other) const {
  return constant_ == other.constant_ && (terms_ == other.terms_ || hash() == other.hash());
}

Dim operator+(const Dim& a, const Dim& b) {
  const int64_t constant = checked_add(a.constant(), b.constant());
  return a.is_static() && b.is_static() ? Dim(constant) : Dim(constant, concat_vectors(a.terms(), b.terms()));
}

Dim operator*(const Dim& a, const Dim& b) {
  if (a.is_static() && b.is_static()) return checked_mul(a.value(), b.value());
  std::vector<Term> terms;
  const std::vector<Term> right = get_all_terms(b);
  for (const Term& x : get_all_terms(a)) {
    for (const Term& y : right) {
      terms.push_back({checked_mul(x.coefficient, y.coefficient), concat_vectors(x.factors, y.factors)});
      std::ranges::sort(terms.back().factors, is_atom_less);
    }
  }
  return {0, std::move(terms)};
}

std::optional<Dim> exact_div(const Dim& a, const Dim& b) {
  if (b == 0) return std::nullopt;
  const Term divisor = get_all_terms(b)[0];
  Dim quotient;
  for (Dim rest = a; rest != 0;) {
    const Term lead = get_all_terms(rest)[0];
    Term step{floor_div(lead.coefficient, divisor.coefficient), {}};
    std::ranges::set_difference(lead.factors, divisor.factors, std::back_inserter(step.factors), is_atom_less);
    if (checked_mul(step.coefficient, divisor.coefficient) != lead.coefficient) return std::nullopt;
    if (step.factors.size() + divisor.factors.size() != lead.factors.size()) return std::nullopt;
    const Dim part(0, {step});
    quotient = quotient + part;
    rest = rest - part * b;
  }
  return quotient;
}

Dim floor_div(const Dim& a, const Dim& b) {
  if (!b.is_static()) {
    if (const auto quotient = exact_div(a, b)) return *quotient;
    const Interval top = compute_range(a);
    const Interval range = top.low >= 0 && is_provably_at_least(b, 0) ? Interval{0, top.high} : Interval{};
    return from_atom({.kind = Atom::kFloorDiv, .a = a, .b = b, .range = range});
  }
  const int64_t divisor = b.value();
  if (a.is_static()) return floor_div(a.value(), divisor);
  if (divisor < 0) return floor_div(-a, -b);
  std::vector<Term> whole = get_all_terms(a);
  for (Term& term : whole) term.coefficient = floor_div(term.coefficient, divisor);
  const Dim quotient(0, std::move(whole));
  return quotient + floor_div_remainder(a - quotient * divisor, divisor);
}

Dim max(const Dim& a, const Dim& b) {
  return a.is_static() && b.is_static() ? Dim(std::max(a.value(), b.value())) : b + make_ramp(a - b);
}

Dim min(const Dim& a, const Dim& b) {
  return a.is_static() && b.is_static() ? Dim(std::min(a.value(), b.value())) : a - make_ramp(a - b);
}

Dim make_greater_equal(const Dim& a, const Dim& b) {
  if (a.is_static() && b.is_static()) return a.value() >= b.value() ? 1 : 0;
  const Interval range = compute_range(a - b);
  if (range.low >= 0) return 1;
  if (range.high < 0) return 0;
  return from_atom({.kind = Atom::kStep, .a = a - b, .range = {0, 1}});
}

Dim make_select(const Dim& condition, const Dim& if_true, const Dim& if_false) {
  if (condition.is_static()) return condition.value() != 0 ? if_true : if_false;
  const Dim negated = 1 - condition;
  if (negated.as_atom()) return make_select(negated, if_false, if_true);
  // A select between the two sides of its own comparison is a minimum or a maximum.
  if (const Atom* step = condition.as_atom(); step && step->kind == Atom::kStep) {
    for (const Dim& excess : {step->a, step->a + 1}) {
      const auto factor = exact_div(if_true - if_false, excess);
      if (factor && factor->is_static()) return if_false + *factor * make_ramp(excess);
    }
  }
  return if_false + condition * (if_true - if_false);
}

bool contains_symbol(const Dim& dim, const Dim& symbol) {
  return std::ranges::any_of(dim.terms(), [&](const Term& term) {
    return std::ranges::any_of(term.factors, [&](const auto& atom) {
      return atom->hash == symbol.as_atom()->hash || contains_symbol(atom->a, symbol) ||
             contains_symbol(atom->b, symbol);
    });
  });
}

int64_t evaluate(const Dim& dim, const std::function<int64_t(const Atom&)>& symbol) {
  const auto evaluate_atom = [&](const Atom& atom) -> int64_t {
    switch (atom.kind) {
      case Atom::kFloorDiv: return floor_div(evaluate(atom.a, symbol), evaluate(atom.b, symbol));
      case Atom::kRamp: return std::max<int64_t>(evaluate(atom.a, symbol), 0);
      case Atom::kStep: return evaluate(atom.a, symbol) >= 0 ? 1 : 0;
      default: return symbol(atom);
    }
  };
  int64_t sum = dim.constant();
  for (const Term& term : dim.terms()) {
    int64_t value = term.coefficient;
    for (const auto& factor : term.factors) value = checked_mul(value, evaluate_atom(*factor));
    sum = checked_add(sum, value);
  }
  return sum;
}

std::string to_string(const Dim& dim, std::string (*format_name)(std::string_view)) {
  if (dim.is_static()) return std::to_string(dim.value());
  std::string text;
  for (const Term& term : get_all_terms(dim)) {
    std::vector<std::string> factors;
    const std::string number = std::to_string(term.coefficient).substr(term.coefficient < 0 ? 1 : 0);
    if (number != "1" || term.factors.empty()) factors.push_back(number);
    for (const auto& factor : term.factors) factors.push_back(to_string(*factor, format_name));
    text += (term.coefficient < 0 ? "-" : (text.empty() ? "" : "+")) + join(factors, "*");
  }
  return text;
}

Ints to_ints(const Shape& shape) {
  Ints dims;
  dims.reserve(shape.size());
  for (const Dim& dim : shape) dims.push_back(dim.value());
  return dims;
}

bool is_static(const Shape& shape) { return std::ranges::all_of(shape, &Dim::is_static); }

bool depends_on_data(const Shape& shape) { return std::ranges::any_of(shape, &Dim::depends_on_data); }

Dim product(const Shape& shape) { return std::accumulate(shape.begin(), shape.end(), Dim(1), std::multiplies<>()); }

std::string to_string(const Shape& shape) {
  std::vector<std::string> dims;
  for (const Dim& dim : shape) dims.push_back(to_string(dim));
  return "[" + join(dims, ",") + "]";
}

}  // namespace tensorferry
