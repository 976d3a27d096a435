#include "backends/litert_gpu/backend.h"

#include <algorithm>

#include "backends/litert/lowerings.h"
#include "transforms/passes.h"

namespace tensorferry::litert_gpu {
namespace {

constexpr int64_t kMaxRank = 4;
constexpr int64_t kVectorLength = 4;

RewriteResult limit_rank_to_four(Node& node, Builder& b) {
  return node.op.is_pure() && node.result()->rank() > kMaxRank ? litert::lower_rank(node, b) : no_match();
}

RewriteResult expand_slice_or_pad_rank(Node& node, Builder& b) {
  const int64_t missing = 3 - node.result()->rank();
  if ((!node.as<Slice>() && !node.as<Pad>()) || missing <= 0 || !is_float(node.result()->dtype)) return no_match();
  Value* y = b.apply(node.op.with_axes(add_offset(node.op.axes(), missing)),
                     node.get_operands_with(0, b.expand_rank(node.operand(0), 3)));
  return b.squeeze(y, iota(missing));
}

RewriteResult flatten_gather_indices(Match<Gather> gather, Builder& b) {
  if (gather[1]->rank() == 1 || !gather.result()->is_static()) return no_match();
  return b.reshape(b.apply(*gather, {gather[0], b.flatten(gather[1])}), gather.result()->shape);
}

RewriteResult lower_static_broadcast_to_tile(Match<Broadcast> broadcast, Builder& b) {
  const Value* result = broadcast.result();
  if (!result->is_static() || !broadcast[0]->is_static() || broadcast[0]->constant) return no_match();
  Value* x = b.expand_rank(broadcast[0], result->rank());
  Shape repeats = result->shape;
  for (int64_t axis = 0; axis < x->rank(); ++axis) repeats[axis] = x->shape[axis] == 1 ? repeats[axis] : 1;
  return b.apply(Tile{iota(x->rank())}, {x, b.materialize_shape(repeats)});
}

// The delegate accepts a top-k over any dimension, and miscomputes it unless that is a multiple of 4.
RewriteResult pad_top_k_input(Match<TopK> top, Builder& b) {
  const Dim& length = top[0]->dim(-1);
  if (!length.is_static() || length.value() % kVectorLength == 0 || top[0]->dtype != DType::f32) return no_match();
  const Dim padding = kVectorLength - length.value() % kVectorLength;
  const Values results = b.apply_all(*top, {b.pad(top[0], {-1}, {0}, {padding}, -INFINITY), top[1]});
  return Values{results[0], b.min(results[1], length.value() - 1)};
}

// The delegate inlines a scalar into its shader source, where an infinity does not compile. A tensor goes in a buffer.
RewriteResult broadcast_infinite_scalar(Node& node, Builder& b) {
  const auto is_infinite = [](const Value* x) {
    return x->size() == 1 && std::isinf(x->get_splat_value().value_or(0));
  };
  if (node.results.size() != 1 || !node.result()->is_static() || node.result()->size() == 1) return no_match();
  if (const Match<Pad> pad(&node); pad && is_infinite(pad[3])) return lower_pad_to_concat_or_gather(pad, b);
  if (!node.as<Binary>() && !node.as<Select>()) return no_match();
  Values operands = node.operands();
  for (Value*& x : operands) x = is_infinite(x) ? b.broadcast(x, node.result()->shape) : x;
  return operands == node.operands() ? no_match() : b.apply(node.op, operands);
}

bool has_gpu_kernel(const Node& node) {
  const Shape& shape = node.result()->shape;
  const auto has_shape = [&](const Value* x) { return x->shape == shape; };
  if (const auto* unary = node.as<Unary>()) return unary->kind != Unary::kNot && unary->kind != Unary::kRound;
  if (const auto* binary = node.as<Binary>()) {
    return binary->kind != Binary::kAtan2 && binary->kind != Binary::kOr &&
           std::ranges::any_of(node.operands(), has_shape);
  }
  if (node.as<Select>())
    return std::ranges::all_of(node.operands(), [&](const Value* x) { return has_shape(x) || x->rank() == 0; });
  if (node.as<Cast>())
    return std::ranges::all_of(concat_vectors(node.operands(), node.results),
                               [](const Value* x) { return x->dtype == DType::f32 || x->dtype == DType::i32; });
  if (const auto* conv = node.as<Conv>()) {
    const bool multiplies_depth = conv->groups > 1 && node.operand(1)->dim(-1) == 1 && shape.back() != conv->groups;
    return !multiplies_depth;
  }
  if (const auto* pad = node.as<Pad>())
    return shape.size() >= 3 && pad->mode != Pad::kSymmetric && node.operand(1)->constant && node.operand(2)->constant;
  if (node.as<Slice>()) return shape.size() >= 3 && node.operand(1)->constant && node.operand(2)->constant;
  if (node.as<Gather>())
    return node.operand(1)->rank() == 1 && node.operand(1)->dtype == DType::i32 && is_float(node.result()->dtype);
  if (node.as<Reduce>()) return is_float(node.result()->dtype);
  if (const auto* softmax = node.as<Softmax>()) return !softmax->log;
  return get_window(node) || node.as<Clamp>() || node.as<Reshape>() || node.as<Transpose>() || node.as<Concat>() ||
         node.as<Tile>() || node.as<TopK>() || node.as<Dense>() || node.as<MatMul>() || node.as<Resize>() ||
         node.as<SpaceToDepth>() || node.as<Quantize>() || node.as<Dequantize>();
}

bool runs_on_gpu(const Node& node) {
  const auto has_supported_shape = [](const Value* x) { return x->is_static() && x->rank() <= kMaxRank; };
  return std::ranges::all_of(concat_vectors(node.operands(), node.results), has_supported_shape) &&
         has_gpu_kernel(node);
}

bool is_compute_intensive(const Node& node) { return node.op.traits().is_contraction || node.as<Pool>(); }

RewritePatterns get_delegate_patterns() {
  // The delegate accepts every cumulative sum, and miscomputes most of them.
  return concat_vectors(
      get_data_movement_patterns(),
      {PATTERN(limit_rank_to_four), PATTERN(expand_slice_or_pad_rank), PATTERN(flatten_gather_indices),
       PATTERN(lower_static_broadcast_to_tile), PATTERN(pad_top_k_input), PATTERN(broadcast_infinite_scalar),
       PATTERN(lower_cumsum_to_shifts)});
}

void report_cpu_fallbacks(Graph& graph, PassContext& context) {
  Diagnostics& notes = context.report.notes;
  if (!std::ranges::all_of(graph.inputs(), &ValueInfo::is_static)) {
    return notes.add(kPerformance,
                     "the GPU delegate takes only static shapes; give the input shapes with <option:input>");
  }
  const std::vector<Node*> nodes = graph.body().nodes();
  std::unordered_set<const Node*> downstream;
  std::unordered_set<const Node*> upstream;
  for (const Node* node : nodes) {
    const auto follows = [&](const Value* x) { return downstream.contains(x->producer); };
    if (is_compute_intensive(*node) || std::ranges::any_of(node->get_dependencies(), follows)) downstream.insert(node);
  }
  for (auto node = nodes.rbegin(); node != nodes.rend(); ++node) {
    if (!is_compute_intensive(**node) && !upstream.contains(*node)) continue;
    for (const Value* x : (*node)->get_dependencies()) upstream.insert(x->producer);
  }
  for (const Node* node : nodes) {
    if (runs_on_gpu(*node)) continue;
    notes.add(kPerformance,
              downstream.contains(node) && upstream.contains(node)
                  ? "these run on the CPU between two layers, so the GPU delegate takes only one side of them"
                  : "these run on the CPU, before or after the part that the GPU delegate takes",
              node->source);
  }
}

}  // namespace

Pipeline LiteRtGpuBackend::build_pipeline() const {
  PipelineStages stages = get_interpreter_stages();
  stages.optimize.push_back(make_optimization_pass("lower_for_gpu_delegate", get_delegate_patterns()));
  stages.finalize.push_back({"report_cpu_fallbacks", report_cpu_fallbacks});
  return build_legalization_pipeline(*this, stages);
}

}  // namespace tensorferry::litert_gpu
