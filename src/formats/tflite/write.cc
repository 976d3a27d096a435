// Builds the tables with placeholder buffers, patches their offsets to point after the tables, and streams the
// constants there.
#include "formats/tflite/write.h"

#include <array>

#include "formats/tflite/emitter.h"

namespace tensorferry {
namespace tflite {
namespace {

constexpr int64_t kAlignment = 16;
// XNNPACK reads this far past the end of a buffer (XNN_EXTRA_BYTES).
constexpr size_t kTrailingBytes = 16;
constexpr int kSchemaVersion = 3;
// Above this size, 32-bit offsets may not reach the last buffer.
constexpr int64_t kMaxInlineFileSize = 2'000'000'000;

flatbuffers::Offset<SignatureDef> emit_main_subgraph(const Graph& graph, ModelTables& tables) {
  Emitter e(tables);
  Indices inputs;
  for (const Value* input : graph.inputs()) inputs.push_back(e.add_input(input, find_input_quantization(*input)));
  e.emit_nodes(graph.body());
  Indices outputs;
  for (size_t i = 0; i < graph.outputs().size(); ++i)
    outputs.push_back(e.add_output(graph.outputs()[i], graph.output_names[i]));
  e.finish_subgraph(inputs, outputs);

  const auto make_tensor_maps = [&](const std::vector<std::string>& names, const Indices& tensors) {
    std::vector<flatbuffers::Offset<TensorMap>> maps;
    for (size_t i = 0; i < names.size(); ++i)
      maps.push_back(CreateTensorMapDirect(e.builder, names[i].c_str(), tensors[i]));
    return maps;
  };
  const auto named_inputs = make_tensor_maps(graph.input_names, inputs);
  const auto named_outputs = make_tensor_maps(graph.output_names, outputs);
  return CreateSignatureDefDirect(e.builder, &named_inputs, &named_outputs, "serving_default");
}

void finish_model(ModelTables& tables, flatbuffers::Offset<SignatureDef> signature) {
  flatbuffers::FlatBufferBuilder& builder = tables.builder;
  int64_t size = builder.GetSize();
  for (const auto& constant : tables.constants) size += constant.byte_size() + 4 * kAlignment;
  const auto placeholder = builder.CreateVector(std::vector<uint8_t>());
  std::vector buffers{CreateBuffer(builder)};
  for (const auto& constant : tables.constants) {
    const bool is_appended = size > kMaxInlineFileSize && constant.byte_size() > 0;
    buffers.push_back(is_appended ? CreateBuffer(builder, 0, 1, constant.byte_size())
                                  : CreateBuffer(builder, placeholder));
  }
  std::vector<flatbuffers::Offset<OperatorCode>> codes;
  for (const auto& [code, version] : tables.codes) {
    codes.push_back(
        CreateOperatorCode(builder, static_cast<int8_t>(std::min(static_cast<int>(code), INT8_MAX)), 0, version, code));
  }
  const std::vector signatures{signature};
  FinishModelBuffer(builder, CreateModelDirect(builder, kSchemaVersion, &codes, &tables.subgraphs, "tensorferry",
                                               &buffers, &signatures));
}

// Returns the aligned offset of the next constant's data, after its length prefix, in a file of `size` bytes.
int64_t get_next_data_offset(int64_t size) {
  return ceil_div(size + int64_t{sizeof(uint32_t)}, kAlignment) * kAlignment;
}

void patch_buffer_offsets(ModelTables& tables) {
  uint8_t* const file = tables.builder.GetBufferPointer();
  int64_t size = tables.builder.GetSize();
  for (size_t i = 0; i < tables.constants.size(); ++i) {
    Buffer& buffer = *GetMutableModel(file)->mutable_buffers()->GetMutableObject(i + 1);
    const int64_t start = get_next_data_offset(size);
    size = start + tables.constants[i].byte_size();
    if (uint8_t* field = reinterpret_cast<flatbuffers::Table&>(buffer).GetAddressOf(Buffer::VT_DATA)) {
      flatbuffers::WriteScalar<uint32_t>(field, start - sizeof(uint32_t) - (field - file));
    } else {
      buffer.mutate_offset(start);
    }
  }
}

}  // namespace
}  // namespace tflite

void write_tflite(const Graph& graph, OutputFile& file, bool quantizes_inputs) {
  tflite::ModelTables tables(graph);
  tables.has_dynamic_quantization = quantizes_inputs;
  tflite::finish_model(tables, tflite::emit_main_subgraph(graph, tables));
  tflite::patch_buffer_offsets(tables);
  file.write(std::as_bytes(std::span(tables.builder.GetBufferPointer(), tables.builder.GetSize())));
  for (const Tensor& constant : tables.constants) {
    const auto length = static_cast<uint32_t>(constant.byte_size());
    file.write(std::vector<std::byte>(tflite::get_next_data_offset(file.size()) - sizeof length - file.size()));
    file.write(std::as_bytes(std::span(&length, 1)));
    file.write(constant.compute().bytes());
  }
  file.write(std::array<std::byte, tflite::kTrailingBytes>{});
}

}  // namespace tensorferry
