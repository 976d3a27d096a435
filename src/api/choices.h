// The names of the values of enumerated options, which the command and Python share.
#pragma once

#include <algorithm>
#include <array>
#include <ranges>

#include "tensorferry/options.h"

namespace tensorferry {

// Indexed by enumerator. A default that has no name is selected by omitting the option.
constexpr auto get_choice_names(api::Layout) { return std::array{"keep", "nhwc", "nchw"}; }
constexpr auto get_choice_names(api::NmsMode) { return std::array{"exact", "plugin"}; }
constexpr auto get_choice_names(api::QuantizationMode) { return std::array{"", "fp16", "dynamic", "int8"}; }
constexpr auto get_choice_names(api::IoType) { return std::array{"", "int8", "uint8"}; }

template <class Enum>
std::string get_choice_name(Enum value) {
  return get_choice_names(value).at(static_cast<size_t>(value));
}

template <class Enum>
std::string join_choice_names(std::string_view separator) {
  std::string text;
  for (const std::string_view name : get_choice_names(Enum())) text.append(text.empty() ? "" : separator).append(name);
  return text;
}

// Ignores case.
template <class Enum>
std::optional<Enum> parse_choice(std::string_view text) {
  const auto to_lowercase = [](unsigned char c) { return static_cast<char>(std::tolower(c)); };
  for (const auto [index, name] : std::views::enumerate(get_choice_names(Enum()))) {
    if (!text.empty() && std::ranges::equal(text, std::string_view(name), {}, to_lowercase))
      return static_cast<Enum>(index);
  }
  return std::nullopt;
}

}  // namespace tensorferry
