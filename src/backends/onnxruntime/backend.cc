#include "backends/onnxruntime/backend.h"

#include <algorithm>
#include <cfloat>

#include "backends/legalization.h"
#include "backends/onnxruntime/passes.h"
#include "eval/quantized.h"
#include "formats/onnx/write.h"
#include "ops/ops.h"

namespace tensorferry::onnxruntime {
namespace {

constexpr int64_t kMinBatchedNmsCount = 8;
constexpr int64_t kMatMulNBitsBlockSize = 32;

// ONNX Runtime supports data-dependent dimensions, so padding them pays only to merge the NMS of many classes.
void batch_per_class_nms(Graph& graph, PassContext& context) {
  const auto is_nms = [](const Node* node) { return node->as<Nms>() != nullptr; };
  if (std::ranges::count_if(graph.body().collect_nodes_recursively(), is_nms) < kMinBatchedNmsCount) return;
  for (const Pass& pass : build_padding_pipeline(/*pads_outputs=*/true)) pass.run(graph, context);
}

Value* fake_quantize_blocks(Value* x, int64_t depth, Builder& b) {
  const int64_t axis = x->rank() - 1;
  const int64_t block_count = ceil_div(depth, kMatMulNBitsBlockSize);
  Value* padded = b.pad(x, {axis}, {0}, {block_count * kMatMulNBitsBlockSize - depth});
  Value* blocks = b.reshape(
      padded, concat_vectors(slice_vector(x->shape, 0, axis), Shape{block_count, kMatMulNBitsBlockSize}), {x});
  Value* scale = b.max(b.div(b.reduce(Reduce::kMax, b.unary(Unary::kAbs, blocks), {axis + 1}), 127), FLT_MIN);
  Value* quantized = b.mul(b.unary(Unary::kRound, b.div(blocks, scale)), scale);
  return b.slice(b.reshape(quantized, padded->shape, {x}), axis, 0, depth);
}

}  // namespace

Pipeline OnnxRuntimeBackend::build_pipeline() const {
  return build_legalization_pipeline(
      *this, {.prepare = {{"convert_int8_to_uint8", convert_int8_to_uint8},
                          {"batch_per_class_nms", batch_per_class_nms},
                          make_shape_check_pass(/*runtime_checks_indices=*/true)},
              .optimize = {make_backend_layout_pass(std::bind_back(is_pinned_by_opset, get_opset())),
                           make_optimization_pass("optimize_kernels", get_optimization_patterns())}});
}

QuantizationScheme OnnxRuntimeBackend::get_quantization_scheme() const {
  QuantizationScheme scheme = OnnxBackend::get_quantization_scheme();
  scheme.activation_dtype = DType::u8;
  scheme.max_weight = kMaxSafeWeight;
  return scheme;
}

void OnnxRuntimeBackend::serialize(const Graph& graph, OutputFile& file, bool, Diagnostics&) const {
  write_onnx(graph, get_opset(), file);
}

bool OnnxRuntimeBackend::has_dynamic_quantization(const Graph& graph, const Report&) const {
  return std::ranges::any_of(graph.body().collect_nodes_recursively(),
                             [](const Node* node) { return has_weight_only_quantization(*node); });
}

// DequantizeLinear and MatMul are fused into MatMulNBits: symmetric int8, with a scale for each block of the input.
void OnnxRuntimeBackend::simulate_dynamic_quantization(Graph& graph) const {
  for (Node* node : graph.body().collect_nodes_recursively()) {
    if (!node->as<MatMul>() || node->operand(1)->rank() != 2 || !has_weight_only_quantization(*node)) continue;
    if (node->operand(0)->rank() == 2) continue;  // written as Gemm, which is not fused
    Builder b(graph, node);
    graph.set_operand(node, 0, fake_quantize_blocks(node->operand(0), node->operand(1)->constant.dim(0), b));
  }
}

}  // namespace tensorferry::onnxruntime
