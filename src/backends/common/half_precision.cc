// Mixed precision: weighted ops compute in float16, and so do the cheap ops between them. Ops that feed an output or a
// discrete decision, such as box arithmetic, stay float32, as do reductions and tensors measured to be out of range.
#include "backends/common/half_precision.h"

#include <algorithm>

#include "backends/common/lowerings.h"
#include "eval/evaluate.h"
#include "support/error.h"
#include "transforms/passes.h"
#include "verification/synthetic_inputs.h"

namespace tensorferry {
namespace {

// A quarter of the largest float16, since real inputs may produce larger values than the measured ones.
constexpr float kMaxMagnitude = 65504.F / 4;
// Below this, float16 has too few bits left for most of a tensor's elements.
constexpr float kMinMagnitude = 0x1p-12;
// A product over so few terms transforms coordinates, and a table with such short rows holds boxes or points.
constexpr int64_t kMaxCoordinateCount = 4;
constexpr int64_t kMaxSampleCount = 16;
constexpr ValueRange kSyntheticInputRanges[]{{-1, 1}, {0, 255}};

using Magnitudes = std::unordered_map<const Value*, float>;

// Ignores infinities, which float16 represents too.
float compute_max_magnitude(const Tensor& tensor) {
  const Tensor elements = tensor.materialize();
  float magnitude = 0;
  for (const float x : std::span(elements.data<float>(), elements.size())) {
    magnitude = std::max(magnitude, std::abs(x) < INFINITY ? std::abs(x) : 0);
  }
  return magnitude;
}

void record_magnitudes(const Graph& graph, const Tensors& inputs, Magnitudes& magnitudes) {
  const auto record = [&](const Values& values, const Tensors& tensors) {
    for (size_t i = 0; i < values.size(); ++i) {
      if (tensors[i].dtype() == DType::f32)
        magnitudes[values[i]] = std::max(magnitudes[values[i]], compute_max_magnitude(tensors[i]));
    }
  };
  evaluate(graph, inputs, [&](const Node& node, Tensors& results) { record(node.results, results); });
  record(graph.inputs(), inputs);
}

Magnitudes measure_on_samples(const Samples& samples, const Graph& graph) {
  Magnitudes magnitudes;
  for (int64_t i = 0; i < samples.size(); ++i) record_magnitudes(graph, samples[i], magnitudes);
  return magnitudes;
}

// Empty if the graph fails on synthetic inputs.
Magnitudes measure_on_synthetic_inputs(const Graph& graph) {
  for (const std::vector<Ints>& shapes : get_shape_candidates(graph)) {
    Graph interface;
    for (size_t i = 0; i < shapes.size(); ++i) interface.add_input("", graph.inputs()[i]->dtype, to_shape(shapes[i]));
    Magnitudes magnitudes;
    bool has_run = false;
    for (const ValueRange range : kSyntheticInputRanges) {
      try {
        record_magnitudes(graph, generate_inputs(interface, range), magnitudes);
        has_run = true;
      } catch (const Error&) {
        // Other values or shapes may be valid.
      }
    }
    if (has_run) return magnitudes;
  }
  return {};
}

// Contractions, recurrent layers and embedding lookups, except those that only handle coordinates.
bool benefits_from_float16(const Node& node) {
  const auto is_long = [](const Dim& length) { return !is_provably_at_least(kMaxCoordinateCount, length); };
  if (node.as<MatMul>() || node.as<Dense>()) return is_long(node.operand(0)->dim(-1));
  if (const auto* gather = node.as<Gather>()) {
    return node.operand(0)->constant && is_long(product(drop_front(node.operand(0)->shape, gather->axis + 1)));
  }
  return node.op.traits().is_contraction || node.as<Recurrent>();
}

// Whether the op only selects elements, and so commutes with rounding.
bool is_selection_op(const Node& node) {
  const auto* pool = node.as<Pool>();
  const auto* clamp = node.as<Clamp>();
  return (node.op.traits().is_data_movement && !node.as<Concat>()) || node.as<SpaceToDepth>() ||
         (pool && pool->kind == Pool::kMax) || (clamp && (clamp->has_bounds(0, INFINITY) || clamp->has_bounds(0, 6)));
}

// Whether the op neither amplifies rounding errors nor grows faster than a product.
bool is_fp16_safe(const Node& node) {
  if (const auto* unary = node.as<Unary>()) {
    return contains({Unary::kAbs, Unary::kNeg, Unary::kTanh, Unary::kSigmoid, Unary::kErf, Unary::kElu,
                     Unary::kHardSwish, Unary::kGelu, Unary::kGeluTanh},
                    unary->kind);
  }
  if (const auto* binary = node.as<Binary>()) {
    if (binary->kind == Binary::kMul) return node.operand(0) != node.operand(1);
    if (binary->kind == Binary::kDiv) return node.operand(1)->is_literal();
    return contains({Binary::kAdd, Binary::kSub, Binary::kMin, Binary::kMax, Binary::kPrelu}, binary->kind);
  }
  if (const auto* softmax = node.as<Softmax>()) return !softmax->log;
  return node.as<Concat>() || node.as<Pad>() || node.as<Clamp>() || node.as<Pool>() || node.as<Resize>() ||
         node.as<Select>();
}

// The nodes whose floats reach an output, a loop-carried value, a comparison or an index with no weighted op between.
std::unordered_set<const Node*> find_sensitive_nodes(const std::vector<Node*>& nodes) {
  std::unordered_set<const Node*> sensitive;
  for (auto each = nodes.rbegin(); each != nodes.rend(); ++each) {
    const Node& node = **each;
    const auto* unary = node.as<Unary>();
    const bool is_sensitive = node.as<Yield>() || !node.regions.empty() ||
                              (unary && contains({Unary::kFloor, Unary::kCeil, Unary::kRound}, unary->kind)) ||
                              (!node.as<ShapeOf>() && !std::ranges::all_of(node.results, is_float, &ValueInfo::dtype));
    if (!is_sensitive && (benefits_from_float16(node) || !sensitive.contains(&node))) continue;
    for (const Value* operand : node.operands()) {
      if (is_float(operand->dtype)) sensitive.insert(operand->producer);
    }
  }
  return sensitive;
}

bool should_convert(const Node& node, const std::unordered_set<const Node*>& half,
                    const std::unordered_set<const Node*>& sensitive) {
  const Values& operands = node.operands();
  const auto is_half = [&](const Value* x) { return half.contains(x->producer); };
  // A cast would separate a quantized op from its Dequantize.
  if (benefits_from_float16(node))
    return std::ranges::none_of(operands, [](const Value* x) { return x->get_defining_op<Dequantize>(); });
  const bool follows_half = std::ranges::any_of(operands, is_half) && std::ranges::all_of(operands, [&](Value* x) {
                              return is_half(x) || x->is_literal() || !is_float(x->dtype);
                            });
  return follows_half && (is_selection_op(node) || (is_fp16_safe(node) && !sensitive.contains(&node)));
}

bool fits_float16(const Value* x, Magnitudes& magnitudes) {
  if (x->dtype != DType::f32) return true;
  const auto [entry, is_new] = magnitudes.try_emplace(x);
  if (is_new && x->constant) entry->second = compute_max_magnitude(x->constant);
  // A small bias is absorbed by the sum anyway; if it is not, the op's input and result are out of range too.
  const bool may_underflow = entry->second == 0 || (x->constant && x->rank() == 1);
  return entry->second <= kMaxMagnitude && (entry->second >= kMinMagnitude || may_underflow);
}

std::vector<Node*> select_float16_nodes(const Graph& graph, Magnitudes magnitudes, Diagnostics& notes) {
  if (magnitudes.empty())
    notes.add(kPrecisionChanged,
              "the model fails on synthetic inputs, so float16 was not checked for overflow; give samples with "
              "<option:calibrate>");
  const std::vector<Node*> nodes = graph.body().collect_nodes_recursively();
  const std::unordered_set<const Node*> sensitive = find_sensitive_nodes(nodes);
  std::unordered_set<const Node*> half;
  std::vector<Node*> selected;
  for (Node* node : nodes) {
    if (node->as<Yield>() || node->result()->dtype != DType::f32 || !should_convert(*node, half, sensitive)) continue;
    if (std::ranges::all_of(concat_vectors(node->operands(), node->results),
                            [&](const Value* x) { return fits_float16(x, magnitudes); })) {
      selected.push_back(node);
      half.insert(node);
    } else if (benefits_from_float16(*node)) {
      notes.add(kPrecisionChanged,
                "these layers stay float32, since their values are too large or too small for float16", node->source);
    }
  }
  return selected;
}

}  // namespace

void convert_to_float16(Graph& graph, const Samples* samples, Diagnostics& notes) {
  Magnitudes magnitudes =
      samples ? measure_on_samples(samples->select_evenly(kMaxSampleCount), graph) : measure_on_synthetic_inputs(graph);
  const std::vector<Node*> selected = select_float16_nodes(graph, std::move(magnitudes), notes);
  Report ignored;
  PassContext context{ignored};
  // Weights that several ops share must stay shared.
  std::unordered_map<const Value*, Value*> halves;
  for (Node* node : selected) {
    Builder b(graph, node);
    Values operands = node->operands();
    for (Value*& operand : operands) {
      if (operand->dtype != DType::f32) continue;
      Value*& half = halves[operand];
      if (!half || !half->is_literal()) half = b.cast(operand, DType::f16);
      operand = half;
    }
    Values results = b.apply_all(node->op, operands);
    for (Value*& result : results) result = b.cast(result, DType::f32);
    context.replace_node(graph, *node, results);
  }

  apply_patterns(graph, get_reshape_patterns(), context);
  notes.add(kPrecisionChanged,
            selected.empty() ? "nothing in this model gains from float16, so it keeps its types"
                             : "layers compute in float16; sums, box arithmetic, inputs and outputs stay as they were");
}

}  // namespace tensorferry
