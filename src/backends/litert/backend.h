#pragma once

#include "backends/backend.h"
#include "backends/legalization.h"

namespace tensorferry::litert {

// LiteRT's CPU interpreter with the XNNPACK delegate, back to TensorFlow Lite 2.14.
class LiteRtBackend : public Backend {
 public:
  using Backend::Backend;

  std::string_view get_runtime_name() const override { return "LiteRT"; }
  std::string_view get_format_name() const override { return "TFLite"; }
  std::string_view get_file_extension() const override { return ".tflite"; }
  bool matches_informal_name(std::string_view name, std::string_view) const override { return name.starts_with("tf"); }

  AllowList get_allowed_ops() const override;
  LegalityRules get_legality_rules() const override;
  Pipeline build_pipeline() const override;
  QuantizationScheme get_quantization_scheme() const override;
  void serialize(const Graph& graph, OutputFile& file, bool quantizes_dynamically, Diagnostics& notes) const override;

  bool has_dynamic_quantization(const Graph&, const Report& report) const override {
    return report.has_dynamic_quantization;
  }
  void simulate_dynamic_quantization(Graph& graph) const override;

 protected:
  // The passes that do not depend on the delegate.
  static PipelineStages get_interpreter_stages();
};

}  // namespace tensorferry::litert
