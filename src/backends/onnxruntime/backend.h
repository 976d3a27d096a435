#pragma once

#include "backends/common/onnx_backend.h"

namespace tensorferry::onnxruntime {

// ONNX Runtime's CPU execution provider.
class OnnxRuntimeBackend final : public OnnxBackend {
 public:
  OnnxRuntimeBackend(std::string_view name, const BackendOptions& options)
      : OnnxBackend(name, options, {.default_opset = 17, .max_opset = 22}) {}

  std::string_view get_runtime_name() const override { return "ONNX Runtime"; }

  AllowList get_allowed_ops() const override;
  LegalityRules get_legality_rules() const override;
  Pipeline build_pipeline() const override;
  QuantizationScheme get_quantization_scheme() const override;
  void serialize(const Graph& graph, OutputFile& file, bool, Diagnostics&) const override;

  bool has_dynamic_quantization(const Graph& graph, const Report&) const override;
  void simulate_dynamic_quantization(Graph& graph) const override;
};

}  // namespace tensorferry::onnxruntime
