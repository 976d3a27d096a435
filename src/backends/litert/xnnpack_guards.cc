// Some XNNPACK kernels mishandle extreme inputs. Its AVX-512 sigmoid has no cutoff and returns NaN for a mask of -1e30,
// its logarithm maps infinity and NaN to about 88, and its negation maps +0 to +0.
#include <algorithm>
#include <unordered_map>

#include "backends/litert/xnnpack.h"
#include "ops/ops.h"

namespace tensorferry {
namespace {

// Beyond this magnitude a float32 sigmoid is exactly 0 or 1.
constexpr float kSigmoidSaturation = 104;
constexpr double kMinExtremeValue = 1e12;
constexpr int64_t kMaxScannedElements = 1 << 16;

enum class Magnitude {
  kModerate,  // bounded, or a CNN activation, for which a guard would cost too much
  kUnknown,   // derived from a graph input or from an op with a pole, with no convolution since
  kExtreme,   // derived from an extreme constant, such as a mask value
};

using Magnitudes = std::unordered_map<const Node*, Magnitude>;

Magnitude get_magnitude(const Value* x, const Magnitudes& magnitudes) {
  if (!is_float(x->dtype)) return Magnitude::kModerate;
  if (!x->constant) {
    const auto found = magnitudes.find(x->producer);
    return found == magnitudes.end() ? Magnitude::kUnknown : found->second;
  }
  if (x->constant.size() > kMaxScannedElements) return Magnitude::kUnknown;
  const auto is_extreme = [](double element) { return std::abs(element) >= kMinExtremeValue; };
  return std::ranges::any_of(x->constant.to_double_vector(), is_extreme) ? Magnitude::kExtreme : Magnitude::kModerate;
}

bool is_bounded(const Node& node) {
  if (const auto* clamp = node.as<Clamp>()) return std::max(-clamp->low, clamp->high) < kMinExtremeValue;
  if (const auto* softmax = node.as<Softmax>()) return !softmax->log;
  const auto* unary = node.as<Unary>();
  return node.as<LayerNorm>() || node.as<Dequantize>() ||
         (unary &&
          is_one_of(unary->kind, Unary::kSin, Unary::kCos, Unary::kTanh, Unary::kSigmoid, Unary::kErf, Unary::kSign));
}

// A division by a square root is a normalization.
bool may_overflow(const Node& node) {
  if (const auto* unary = node.as<Unary>()) {
    return contains({Unary::kExp, Unary::kLog, Unary::kSinh, Unary::kCosh, Unary::kAtanh}, unary->kind);
  }
  const auto* binary = node.as<Binary>();
  if (!binary || binary->kind != Binary::kDiv) return !node.regions.empty() || (binary && binary->kind == Binary::kPow);
  const auto* divisor = node.operand(1)->get_defining_op<Unary>();
  return !node.operand(1)->constant && !(divisor && divisor->kind == Unary::kSqrt);
}

Magnitude infer_magnitude(const Node& node, const Magnitudes& magnitudes) {
  if (is_bounded(node)) return Magnitude::kModerate;
  const auto get_input_magnitude = [&] { return get_magnitude(node.operand(0), magnitudes); };
  if (node.as<Conv>() || node.as<ConvTranspose>())
    return get_input_magnitude() == Magnitude::kExtreme ? Magnitude::kExtreme : Magnitude::kModerate;
  if (node.as<Dense>() || (node.as<MatMul>() && node.operand(1)->constant)) return get_input_magnitude();
  Magnitude magnitude = may_overflow(node) ? Magnitude::kUnknown : Magnitude::kModerate;
  for (const Value* operand : node.operands()) magnitude = std::max(magnitude, get_magnitude(operand, magnitudes));
  // Max pooling discards the -inf that pads its input.
  return node.as<Pool>() ? std::min(magnitude, Magnitude::kUnknown) : magnitude;
}

}  // namespace

void guard_xnnpack_kernels(Graph& graph, PassContext& context) {
  std::vector<Node*> candidates;
  bool has_atan2 = false;
  for (Node* node : graph.body().collect_nodes_recursively()) {
    has_atan2 |= node->as<Binary>() && node->as<Binary>()->kind == Binary::kAtan2;
    const auto* unary = node->as<Unary>();
    if (unary && is_float(node->result()->dtype) && contains({Unary::kSigmoid, Unary::kLog, Unary::kNeg}, unary->kind))
      candidates.push_back(node);
  }
  if (candidates.empty()) return;
  Magnitudes magnitudes;
  for (const Node* node : graph.body().collect_nodes_recursively()) {
    if (!node->results.empty()) magnitudes[node] = infer_magnitude(*node, magnitudes);
  }
  std::erase_if(candidates, [&](const Node* node) {
    if (node->as<Unary>()->kind == Unary::kNeg) return !has_atan2;
    return get_magnitude(node->operand(0), magnitudes) == Magnitude::kModerate;
  });
  for (Node* node : candidates) {
    Builder b(graph, node);
    Value* x = node->operand(0);
    const Unary::Kind kind = node->as<Unary>()->kind;
    if (kind == Unary::kSigmoid) {
      graph.set_operand(node, 0, b.clamp(x, -kSigmoidSaturation, kSigmoidSaturation));
    } else if (kind == Unary::kLog) {
      context.replace_node(graph, *node, {b.select(b.less(x, INFINITY), b.unary(kind, x), x)});
    } else {
      context.replace_node(graph, *node, {b.mul(x, -1)});
    }
  }
}

}  // namespace tensorferry
