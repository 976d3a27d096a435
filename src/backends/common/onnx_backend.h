#pragma once

#include "backends/backend.h"

namespace tensorferry {

// The base of the backends that write ONNX. It knows the format, and nothing of a runtime.
class OnnxBackend : public Backend {
 public:
  struct Opsets {
    int64_t default_opset;
    int64_t max_opset;
  };

  OnnxBackend(std::string_view name, const BackendOptions& options, const Opsets& opsets)
      : Backend(name, options), opsets_(opsets) {}

  std::string_view get_format_name() const final { return "ONNX"; }
  std::string_view get_file_extension() const final { return ".onnx"; }
  void validate_options() const override;
  // What the opset allows. A subclass adds what its runtime needs.
  QuantizationScheme get_quantization_scheme() const override;

 protected:
  bool has_opset() const final { return true; }
  int64_t get_opset() const { return get_options().opset.value_or(opsets_.default_opset); }
  // Whether the opset restricts the node's axis, so that layout optimization must not change it.
  static bool is_pinned_by_opset(const Node& node, int64_t opset);

 private:
  Opsets opsets_;
};

}  // namespace tensorferry
