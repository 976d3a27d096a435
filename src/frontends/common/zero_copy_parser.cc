#include "frontends/common/zero_copy_parser.h"

#include <google/protobuf/descriptor.h>

#include <protozero/pbf_reader.hpp>
#include <protozero/pbf_writer.hpp>

#include "frontends/common/recursion_guard.h"
#include "support/error.h"

namespace tensorferry {
namespace {

using google::protobuf::Descriptor;
using google::protobuf::FieldDescriptor;

constexpr size_t kMinMappedBytes = 512;
constexpr int kMappedField = 500000;

bool is_weight_field(const FieldDescriptor& field) {
  const bool is_raw_data = field.type() == FieldDescriptor::TYPE_FLOAT ||
                           (field.type() == FieldDescriptor::TYPE_BYTES && field.name() != "name");
  return is_raw_data && field.containing_type()->FindFieldByNumber(kMappedField) != nullptr;
}

void copy_without_weights(std::string_view bytes, const Descriptor& type, const char* file_start, std::string& stripped,
                          int depth) {
  require(depth < kMaxMessageDepth, kLimitExceeded, "protobuf messages are nested more than {} levels deep",
          kMaxMessageDepth);
  protozero::pbf_reader reader(bytes.data(), bytes.size());
  for (const char* start = bytes.data(); reader.next(); start = reader.data().data()) {
    const auto number = reader.tag();
    const bool has_length = reader.wire_type() == protozero::pbf_wire_type::length_delimited;
    const std::string_view body =
        has_length ? [view = reader.get_view()] { return std::string_view(view.data(), view.size()); }()
                   : (reader.skip(), "");
    if (body.size() < kMinMappedBytes) {
      stripped.append(start, reader.data().data());
      continue;
    }
    const FieldDescriptor* field = type.FindFieldByNumber(static_cast<int>(number));
    if (!field) continue;
    if (field->message_type()) {
      std::string inner;
      copy_without_weights(body, *field->message_type(), file_start, inner, depth + 1);
      protozero::pbf_writer(stripped).add_bytes(number, inner);
    } else if (is_weight_field(*field)) {
      protozero::pbf_writer(stripped).add_uint64(kMappedField, body.data() - file_start);
      protozero::pbf_writer(stripped).add_uint64(kMappedField, body.size());
    } else {
      stripped.append(start, reader.data().data());
    }
  }
}

}  // namespace

void parse_zero_copy(const MappedFile& file, Bytes bytes, google::protobuf::Message& message) {
  std::string stripped;
  try {
    copy_without_weights(as_text(bytes), *message.GetDescriptor(), as_text(file.bytes()).data(), stripped, 0);
    if (message.ParseFromString(stripped)) return;
  } catch (const protozero::exception&) {
    // Reported below.
  }
  fail(kMalformedFile, "{} is corrupt or truncated", file.path().string());
}

std::optional<Tensor> make_raw_tensor(DType dtype, const Ints& dims,
                                      const google::protobuf::RepeatedField<uint64_t>& mapped, const std::string& raw,
                                      const FilePtr& file) {
  if (mapped.size() == 2) return Tensor::make_view(dtype, dims, file->get_range(mapped[0], mapped[1]), file);
  if (raw.empty()) return std::nullopt;
  const auto copy = std::make_shared<const std::string>(raw);
  return Tensor::make_view(dtype, dims, as_bytes(*copy), copy);
}

Tensor make_half_tensor(const google::protobuf::RepeatedField<int32_t>& bits, DType dtype) {
  Tensor tensor = Tensor::allocate(dtype, {bits.size()});
  std::copy(bits.begin(), bits.end(), tensor.mutable_data<uint16_t>());
  return tensor;
}

}  // namespace tensorferry
