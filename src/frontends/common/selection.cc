#include "frontends/common/selection.h"

#include <algorithm>
#include <charconv>
#include <nlohmann/json.hpp>

#include "support/error.h"
#include "support/strings.h"

namespace tensorferry {
namespace {

bool is_digit(char c) { return c >= '0' && c <= '9'; }

std::string_view trim_characters(std::string_view text, std::string_view characters) {
  text.remove_prefix(std::min(text.find_first_not_of(characters), text.size()));
  return text.substr(0, text.find_last_not_of(characters) + 1);
}

Dim parse_dimension(std::string_view token) {
  if (token == "-1" || token == "?" || to_lower(token) == "none") return -1;
  int64_t size = 0;
  const auto [end, error] = std::from_chars(token.begin(), token.end(), size);
  if (error == std::errc() && end == token.end() && size >= 0 && size <= INT32_MAX) return size;
  const auto is_identifier_char = [](unsigned char c) { return std::isalnum(c) != 0 || c == '_'; };
  if (token.empty() || is_digit(token[0]) || !std::ranges::all_of(token, is_identifier_char)) {
    fail<UsageError>(kInvalidOption, "'{}' is not a dimension; write a shape as 1,288,512,3 or batch,1081", token);
  }
  return Dim::make_dynamic(std::string(token));
}

Shape parse_shape(std::string_view text) {
  text = trim_characters(text, " []()");
  const bool is_x_separated = !text.contains(',') && std::ranges::any_of(text, is_digit);
  Shape shape;
  while (!text.empty()) {
    const size_t end = std::min(text.find_first_of(is_x_separated ? "xX" : ","), text.size());
    shape.push_back(parse_dimension(trim_characters(text.substr(0, end), " ")));
    text.remove_prefix(std::min(end + 1, text.size()));
  }
  return shape;
}

void collect_numbers(const nlohmann::json& value, const Ints& dims, size_t depth, std::vector<double>& numbers) {
  if (depth == dims.size() && (value.is_number() || value.is_boolean())) {
    numbers.push_back(value.is_boolean() ? static_cast<double>(value.get<bool>()) : value.get<double>());
  } else if (depth < dims.size() && value.is_array() && std::ssize(value) == dims[depth]) {
    for (const auto& element : value) collect_numbers(element, dims, depth + 1, numbers);
  } else {
    fail<UsageError>(kInvalidOption, "<option:set> takes a number, true, false or a rectangular nested list of those");
  }
}

}  // namespace

InputRequest InputRequest::parse(std::string_view text) {
  const size_t equals = text.rfind('=');
  if (equals == std::string_view::npos) return {std::string(text), std::nullopt};
  return {std::string(text.substr(0, equals)), parse_shape(text.substr(equals + 1))};
}

ConstantRequest ConstantRequest::parse(std::string_view text) {
  const size_t equals = text.rfind('=');
  if (equals == std::string_view::npos)
    fail<UsageError>(kInvalidOption, "<option:set> expects NAME=VALUE, as in keep_prob=1");
  const auto value = nlohmann::json::parse(to_lower(text.substr(equals + 1)), nullptr, /*allow_exceptions=*/false);
  Ints dims;
  for (const auto* level = &value; level && level->is_array(); level = level->empty() ? nullptr : &level->front()) {
    dims.push_back(std::ssize(*level));
  }
  std::vector<double> numbers;
  collect_numbers(value, dims, 0, numbers);
  return {std::string(text.substr(0, equals)), Tensor::from_doubles(numbers, DType::f64).reshape(dims)};
}

}  // namespace tensorferry
