// Proves bounds on symbolic integers: interval arithmetic, refined by case splits on the outermost atoms.
#include <algorithm>
#include <cmath>
#include <numeric>
#include <unordered_map>

#include "ir/dim.h"

namespace tensorferry {
namespace {

constexpr int64_t kUnbounded = Interval::kUnbounded;
constexpr int kCaseSplits = 6;

// Intervals are computed in long double, which holds 63 bits and has infinities.
using Wide = long double;

Wide widen(int64_t end) { return std::abs(end) >= kUnbounded ? std::copysign(HUGE_VALL, Wide(end)) : Wide(end); }

Wide multiply_bounds(Wide a, Wide b) { return a == 0 || b == 0 ? 0 : a * b; }

Wide compute_lower_bound(const Term& term) {
  Wide low = Wide(term.coefficient);
  Wide high = low;
  for (const auto& factor : term.factors) {
    const Wide a = widen(factor->range.low);
    const Wide b = widen(factor->range.high);
    std::tie(low, high) = std::minmax(
        {multiply_bounds(low, a), multiply_bounds(low, b), multiply_bounds(high, a), multiply_bounds(high, b)});
  }
  return low;
}

bool can_split(const Term& term) {
  if (term.factors.size() != 1) return false;
  const Atom& atom = *term.factors[0];
  return atom.kind == Atom::kRamp || (atom.kind == Atom::kFloorDiv && atom.b.is_static()) ||
         (atom.is_bounded && !atom.a.is_static() && term.coefficient < 0);
}

Wide compute_lower_bound(const Dim& dim, int splits) {
  Wide low = Wide(dim.constant());
  const Term* outermost = nullptr;
  for (const Term& term : dim.terms()) {
    low += compute_lower_bound(term);
    if (can_split(term) && (!outermost || term.factors[0]->complexity > outermost->factors[0]->complexity))
      outermost = &term;
  }
  if (!outermost || splits == 0 || dim.terms().size() == 1) return low;

  const Atom& atom = *outermost->factors[0];
  const int64_t coefficient = outermost->coefficient;
  const Dim rest = dim - Dim(0, {*outermost});
  if (atom.kind == Atom::kFloorDiv) {
    const Dim numerator = coefficient > 0 ? atom.a - (atom.b - 1) : atom.a;
    return std::max(low, std::ceil(compute_lower_bound(rest * atom.b + numerator * coefficient, splits - 1) /
                                   Wide(atom.b.value())));
  }
  const Wide active = compute_lower_bound(rest + atom.a * coefficient, splits - 1);
  if (atom.kind == Atom::kDataDependent) return std::max(low, active);
  const Wide idle = compute_lower_bound(rest, splits - 1);
  return std::max(low, coefficient > 0 ? std::max(active, idle) : std::min(active, idle));
}

void for_each_atom(const Term& term, const std::function<void(const Atom&)>& visit) {
  for (const auto& atom : term.factors) {
    visit(*atom);
    for (const Dim* inner : {&atom->a, &atom->b}) {
      for (const Term& each : inner->terms()) for_each_atom(each, visit);
    }
  }
}

// The terms in groups that have no atom in common.
std::vector<std::vector<Term>> group_independent_terms(const std::vector<Term>& terms) {
  std::vector<size_t> parents(terms.size());
  std::iota(parents.begin(), parents.end(), 0);
  const auto find_root = [&](size_t i) {
    while (parents[i] != i) i = parents[i] = parents[parents[i]];
    return i;
  };
  std::unordered_map<uint64_t, size_t> first_users;
  for (size_t i = 0; i < terms.size(); ++i) {
    for_each_atom(terms[i], [&](const Atom& atom) {
      parents[find_root(first_users.try_emplace(atom.hash, i).first->second)] = find_root(i);
    });
  }
  std::vector<std::vector<Term>> parts(terms.size());
  for (size_t i = 0; i < terms.size(); ++i) parts[find_root(i)].push_back(terms[i]);
  std::erase_if(parts, [](const auto& part) { return part.empty(); });
  return parts;
}

// In a long sum, such as one with a term for each class, each independent group gets its own budget of case splits.
int64_t compute_lower_bound(const Dim& dim) {
  const bool is_long = std::ssize(dim.terms()) > kCaseSplits;
  Wide low = is_long ? Wide(dim.constant()) : compute_lower_bound(dim, kCaseSplits);
  if (is_long) {
    for (auto& part : group_independent_terms(dim.terms()))
      low += compute_lower_bound(Dim(0, std::move(part)), kCaseSplits);
  }
  return static_cast<int64_t>(std::clamp<Wide>(low, -kUnbounded, kUnbounded - 1));
}

std::optional<Dim> compute_upper_bound(const std::shared_ptr<const Atom>& atom) {
  if (!atom->depends_on_data) return Dim(0, {{1, {atom}}});
  if (atom->range.high < kUnbounded) return atom->range.high;
  const auto inner = compute_upper_bound(atom->a);
  if (!inner) return std::nullopt;
  if (atom->is_bounded) return inner;
  if (atom->kind == Atom::kRamp) return max(*inner, 0);
  if (atom->kind == Atom::kFloorDiv && atom->b.is_static()) return floor_div(*inner, atom->b);
  return std::nullopt;
}

std::optional<Dim> compute_upper_bound(const Term& term) {
  const Dim alone(0, {term});
  if (!alone.depends_on_data()) return alone;
  if (const int64_t high = compute_range(alone).high; high < kUnbounded) return high;
  if (term.coefficient < 0) return std::nullopt;
  Dim capacity = term.coefficient;
  for (const auto& factor : term.factors) {
    const auto factor_bound = compute_upper_bound(factor);
    if (!factor_bound || factor->range.low < 0) return std::nullopt;
    capacity = capacity * *factor_bound;
  }
  return capacity;
}

// a - max(a - b, 0) is min(a, b), which either side bounds.
std::optional<Dim> compute_upper_bound_of_min(const Dim& dim) {
  for (const Term& term : dim.terms()) {
    if (term.coefficient > 0 || term.factors.size() != 1 || term.factors[0]->kind != Atom::kRamp) continue;
    const Dim other_side = dim - Dim(0, {term}) + term.factors[0]->a * term.coefficient;
    if (!other_side.depends_on_data()) return other_side;
  }
  return std::nullopt;
}

}  // namespace

Interval compute_range(const Dim& dim) {
  if (dim.is_static()) return {dim.value(), dim.value()};
  return {compute_lower_bound(dim), -compute_lower_bound(-dim)};
}

bool is_provably_at_least(const Dim& a, const Dim& b) {
  return a.is_static() && b.is_static() ? a.value() >= b.value() : compute_lower_bound(a - b) >= 0;
}

bool is_provably_unequal(const Dim& a, const Dim& b) {
  if (a.is_static() && b.is_static()) return a != b;
  return is_provably_at_least(a, b + 1) || is_provably_at_least(b, a + 1);
}

std::optional<Dim> compute_upper_bound(const Dim& dim) {
  if (!dim.depends_on_data()) return dim;
  if (const int64_t high = compute_range(dim).high; high < kUnbounded) return high;
  Dim capacity = dim.constant();
  for (const Term& term : dim.terms()) {
    const auto factor_bound = compute_upper_bound(term);
    if (!factor_bound) return compute_upper_bound_of_min(dim);
    capacity = capacity + *factor_bound;
  }
  return capacity;
}

}  // namespace tensorferry
