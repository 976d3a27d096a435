#include "quantization/precision_plan.h"

#include <algorithm>
#include <cfloat>
#include <ranges>

#include "ops/ops.h"
#include "quantization/union_find.h"
#include "quantization/weight_quantizer.h"

namespace tensorferry::quantization {
namespace {

bool is_finite(const Value* value) {
  return !value->constant ||
         std::ranges::all_of(value->constant.to_double_vector(), [](double x) { return std::isfinite(x); });
}

// Padding with -FLT_MAX precedes a maximum, and the lowest integer is equivalent there.
bool has_quantizable_pad_value(const Node& node) {
  const double value = node.operand(3)->get_splat_value().value_or(1);
  return node.as<Pad>()->mode == Pad::kConstant && (value == 0 || value <= -FLT_MAX);
}

// Integer kernels of these ops require equal parameters for operands and result.
bool shares_params_with_operands(const Node& node) {
  return copies_elements(node) || node.as<Pool>() || node.as<Resize>();
}

// Sub is excluded: it is usually part of a normalization, which needs more than 8 bits.
bool is_arithmetic(const Node& node) {
  if (const auto* op = node.as<Binary>()) {
    const bool is_leaky = op->kind == Binary::kPrelu && node.operand(1)->constant;
    return (is_one_of(op->kind, Binary::kAdd, Binary::kMul) || is_leaky) &&
           std::ranges::all_of(node.operands(), is_finite);
  }
  if (const auto* op = node.as<Unary>()) {
    return is_one_of(op->kind, Unary::kSigmoid, Unary::kTanh, Unary::kHardSwish);
  }
  return node.as<Clamp>() || (node.as<Reduce>() && node.as<Reduce>()->kind == Reduce::kMean);
}

bool can_fuse_clamp(const Node& node) {
  const auto* op = node.as<Binary>();
  return is_weighted_op(node) || (op && (is_one_of(op->kind, Binary::kAdd, Binary::kMul)));
}

// The inverse of get_fused_result.
const Node* get_fused_producer(const Value* value) {
  const Node* clamp_source = value->get_defining_op<Clamp>() ? value->producer->operand(0)->producer : nullptr;
  return clamp_source && get_fused_result(*clamp_source) == value ? clamp_source : value->producer;
}

bool has_integer_kernel(const Node& node) {
  if (!node.op.is_pure() || node.result()->dtype != DType::f32 || get_fused_producer(node.result()) != &node)
    return false;
  const Values inputs = get_activations(node);
  const bool has_scalar = std::ranges::any_of(inputs, [](const Value* x) { return x->rank() == 0; });
  return !inputs.empty() && !has_scalar &&
         (is_weighted_op(node) || shares_params_with_operands(node) || is_arithmetic(node));
}

std::unordered_set<const Value*> collect_backbone_values(const std::vector<Node*>& nodes) {
  std::unordered_set<const Value*> backbone_values;
  for (const Node* node : std::views::reverse(nodes)) {
    const bool is_backbone =
        std::ranges::any_of(node->results, [&](const Value* x) { return backbone_values.contains(x); });
    if (is_backbone || is_weighted_op(*node)) backbone_values.insert_range(node->get_dependencies());
  }
  return backbone_values;
}

}  // namespace

bool copies_elements(const Node& node) {
  if (const auto* resize = node.as<Resize>()) return resize->kind == Resize::kNearest;
  if (const auto* pool = node.as<Pool>()) return pool->kind == Pool::kMax;
  if (node.as<Pad>()) return has_quantizable_pad_value(node);
  if (node.as<Concat>()) return std::ranges::none_of(node.operands(), &Value::is_literal);
  return (node.op.traits().is_data_movement && !node.as<Broadcast>()) || node.as<SpaceToDepth>();
}

Value* get_fused_result(const Node& node) {
  const Node* user = can_fuse_clamp(node) ? node.result()->get_single_user() : nullptr;
  return user && user->as<Clamp>() && user->parent() == node.parent() ? user->result() : node.result();
}

Values get_activations(const Node& node) {
  Values values = node.operands();
  std::erase_if(values, [](const Value* value) { return value->dtype != DType::f32 || value->is_literal(); });
  return values;
}

std::optional<QuantizationParams> find_source_params(const Value* value) {
  if (value->get_defining_op<Dequantize>()) return match_8_bit_params(value->producer);
  const Node* user = value->get_single_user();
  return user && user->as<Quantize>() ? match_8_bit_params(user) : std::nullopt;
}

PrecisionPlan::PrecisionPlan(const Graph& graph, const QuantizationScheme& scheme)
    : scheme_(scheme),
      nodes_(std::make_shared<const std::vector<Node*>>(graph.body().nodes())),
      backbone_values_(std::make_shared<const std::unordered_set<const Value*>>(collect_backbone_values(*nodes_))) {
  std::unordered_map<const Value*, int> dense_use_counts;
  for (const Node* node : *nodes_) {
    if (node->as<Dense>()) ++dense_use_counts[node->operand(1)];
  }
  for (const Node* node : *nodes_) {
    // Dense weights with more than two uses indicate an unrolled RNN, in which quantization errors accumulate.
    if (node->as<Dense>() && dense_use_counts[node->operand(1)] > 2) continue;
    if (has_integer_kernel(*node) && (scheme.quantizes_results || is_weighted_op(*node))) integer_nodes_.insert(node);
    if (node->as<Conv>()) image_rank_ = std::min(image_rank_, node->result()->rank());
  }
  propagate_precision();
}

std::vector<Node*> PrecisionPlan::get_integer_nodes() const {
  return *nodes_ | std::views::filter([&](const Node* node) { return is_integer(node); }) |
         std::ranges::to<std::vector>();
}

std::vector<Node*> PrecisionPlan::get_weighted_ops() const {
  std::vector<Node*> nodes = get_integer_nodes();
  std::erase_if(nodes, [](const Node* node) { return !is_weighted_op(*node); });
  return nodes;
}

bool PrecisionPlan::is_quantized(const Value* value) const {
  const Node* producer = get_fused_producer(value);
  return (quantizes_result(producer) && get_fused_result(*producer) == value) ||
         (value->dtype == DType::f32 &&
          std::ranges::any_of(value->uses, [&](const Use& use) { return is_integer(use.node); }));
}

// Whether `value` is quantized regardless of the precision of its users that have no weights.
bool PrecisionPlan::is_already_quantized(const Value* value) const {
  return quantizes_result(get_fused_producer(value)) || value->get_defining_op<Dequantize>() ||
         std::ranges::any_of(value->uses,
                             [&](const Use& use) { return is_integer(use.node) && is_weighted_op(*use.node); });
}

bool PrecisionPlan::can_remain_integer(const Node& node) const {
  const Value* output = get_fused_result(node);
  const Values inputs = get_activations(node);
  // Quantizing a small broadcast operand lets the large tensor that it multiplies stay quantized.
  const auto is_gate = [&](const Value* x) {
    return node.as<Binary>() && node.as<Binary>()->kind == Binary::kMul && inputs.size() == 2 &&
           x->shape != output->shape && (inputs[0]->shape == output->shape || inputs[1]->shape == output->shape);
  };
  return std::ranges::all_of(inputs, [&](const Value* x) { return is_already_quantized(x) || is_gate(x); }) &&
         (find_source_params(output) ||
          std::ranges::any_of(output->uses, [&](const Use& use) { return is_integer(use.node); }));
}

// Quantization commutes with copying, and an 8-bit copy moves a quarter of the bytes.
bool PrecisionPlan::can_quantize_operands(const Node& node) const {
  const auto has_only_users = [](const Value* value, const auto& predicate) {
    return std::ranges::all_of(value->uses,
                               [&](const Use& use) { return predicate(use.node) || use.node->as<ShapeOf>(); });
  };
  return copies_elements(node) && is_quantized(node.result()) &&
         has_only_users(node.result(), [&](const Node* user) { return is_integer(user); }) &&
         std::ranges::all_of(get_activations(node), [&](const Value* x) {
           return is_already_quantized(x) || has_only_users(x, [&](const Node* user) { return user == &node; });
         });
}

void PrecisionPlan::propagate_precision() {
  std::vector<Node*> nodes = get_integer_nodes();
  const std::vector<Node*> reversed_nodes(nodes.rbegin(), nodes.rend());
  for (size_t previous_count = 0; previous_count != integer_nodes_.size(); std::ranges::reverse(nodes)) {
    previous_count = integer_nodes_.size();
    for (const Node* node : nodes) {
      if (is_integer(node) && !is_weighted_op(*node) && !can_remain_integer(*node)) integer_nodes_.erase(node);
    }
  }
  for (const Node* node : reversed_nodes) {
    if (can_quantize_operands(*node)) integer_nodes_.insert(node);
  }
}

PrecisionPlan PrecisionPlan::fall_back_to_float(const SharedParamsGroup& group) const {
  PrecisionPlan plan = *this;
  for (const Value* value : group.values) {
    if (quantizes_result(get_fused_producer(value))) plan.integer_nodes_.erase(get_fused_producer(value));
    for (const Use& use : value->uses) plan.integer_nodes_.erase(use.node);
  }
  plan.propagate_precision();
  return plan;
}

void PrecisionPlan::keep_result_float(const Value* result) { float_result_nodes_.insert(get_fused_producer(result)); }

std::vector<SharedParamsGroup> PrecisionPlan::compute_groups() const {
  Values values;
  std::unordered_map<const Value*, int32_t> indices;
  UnionFind union_find;
  const auto get_index = [&](Value* value) {
    const auto [entry, is_new] = indices.try_emplace(value, union_find.size());
    if (is_new) {
      values.push_back(value);
      union_find.add_elements(1);
    }
    return entry->second;
  };
  for (const Node* node : get_integer_nodes()) {
    for (Value* input : get_activations(*node)) get_index(input);
    if (quantizes_result(node)) get_index(get_fused_result(*node));
    for (Value* input : shares_params_with_operands(*node) ? get_activations(*node) : Values()) {
      union_find.merge_sets(get_index(input), get_index(node->result()));
    }
  }
  std::vector<SharedParamsGroup> groups(values.size());
  for (Value* value : values) {
    SharedParamsGroup& group = groups[union_find.find_root(indices.at(value))];
    group.values.push_back(value);
    if (!is_integer(value->producer) || !shares_params_with_operands(*value->producer)) group.sources.push_back(value);
    if (!group.params) group.params = find_source_params(value);
    group.has_source_params = group.params.has_value();
  }
  std::erase_if(groups, [](const SharedParamsGroup& group) { return group.values.empty(); });
  return groups;
}

std::optional<int64_t> PrecisionPlan::get_channel_axis(const Value* value) const {
  if (value->rank() == 0) return std::nullopt;
  const int64_t axis = scheme_.channels_last || value->rank() < image_rank_ ? value->rank() - 1 : 1;
  return value->shape[axis].is_static() && value->shape[axis] != 0 ? std::optional(axis) : std::nullopt;
}

}  // namespace tensorferry::quantization
