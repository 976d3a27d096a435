// The library's messages name an option as `<option:image-scale>` or `<option:quantize=int8>`, and each interface
// renders that in its own syntax.
#pragma once

#include <string>
#include <string_view>

namespace tensorferry {

enum class OptionSpelling {
  kCommandLine,  // --quantize int8
  kPython,       // quantize="int8"
};

std::string render_options(std::string_view message, OptionSpelling spelling);

}  // namespace tensorferry
