#include "backends/litert/backend.h"

#include <cfloat>

#include "backends/litert/xnnpack.h"
#include "eval/quantized.h"
#include "formats/tflite/write.h"
#include "ops/ops.h"
#include "transforms/passes.h"
#include "transforms/patterns.h"

namespace tensorferry::litert {
namespace {

// There is none for 3-D or grouped convolutions, other than depthwise ones.
bool has_hybrid_kernel(const Node& node) {
  if (node.as<MatMul>() || !has_weight_only_quantization(node)) return false;
  const auto* conv = node.as<Conv>();
  return !conv || (node.operand(0)->rank() == 4 && (conv->groups == 1 || node.operand(1)->dim(3) == 1));
}

Value* fake_quantize_asymmetric(Value* x, const Ints& axes, Builder& b) {
  Value* low = b.min(b.reduce(Reduce::kMin, x, axes), 0);
  Value* high = b.max(b.reduce(Reduce::kMax, x, axes), 0);
  Value* scale = b.max(b.div(b.sub(high, low), 255), FLT_MIN);
  const auto to_level = [&](Value* real) { return b.unary(Unary::kRound, b.div(real, scale)); };
  return b.mul(b.min(to_level(x), b.add(to_level(low), 255)), scale);
}

}  // namespace

PipelineStages LiteRtBackend::get_interpreter_stages() {
  return {
      .prepare = {{"pad_dynamic_dims", [](Graph& graph, PassContext& context) { pad_dynamic_dims(graph, context); }},
                  {"guard_xnnpack_kernels", guard_xnnpack_kernels},
                  make_shape_check_pass(/*runtime_checks_indices=*/true)},
      .optimize = {make_backend_layout_pass([](const Node& node) { return node.as<Softmax>() || node.as<TopK>(); })},
  };
}

Pipeline LiteRtBackend::build_pipeline() const {
  PipelineStages stages = get_interpreter_stages();
  stages.optimize.append_range(Pipeline{
      make_pattern_pass("optimize_xnnpack_windows",
                        concat_vectors(concat_vectors(get_fusion_patterns(), get_xnnpack_window_patterns()),
                                       get_reordering_patterns())),
      make_optimization_pass("optimize_xnnpack_data_movement",
                             concat_vectors(get_decomposed_norm_patterns(), get_xnnpack_data_movement_patterns()))});
  return build_legalization_pipeline(*this, stages);
}

QuantizationScheme LiteRtBackend::get_quantization_scheme() const { return {.channels_last = true}; }

void LiteRtBackend::serialize(const Graph& graph, OutputFile& file, bool quantizes_dynamically,
                              Diagnostics& notes) const {
  write_tflite(graph, file, quantizes_dynamically);
  if (!quantizes_dynamically) return;
  for (const Node* node : graph.body().collect_nodes_recursively()) {
    if (!has_hybrid_kernel(*node)) continue;
    notes.add(kPrecisionChanged, "LiteRT quantizes the float inputs of these ops at run time (dynamic range)",
              node->source);
  }
}

// Hybrid kernels use asymmetric int8, with a scale for each row of a dense op or each image of a convolution.
void LiteRtBackend::simulate_dynamic_quantization(Graph& graph) const {
  for (Node* node : graph.body().collect_nodes_recursively()) {
    if (!has_hybrid_kernel(*node)) continue;
    Value* x = node->operand(0);
    Builder b(graph, node);
    graph.set_operand(node, 0, fake_quantize_asymmetric(x, node->as<Conv>() ? Ints{1, 2, 3} : Ints{x->rank() - 1}, b));
  }
}

}  // namespace tensorferry::litert
