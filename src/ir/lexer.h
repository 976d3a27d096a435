// The tokens of the IR's text form.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>

namespace tensorferry {

// Whether `name` can be printed without quotes.
bool is_identifier(std::string_view name);

// Skips spaces and `//` comments before each token. A newline is a token.
class Lexer {
 public:
  explicit Lexer(std::string_view text) : text_(text), rest_(text) {}

  bool is_at_end() { return peek() == '\0'; }
  char peek();
  // Whether a name comes next: an identifier, `%7` or a quoted string.
  bool is_at_name();
  bool try_consume(std::string_view token);
  // Only if no space precedes `token`.
  bool try_consume_adjacent(std::string_view token);
  void expect(std::string_view token);

  std::string read_name();
  std::string_view read_word();
  int64_t read_int();
  double read_double();
  // The text of the next token, without consuming it.
  std::string_view peek_word();

  [[noreturn]] void fail_at_line(std::string_view message) const;

 private:
  template <class T>
  T read_number();

  std::string_view text_;
  std::string_view rest_;
};

}  // namespace tensorferry
