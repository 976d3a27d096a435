#include "quantization/channel_classes.h"

#include <algorithm>
#include <cfloat>
#include <numeric>

#include "eval/quantized.h"
#include "ops/ops.h"
#include "support/strided.h"

namespace tensorferry::quantization {
namespace {

// Returns the static dimensions of `value`, with a dynamic batch dimension replaced by 1.
std::optional<Ints> get_single_batch_dims(const Value* value) {
  if (value->rank() == 0 || !is_static(drop_front(value->shape, 1))) return std::nullopt;
  const Dim& batch = value->shape[0];
  return concat_vectors({batch.is_static() ? batch.value() : 1}, to_ints(drop_front(value->shape, 1)));
}

// Returns the channel axis of a weighted op or a pooling op.
int64_t get_op_channel_axis(const Node& node) {
  if (const auto* pool = node.as<Pool>()) return pool->window.get_channel_axis();
  const Conv* conv = node.as<Conv>() ? node.as<Conv>() : node.as<ConvTranspose>();
  return conv ? conv->window.get_channel_axis() : node.result()->rank() - 1;
}

// Whether the node treats each index along `axis` independently, and scaling operand 0 scales its result equally.
bool commutes_with_channel_scaling(const Node& node, int64_t axis) {
  const Value* x = node.operand(0);
  if (x->rank() != node.result()->rank() || x->shape[axis] != node.result()->shape[axis]) return false;
  if (node.as<Pool>()) return get_op_channel_axis(node) == axis;
  if (const auto* clamp = node.as<Clamp>()) return clamp->low == 0;
  if (const auto* op = node.as<Binary>()) return op->kind == Binary::kPrelu;
  // After legalization, slices and pads list every axis, so their `axes` cannot be tested.
  if (const auto* slice = node.as<Slice>())
    return std::ranges::all_of(slice->steps, [](int64_t step) { return step > 0; });
  if (const auto* pad = node.as<Pad>()) return pad->mode != Pad::kConstant || copies_elements(node);
  const bool is_linear = node.as<Resize>() || (node.as<Reduce>() && node.as<Reduce>()->kind != Reduce::kProduct);
  return is_linear && !contains(node.op.axes(), axis);
}

}  // namespace

ChannelClasses::ChannelClasses(const Graph& graph, const PrecisionPlan& plan,
                               const std::vector<SharedWeights>& weight_sets, const GateRescales& gate_rescales,
                               const RangeObservers& observers)
    : plan_(plan), observers_(observers) {
  union_find_.add_elements(1);
  const auto weights_by_op = index_by_op(weight_sets);
  for (const Node* node : graph.body().nodes()) {
    if (node->as<ShapeOf>() || std::ranges::contains(gate_rescales, node)) continue;
    if (weights_by_op.contains(node)) {
      propagate_weighted_op(*node, *weights_by_op.at(node));
    } else if (!propagate_per_channel(*node) && !propagate_per_element(*node)) {
      for (const Value* value : node->get_dependencies()) mark_fixed(value);
    }
  }
  for (const Value* output : graph.outputs()) mark_fixed(output);
  for (const auto& entry : observers) observed_classes_[entry.first] = reduce_to_channels(entry.first);
}

ChannelClasses::ClassIds ChannelClasses::find_roots(ClassIds classes) {
  for (int32_t& class_id : classes) class_id = union_find_.find_root(class_id);
  return classes;
}

void ChannelClasses::merge_classes(const ClassIds& a, const ClassIds& b) {
  for (size_t i = 0; i < std::max(a.size(), b.size()); ++i) union_find_.merge_sets(a[i % a.size()], b[i % b.size()]);
}

void ChannelClasses::mark_fixed(const Value* value) { merge_classes(reduce_to_channels(value), {kFixed}); }

// Merges the classes within each channel of `value`, and returns one class for each channel.
ChannelClasses::ClassIds ChannelClasses::reduce_to_channels(const Value* value) {
  const auto axis = plan_.get_channel_axis(value);
  ClassIds classes(axis ? value->shape[*axis].value() : 1, kFixed);
  const auto entry = classes_.find(value);
  if (entry == classes_.end()) return classes;
  const Tensor& element_classes = entry->second;
  const AxisSplit split = axis ? AxisSplit(element_classes.dims(), *axis) : AxisSplit({1, element_classes.size()}, 0);
  const int32_t* next = element_classes.data<int32_t>();
  for (int64_t row = 0; row < split.outer * split.length; ++row) {
    int32_t& channel_class = classes[row % split.length];
    if (row < split.length) channel_class = *next;
    for (const int32_t* end = next + split.inner; next < end; ++next) {
      if (*next != channel_class) union_find_.merge_sets(*next, channel_class);
    }
  }
  return classes;
}

void ChannelClasses::set_channel_classes(const Value* value, const ClassIds& classes) {
  Ints dims(value->rank(), 1);
  dims[*plan_.get_channel_axis(value)] = std::ssize(classes);
  classes_[value] = Tensor::from_ints({classes.begin(), classes.end()}).reshape(dims);
}

void ChannelClasses::propagate_weighted_op(const Node& node, const SharedWeights& weight_set) {
  const auto make_classes = [&](int64_t count) {
    ClassIds classes(count);
    std::iota(classes.begin(), classes.end(), union_find_.add_elements(count));
    return classes;
  };
  if (!weight_classes_.contains(&weight_set))
    weight_classes_[&weight_set] = {make_classes(weight_set.get_input_channel_count()),
                                    make_classes(weight_set.get_output_channel_count())};
  const WeightClasses& weight_classes = weight_classes_.at(&weight_set);
  const int64_t axis = get_op_channel_axis(node);
  merge_classes(weight_classes.inputs, reduce_to_channels(node.operand(0)));
  if (plan_.get_channel_axis(node.operand(0)) == axis && !match_quantized_tensor(weight_set.get_tensor())) {
    return set_channel_classes(node.result(), weight_classes.outputs);
  }
  merge_classes(concat_vectors(weight_classes.inputs, weight_classes.outputs), {kFixed});
}

bool ChannelClasses::propagate_per_channel(const Node& node) {
  if (!node.op.is_pure() || node.result()->dtype != DType::f32) return false;
  const Value* result = node.result();
  const auto axis = plan_.get_channel_axis(result);
  if (!axis) return false;
  const auto has_all_channels = [&](const Value* x) {
    return x->rank() == result->rank() && x->shape[*axis] == result->shape[*axis];
  };
  const auto* binary = node.as<Binary>();
  const auto* concat = node.as<Concat>();
  const Values& operands = node.operands();
  ClassIds classes;
  if (concat && concat->axis == *axis) {
    for (const Value* x : operands) classes.append_range(reduce_to_channels(x));
  } else if ((concat || (binary && binary->is_additive())) && std::ranges::all_of(operands, has_all_channels)) {
    classes = reduce_to_channels(operands[0]);
    for (const Value* x : operands) merge_classes(classes, reduce_to_channels(x));
  } else if (binary && binary->kind == Binary::kMul) {
    const auto is_scalable = [&](int32_t class_id) { return union_find_.find_root(class_id) != kFixed; };
    const int64_t scaled_operand =
        operands[0]->shape == result->shape && std::ranges::any_of(reduce_to_channels(operands[0]), is_scalable) ? 0
                                                                                                                 : 1;
    if (!has_all_channels(operands[scaled_operand])) return false;
    classes = reduce_to_channels(operands[scaled_operand]);
    mark_fixed(operands[1 - scaled_operand]);
  } else if (commutes_with_channel_scaling(node, *axis)) {
    // The factor is limited by the upper bound, which requires an observed range.
    if (node.as<Clamp>() && node.as<Clamp>()->high < INFINITY && !observers_.contains(result)) return false;
    classes = reduce_to_channels(operands[0]);
    for (const Value* other : drop_front(operands, 1)) mark_fixed(other);
  } else {
    return false;
  }
  if (std::ssize(classes) != result->shape[*axis].value()) return false;
  set_channel_classes(result, classes);
  return true;
}

// Evaluates a data movement op on the tensor of class ids.
bool ChannelClasses::propagate_per_element(const Node& node) {
  const bool is_data_movement =
      node.as<Reshape>() || node.as<Transpose>() || node.as<Slice>() || node.as<Gather>() || node.as<SpaceToDepth>();
  if (!is_data_movement || !classes_.contains(node.operand(0))) return false;
  const Value* x = node.operand(0);
  const auto from = get_single_batch_dims(x);
  const auto to = get_single_batch_dims(node.result());
  const bool keeps_batch =
      from && to && (x->is_static() ? node.result()->is_static() : x->dim(0) == node.result()->dim(0));
  if (!keeps_batch || product(*to) == 0) return false;
  const Tensor& operand_classes = classes_.at(x);
  Tensors operands{
      read_strided(*from, operand_classes, {compute_broadcast_strides(operand_classes.dims(), x->rank())})};
  for (const Value* other : drop_front(node.operands(), 1)) operands.push_back(other->constant);
  if (node.as<Reshape>()) operands[1] = Tensor::from_ints(*to);
  if (std::ranges::any_of(operands, [](const Tensor& operand) { return !operand; })) return false;
  const Tensor moved = run_op(node.op, operands)[0];
  if (moved.dims() != *to) return false;
  classes_[node.result()] = moved;
  return true;
}

}  // namespace tensorferry::quantization
