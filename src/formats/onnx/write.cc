// Serializes the graph with libprotobuf, then streams each constant as an appended initializer field.
#include "formats/onnx/write.h"

#include <protozero/buffer_string.hpp>
#include <protozero/varint.hpp>

#include "formats/onnx/emitter.h"
#include "onnx.pb.h"
#include "support/error.h"

namespace tensorferry {
namespace {

// A protobuf message is limited to 2 GiB.
constexpr int64_t kMaxInlineWeightBytes = 2'000'000'000;
// Runtimes can memory-map external data that is page-aligned.
constexpr int64_t kPageSize = 4096;

// Returns the tag and length prefix of a length-delimited field of `size` bytes.
std::string encode_field_header(int number, uint64_t size) {
  constexpr int kLengthDelimited = 2;
  std::string header;
  protozero::add_varint_to_buffer(&header, (number << 3) | kLengthDelimited);
  protozero::add_varint_to_buffer(&header, size);
  return header;
}

onnx::TensorProto make_tensor_proto(const onnx::Initializer& initializer) {
  onnx::TensorProto proto;
  proto.set_name(initializer.name);
  proto.set_data_type(onnx::to_onnx_type(initializer.tensor.dtype()));
  proto.mutable_dims()->Add(initializer.tensor.dims().begin(), initializer.tensor.dims().end());
  return proto;
}

// Returns the serialized initializer up to the start of its raw data.
std::string encode_initializer_header(const onnx::Initializer& initializer) {
  const int64_t size = initializer.tensor.byte_size();
  const std::string fields = make_tensor_proto(initializer).SerializeAsString() +
                             encode_field_header(onnx::TensorProto::kRawDataFieldNumber, size);
  return encode_field_header(onnx::GraphProto::kInitializerFieldNumber, fields.size() + size) + fields;
}

// Moves the initializers of at least one page from `initializers` to the external data file.
void write_external_data(std::vector<onnx::Initializer>& initializers, onnx::GraphProto& graph, OutputFile& data) {
  std::erase_if(initializers, [&](const onnx::Initializer& initializer) {
    if (initializer.tensor.byte_size() < kPageSize) return false;
    data.write(std::vector<std::byte>(ceil_div(data.size(), kPageSize) * kPageSize - data.size()));
    onnx::TensorProto& proto = *graph.add_initializer() = make_tensor_proto(initializer);
    proto.set_data_location(1);
    const auto add = [&](const char* key, const std::string& value) {
      proto.add_external_data()->set_key(key);
      proto.mutable_external_data()->rbegin()->set_value(value);
    };
    add("location", data.destination().filename());
    add("offset", std::to_string(data.size()));
    add("length", std::to_string(initializer.tensor.byte_size()));
    data.write(initializer.tensor.compute().bytes());
    return true;
  });
}

// Returns the lowest IR version that supports `opset`.
int64_t get_ir_version(int64_t opset) {
  return opset < 12 ? 6 : (opset < 15 ? 7 : (opset < 19 ? 8 : (opset < 21 ? 9 : 10)));
}

}  // namespace

void write_onnx(const Graph& graph, int64_t opset, OutputFile& file, bool stores_integers) {
  google::protobuf::Arena arena;
  auto& proto = *google::protobuf::Arena::CreateMessage<onnx::GraphProto>(&arena);
  onnx::Emitter emitter(graph, opset);
  emitter.stores_integers = stores_integers;
  emitter.emit_graph(proto);
  int64_t weight_bytes = 0;
  for (const onnx::Initializer& initializer : emitter.initializers) weight_bytes += initializer.tensor.byte_size();
  if (weight_bytes > kMaxInlineWeightBytes)
    write_external_data(emitter.initializers, proto, file.add_external_data_file(".data"));

  const std::string nodes = proto.SerializeAsString();
  int64_t size = std::ssize(nodes);
  std::vector<std::string> headers;
  for (const onnx::Initializer& initializer : emitter.initializers) {
    headers.push_back(encode_initializer_header(initializer));
    size += std::ssize(headers.back()) + initializer.tensor.byte_size();
  }
  require(size < INT32_MAX - 1024, kLimitExceeded,
          "the model has {} bytes without its external data; the limit of an ONNX file is 2 GiB", size);

  onnx::ModelProto model;
  model.set_ir_version(get_ir_version(opset));
  model.set_producer_name("tensorferry");
  model.add_opset_import()->set_version(opset);
  for (const std::string& domain : emitter.domains) {
    onnx::OperatorSetIdProto& set = *model.add_opset_import();
    set.set_domain(domain);
    set.set_version(1);
  }
  file.write(as_bytes(model.SerializeAsString() + encode_field_header(onnx::ModelProto::kGraphFieldNumber, size)));
  file.write(as_bytes(nodes));
  for (size_t i = 0; i < headers.size(); ++i) {
    file.write(as_bytes(headers[i]));
    file.write(emitter.initializers[i].tensor.compute().bytes());
  }
}

}  // namespace tensorferry
