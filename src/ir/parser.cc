#include "ir/parser.h"

#include <algorithm>
#include <cctype>
#include <map>
#include <random>
#include <ranges>

#include "ir/lexer.h"
#include "support/error.h"

namespace tensorferry {
namespace {

constexpr int kMaxNestingDepth = 200;

// Parses `[a,b,...]`, with one call of `parse_element` for each element.
template <class Parse>
auto parse_list(Lexer& lexer, Parse parse_element) {
  std::vector<decltype(parse_element())> elements;
  lexer.expect("[");
  while (!lexer.try_consume("]")) {
    if (!elements.empty()) lexer.expect(",");
    elements.push_back(parse_element());
  }
  return elements;
}

DType parse_element_type(Lexer& lexer) {
  const std::optional<DType> dtype = parse_dtype(lexer.read_word());
  if (!dtype) lexer.fail_at_line("expected an element type");
  return *dtype;
}

// Parses the value of the one attribute `name`.
class AttributeParser final : public AttributeVisitor {
 public:
  AttributeParser(Lexer& lexer, std::string_view name) : lexer_(lexer), name_(name) {}

  AttributeVisitor& operator()(std::string_view name, int64_t& value) override {
    if (claim(name)) value = lexer_.read_int();
    return *this;
  }
  AttributeVisitor& operator()(std::string_view name, float& value) override {
    if (claim(name)) value = static_cast<float>(lexer_.read_double());
    return *this;
  }
  AttributeVisitor& operator()(std::string_view name, bool& value) override {
    value = visit_enum(name, value ? 1 : 0, "false true") != 0;
    return *this;
  }
  AttributeVisitor& operator()(std::string_view name, DType& value) override {
    if (claim(name)) value = parse_element_type(lexer_);
    return *this;
  }
  AttributeVisitor& operator()(std::string_view name, Ints& value) override {
    if (claim(name)) value = parse_list(lexer_, [&] { return lexer_.read_int(); });
    return *this;
  }
  AttributeVisitor& operator()(std::string_view name, std::vector<float>& value) override {
    if (claim(name)) value = parse_list(lexer_, [&] { return static_cast<float>(lexer_.read_double()); });
    return *this;
  }

  Op apply_to(const Op& op) {
    Op updated = op.visit_attributes(*this);
    if (!is_found_) lexer_.fail_at_line(fmt::format("{} has no attribute '{}'", op.name(), name_));
    return updated;
  }

 private:
  bool claim(std::string_view name) {
    is_found_ |= name == name_;
    return name == name_;
  }

  int visit_enum(std::string_view name, int value, std::string_view choices) override {
    if (!claim(name)) return value;
    const std::string_view word = lexer_.read_word();
    for (const auto [index, candidate] : choices | std::views::split(' ') | std::views::enumerate) {
      if (std::string_view(candidate) == word) return static_cast<int>(index);
    }
    lexer_.fail_at_line(fmt::format("'{}' is '{}'; expected one of: {}", name, word, choices));
  }

  Lexer& lexer_;
  std::string_view name_;
  bool is_found_ = false;
};

class Parser {
 public:
  explicit Parser(std::string_view text) : lexer_(text) {}

  Graph parse() && {
    parse_region(graph_.body());
    if (!lexer_.is_at_end()) lexer_.fail_at_line("expected the end of the text");
    for (size_t i = 0; i < graph_.outputs().size(); ++i) graph_.output_names.push_back(fmt::format("output_{}", i));
    return std::move(graph_);
  }

 private:
  // A name, and whether it is a temporary such as %1. A graph input may have the same name, in quotes.
  using ValueName = std::pair<std::string, bool>;

  struct Declaration {
    ValueName name;
    std::optional<ValueInfo> type;
  };

  ValueName parse_value_name() {
    const bool is_temporary = lexer_.peek() == '%';
    return {lexer_.read_name(), is_temporary};
  }

  void skip_newlines() {
    while (lexer_.try_consume("\n")) {
    }
  }

  template <class Parse>
  auto parse_nested(Parse parse) {
    if (++depth_ > kMaxNestingDepth) lexer_.fail_at_line("the nesting is too deep");
    auto result = parse();
    --depth_;
    return result;
  }

  // factor := integer | name | ?id | #id | floor(dim,dim) | max(dim,dim) | (dim>=dim)
  Dim parse_factor() {
    if (lexer_.try_consume("?")) return Dim::make_data_dependent(lexer_.read_int());
    if (lexer_.try_consume("#")) return Dim::make_unknown_integer(lexer_.read_int());
    if (lexer_.is_at_name()) return Dim::make_dynamic(lexer_.read_name());
    const auto parse_call = [&](std::string_view separator, Dim (*function)(const Dim&, const Dim&)) {
      const Dim left = parse_dim();
      lexer_.expect(separator);
      const Dim right = parse_dim();
      lexer_.expect(")");
      return function(left, right);
    };
    if (lexer_.try_consume("floor(")) return parse_call(",", floor_div);
    if (lexer_.try_consume("max(")) return parse_call(",", max);
    if (lexer_.try_consume("(")) return parse_call(">=", make_greater_equal);
    return lexer_.read_int();
  }

  Dim parse_dim() {
    return parse_nested([&] {
      Dim sum;
      do {
        lexer_.try_consume("+");
        Dim term = lexer_.try_consume("-") ? -1 : 1;
        do {
          term = term * parse_factor();
        } while (lexer_.try_consume("*"));
        sum = sum + term;
      } while (lexer_.peek() == '+' || lexer_.peek() == '-');
      return sum;
    });
  }

  ValueInfo parse_type() {
    const DType dtype = parse_element_type(lexer_);
    return {dtype, parse_list(lexer_, [&] { return parse_dim(); })};
  }

  // An element of a literal. Its syntax gives the element type where the literal has none.
  struct Element {
    DType dtype;
    Dim integer;
    double number = 0;
  };

  Element parse_element(bool is_in_list) {
    if (is_one_of(lexer_.peek_word(), "true", "false"))
      return lexer_.read_word() == "true" ? Element{DType::boolean, 1, 1} : Element{DType::boolean, 0, 0};
    Lexer lookahead = lexer_;
    lookahead.try_consume("-");
    const std::string_view word = lookahead.peek_word();
    const bool is_numeric = !word.empty() && std::isdigit(static_cast<unsigned char>(word[0]));
    if (word == "inf" || word == "nan" || (is_numeric && word.find_first_of(".e") != std::string_view::npos))
      return {DType::f32, 0, lexer_.read_double()};
    // Not as an expression: the most negative int64 cannot be negated, and outside a list `1 -2` is two operands.
    lookahead.try_consume(word);
    const bool is_plain = is_numeric && (!is_in_list || is_one_of(lookahead.peek(), ',', ']'));
    const Dim integer = is_plain ? Dim(lexer_.read_int()) : parse_dim();
    return {DType::i32, integer, integer.is_static() ? static_cast<double>(integer.value()) : 0};
  }

  Value* make_literal(ValueInfo type, const std::vector<Element>& elements) {
    if (type.size() != std::ssize(elements))
      lexer_.fail_at_line(
          fmt::format("the literal has {} elements; expected {}", elements.size(), type.size().value()));
    const Shape integers(std::from_range, elements | std::views::transform(&Element::integer));
    if (!is_static(integers)) return graph_.get_literal({type.dtype, type.shape, {}, integers});
    const std::vector<double> numbers(std::from_range, elements | std::views::transform(&Element::number));
    const Tensor flat = is_float(type.dtype) ? Tensor::from_doubles(numbers, type.dtype)
                                             : Tensor::from_ints(to_ints(integers), type.dtype);
    return graph_.get_literal(ValueInfo::from_constant(flat.reshape(to_ints(type.shape))));
  }

  Value* make_random_literal(const ValueInfo& type) {
    std::vector<double> numbers(type.size().value());
    const double low = is_unsigned(type.dtype) ? 0 : -2;
    for (double& number : numbers) number = std::uniform_real_distribution(low, 2.0)(random_);
    return graph_.get_literal(
        ValueInfo::from_constant(Tensor::from_doubles(numbers, type.dtype).reshape(to_ints(type.shape))));
  }

  Value* parse_operand() {
    const auto parse_elements = [&] { return parse_list(lexer_, [&] { return parse_element(true); }); };
    if (lexer_.peek() == '[') {
      const std::vector<Element> elements = parse_elements();
      return make_literal({elements.empty() ? DType::i32 : elements[0].dtype, {std::ssize(elements)}}, elements);
    }
    if (!lexer_.is_at_name()) {
      const Element element = parse_element(false);
      return make_literal({element.dtype, {}}, {element});
    }
    Lexer lookahead = lexer_;
    lookahead.read_name();
    if (lookahead.try_consume_adjacent("[")) {
      const ValueInfo type = parse_type();
      if (std::ranges::any_of(type.shape, [](const Dim& dim) { return !dim.is_static() || dim.value() < 0; }))
        lexer_.fail_at_line(
            fmt::format("a literal has the type {}; expected static, non-negative dimensions", format_type(type)));
      lexer_.expect(":");
      if (lexer_.try_consume("...")) return make_random_literal(type);
      return type.dtype == DType::none && lexer_.try_consume("[]")
                 ? graph_.get_literal(ValueInfo::from_constant(Tensor::allocate(DType::none, to_ints(type.shape))))
                 : make_literal(type, parse_elements());
    }
    const ValueName name = parse_value_name();
    if (!values_.contains(name)) lexer_.fail_at_line(fmt::format("value '{}' is not defined", name.first));
    return values_[name];
  }

  Values parse_operands() {
    Values operands;
    while (!is_one_of(lexer_.peek(), '\n', '\0', '{', '(', ')')) operands.push_back(parse_operand());
    return operands;
  }

  Op parse_op_name() {
    const std::string_view word = lexer_.peek_word();
    const std::string_view name = word.substr(0, word.find('.'));
    const std::optional<Op> op = Op::find_by_name(name);
    if (!op) lexer_.fail_at_line(fmt::format("unknown op '{}'", name));
    lexer_.expect(name);
    return lexer_.try_consume_adjacent(".") ? AttributeParser(lexer_, "kind").apply_to(*op) : *op;
  }

  Op parse_attributes(Op op) {
    if (!lexer_.try_consume("{")) return op;
    while (!lexer_.try_consume("}")) {
      const std::string_view name = lexer_.read_word();
      lexer_.expect("=");
      op = AttributeParser(lexer_, name).apply_to(op);
    }
    return op;
  }

  void parse_node(Region& region, const std::vector<Declaration>& results) {
    Op op = parse_op_name();
    const Values operands = parse_operands();
    op = parse_attributes(op);
    std::vector<Region*> regions;
    while (lexer_.try_consume("(")) {
      regions.push_back(parse_nested([&] { return &parse_region(*graph_.create_region()); }));
      lexer_.expect(")");
    }
    const size_t region_count = op.name() == "if" ? 2 : (op.name() == "while" ? 1 : 0);
    if (regions.size() != region_count)
      lexer_.fail_at_line(
          fmt::format("{} has {} regions; expected {}", op.get_qualified_name(), regions.size(), region_count));
    const uint64_t id = graph_.allocate_id();
    ValueInfos types;
    try {
      types = infer_node_types(op, operands, id, regions);
    } catch (const Error& error) {
      lexer_.fail_at_line(fmt::format("{}: {}", op.get_qualified_name(), error.what()));
    }
    if (types.size() != results.size())
      lexer_.fail_at_line(fmt::format("{} has {} results", op.get_qualified_name(), types.size()));
    for (const auto [type, result] : std::views::zip(types, results)) type = result.type.value_or(type);
    Node* node = graph_.insert(region.terminator(), id, op, operands, std::move(regions), std::move(types));
    node->source = graph_.intern(results[0].name.first);
    graph_.set_operands(node, operands);
    for (const auto [value, result] : std::views::zip(node->results, results)) values_[result.name] = value;
  }

  Region& parse_region(Region& region) {
    for (skip_newlines(); lexer_.peek_word() != "return"; skip_newlines()) {
      std::vector<Declaration> declarations;
      do {
        Declaration& declaration = declarations.emplace_back(parse_value_name());
        if (lexer_.try_consume(":")) declaration.type = parse_type();
      } while (lexer_.try_consume(","));
      if (lexer_.try_consume("=")) {
        parse_node(region, declarations);
        continue;
      }
      for (const auto& [name, type] : declarations) {
        if (!type) lexer_.fail_at_line(fmt::format("parameter '{}' has no type", name.first));
        values_[name] = &region == &graph_.body() ? graph_.add_input(name.first, type->dtype, type->shape)
                                                  : graph_.add_parameter(region, type->dtype, type->shape);
      }
    }
    lexer_.expect("return");
    graph_.set_operands(region.terminator(), parse_operands());
    skip_newlines();
    return region;
  }

  Lexer lexer_;
  Graph graph_;
  std::map<ValueName, Value*> values_;
  std::mt19937 random_{1};
  int depth_ = 0;
};

}  // namespace

Graph parse_graph(std::string_view text) { return Parser(text).parse(); }

}  // namespace tensorferry
