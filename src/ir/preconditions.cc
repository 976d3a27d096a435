#include "ir/preconditions.h"

#include <algorithm>
#include <ranges>

#include "support/error.h"

namespace tensorferry {
namespace {

constexpr int64_t kMaxScanLength = 1 << 16;
constexpr int64_t kMaxStride = 256;
constexpr int64_t kMaxSearchSteps = 1 << 20;

bool is_satisfied(const Dim& condition, const DimValues& values) {
  try {
    return evaluate(condition, [&](const Atom& symbol) { return values.at(symbol.name); }) != 0;
  } catch (const Error&) {
    return false;  // overflow or division by zero
  }
}

// Also finds a quotient that is constant although neither operand is, as in (2*k+5) // (k+2).
Dim simplify_floor_div(const Dim& a, const Dim& b) {
  if (b.is_static()) return floor_div(a, b);
  const int64_t ratio = a.is_static() ? 0 : floor_div(a.terms()[0].coefficient, b.terms()[0].coefficient);
  for (const int64_t quotient : {int64_t{0}, ratio}) {
    if (is_provably_at_least(a, b * quotient) && is_provably_at_least(b * (quotient + 1), a + 1)) return quotient;
  }
  return floor_div(a, b);
}

// The values `low`, `low + stride` and so on, up to `high`.
struct Domain {
  int64_t low = 1, high = INT32_MAX, stride = 1;
};

// Whether `condition` is provably `expected` for all values in the domains of its dimensions.
bool prove_condition(const Dim& condition, bool expected, const std::map<std::string, Domain>& domains) {
  const auto get_bounded_symbol = [&](const std::string& name) {
    const auto [low, high, stride] = domains.at(name);
    return Dim::make_data_dependent(std::distance(domains.begin(), domains.find(name)), (high - low) / stride) *
               stride +
           low;
  };
  try {
    const Interval range = compute_range(substitute_symbols(condition, get_bounded_symbol));
    return expected ? range.low > 0 : range.high <= 0;
  } catch (const Error&) {
    return false;
  }
}

// A domain that holds every value of `name` that satisfies the preconditions on that dimension alone.
Domain infer_domain(const ShapeConstraints& constraints, const std::string& name) {
  Shape conditions = constraints.preconditions;
  std::erase_if(conditions, [&](const Dim& condition) { return get_symbol_names(condition) != std::set{name}; });
  const auto is_valid = [&](int64_t value) {
    return std::ranges::all_of(conditions, [&](const Dim& each) { return is_satisfied(each, {{name, value}}); });
  };
  const auto is_excluded = [&](const Domain& domain) {
    return std::ranges::any_of(conditions,
                               [&](const Dim& each) { return prove_condition(each, false, {{name, domain}}); });
  };
  auto [low, high] = get_dim_range(constraints, name);
  // An upper bound within the last scan length says nothing, and is left out.
  if (const int64_t last = std::min(high, INT32_MAX - kMaxScanLength); last >= low && is_excluded({last, high})) {
    const auto starts = std::views::iota(low, last + 1);
    high = *std::ranges::partition_point(starts, [&](int64_t start) { return !is_excluded({start, high}); }) - 1;
  }
  for (const int64_t end = std::min(high + 1, low + kMaxScanLength); low < end && !is_valid(low);) ++low;
  if (low > high)
    fail<UsageError>(kInvalidOption, "no value of the dimension {} satisfies the model's shape preconditions", name);

  int64_t stride = 1;
  while (stride <= kMaxStride && !is_valid(low + stride)) ++stride;
  const auto is_residue_excluded = [&](int64_t offset) { return is_excluded({low + offset, high, stride}); };
  const bool is_periodic = stride <= std::min(kMaxStride, high - low) &&
                           std::ranges::all_of(std::views::iota(int64_t{1}, stride), is_residue_excluded);
  return {low, high, is_periodic ? stride : 1};
}

}  // namespace

std::set<std::string> get_symbol_names(const Dim& dim) {
  std::set<std::string> names;
  for (const Term& term : dim.terms()) {
    for (const auto& atom : term.factors) {
      if (!atom->name.empty()) names.insert(atom->name);
      names.merge(get_symbol_names(atom->a));
      names.merge(get_symbol_names(atom->b));
    }
  }
  return names;
}

Dim substitute_symbols(const Dim& dim, const std::function<Dim(const std::string&)>& get_replacement) {
  const auto substitute_atom = [&](const Atom& atom) -> Dim {
    if (!atom.name.empty()) return get_replacement(atom.name);
    const Dim a = substitute_symbols(atom.a, get_replacement);
    if (atom.kind != Atom::kFloorDiv) return atom.kind == Atom::kRamp ? max(a, 0) : make_greater_equal(a, 0);
    return simplify_floor_div(a, substitute_symbols(atom.b, get_replacement));
  };
  Dim sum = dim.constant();
  for (const Term& term : dim.terms()) {
    Dim value = term.coefficient;
    for (const auto& factor : term.factors) value = value * substitute_atom(*factor);
    sum = sum + value;
  }
  return sum;
}

void add_precondition(Graph& graph, const Dim& condition, std::string_view description) {
  if (condition == 0)
    fail<UsageError>(kInvalidOption, "the input shapes violate a precondition of the model: {}", description);
  if (condition.is_static() || condition.depends_on_data()) return;
  Shape& preconditions = graph.shape_constraints.preconditions;
  if (!std::ranges::contains(preconditions, condition)) preconditions.push_back(condition);
}

void simplify_shape_constraints(Graph& graph) {
  ShapeConstraints& constraints = graph.shape_constraints;
  std::set<std::string> names;
  for (const Value* input : graph.inputs()) {
    for (const Dim& dim : input->shape) names.merge(get_symbol_names(dim));
  }
  std::erase_if(constraints.ranges, [&](const auto& entry) { return !names.contains(entry.first); });
  std::erase_if(constraints.preconditions,
                [&](const Dim& condition) { return !std::ranges::includes(names, get_symbol_names(condition)); });
  std::map<std::string, Domain> domains;
  for (const std::string& name : names) domains[name] = infer_domain(constraints, name);
  std::erase_if(constraints.preconditions,
                [&](const Dim& condition) { return prove_condition(condition, true, domains); });
  for (const auto& [name, domain] : domains) {
    const auto [low, high, stride] = domain;
    if (low > 1 || high < INT32_MAX) constraints.ranges[name] = {low, high < INT32_MAX ? high : Interval::kUnbounded};
    const Dim aligned = Dim::make_dynamic(name) + (stride - low % stride) % stride;
    add_precondition(graph, make_greater_equal(floor_div(aligned, stride) * stride, aligned), name);
  }
}

Interval get_dim_range(const ShapeConstraints& constraints, const std::string& name) {
  const Interval range = constraints.ranges.contains(name) ? constraints.ranges.at(name) : Interval();
  return {std::max<int64_t>(range.low, 1), std::min<int64_t>(range.high, INT32_MAX)};
}

Dim count_violations(const ShapeConstraints& constraints) {
  Dim count;
  for (const auto& [name, range] : constraints.ranges) {
    if (range.low > 1) count = count + make_greater_equal(range.low - 1, Dim::make_dynamic(name));
    if (range.high < INT32_MAX) count = count + make_greater_equal(Dim::make_dynamic(name), range.high + 1);
  }
  for (const Dim& condition : constraints.preconditions) {
    const Atom* step = condition.as_atom();
    count = count + (step && step->kind == Atom::kStep ? make_greater_equal(-1, step->a) : 1 - condition);
  }
  return count;
}

// Backtracking over the dimensions in name order. Each tries the values nearest to the requested one first.
std::optional<DimValues> find_valid_dims(const ShapeConstraints& constraints, const DimValues& requested) {
  std::map<std::string, Shape> conditions_by_last_name;
  for (const Dim& condition : constraints.preconditions) {
    if (const auto names = get_symbol_names(condition); !names.empty())
      conditions_by_last_name[*names.rbegin()].push_back(condition);
  }
  DimValues values;
  int64_t step_count = 0;
  const auto holds = [&](const Dim& condition) { return is_satisfied(condition, values); };
  const std::function<bool(DimValues::const_iterator, int64_t)> assign_from = [&](auto entry, int64_t radius) -> bool {
    if (entry == requested.end()) return true;
    const auto& [name, preferred] = *entry;
    const auto [low, high] = get_dim_range(constraints, name);
    for (int64_t i = 0; i <= 2 * radius && ++step_count < kMaxSearchSteps; ++i) {
      const int64_t value = values[name] = std::clamp(preferred, low, high) + (i % 2 == 0 ? i / 2 : -(i + 1) / 2);
      if (value < low || value > high || !std::ranges::all_of(conditions_by_last_name[name], holds)) continue;
      if (assign_from(std::next(entry), radius)) return true;
    }
    return false;
  };
  // A growing radius keeps one dimension from using all the steps while an earlier one is invalid.
  for (int64_t radius = 1; radius <= kMaxScanLength; radius *= 4) {
    if (assign_from(requested.begin(), radius)) return values;
  }
  return std::nullopt;
}

}  // namespace tensorferry
