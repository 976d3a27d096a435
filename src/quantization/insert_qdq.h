// The quantization decisions for a graph, and their materialization as Quantize and Dequantize nodes.
#pragma once

#include "quantization/precision_plan.h"
#include "quantization/weight_quantizer.h"

namespace tensorferry::quantization {

// The constant operands of a weighted op that runs on integers.
struct QuantizedConstants {
  Value* weights;
  Value* bias;
};

struct QuantizationConfig {
  PrecisionPlan plan;
  std::vector<SharedParamsGroup> groups;  // each has its `params`
  std::unordered_map<Node*, QuantizedConstants> constants;
};

// Inserts Q/DQ pairs around the plan's integer nodes.
void insert_qdq(const QuantizationConfig& config, Graph& graph);

// These change a float32 graph input or output to the integer type of `params`.
void convert_input_to_integers(Value* input, const QuantizationParams& params, Graph& graph);
void convert_output_to_integers(int64_t index, const QuantizationParams& params, Graph& graph);

}  // namespace tensorferry::quantization
