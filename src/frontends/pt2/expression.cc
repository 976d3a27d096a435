#include "frontends/pt2/expression.h"

#include <algorithm>
#include <cctype>
#include <charconv>
#include <cmath>
#include <ranges>
#include <utility>

#include "frontends/pt2/number.h"
#include "support/error.h"

namespace tensorferry::pt2 {
namespace {

constexpr int kMaxDepth = 100;

using Operand = const Number&;

Number negate(Operand x) { return x.multiply(Number(-1)); }
Number subtract(Operand a, Operand b) { return a.add(negate(b)); }
Number compute_remainder(Operand a, Operand b) { return subtract(a, a.floor_divide(b).multiply(b)); }
Number compare_less(Operand a, Operand b) { return Number(b.compare_greater(a, false)); }
Number compare_greater(Operand a, Operand b) { return compare_less(b, a); }
Number compare_less_equal(Operand a, Operand b) { return Number(b.compare_greater(a, true)); }
Number compare_greater_equal(Operand a, Operand b) { return compare_less_equal(b, a); }
Number compare_equal(Operand a, Operand b) { return compare_less_equal(a, b).multiply(compare_less_equal(b, a)); }
Number compare_not_equal(Operand a, Operand b) { return compare_less(a, b).add(compare_less(b, a)); }
Number logical_or(Operand a, Operand b) { return compare_greater(a.add(b), Number(0)); }

Number select_extremum(Operand a, Operand b, bool is_maximum) {
  const Dim is_greater = a.compare_greater(b, true);
  if (is_greater.is_static()) return (is_greater == 1) == is_maximum ? a : b;
  return Number(is_maximum ? max(a.to_integer(), b.to_integer()) : min(a.to_integer(), b.to_integer()));
}

template <class Function>
struct Operation {
  std::string_view names;  // separated by spaces
  Function function;
};
using UnaryOperation = Operation<std::function<Number(Operand)>>;
using BinaryOperation = Operation<std::function<Number(Operand, Operand)>>;

template <class T>
const T* find_operation(const std::vector<T>& operations, std::string_view name) {
  const auto found = std::ranges::find_if(operations, [&](const T& operation) {
    return std::ranges::any_of(std::views::split(operation.names, ' '),
                               [&](auto each) { return std::string_view(each) == name; });
  });
  return found == operations.end() ? nullptr : &*found;
}

const UnaryOperation* find_unary_operation(std::string_view name) {
  static const std::vector<UnaryOperation> kOperations{
      {"Integer Identity ToFloat float torch.sym_float", [](Operand x) { return x; }},
      {"Not not torch.sym_not", [](Operand x) { return subtract(Number(1), x); }},
      {"Abs abs", [](Operand x) { return select_extremum(x, negate(x), true); }},
      {"FloorToInt floor math.floor", &Number::round_down},
      {"CeilToInt ceiling math.ceil", &Number::round_up},
      {"TruncToInt TruncToFloat int math.trunc torch.sym_int", &Number::truncate},
      {"RoundToInt round", [](Operand x) { return x.apply([](double y) { return std::nearbyint(y); }); }},
      {"OpaqueUnaryFn_sqrt math.sqrt torch._sym_sqrt",
       [](Operand x) { return x.apply([](double y) { return std::sqrt(std::max(y, 0.0)); }); }},
      {"OpaqueUnaryFn_log2 math.log2",
       [](Operand x) { return x.apply([](double y) { return std::log2(std::max(y, 0.0)); }); }},
  };
  return find_operation(kOperations, name);
}

const BinaryOperation* find_binary_operation(std::string_view name) {
  static const std::vector<BinaryOperation> kOperations{
      {"+ Add", &Number::add},
      {"-", subtract},
      {"* Mul and And", &Number::multiply},
      {"/ Rational IntTrueDiv FloatTrueDiv", &Number::divide},
      {"// FloorDiv CleanDiv", &Number::floor_divide},
      {"% Mod PythonMod", compute_remainder},
      {"** Pow PowByNatural FloatPow", &Number::raise_to},
      {"< StrictLessThan", compare_less},
      {"> StrictGreaterThan", compare_greater},
      {"<= LessThan", compare_less_equal},
      {">= GreaterThan", compare_greater_equal},
      {"== Equality", compare_equal},
      {"!= Unequality", compare_not_equal},
      {"or Or", logical_or},
      {"Max max torch.sym_max", [](Operand a, Operand b) { return select_extremum(a, b, true); }},
      {"Min min torch.sym_min", [](Operand a, Operand b) { return select_extremum(a, b, false); }},
  };
  return find_operation(kOperations, name);
}

Number call_function(std::string_view name, const std::vector<Number>& arguments) {
  if (const auto* unary = find_unary_operation(name); unary && arguments.size() == 1)
    return unary->function(arguments[0]);
  const auto* binary = find_binary_operation(name);
  if (!binary || arguments.size() < 2) fail(kUnsupportedFeature, "the function {} is not supported", name);
  return *std::ranges::fold_left_first(arguments, binary->function);
}

// Precedence climbing. Each subexpression is evaluated as it is parsed.
class Parser {
 public:
  Parser(std::string_view text, const NameResolver& resolve_name) : text_(text), resolve_name_(resolve_name) {}

  Dim parse_all() {
    const Number result = parse_operators(0);
    if (!text_.empty()) fail_on_syntax();
    return result.to_integer();
  }

 private:
  static constexpr int kComparisonPrecedence = 3;
  static constexpr int kPowerPrecedence = 6;
  // An operator comes before those that are its prefixes.
  static constexpr std::pair<std::string_view, int> kPrecedences[]{
      {"or", 1}, {"and", 2}, {"==", 3}, {"!=", 3}, {"<=", 3}, {">=", 3}, {"<", 3}, {">", 3},
      {"+", 4},  {"-", 4},   {"**", 6}, {"//", 5}, {"*", 5},  {"/", 5},  {"%", 5}};

  [[noreturn]] void fail_on_syntax() const {
    fail(kUnsupportedFeature, "the syntax at '{}' is not supported", text_.substr(0, 20));
  }

  void skip_spaces() { text_.remove_prefix(std::min(text_.find_first_not_of(" \n"), text_.size())); }

  std::string_view consume(size_t length) {
    if (length > text_.size()) fail_on_syntax();
    return std::exchange(text_, text_.substr(length)).substr(0, length);
  }

  bool accept_token(std::string_view token) {
    skip_spaces();
    return text_.starts_with(token) && !consume(token.size()).empty();
  }

  void expect_token(std::string_view token) {
    if (!accept_token(token)) fail_on_syntax();
  }

  Number parse_operators(int min_precedence) {
    if (++depth_ > kMaxDepth) fail(kLimitExceeded, "it is nested more than {} levels deep", kMaxDepth);
    Number left = parse_operand();
    for (int previous = 0;;) {
      skip_spaces();
      const auto* entry = std::ranges::find_if(kPrecedences, [&](auto each) { return text_.starts_with(each.first); });
      if (entry == std::end(kPrecedences) || entry->second < min_precedence) break;
      const auto [token, precedence] = *entry;
      if (std::exchange(previous, precedence) == precedence && precedence == kComparisonPrecedence) fail_on_syntax();
      consume(token.size());
      left = call_function(token, {left, parse_operators(std::min(precedence + 1, kPowerPrecedence))});
    }
    --depth_;
    return left;
  }

  Number parse_operand() {
    if (accept_token("not ")) return call_function("not", {parse_operators(kComparisonPrecedence)});
    if (accept_token("-")) return negate(parse_operators(kPowerPrecedence));
    if (accept_token("(")) {
      const Number inner = parse_operators(0);
      expect_token(")");
      return inner;
    }
    if (!text_.empty() && std::isdigit(static_cast<unsigned char>(text_[0])) != 0) return parse_literal();
    const std::string_view name = parse_name();
    if (name == "True" || name == "true") return Number(1);
    if (name == "False" || name == "false") return Number(0);
    if (name == "inf" || name == "math.inf") return Number::from_double(HUGE_VAL);
    if (!accept_token("(")) return Number(resolve_name_(name));
    if (name == "Symbol" || name == "Float") {
      expect_token("'");
      const Number value = name == "Symbol" ? Number(resolve_name_(parse_name())) : parse_literal();
      consume(text_.find(')'));
      expect_token(")");
      return value;
    }
    std::vector<Number> arguments{parse_operators(0)};
    while (accept_token(",")) arguments.push_back(parse_operators(0));
    expect_token(")");
    return call_function(name, arguments);
  }

  Number parse_literal() {
    double value = 0;
    const auto [end, error] = std::from_chars(text_.data(), text_.data() + text_.size(), value);
    if (error != std::errc()) fail_on_syntax();
    consume(end - text_.data());
    return Number::from_double(value);
  }

  // An identifier with its attributes, subscripts and calls without arguments.
  std::string_view parse_name() {
    size_t end = 0;
    while (end < text_.size()) {
      const unsigned char c = text_[end];
      if (std::isalnum(c) != 0 || c == '_' || c == '.' || c >= 0x80) {
        ++end;
      } else if (c == '[' || text_.substr(end).starts_with("()")) {
        end = std::min(text_.find(c == '[' ? ']' : ')', end), text_.size()) + 1;
      } else {
        break;
      }
    }
    if (end == 0) fail_on_syntax();
    return consume(end);
  }

  std::string_view text_;
  const NameResolver& resolve_name_;
  int depth_ = 0;
};

}  // namespace

Dim parse_expression(std::string_view text, const NameResolver& resolve_name) {
  return Parser(text, resolve_name).parse_all();
}

}  // namespace tensorferry::pt2
