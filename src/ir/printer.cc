#include "ir/printer.h"

#include <fmt/format.h>

#include <cctype>

#include "ir/lexer.h"
#include "support/strings.h"

namespace tensorferry {
namespace {

constexpr int64_t kMaxPrintedElements = 16;

// Collects each attribute's name and its value as text.
class AttributePrinter final : public AttributeVisitor {
 public:
  explicit AttributePrinter(const Op& op) { op.visit_attributes(*this); }

  AttributeVisitor& operator()(std::string_view name, int64_t& value) override {
    return add(name, std::to_string(value));
  }
  AttributeVisitor& operator()(std::string_view name, float& value) override {
    return add(name, fmt::to_string(value));
  }
  AttributeVisitor& operator()(std::string_view name, bool& value) override { return add(name, fmt::to_string(value)); }
  AttributeVisitor& operator()(std::string_view name, DType& value) override {
    return add(name, std::string(get_dtype_name(value)));
  }
  AttributeVisitor& operator()(std::string_view name, Ints& value) override { return add(name, to_string(value)); }
  AttributeVisitor& operator()(std::string_view name, std::vector<float>& value) override {
    return add(name, fmt::format("[{}]", fmt::join(value, ",")));
  }

  std::vector<std::pair<std::string_view, std::string>> texts;

 private:
  int visit_enum(std::string_view name, int value, std::string_view choices) override {
    for (int i = 0; i < value; ++i) choices.remove_prefix(choices.find(' ') + 1);
    add(name, std::string(choices.substr(0, choices.find(' '))));
    return value;
  }
  AttributeVisitor& add(std::string_view name, std::string text) {
    texts.emplace_back(name, std::move(text));
    return *this;
  }
};

class AttributeSerializer final : public AttributeVisitor {
 public:
  AttributeVisitor& operator()(std::string_view /*name*/, int64_t& value) override { return add(&value, 1); }
  AttributeVisitor& operator()(std::string_view /*name*/, float& value) override { return add(&value, 1); }
  AttributeVisitor& operator()(std::string_view /*name*/, bool& value) override { return add(&value, 1); }
  AttributeVisitor& operator()(std::string_view /*name*/, DType& value) override { return add(&value, 1); }
  AttributeVisitor& operator()(std::string_view /*name*/, Ints& value) override {
    return add(value.data(), value.size());
  }
  AttributeVisitor& operator()(std::string_view /*name*/, std::vector<float>& value) override {
    return add(value.data(), value.size());
  }

  std::string bytes;

 private:
  int visit_enum(std::string_view /*name*/, int value, std::string_view /*choices*/) override {
    add(&value, 1);
    return value;
  }
  template <class T>
  AttributeVisitor& add(const T* values, size_t count) {
    bytes.append(std::to_string(count)).append(":").append(reinterpret_cast<const char*>(values), count * sizeof(T));
    return *this;
  }
};

std::string quote_name(std::string_view name) {
  if (is_identifier(name)) return std::string(name);
  std::string quoted = "\"";
  for (const char c : name) {
    if (c == '"' || c == '\\') quoted += '\\';
    quoted += std::iscntrl(static_cast<unsigned char>(c)) ? fmt::format("\\x{:02x}", c) : std::string(1, c);
  }
  return quoted + '"';
}

// The text omits the upper bounds of data-dependent dimensions, but they affect the normal form of an expression.
// Normalizing it without them makes the text parse back to itself.
Dim erase_upper_bounds(const Dim& dim) {
  if (!dim.depends_on_data()) return dim;
  const auto rebuild_atom = [](const std::shared_ptr<const Atom>& atom) -> Dim {
    switch (atom->kind) {
      case Atom::kDataDependent: return Dim::make_data_dependent(std::stoull(atom->name.substr(1)));
      case Atom::kFloorDiv: return floor_div(erase_upper_bounds(atom->a), erase_upper_bounds(atom->b));
      case Atom::kRamp: return max(erase_upper_bounds(atom->a), 0);
      case Atom::kStep: return make_greater_equal(erase_upper_bounds(atom->a), 0);
      default: return {0, {{1, {atom}}}};
    }
  };
  Dim sum = dim.constant();
  for (const Term& term : dim.terms()) {
    Dim value = term.coefficient;
    for (const auto& factor : term.factors) value = value * rebuild_atom(factor);
    sum = sum + value;
  }
  return sum;
}

std::string print_dim(const Dim& dim) { return to_string(erase_upper_bounds(dim), quote_name); }

std::string print_type(const ValueInfo& type) {
  std::vector<std::string> dims;
  for (const Dim& dim : type.shape) dims.push_back(print_dim(dim));
  return fmt::format("{}[{}]", get_dtype_name(type.dtype), join(dims, ","));
}

std::string print_literal(const Value& value) {
  if (value.constant && value.constant.size() > kMaxPrintedElements) return format_type(value) + ":...";
  std::vector<std::string> elements;
  for (const Dim& element : value.elements) elements.push_back(print_dim(element));
  if (value.constant && is_float(value.dtype)) {
    for (const double x : value.constant.to_double_vector())
      elements.push_back(value.dtype == DType::f64 ? fmt::format("{:#}", x)
                                                   : fmt::format("{:#}", static_cast<float>(x)));
  } else if (value.constant && value.dtype != DType::none) {
    for (const int64_t x : value.constant.to_int_vector()) {
      elements.push_back(value.dtype == DType::boolean ? fmt::to_string(x != 0) : std::to_string(x));
    }
  }
  // The type is implied by the elements, unless there are none. A symbolic scalar would look like a value's name.
  const bool type_is_plain =
      elements.empty()
          ? value.dtype == DType::i32
          : value.dtype == DType::i32 || (value.constant && is_one_of(value.dtype, DType::f32, DType::boolean));
  if (type_is_plain && value.rank() == 0 && value.constant) return elements[0];
  return (type_is_plain && value.rank() == 1 ? "[" : format_type(value) + ":[") + join(elements, ",") + "]";
}

using ValueNames = std::unordered_map<const Value*, std::string>;

void print_region(const Region& region, const std::string& indent, ValueNames& names, std::string& text) {
  const auto get_name = [&](const Value* value) -> std::string {
    if (value->is_literal()) return print_literal(*value);
    return names.try_emplace(value, fmt::format("%{}", names.size())).first->second;
  };
  const auto print_declaration = [&](const Value* value) { return get_name(value) + ": " + print_type(*value); };
  for (const Value* parameter : region.parameters) text += indent + print_declaration(parameter) + "\n";
  for (const Node* node : concat_vectors(region.nodes(), {region.terminator()})) {
    std::vector<std::string> results;
    for (const Value* result : node->results) results.push_back(print_declaration(result));
    text += indent + join(results, ", ") + (results.empty() ? "" : " = ") + node->op.get_qualified_name();
    for (const Value* operand : node->operands()) text += " " + get_name(operand);
    if (const std::string attributes = node->op.format_attributes(); !attributes.empty())
      text += " {" + attributes + "}";
    for (const Region* inner : node->regions) {
      text += " (\n";
      print_region(*inner, indent + "  ", names, text);
      text += indent + ")";
    }
    text += "\n";
  }
}

}  // namespace

std::string Op::get_qualified_name() const {
  for (const auto& [field, text] : AttributePrinter(*this).texts) {
    if (field == "kind") return fmt::format("{}.{}", name(), text);
  }
  return std::string(name());
}

std::string Op::format_attributes() const {
  const auto texts = AttributePrinter(*this).texts;
  const auto defaults = AttributePrinter(*find_by_name(name())).texts;
  std::vector<std::string> shown;
  for (size_t i = 0; i < texts.size(); ++i) {
    if (texts[i].first != "kind" && texts[i] != defaults[i])
      shown.push_back(fmt::format("{}={}", texts[i].first, texts[i].second));
  }
  return join(shown, " ");
}

std::string Op::serialize_attributes() const {
  AttributeSerializer serializer;
  visit_attributes(serializer);
  return std::move(serializer.bytes);
}

std::string to_string(const Graph& graph) {
  ValueNames names;
  for (size_t i = 0; i < graph.inputs().size(); ++i) names[graph.inputs()[i]] = quote_name(graph.input_names[i]);
  std::string text;
  print_region(graph.body(), "", names, text);
  return text;
}

}  // namespace tensorferry
