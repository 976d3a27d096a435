// Selects the float ops between Dequantize and Quantize that are emitted as integer kernels. An op qualifies only if
// that adds no quantization step that the graph lacks.
#pragma once

#include "formats/tflite/quantization.h"
#include "rewrite/pattern.h"

namespace tensorferry::tflite {

// Empty for a node that stays float.
struct IntegerPlan {
  std::optional<QuantizationParams> result;
  std::unordered_map<const Value*, QuantizationParams> operands;
  StoredConstant weights, bias;  // for convolutions and dense layers
};

// Returns `weights` in a format that integer and dynamic-range kernels accept: symmetric int8, per tensor or per output
// channel, or per-tensor uint8.
std::optional<StoredConstant> get_kernel_weights(const Value& weights);

class IntegerPlanner {
 public:
  using QuantizationLookup = std::function<std::optional<QuantizationParams>(const Value*)>;
  // `lookup` returns the quantization parameters of a value that already has a quantized tensor.
  explicit IntegerPlanner(QuantizationLookup lookup) : lookup_(std::move(lookup)) {}

  IntegerPlan plan_node(const Node& node);
  // Returns the parameters with which `value` is quantized on every path to its consumers, if they agree.
  std::optional<QuantizationParams> find_consumer_quantization(const Value* value);

 private:
  std::optional<QuantizationParams> find_source_quantization(const Value* value) const;
  IntegerPlan plan_selection(const Node& node, const Values& data);
  IntegerPlan plan_arithmetic(const Node& node, const Values& data, const QuantizationParams& result_qparams) const;
  IntegerPlan plan_weighted_op(const Node& node, const QuantizationParams& result_qparams) const;

  QuantizationLookup lookup_;
  std::unordered_map<const Value*, std::optional<QuantizationParams>> consumer_qparams_;
};

}  // namespace tensorferry::tflite
