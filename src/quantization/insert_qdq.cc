#include "quantization/insert_qdq.h"

#include <algorithm>

#include "eval/quantized.h"
#include "ops/ops.h"
#include "rewrite/pattern.h"

namespace tensorferry::quantization {
namespace {

Builder make_builder_after(const Value* value, Graph& graph) {
  Builder b(graph, (value->producer ? value->producer : graph.body().terminator())->next());
  if (value->producer) b.source = value->producer->source;
  return b;
}

// Whether the saturation of a Quantize with `params` subsumes `clamp`.
bool is_clamp_redundant(const QuantizationParams& params, const Clamp& clamp) {
  const Range range = get_representable_range(params);
  return range.low > clamp.low - params.scale / 2 && range.high < clamp.high + params.scale / 2;
}

void insert_qdq_pair(Value* value, const QuantizationParams& params, const PrecisionPlan& plan, Graph& graph) {
  const bool quantizes_results = plan.scheme().quantizes_results;
  const std::vector<Use> uses = value->uses;
  const auto clamp = match_producer<Clamp>(value);
  const bool drops_clamp = clamp && quantizes_results && !plan.is_integer(value->producer) &&
                           plan.is_integer(clamp[0]->producer) && is_clamp_redundant(params, *clamp);
  Builder b = make_builder_after(value, graph);
  Value* integers = build_quantize(b, drops_clamp ? clamp[0] : value, params);
  Value* dequantized = build_dequantize(b, integers, params);
  for (const Use& use : uses) {
    const bool takes_floats = use.node->as<ShapeOf>() || use.node->as<Yield>();
    if (takes_floats && !quantizes_results) continue;
    graph.set_operand(use.node, use.operand, use.node->as<ShapeOf>() ? integers : dequantized);
  }
}

void quantize_constant_operands(Node& node, const QuantizationScheme& scheme, Graph& graph) {
  Builder b(graph, &node);
  for (const int64_t i : {0, 1}) {
    Value* x = node.operand(i);
    const bool is_slope = node.as<Binary>()->kind == Binary::kPrelu && x->get_splat_value();
    if (!x->constant || match_quantized_tensor(x->constant) || is_slope) continue;
    const std::vector<double> elements = concat_vectors(x->constant.to_double_vector(), {0.0});
    const QuantizationParams params = compute_params(
        {static_cast<float>(std::ranges::min(elements)), static_cast<float>(std::ranges::max(elements))}, scheme);
    graph.set_operand(&node, i, build_dequantize(b, build_quantize(b, x, params), params));
  }
}

}  // namespace

void insert_qdq(const QuantizationConfig& config, Graph& graph) {
  const PrecisionPlan& plan = config.plan;
  std::vector<std::pair<Value*, QuantizationParams>> quantized_values;
  for (const SharedParamsGroup& group : config.groups) {
    for (Value* value : group.values) {
      if (plan.is_quantized(value) && !find_source_params(value)) quantized_values.emplace_back(value, *group.params);
    }
  }
  for (Node* node : plan.get_integer_nodes()) {
    if (node->as<Binary>()) quantize_constant_operands(*node, plan.scheme(), graph);
    if (!is_weighted_op(*node)) continue;
    const QuantizedConstants& constants = config.constants.at(node);
    graph.set_operands(node, {node->operand(0), constants.weights, constants.bias});
  }
  for (const auto& [value, params] : quantized_values) insert_qdq_pair(value, params, plan, graph);
  graph.erase_unused();
}

void convert_input_to_integers(Value* input, const QuantizationParams& params, Graph& graph) {
  const std::vector<Use> uses = input->uses;
  input->dtype = params.dtype;
  Builder b = make_builder_after(input, graph);
  Value* floats = build_dequantize(b, input, params);
  for (const Use& use : uses) {
    if (match_8_bit_params(use.node) == params) {
      replace_node(graph, *use.node, {input});
    } else if (!use.node->as<ShapeOf>()) {
      graph.set_operand(use.node, use.operand, floats);
    }
  }
  graph.erase(floats->producer);
}

void convert_output_to_integers(int64_t index, const QuantizationParams& params, Graph& graph) {
  Value* output = graph.outputs()[index];
  Builder b(graph);
  const bool is_dequantized = output->get_defining_op<Dequantize>() && match_8_bit_params(output->producer) == params;
  graph.set_operand(graph.body().terminator(), index,
                    is_dequantized ? output->producer->operand(0) : build_quantize(b, output, params));
  if (output->producer) graph.erase(output->producer);
}

}  // namespace tensorferry::quantization
