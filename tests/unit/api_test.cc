#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include "driver/results.h"
#include "support/option_spelling.h"
#include "tensorferry/functions.h"

namespace tensorferry {
namespace {

using testing::HasSubstr;

api::CallResult make_error_result(const std::exception& exception) {
  api::CallResult result;
  record_exception(exception, result);
  return render_result(result, {});
}

TEST(Api, ReportsEachExceptionWithItsCode) {
  EXPECT_THAT(make_error_result(InternalError("bad pattern")).json, HasSubstr(R"("code": "internal-error")"));
  EXPECT_EQ(make_error_result(InternalError("bad pattern")).text, "error: internal error: bad pattern\n");
  EXPECT_EQ(make_error_result(std::out_of_range("index")).diagnostics.at(0).code, "internal-error");
  EXPECT_EQ(make_error_result(std::bad_alloc()).diagnostics.at(0).code, "out-of-memory");
  EXPECT_EQ(make_error_result(Error(kIoError, "missing")).status, api::Status::kFailure);
  EXPECT_EQ(make_error_result(UsageError(kInvalidOption, "invalid")).status, api::Status::kUsageError);
}

TEST(Api, RejectsConstantThatDoesNotFillItsShape) {
  const api::InspectionResult result = api::inspect_model("model.onnx", {.constants = {{"k", {1, 2}, {3}}}});
  EXPECT_EQ(result.status, api::Status::kUsageError);
  EXPECT_FALSE(result.summary);
}

TEST(OptionSpelling, RendersFlagsAndKeywords) {
  const std::array<std::string_view, 3> cases[]{
      {"<option:quantize=int8>", "--quantize int8", R"(quantize="int8")"},
      {"<option:max-error=0.05>.", "--max-error 0.05.", "max_error=0.05."},
      {"<option:allow-narrowing>", "--allow-narrowing", "allow_narrowing=True"},
      {"<option:set=training=false>", "--set training=false", R"(constants={"training": False})"},
      {"<option:input=a->b=n,3> or", "--input 'a->b=n,3' or", R"(inputs={"a->b": ["n", 3]} or)"},
      {"<option:signature=1>", "--signature 1", R"(signature="1")"},
  };
  for (const auto& [message, flag, keyword] : cases) {
    EXPECT_EQ(render_options(message, OptionSpelling::kCommandLine), flag);
    EXPECT_EQ(render_options(message, OptionSpelling::kPython), keyword);
  }
}

}  // namespace
}  // namespace tensorferry
