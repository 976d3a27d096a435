#include "quantization/integer_io.h"

#include "eval/quantization_params.h"
#include "ops/quantize.h"

namespace tensorferry {

Tensors quantize_inputs(const Graph& graph, Tensors inputs) {
  for (size_t i = 0; i < inputs.size(); ++i) {
    for (const Use& use : graph.inputs()[i]->uses) {
      const Node& node = *use.node;
      if (!is_float(inputs[i].dtype()) || !node.as<Dequantize>() || !match_8_bit_params(&node)) continue;
      inputs[i] = run_op(Quantize{node.operand(0)->dtype},
                         {inputs[i], node.operand(1)->constant, node.operand(2)->constant})[0];
    }
  }
  return inputs;
}

Tensors dequantize_outputs(const Graph& graph, Tensors outputs, const Tensors& source_outputs) {
  for (size_t i = 0; i < outputs.size(); ++i) {
    const Node* node = graph.outputs()[i]->producer;
    if (!is_float(source_outputs[i].dtype()) || !node || !node->as<Quantize>() || !match_8_bit_params(node)) continue;
    outputs[i] =
        run_op(Dequantize{DType::f32}, {outputs[i], node->operand(1)->constant, node->operand(2)->constant})[0];
  }
  return outputs;
}

}  // namespace tensorferry
