#pragma once

#include "backends/common/onnx_backend.h"

namespace tensorferry::tensorrt {

// The ONNX parser and builder of one TensorRT version.
class TensorRtBackend final : public OnnxBackend {
 public:
  // `version` is as in versions.h.
  TensorRtBackend(std::string_view name, const BackendOptions& options, int version);

  std::string_view get_runtime_name() const override { return "TensorRT"; }
  bool matches_informal_name(std::string_view name, std::string_view nearest_name) const override;

  AllowList get_allowed_ops() const override;
  LegalityRules get_legality_rules() const override;
  Pipeline build_pipeline() const override;
  QuantizationScheme get_quantization_scheme() const override;

  void serialize(const Graph& graph, OutputFile& file, bool, Diagnostics&) const override;
  std::string format_build_command(const Graph& graph, const Path& file) const override;
  std::string explain_unsupported_extension(std::string_view extension) const override;
  Diagnostics audit_source(const Model& source, const Selection& selection, const Diagnostics& errors) const override;
  bool dequantizes_source() const override { return true; }

 private:
  bool has_nms_plugin() const override { return true; }

  int version_;
};

}  // namespace tensorferry::tensorrt
