// Quantization parameters and constants as a TFLite file stores them.
#pragma once

#include "eval/quantization_params.h"
#include "ir/graph.h"

namespace tensorferry::tflite {

// Per-tensor parameters, per-axis parameters along `axis`, or none if `scales` is empty.
struct Quantization {
  std::vector<float> scales;
  Ints zero_points;
  int64_t axis = 0;

  static Quantization from_params(const QuantizationParams& params) { return {{params.scale}, {params.zero_point}}; }

  bool is_per_axis() const { return scales.size() > 1; }
  std::optional<QuantizationParams> to_per_tensor(DType dtype) const;
};

// A constant in its serialized element type, with its quantization parameters.
struct StoredConstant {
  tensorferry::Tensor elements;
  Quantization quantization;

  // Converts between int8 and uint8, preserving the dequantized values.
  StoredConstant convert_to(DType dtype) const;
};

StoredConstant quantize_constant(const tensorferry::Tensor& values, const QuantizationParams& params);

// Returns the parameters with which an integer graph input is dequantized, if it is.
std::optional<QuantizationParams> find_input_quantization(const Value& input);

// Returns the float16 or 8-bit quantized data from which a float32 constant is derived, if any.
std::optional<StoredConstant> find_stored_constant(const tensorferry::Tensor& constant);
std::optional<QuantizationParams> find_constant_quantization(const tensorferry::Tensor& constant);

}  // namespace tensorferry::tflite
