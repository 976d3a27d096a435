// Avoids computing elements that a slice discards, and kernel taps that read only padding.
#include <algorithm>
#include <utility>

#include "eval/quantized.h"
#include "ops/ops.h"
#include "transforms/patterns.h"
#include "transforms/slice_range.h"

namespace tensorferry {
namespace {

bool has_unquantized_constant_weights(const Node& node) {
  return node.operand(1)->constant && !match_quantized_tensor(node.operand(1)->constant);
}

// The range of the operand of a reshape or transpose that has the same elements as `range` of the result.
std::optional<SliceRange> map_range_to_operand(const Node& node, const SliceRange& range) {
  if (const auto* transpose = node.as<Transpose>())
    return SliceRange{transpose->permutation[range.axis], range.begin, range.end};
  if (!node.as<Reshape>()) return std::nullopt;
  const Shape& from = node.operand(0)->shape;
  const Shape& to = node.result()->shape;
  for (int64_t axis = 0; axis < std::ssize(from); ++axis) {
    if (from[axis] == 1 || product(slice_vector(from, 0, axis)) != product(slice_vector(to, 0, range.axis))) continue;
    const auto begin = exact_div(range.begin * from[axis], to[range.axis]);
    const auto end = exact_div(range.end * from[axis], to[range.axis]);
    if (begin && end && is_static({*begin, *end})) return SliceRange{axis, *begin, *end};
  }
  return std::nullopt;
}

// For each operand, the axis that maps to `axis` of the result, or -1 if it must not be sliced. Empty if the node
// combines elements along that axis.
Ints find_operand_axes(const Node& node, int64_t axis) {
  const Value* result = node.result();
  const int64_t from_end = result->rank() - axis;
  Ints axes(node.operands().size(), -1);
  if (node.op.axis_trait() == AxisTrait::kElementwise && !node.as<Quantize>() && !node.as<Dequantize>()) {
    for (size_t i = 0; i < axes.size(); ++i) {
      const Value* operand = node.operands()[i];
      if (operand->rank() == 0 || operand->shape[axis] == 1) continue;
      if (operand->shape[axis] != result->shape[axis] ||
          (operand->constant && match_quantized_tensor(operand->constant)))
        return {};
      axes[i] = axis;
    }
    return axes;
  }
  if (node.as<Dense>() && from_end == 1) return has_unquantized_constant_weights(node) ? Ints{-1, 0, 0} : Ints();
  if (node.as<MatMul>() && from_end == 2) return {node.operand(0)->rank() - 2, -1};
  const auto* norm = node.as<LayerNorm>();
  const bool is_independent =
      node.op.axis_trait() == AxisTrait::kAlongAxes && !node.as<Slice>() && !contains(node.op.axes(), axis);
  if (!is_independent && !node.as<Dense>() && !(norm && axis < norm->first_axis)) return {};
  axes[0] = axis;
  return axes;
}

// Computes `range` of the node's only result from slices of its operands. Returns null if that is not possible.
Value* slice_operands(const Node& node, const SliceRange& range, Builder& b) {
  if (node.results.size() != 1 || depends_on_data(node.result()->shape)) return nullptr;
  b.source = node.source;
  if (const auto operand_range = map_range_to_operand(node, range)) {
    Value* x = b.slice(node.operand(0), operand_range->axis, operand_range->begin, operand_range->end);
    Shape shape = node.result()->shape;
    shape[range.axis] = range.end - range.begin;
    return node.as<Reshape>() ? b.reshape(x, shape) : b.apply(node.op, {x});
  }
  const Ints axes = find_operand_axes(node, range.axis);
  Values operands = node.operands();
  for (size_t i = 0; i < axes.size(); ++i) {
    if (axes[i] >= 0) operands[i] = b.slice(operands[i], axes[i], range.begin, range.end);
  }
  return axes.empty() ? nullptr : b.apply(node.op, operands);
}

RewriteResult push_slice_into_producer(Match<Slice> slice, Builder& b) {
  const auto range = get_slice_range(slice);
  if (!range || !slice[0]->producer || !slice[0]->get_single_user() || slice[0]->region != slice.node().parent())
    return no_match();
  const Dim length = range->end - range->begin;
  const bool saves_half = is_static({range->begin, length}) && length != 0 &&
                          is_provably_at_least(slice[0]->shape[range->axis], length * 2);
  return saves_half ? slice_operands(*slice[0]->producer, *range, b) : no_match();
}

bool is_dense_column_range(const Node& node, const SliceRange& range) {
  if (node.as<Dense>()) return range.axis == node.result()->rank() - 1 && has_unquantized_constant_weights(node);
  const auto operand_range = map_range_to_operand(node, range);
  const Value* x = operand_range ? node.operand(0) : nullptr;
  return x && x->producer && x->get_single_user() && is_dense_column_range(*x->producer, *operand_range);
}

// Splits a dense op whose columns are partitioned by slices, such as a fused QKV projection. `fold_slice_of_concat`
// then removes the slices.
RewriteResult split_dense_by_slices(Node& node, Builder& b) {
  if (!(node.as<Dense>() || node.as<Reshape>() || node.as<Transpose>()) || node.result()->uses.size() < 2)
    return no_match();
  std::vector<SliceRange> ranges;
  for (const Use& use : node.result()->uses) {
    const auto range = get_slice_range(Match<Slice>(use.node));
    if (!range || !is_static({range->begin, range->end}) || range->begin == range->end ||
        !is_dense_column_range(node, *range))
      return no_match();
    ranges.push_back(*range);
  }
  std::ranges::sort(ranges, {}, [](const SliceRange& range) { return range.begin.value(); });
  Values parts;
  Dim covered;
  for (const SliceRange& range : ranges) {
    if (range.axis != ranges[0].axis || std::exchange(covered, range.end) != range.begin) return no_match();
    parts.push_back(slice_operands(node, range, b));
  }
  const bool is_partition = covered == node.result()->shape[ranges[0].axis] && !std::ranges::contains(parts, nullptr);
  return is_partition ? b.concat(parts, ranges[0].axis) : no_match();
}

// On a small image, the outer taps of a dilated kernel read only padding.
RewriteResult trim_padding_only_taps(Match<Conv> conv, Builder& b) {
  const Ints kernel = conv->get_kernel_shape(*conv[1]);
  auto window = conv->window.to_explicit_padding(conv[0]->shape, kernel);
  if (!window || !window->is_padded() || !has_unquantized_constant_weights(conv.node())) return no_match();
  Value* weights = conv[1];
  for (int64_t i = 0; i < window->get_spatial_rank(); ++i) {
    const int64_t axis = window->get_spatial_axes()[i];
    if (!conv[0]->shape[axis].is_static()) continue;
    const int64_t step = window->dilations[i];
    const int64_t last_offset = (conv.result()->shape[axis].value() - 1) * window->strides[i];
    const int64_t first =
        std::clamp<int64_t>(ceil_div(window->before[i] - last_offset, step), 0, window->before[i] / step);
    const int64_t last_valid_tap = floor_div(conv[0]->shape[axis].value() - 1 + window->before[i], step);
    const int64_t trailing_count = std::clamp<int64_t>(kernel[i] - 1 - last_valid_tap, 0, window->after[i] / step);
    if (first + trailing_count >= kernel[i]) continue;
    weights = b.slice(weights, axis, first, kernel[i] - trailing_count);
    window->before[i] -= first * step;
    window->after[i] -= trailing_count * step;
    if (weights->shape[axis] == 1) window->dilations[i] = 1;
  }
  return weights == conv[1] ? no_match()
                            : b.apply(Conv{*window, conv->groups}, conv.node().get_operands_with(1, weights));
}

}  // namespace

RewritePatterns get_slice_pushdown_patterns() {
  return {PATTERN(push_slice_into_producer), PATTERN(split_dense_by_slices), PATTERN(trim_padding_only_taps)};
}

}  // namespace tensorferry
