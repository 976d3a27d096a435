#include "quantization/weight_only.h"

#include <algorithm>
#include <cfloat>

#include "eval/quantized.h"
#include "ops/ops.h"
#include "rewrite/pattern.h"

namespace tensorferry::quantization {
namespace {

// For smaller tensors, the scales and the run-time conversion cost more than quantization saves.
constexpr int64_t kMinWeightCount = 1024;
constexpr int64_t kMinEmbeddingSize = 16384;
constexpr int64_t kMinEmbeddingWidth = 16;
constexpr float kMaxFloat16 = 65504;

bool is_unquantized_constant(const Value* value) {
  return value->constant && value->dtype == DType::f32 && !match_quantized_tensor(value->constant);
}

// Tables with short rows, such as anchor boxes, hold coordinates that need full precision, and are excluded.
bool is_embedding_lookup(const Node& node) {
  const auto* gather = node.as<Gather>();
  const Value* table = gather ? node.operand(0) : nullptr;
  return gather && gather->axis == 0 && is_unquantized_constant(table) && table->rank() == 2 &&
         table->constant.size() >= kMinEmbeddingSize && table->constant.dim(1) >= kMinEmbeddingWidth;
}

bool is_bounded_by(const Tensor& tensor, float limit) {
  const Tensor materialized = tensor.materialize();
  return std::all_of(materialized.data<float>(), materialized.data<float>() + materialized.size(),
                     [=](float x) { return std::abs(x) <= limit; });
}

}  // namespace

Value* make_dequantized_constant(const QuantizedWeights& weights, Builder& b) {
  Ints dims(weights.integers.rank(), 1);
  dims[0] = weights.scales.size();
  const QuantizedTensor quantized{weights.integers, weights.scales.reshape(dims),
                                  Tensor::make_splat(DType::i8, dims, 0)};
  return b.constant(quantized.to_dequantized());
}

// Depthwise convolutions are skipped: they have few weights, and quantizing their input at run time is slower and less
// accurate.
int64_t quantize_weights(Graph& graph, const std::vector<Node*>& nodes, const QuantizationScheme& scheme) {
  std::vector<Node*> weighted_ops;
  std::ranges::copy_if(nodes, std::back_inserter(weighted_ops), [](const Node* node) {
    return is_weighted_op(*node) && is_unquantized_constant(node->operand(1)) &&
           node->operand(1)->constant.size() >= kMinWeightCount;
  });
  int64_t count = 0;
  Builder b(graph);
  for (const SharedWeights& weight_set : group_by_weights(weighted_ops)) {
    if (weight_set.is_depthwise() || !is_bounded_by(weight_set.get_tensor(), FLT_MAX)) continue;
    Value* weights = make_dequantized_constant(weight_set.quantize(scheme.max_weight, 0), b);
    for (Node* weighted_op : weight_set.ops) graph.set_operand(weighted_op, 1, weights);
    ++count;
  }
  return count;
}

// Each row has its own scale, and only the gathered rows are dequantized.
int64_t quantize_embeddings(Graph& graph) {
  std::unordered_map<const Value*, std::pair<Value*, Value*>> quantized;
  for (Node* node : graph.body().collect_nodes_recursively()) {
    if (!is_embedding_lookup(*node) || !is_bounded_by(node->operand(0)->constant, FLT_MAX)) continue;
    Builder b(graph, node);
    auto& [integers, scales] = quantized[node->operand(0)];
    if (!integers) {
      const QuantizedWeights rows = quantize_to_nearest(node->operand(0)->constant.materialize(), 127);
      integers = b.constant(rows.integers);
      scales = b.constant(rows.scales.reshape({rows.scales.size(), 1}));
    }
    const auto gather_rows = [&](Value* table) { return b.apply(node->op, node->get_operands_with(0, table)); };
    replace_node(graph, *node, {b.mul(b.cast(gather_rows(integers), DType::f32), gather_rows(scales))});
  }
  return std::ssize(quantized);
}

int64_t convert_weights_to_float16(Graph& graph) {
  TensorInterner interner;
  std::vector<Value*> converted;
  Builder b(graph);
  for (Node* node : graph.body().collect_nodes_recursively()) {
    const int64_t operand_count = node->op.traits().is_contraction ? 2 : (is_embedding_lookup(*node) ? 1 : 0);
    for (int64_t i = 0; i < operand_count; ++i) {
      const Value* weights = node->operand(i);
      if (!is_unquantized_constant(weights) || weights->constant.size() < kMinWeightCount) continue;
      const Tensor floats = weights->constant.materialize();
      if (!is_bounded_by(floats, kMaxFloat16)) continue;
      const Tensor float16_weights = floats.cast(DType::f16);
      const size_t index = interner.intern(float16_weights);
      if (index == converted.size()) converted.push_back(b.cast(b.constant(float16_weights), DType::f32));
      graph.set_operand(node, i, converted[index]);
    }
  }
  return std::ssize(converted);
}

}  // namespace tensorferry::quantization
