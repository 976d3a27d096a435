#include "support/strings.h"

#include <fmt/format.h>

#include <algorithm>
#include <cctype>
#include <numeric>
#include <utility>

namespace tensorferry {
namespace {

size_t compute_edit_distance(std::string_view a, std::string_view b) {
  std::vector<size_t> row(b.size() + 1);
  std::iota(row.begin(), row.end(), 0);
  for (const char letter : a) {
    size_t diagonal = row[0]++;
    for (size_t j = 1; j <= b.size(); ++j) {
      const size_t replaced = diagonal + static_cast<size_t>(letter != b[j - 1]);
      diagonal = std::exchange(row[j], std::min({row[j] + 1, row[j - 1] + 1, replaced}));
    }
  }
  return row.back();
}

}  // namespace

std::string to_lower(std::string_view text) {
  std::string lowered(text);
  for (char& c : lowered) c = static_cast<char>(std::tolower(static_cast<unsigned char>(c)));
  return lowered;
}

std::string join(const std::vector<std::string>& parts, std::string_view separator) {
  return fmt::format("{}", fmt::join(parts, separator));
}

std::string escape_unprintable(std::string_view text) {
  std::string escaped;
  // fmt's debug format escapes every unprintable code point and invalid byte, but also quotes and backslashes.
  while (true) {
    const size_t length = std::min(text.find_first_of("\"\\"), text.size());
    const std::string quoted = fmt::format("{:?}", text.substr(0, length));
    escaped.append(quoted, 1, quoted.size() - 2);
    if (length == text.size()) return escaped;
    escaped += text[length];
    text.remove_prefix(length + 1);
  }
}

std::string quote_for_shell(std::string_view text) {
  const auto plain = [](unsigned char c) {
    return std::isalnum(c) || std::string_view("_-+=:,./@").find(char(c)) != std::string_view::npos;
  };
  if (!text.empty() && std::ranges::all_of(text, plain)) return std::string(text);
  std::string quoted = "'";
  for (const char c : text) quoted += c == '\'' ? "'\\''" : std::string(1, c);
  return quoted + "'";
}

std::string find_nearest_match(std::string_view query, const std::vector<std::string>& candidates) {
  const std::string lowercase_query = to_lower(query);
  std::string best;
  size_t best_distance = lowercase_query.size() / 3 + 2;
  for (const std::string& candidate : candidates) {
    const size_t distance = compute_edit_distance(lowercase_query, to_lower(candidate));
    if (distance < best_distance) {
      best = candidate;
      best_distance = distance;
    }
  }
  return best;
}

}  // namespace tensorferry
