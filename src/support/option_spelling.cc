#include "support/option_spelling.h"

#include <fmt/core.h>

#include <algorithm>
#include <map>
#include <ranges>

#include "support/dtype.h"
#include "support/strings.h"

namespace tensorferry {
namespace {

constexpr std::string_view kOpeningTag = "<option:";

std::string format_flag(std::string_view name, std::string_view value) {
  const std::string flag = fmt::format("{}{}", name.size() == 1 ? "-" : "--", name);
  return value.empty() ? flag : fmt::format("{} {}", flag, quote_for_shell(value));
}

// Numbers, fractions and placeholders such as X are not quoted.
std::string format_python_value(std::string_view value) {
  if (is_one_of(value, "true", "false")) return value == "true" ? "True" : "False";
  if (is_one_of(value, "X", "N", "VALUE")) return std::string(value);
  const bool is_number = value.find_first_not_of("0123456789.-+e/") == std::string_view::npos &&
                         value.find_first_of("0123456789") != std::string_view::npos;
  return is_number ? std::string(value) : fmt::format("{:?}", value);
}

std::string format_python_list(std::string_view values) {
  std::vector<std::string> items;
  for (const auto part : std::views::split(values, ',')) {
    const std::string_view item(part);
    items.push_back(item == "?" ? "None" : format_python_value(item));
  }
  return "[" + join(items, ", ") + "]";
}

std::string format_keyword(std::string name, std::string_view value) {
  static const std::map<std::string, std::string> kKeywords{{"o", "output="},
                                                            {"input", "inputs="},
                                                            {"output", "outputs="},
                                                            {"set", "constants="},
                                                            {"no-verify", "verify=False"},
                                                            {"allow-narrowing", "allow_narrowing=True"},
                                                            {"image-bgr", "image_bgr=True"},
                                                            {"ir", "ir=True"},
                                                            {"real", "real=True"}};
  const auto found = kKeywords.find(name);
  std::ranges::replace(name, '-', '_');
  std::string keyword = found == kKeywords.end() ? name + "=" : found->second;
  if (value.empty()) return keyword;
  if (const size_t equals = value.rfind('='); equals != std::string_view::npos && is_one_of(name, "input", "set")) {
    const auto format_entry = name == "input" ? format_python_list : format_python_value;
    return fmt::format("{}{{{:?}: {}}}", keyword, value.substr(0, equals), format_entry(value.substr(equals + 1)));
  }
  if (is_one_of(name, "input", "output")) return fmt::format("{}[{:?}]", keyword, value);
  if (name == "signature") return fmt::format("{}{:?}", keyword, value);
  return keyword + (value.contains(',') ? format_python_list(value) : format_python_value(value));
}

// A tensor name in a value may contain `>`, as in a->b, so a tag with a value ends only before a delimiter.
size_t find_tag_end(std::string_view message, size_t begin) {
  const auto is_delimiter = [&](size_t index) {
    return index == message.size() || std::string_view(" \n?,;.):").contains(message[index]);
  };
  const size_t first = message.find('>', begin);
  if (first == std::string_view::npos || message.find('=', begin) > first) return first;
  for (size_t end = first; end != std::string_view::npos; end = message.find('>', end + 1)) {
    if (is_delimiter(end + 1)) return end;
  }
  return first;
}

}  // namespace

std::string render_options(std::string_view message, OptionSpelling spelling) {
  std::string rendered;
  while (true) {
    const size_t begin = message.find(kOpeningTag);
    const size_t end = find_tag_end(message, begin);
    if (end == std::string_view::npos) return rendered.append(message);
    const std::string_view option = message.substr(0, end).substr(begin + kOpeningTag.size());
    const std::string_view name = option.substr(0, option.find('='));
    const std::string_view value = option.substr(std::min(name.size() + 1, option.size()));
    rendered += message.substr(0, begin);
    rendered +=
        spelling == OptionSpelling::kPython ? format_keyword(std::string(name), value) : format_flag(name, value);
    message.remove_prefix(end + 1);
  }
}

}  // namespace tensorferry
