#include "support/option_spelling.h"

#include <gtest/gtest.h>

namespace tensorferry {
namespace {

TEST(RenderOptions, UsesTheSyntaxOfEachInterface) {
  const struct {
    std::string_view message, command_line, python;
  } cases[]{
      {"use <option:image-scale>.", "use --image-scale.", "use image_scale=."},
      {"<option:quantize=int8> or <option:no-verify>", "--quantize int8 or --no-verify",
       R"(quantize="int8" or verify=False)"},
      {"<option:input=x=1,3>", "--input x=1,3", R"(inputs={"x": [1, 3]})"},
      {"<option:signature=my key>", "--signature 'my key'", R"(signature="my key")"},
  };
  for (const auto& [message, command_line, python] : cases) {
    EXPECT_EQ(render_options(message, OptionSpelling::kCommandLine), command_line);
    EXPECT_EQ(render_options(message, OptionSpelling::kPython), python);
  }
}

TEST(RenderOptions, KeepsTextWithoutACompleteTag) {
  for (const std::string_view message : {"", "a < b > c", "a > b <option:input"})
    EXPECT_EQ(render_options(message, OptionSpelling::kCommandLine), message);
}

}  // namespace
}  // namespace tensorferry
