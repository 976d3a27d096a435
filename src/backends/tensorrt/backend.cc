#include "backends/tensorrt/backend.h"

#include <algorithm>

#include "backends/legalization.h"
#include "backends/tensorrt/audit.h"
#include "backends/tensorrt/passes.h"
#include "backends/tensorrt/trtexec.h"
#include "backends/tensorrt/versions.h"
#include "formats/onnx/write.h"
#include "ops/ops.h"
#include "support/error.h"

namespace tensorferry::tensorrt {
namespace {

bool is_pinned(const Node& node, int version) {
  if (node.as<Cast>()) return node.operand(0)->dtype == DType::u8 || node.result()->dtype == DType::u8;
  return node.as<Pad>() && version < kV8;
}

}  // namespace

TensorRtBackend::TensorRtBackend(std::string_view name, const BackendOptions& options, int version)
    : OnnxBackend(name, options, {std::min<int64_t>(get_max_opset(version), 17), get_max_opset(version)}),
      version_(version) {}

// The registry asks the newest version first, so a version in `name` selects the newest target that is no newer.
bool TensorRtBackend::matches_informal_name(std::string_view name, std::string_view nearest_name) const {
  if (!name.starts_with("trt") && !nearest_name.starts_with("tensorrt")) return false;
  const size_t digit = name.find_first_of("123456789");
  if (digit == std::string::npos || version_ == kV7_2) return true;
  return version_ <= std::round(10 * std::strtod(std::string(name.substr(digit)).c_str(), nullptr));
}

Pipeline TensorRtBackend::build_pipeline() const {
  const auto make_pass = [version = version_](std::string_view name, void (*run)(Graph&, int, PassContext&)) {
    return Pass{name, [=](Graph& graph, PassContext& context) { run(graph, version, context); }};
  };
  PipelineStages stages;
  stages.prepare = concat_vectors({make_loop_unrolling_pass()}, build_padding_pipeline(version_ >= kV8_5));
  if (get_options().nms_plugin) stages.prepare.push_back(make_pass("use_nms_plugin", use_nms_plugin));
  stages.prepare.push_back(make_narrowing_check_pass(version_, get_options().allow_narrowing));
  stages.prepare.push_back(make_shape_check_pass(/*runtime_checks_indices=*/false));
  stages.optimize = {make_pass("convert_to_storage_types", convert_to_storage_types),
                     make_backend_layout_pass([opset = get_opset(), version = version_](const Node& node) {
                       return is_pinned_by_opset(node, opset) || is_pinned(node, version);
                     }),
                     make_optimization_pass("simplify_reshapes", {})};
  stages.finalize = {make_pass("apply_parser_workarounds", apply_parser_workarounds)};
  return build_legalization_pipeline(*this, stages);
}

QuantizationScheme TensorRtBackend::get_quantization_scheme() const {
  QuantizationScheme scheme = OnnxBackend::get_quantization_scheme();
  scheme.has_symmetric_activations = true;
  scheme.quantizes_results = false;
  scheme.dynamic_range_error = "TensorRT has no dynamic quantization; use int8 or fp16";
  scheme.uint8_io_error = "TensorRT's quantized tensors are signed; use <option:io-type=int8>";
  if (version_ < kV8) {
    // No other opset would help.
    scheme.per_channel_weights_error.clear();
    scheme.int8_activations_error = "TensorRT reads int8 models from version 8 on; use fp16";
  }
  return scheme;
}

void TensorRtBackend::serialize(const Graph& graph, OutputFile& file, bool, Diagnostics&) const {
  write_onnx(graph, get_opset(), file, /*stores_integers=*/version_ >= kV10);
}

std::string TensorRtBackend::format_build_command(const Graph& graph, const Path& file) const {
  return format_trtexec_command(graph, version_, file);
}

std::string TensorRtBackend::explain_unsupported_extension(std::string_view extension) const {
  if (!std::ranges::contains(std::array{".uff", ".engine", ".plan", ".trt"}, extension)) return {};
  return fmt::format(
      "{}; write a .onnx file with <option:target=tensorrt>, or tensorrt-8.6, tensorrt-8.2 or tensorrt-7.2 for an "
      "older "
      "one",
      extension == ".uff" ? "NVIDIA removed UFF after TensorRT 8.6, and every TensorRT from 7.2 on reads ONNX"
                          : "an engine is built on its own GPU, by trtexec --onnx=FILE --saveEngine=ENGINE");
}

Diagnostics TensorRtBackend::audit_source(const Model& source, const Selection& selection,
                                          const Diagnostics& errors) const {
  if (source.get_format_name() != get_format_name()) return {};
  return audit_onnx_file(source.path(), selection, version_, errors);
}

}  // namespace tensorferry::tensorrt
