#include "ir/lexer.h"

#include <algorithm>
#include <array>
#include <cctype>
#include <charconv>

#include "support/error.h"

namespace tensorferry {
namespace {

constexpr std::array<std::string_view, 7> kKeywords{"true", "false", "inf", "nan", "return", "floor", "max"};

bool is_word_character(unsigned char c) { return std::isalnum(c) || c == '_' || c == '.' || c == '%'; }

}  // namespace

bool is_identifier(std::string_view name) {
  return !name.empty() && (std::isalpha(static_cast<unsigned char>(name[0])) || name[0] == '_') &&
         std::ranges::all_of(name, is_word_character) && !std::ranges::contains(kKeywords, name);
}

char Lexer::peek() {
  rest_.remove_prefix(std::min(rest_.find_first_not_of(" \t\r"), rest_.size()));
  if (rest_.starts_with("//")) rest_.remove_prefix(std::min(rest_.find('\n'), rest_.size()));
  return rest_.empty() ? '\0' : rest_[0];
}

bool Lexer::is_at_name() { return peek() == '"' || peek() == '%' || is_identifier(peek_word()); }

bool Lexer::try_consume(std::string_view token) {
  peek();
  return try_consume_adjacent(token);
}

bool Lexer::try_consume_adjacent(std::string_view token) {
  if (!rest_.starts_with(token)) return false;
  rest_.remove_prefix(token.size());
  return true;
}

void Lexer::expect(std::string_view token) {
  if (!try_consume(token)) fail_at_line(fmt::format("expected '{}'", token));
}

std::string_view Lexer::peek_word() {
  peek();
  return {rest_.begin(), std::ranges::find_if_not(rest_, is_word_character)};
}

std::string_view Lexer::read_word() {
  const std::string_view word = peek_word();
  if (word.empty()) fail_at_line("expected a name");
  rest_.remove_prefix(word.size());
  return word;
}

std::string Lexer::read_name() {
  if (!try_consume("\"")) return std::string(read_word());
  std::string name;
  while (!try_consume_adjacent("\"")) {
    if (try_consume_adjacent("\\x")) {
      const std::string_view digits = rest_.substr(0, 2);
      uint8_t byte = 0;
      if (std::from_chars(digits.data(), digits.data() + digits.size(), byte, 16).ptr - digits.data() != 2)
        fail_at_line("expected two hexadecimal digits");
      name += static_cast<char>(byte);
      rest_.remove_prefix(2);
      continue;
    }
    if (rest_.starts_with("\\\"") || rest_.starts_with("\\\\")) rest_.remove_prefix(1);
    if (rest_.empty()) fail_at_line("a quoted name is not closed");
    name += rest_[0];
    rest_.remove_prefix(1);
  }
  return name;
}

template <class T>
T Lexer::read_number() {
  peek();
  T number{};
  const auto [end, error] = std::from_chars(rest_.data(), rest_.data() + rest_.size(), number);
  if (error != std::errc()) fail_at_line("expected a number");
  rest_.remove_prefix(end - rest_.data());
  return number;
}

int64_t Lexer::read_int() { return read_number<int64_t>(); }

double Lexer::read_double() { return read_number<double>(); }

void Lexer::fail_at_line(std::string_view message) const {
  const int64_t line = 1 + std::count(text_.begin(), rest_.begin(), '\n');
  fail(kMalformedFile, "line {}: {}, before '{}'", line, message, rest_.substr(0, rest_.find('\n')));
}

}  // namespace tensorferry
