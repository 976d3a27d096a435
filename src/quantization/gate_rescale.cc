#include "quantization/gate_rescale.h"

#include <algorithm>

#include "eval/quantized.h"
#include "rewrite/pattern.h"

namespace tensorferry::quantization {
namespace {

// A rescale is inserted if the median channel uses less than this fraction of the range.
constexpr float kNarrowChannelFraction = 0.25;

// Returns the use of `x` that starts its gate, if the only other use multiplies `x` by that gate.
std::optional<Use> match_gate(const Value* x, const PrecisionPlan& plan) {
  if (x->uses.size() != 2) return std::nullopt;
  for (const int i : {0, 1}) {
    const Node* product = x->uses[i].node;
    const Use& gate = x->uses[1 - i];
    if (!plan.is_integer(product) || !match_producer(product->result(), Binary::kMul) || gate.node == product) continue;
    const Node* chain_node = gate.node;
    while (chain_node && chain_node != product && chain_node->op.axis_trait() == AxisTrait::kElementwise)
      chain_node = chain_node->result()->get_single_user();
    if (chain_node == product && plan.is_integer(gate.node)) return gate;
  }
  return std::nullopt;
}

bool has_narrow_channels(const RangeObserver& observer) {
  std::vector<float> peaks;
  for (const DistributionTail& tail : observer.positive) peaks.push_back(tail.get_max());
  std::ranges::sort(peaks);
  return peaks[peaks.size() / 2] < kNarrowChannelFraction * peaks.back();
}

Node* insert_gate_rescale(const Use& gate, Graph& graph, RangeObservers& observers) {
  Builder b(graph, gate.node);
  Value* x = gate.node->operand(gate.operand);
  Value* rescaled = b.mul(x, 1);
  graph.set_operand(gate.node, gate.operand, rescaled);
  observers[rescaled] = observers.at(x);
  return rescaled->producer;
}

// With weights scaled to compute y = x / 6, hard_swish(x) = y * relu6(6 y + 3), which every target supports. This is
// always profitable, since on integers it is also faster than LiteRT's HARD_SWISH.
Node* decompose_hard_swish(SharedWeights& weight_set, Graph& graph, RangeObservers& observers) {
  Value* y = weight_set.ops[0]->result();
  Node& hard_swish = *y->get_single_user();
  Builder b(graph, &hard_swish);
  Value* x = b.mul(y, 6);
  Value* gate = b.clamp(b.add(x, 3), 0, 6);
  Value* product = b.mul(y, gate);
  const RangeObserver& x_observer = observers[x] = observers.at(y);
  const size_t channels = x_observer.positive.size();
  weight_set.rescale(std::vector(weight_set.get_input_channel_count(), 1.0F),
                     std::vector(weight_set.get_output_channel_count(), 1.0F / 6), graph);
  observers.at(y).rescale(std::vector(channels, 1.0F / 6));
  observers[gate] = {std::vector<DistributionTail>(channels), std::vector(channels, DistributionTail{{6}}),
                     x_observer.count};
  observers[product] = observers.extract(hard_swish.result()).mapped();
  replace_node(graph, hard_swish, {product});
  return x->producer;
}

bool is_before_hard_swish(const SharedWeights& weight_set, const PrecisionPlan& plan) {
  const Node* user = weight_set.ops[0]->result()->get_single_user();
  return weight_set.ops.size() == 1 && !match_quantized_tensor(weight_set.get_tensor()) && plan.is_integer(user) &&
         user->as<Unary>() && user->as<Unary>()->kind == Unary::kHardSwish;
}

}  // namespace

GateRescales insert_gate_rescales(Graph& graph, const PrecisionPlan& plan, std::vector<SharedWeights>& weight_sets,
                                  RangeObservers& observers) {
  GateRescales gate_rescales;
  for (SharedWeights& weight_set : weight_sets) {
    for (const Node* weighted_op : weight_set.ops) {
      const Value* x = weighted_op->result();
      if (!plan.quantizes_result(weighted_op) || !plan.get_channel_axis(x) || !observers.contains(x)) continue;
      const auto gate = match_gate(x, plan);
      if (gate && has_narrow_channels(observers.at(x)))
        gate_rescales.push_back(insert_gate_rescale(*gate, graph, observers));
      if (is_before_hard_swish(weight_set, plan))
        gate_rescales.push_back(decompose_hard_swish(weight_set, graph, observers));
    }
  }
  return gate_rescales;
}

void set_gate_rescale_factors(Node& rescale, const std::vector<float>& factors, const PrecisionPlan& plan,
                              Graph& graph) {
  const double multiplier = *rescale.operand(1)->get_splat_value();
  const QuantizationParams params =
      QuantizationParams{DType::u8, kGateRescaleStep * static_cast<float>(multiplier), 0}.convert_to(
          plan.scheme().activation_dtype);
  Builder b(graph, &rescale);
  Value* inverses = b.div(multiplier, b.constant(Tensor::from_doubles({factors.begin(), factors.end()})));
  inverses = b.reshape_to_axis(inverses, *plan.get_channel_axis(rescale.result()), rescale.result()->rank());
  graph.set_operand(&rescale, 1, build_dequantize(b, build_quantize(b, inverses, params), params));
}

}  // namespace tensorferry::quantization
