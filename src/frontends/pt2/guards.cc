#include "frontends/pt2/guards.h"

#include <algorithm>
#include <array>
#include <cctype>
#include <ranges>

#include "frontends/pt2/expression.h"
#include "ir/preconditions.h"
#include "support/error.h"
#include "support/strings.h"

namespace tensorferry::pt2 {
namespace {

// The words of a source or a name, as in {"inputs", "mask", "0"} for `['inputs']['mask'][0]` or `inputs_mask_0`.
std::vector<std::string> split_words(std::string_view text) {
  const auto is_word = [](unsigned char c) { return std::isalnum(c) != 0 || c >= 0x80; };
  std::vector<std::string> words;
  for (const auto chunk : std::views::chunk_by(text, [&](char a, char b) { return is_word(a) == is_word(b); })) {
    if (is_word(chunk.front())) words.emplace_back(chunk.begin(), chunk.end());
  }
  return words;
}

// Converted models have no strides, and symbols such as `u0` and `zuf0` are data-dependent.
bool is_about_input_shapes(std::string_view guard) {
  constexpr std::array kOthers{".stride()", ".storage_offset()", "Symbol('u", "Symbol('zuf"};
  return std::ranges::none_of(kOthers, [&](const char* text) { return guard.contains(text); });
}

}  // namespace

std::optional<Dim> Guards::try_evaluate(std::string_view expression) const {
  try {
    return parse_expression(expression, [&](std::string_view name) { return resolve_name(name); });
  } catch (const Error&) {
    return std::nullopt;
  }
}

Dim Guards::get_declared_dim(const Variable::Size& size) const {
  if (size.expression.empty()) return size.hint;
  if (dims_by_expression_.contains(size.expression)) return dims_by_expression_.at(size.expression);
  const auto derived = try_evaluate(size.expression);
  return derived && derived->is_static() && derived->value() >= 0 ? *derived : -1;
}

void Guards::bind_input(const Variable& variable, const Value* value) {
  inputs_.emplace_back(&variable, value);
  if (!variable.is_tensor && value->constant && value->size() == 1 && is_integer(value->dtype))
    solve_for_symbol(variable.expression, value->constant.to_int());
  for (const auto& [size, dim] : std::views::zip(variable.sizes, value->shape)) {
    if (size.expression.empty()) continue;
    dims_by_expression_.try_emplace(size.expression, dim);
    if (dim.is_static() || size.expression.starts_with("Symbol(")) solve_for_symbol(size.expression, dim);
  }
}

// Binds the symbol of `a * symbol + b`, the form of every derived dimension, unless it is already bound.
void Guards::solve_for_symbol(const std::string& expression, const Dim& dim) {
  try {
    const Dim form =
        parse_expression(expression, [](std::string_view name) { return Dim::make_dynamic(std::string(name)); });
    if (form.terms().size() != 1 || form.terms()[0].factors.size() != 1) return;
    const Term& term = form.terms()[0];
    if (term.factors[0]->kind == Atom::kDynamic)
      dims_by_symbol_.try_emplace(term.factors[0]->name, floor_div(dim - form.constant(), term.coefficient));
  } catch (const Error&) {
    // Its symbols stay unbound, so a guard that needs them is reported.
  }
}

// A guard names an input by its path in the arguments of `forward`, and the graph by a name derived from that path.
const Variable* Guards::find_input(std::string_view source) const {
  const std::vector<std::string> words = split_words(source);
  const std::string path = join(words, "_");
  if (const auto found = program_.inputs_by_path.find(path); found != program_.inputs_by_path.end())
    return found->second;
  // The name of an input in **kwargs lacks the first subscript.
  for (const std::string_view suffix : {source, source.substr(source.find(']') + 1)}) {
    for (const Variable* input : program_.main.inputs) {
      if (split_words(input->name) == split_words(to_lower(suffix))) return input;
    }
  }
  return nullptr;
}

Dim Guards::resolve_name(std::string_view name) const {
  if (const auto found = dims_by_symbol_.find(name); found != dims_by_symbol_.end()) return found->second;
  constexpr std::string_view kSize = ".size()[";
  const size_t path_end = std::min(name.rfind(kSize), name.size());
  const Variable* variable = name.starts_with("L[") ? find_input(name.substr(1, path_end - 1)) : nullptr;
  for (const auto& [input, value] : inputs_) {
    if (input != variable) continue;
    if (!input->is_tensor && value->constant && value->size() == 1) return value->constant.to_int();
    for (int64_t axis = 0; axis < value->rank(); ++axis) {
      if (name.substr(path_end) == fmt::format("{}{}]", kSize, axis)) return value->shape[axis];
    }
  }
  fail(kUnsupportedFeature, "{} is not a dimension of an input", name);
}

bool Guards::has_example_shapes() const {
  return std::ranges::all_of(inputs_, [](const auto& input) {
    const auto& [variable, value] = input;
    return variable->is_tensor &&
           std::ranges::equal(value->shape, variable->sizes,
                              [](const Dim& dim, const Variable::Size& size) { return dim == size.hint; });
  });
}

void Guards::add_guard(const std::string& guard) {
  // The lower bounds are checked separately, so the guard may assume them. That decides most of its `max(1, n)`.
  const auto clamp_to_range = [&](const std::string& name) {
    return max(Dim::make_dynamic(name), get_dim_range(context_.graph.shape_constraints, name).low);
  };
  Dim condition;
  try {
    condition = parse_expression(
        guard, [&](std::string_view name) { return substitute_symbols(resolve_name(name), clamp_to_range); });
  } catch (const Error& error) {
    context_.report.errors.add(
        kStaticShapeRequired,
        fmt::format("the guard {} cannot be checked at run time, because {}; give the inputs static shapes with "
                    "<option:input>, and integer inputs values with <option:set>",
                    guard, error.what()));
    return;
  }
  add_precondition(context_.graph, condition, guard);
}

// PyTorch traces as if a dynamic dimension were at least 2, and still accepts 1.
void Guards::add_range(const std::string& expression, Interval range) {
  const auto dim = try_evaluate(expression);
  if (!dim) return;  // data-dependent
  const auto add_bound = [&](const Dim& condition, std::string_view side, int64_t limit) {
    add_precondition(context_.graph, condition,
                     fmt::format("a dimension was exported as at {} {}, and is {}", side, limit, to_string(*dim)));
  };
  if (range.low > 2) add_bound(make_greater_equal(*dim, range.low), "least", range.low);
  if (range.high < INT32_MAX) add_bound(make_greater_equal(range.high, *dim), "most", range.high);
}

void Guards::add_constraints() {
  if (has_example_shapes()) return;
  for (const auto& [expression, dim] : dims_by_expression_) solve_for_symbol(expression, dim);
  for (const auto& [expression, range] : program_.ranges) add_range(expression, range);
  for (const auto& [variable, value] : inputs_) {
    for (const auto& [size, dim] : std::views::zip(variable->sizes, value->shape)) {
      if (size.expression.empty()) continue;
      const Dim expected = try_evaluate(size.expression).value_or(dims_by_expression_.at(size.expression));
      add_precondition(context_.graph, compare_equal(dim, expected),
                       fmt::format("{} has a dimension of {} where the export requires {}", variable->name,
                                   to_string(dim), to_string(expected)));
    }
  }
  // Guards on one dimension come first, because they tighten its range.
  std::vector<std::string> remaining;
  for (const std::string& guard : program_.guards | std::views::filter(is_about_input_shapes)) {
    if (const auto condition = try_evaluate(guard); condition && get_symbol_names(*condition).size() <= 1) {
      add_precondition(context_.graph, *condition, guard);
    } else {
      remaining.push_back(guard);
    }
  }
  simplify_shape_constraints(context_.graph);
  for (const std::string& guard : remaining) add_guard(guard);
}

}  // namespace tensorferry::pt2
