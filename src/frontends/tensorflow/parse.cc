#include "frontends/tensorflow/parse.h"

#include <google/protobuf/io/tokenizer.h>
#include <google/protobuf/io/zero_copy_stream_impl_lite.h>
#include <google/protobuf/text_format.h>

#include "frontends/common/recursion_guard.h"
#include "frontends/common/zero_copy_parser.h"
#include "support/error.h"

namespace tensorferry::tf {
namespace {

constexpr std::string_view kByteOrderMark = "\xEF\xBB\xBF";
constexpr std::string_view kWhitespace = " \t\r\n";

std::string_view strip_byte_order_mark(std::string_view text) {
  return text.substr(text.starts_with(kByteOrderMark) ? kByteOrderMark.size() : 0);
}

struct FirstErrorCollector : google::protobuf::io::ErrorCollector {
  void AddError(int line, int /*column*/, const std::string& message) override {
    if (text.empty()) text = fmt::format("line {}: {}", line + 1, message);
  }
  std::string text;
};

}  // namespace

std::string_view get_first_text_field(std::string_view bytes) {
  bytes = strip_byte_order_mark(bytes);
  size_t start = bytes.find_first_not_of(kWhitespace);
  while (start < bytes.size() && bytes[start] == '#')
    start = bytes.find_first_not_of(kWhitespace, bytes.find('\n', start));
  const size_t end = bytes.find_first_not_of("abcdefghijklmnopqrstuvwxyz_", start);
  const size_t delimiter = bytes.find_first_not_of(kWhitespace, end);
  const bool is_field =
      delimiter < bytes.size() && (bytes[delimiter] == '{' || bytes[delimiter] == ':' || bytes[delimiter] == '<');
  return is_field ? bytes.substr(start, end - start) : "";
}

void parse_message(const MappedFile& file, google::protobuf::Message& message) {
  const std::string_view text = strip_byte_order_mark(as_text(file.bytes()));
  // A binary length prefix may be an ASCII letter, but no field name has only one character.
  if (get_first_text_field(text).size() < 2) return parse_zero_copy(file, file.bytes(), message);
  if (text.size() > INT32_MAX)
    fail(kLimitExceeded, "{} exceeds protobuf's 2 GiB limit for text format; save it in binary format",
         file.path().string());
  FirstErrorCollector error;
  google::protobuf::TextFormat::Parser parser;
  parser.AllowUnknownField(true);
  parser.SetRecursionLimit(kMaxMessageDepth);
  parser.RecordErrorsTo(&error);
  google::protobuf::io::ArrayInputStream stream(text.data(), static_cast<int>(text.size()));
  if (!parser.Parse(&stream, &message)) fail(kMalformedFile, "{}, {}", file.path().string(), error.text);
}

}  // namespace tensorferry::tf
