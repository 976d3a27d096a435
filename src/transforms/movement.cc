#include <algorithm>
#include <bit>

#include "ops/ops.h"
#include "transforms/passes.h"
#include "transforms/patterns.h"

namespace tensorferry {
namespace {

RewriteResult remove_identity_op(Node& node, Builder& /*b*/) {
  const auto* slice = node.as<Slice>();
  const auto* resize = node.as<Resize>();
  const bool keeps_order =
      node.as<Reshape>() || node.as<Broadcast>() || node.as<Tile>() || node.as<Pad>() || node.as<Reduce>() ||
      (slice && all_equal(slice->steps, 1)) ||
      (resize && resize->scales.empty() && resize->coordinate_mode != Resize::kHalfPixelForNearest);
  return keeps_order && node.operand(0)->shape == node.result()->shape ? node.operand(0) : no_match();
}

// Runtimes differ in how they handle ops with an empty result.
RewriteResult fold_empty_result(Node& node, Builder& b) {
  if (!node.op.is_pure() || node.results.size() != 1 || node.result()->dtype == DType::none) return no_match();
  const Shape& shape = node.result()->shape;
  const bool is_fill = node.as<Broadcast>() && node.operand(0)->rank() == 0;
  return !std::ranges::contains(shape, Dim(0)) || is_fill || depends_on_data(shape)
             ? no_match()
             : b.fill(node.result()->dtype, shape, 0);
}

// The identity of min and max is the largest finite float in old LiteRT versions, and infinity in other runtimes.
RewriteResult fold_empty_reduce(Match<Reduce> reduce, Builder& b) {
  const Value* result = reduce.result();
  if (reduce[0]->size() != 0 || reduce->kind == Reduce::kMean || depends_on_data(result->shape) ||
      !is_float(result->dtype))
    return no_match();
  return b.fill(result->dtype, result->shape, reduce->get_identity(result->dtype));
}

RewriteResult remove_identity_cast(Match<Cast> cast, Builder& /*b*/) {
  if (cast[0]->dtype == cast->to) return cast[0];
  const auto first = match_producer<Cast>(cast[0]);
  return first && first[0]->dtype == cast->to && can_cast_losslessly(first->to, cast->to) ? first[0] : no_match();
}

// Whether the builder can express `shape` as a literal, with at most one -1, without reading it from a tensor.
bool is_literal_shape(const Shape& shape, const Graph& graph) {
  const auto dynamic_count = std::ranges::count_if(shape, [](const Dim& dim) { return !dim.is_static(); });
  const bool is_inferable = dynamic_count == 1 && !std::ranges::contains(shape, Dim(0));
  return dynamic_count == 0 || is_inferable || (graph.dims_are_literals && !depends_on_data(shape));
}

RewriteResult merge_reshapes(Match<Reshape> outer, Builder& b) {
  const auto inner = match_producer<Reshape>(outer[0]);
  if (inner) return b.apply(Reshape{}, {inner[0], outer[1]});
  if (outer[1]->constant || !is_literal_shape(outer.result()->shape, b.graph())) return no_match();
  Value* canonical = b.reshape(outer[0], outer.result()->shape);
  const auto rebuilt = match_producer<Reshape>(canonical);
  return rebuilt && rebuilt[1] == outer[1] ? no_match() : canonical;
}

RewriteResult flatten_concat(Match<Concat> concat, Builder& b) {
  Values parts;
  for (Value* part : concat.operands()) {
    const auto inner = match_single_use_producer<Concat>(part);
    if (inner && inner->axis == concat->axis) {
      parts.append_range(inner.operands());
    } else if (part->shape[concat->axis] != 0) {
      parts.push_back(part);
    }
  }
  if (parts.empty()) return concat[0];
  return parts.size() == 1 || parts != concat.operands() ? b.concat(parts, concat->axis) : no_match();
}

// Selects the elements at `indices` from a per-axis operand.
Value* select_entries(Value* vector, const Ints& indices, Builder& b) {
  return b.gather(b.flatten(vector), b.ints(indices));
}

// Frontends list every axis of a slice, pad, tile or resize. This removes the axes that the op does not change.
RewriteResult remove_identity_axes(Node& node, Builder& b) {
  const auto* slice = node.as<Slice>();
  const auto* resize = node.as<Resize>();
  if (!slice && !node.as<Pad>() && !node.as<Tile>() && !resize) return no_match();
  const Ints axes = node.op.axes();
  Ints active = iota(std::ssize(axes));
  std::erase_if(active, [&](int64_t i) {
    if (slice && slice->steps[i] != 1 && node.operand(0)->shape[axes[i]] != 1) return false;
    if (resize && (resize->coordinate_mode == Resize::kHalfPixelForNearest ||
                   (!resize->scales.empty() && resize->scales[i] != 1)))
      return false;
    return node.operand(0)->shape[axes[i]] == node.result()->shape[axes[i]];
  });
  if (active.size() == axes.size()) return no_match();
  if (active.empty()) return node.operand(0);
  Values operands = node.operands();
  for (size_t i = 1; i < std::min<size_t>(operands.size(), 3); ++i)
    operands[i] = select_entries(operands[i], active, b);
  if (slice) return b.apply(Slice{select_elements(axes, active), select_elements(slice->steps, active)}, operands);
  if (!resize || resize->scales.empty()) return b.apply(node.op.with_axes(select_elements(axes, active)), operands);
  Resize trimmed = *resize;
  trimmed.scales = select_elements(resize->scales, active);
  return b.apply(Op(trimmed).with_axes(select_elements(axes, active)), operands);
}

RewriteResult merge_pads(Match<Pad> outer, Builder& b) {
  const auto inner = match_single_use_producer<Pad>(outer[0]);
  if (!inner || inner->mode != Pad::kConstant || outer->mode != Pad::kConstant) return no_match();
  if (inner->axes != outer->axes || inner[3] != outer[3]) return no_match();
  const auto sum = [&](int64_t side) {
    return b.add(b.cast(inner[side], DType::i32), b.cast(outer[side], DType::i32));
  };
  return b.apply(*outer, {inner[0], sum(1), sum(2), outer[3]});
}

// A tile or broadcast between two reshapes that repeats each pixel is a nearest-neighbor resize.
RewriteResult convert_repeat_to_resize(Match<Reshape> reshape, Builder& b) {
  const Node* repeat = reshape[0]->get_single_user() ? reshape[0]->producer : nullptr;
  if (!repeat || (!repeat->as<Tile>() && !repeat->as<Broadcast>()) || reshape[0]->dtype != DType::f32)
    return no_match();
  const Shape& input_shape = repeat->operand(0)->shape;
  const Shape& repeated_shape = reshape[0]->shape;
  if (input_shape.size() != repeated_shape.size() || depends_on_data(repeated_shape)) return no_match();
  Shape resize_input_shape;
  Shape resize_result_shape;
  Ints axes;
  for (size_t axis = 0; axis < repeated_shape.size(); ++axis) {
    if (input_shape[axis] == repeated_shape[axis]) {
      resize_input_shape.push_back(input_shape[axis]);
      resize_result_shape.push_back(repeated_shape[axis]);
      continue;
    }
    // With a power of two, every runtime's float arithmetic selects the correct pixel.
    const bool is_repeat = input_shape[axis] == 1 && repeated_shape[axis].is_static() &&
                           std::has_single_bit<uint64_t>(repeated_shape[axis].value());
    if (!is_repeat || resize_result_shape.empty() || contains(axes, std::ssize(resize_result_shape) - 1))
      return no_match();
    resize_result_shape.back() = resize_result_shape.back() * repeated_shape[axis];
    axes.push_back(std::ssize(resize_result_shape) - 1);
  }
  if (resize_result_shape != reshape.result()->shape || resize_result_shape.size() != 4 || axes.empty() || axes[0] == 0)
    return no_match();
  return b.apply(Resize{.axes = axes}, {b.reshape(repeat->operand(0), resize_input_shape),
                                        b.materialize_shape(select_elements(resize_result_shape, axes))});
}

RewriteResult merge_resizes(Match<Resize> outer, Builder& b) {
  const auto inner = match_single_use_producer<Resize>(outer[0]);
  if (!inner || !inner->scales.empty() || Op(*inner).with_axes(outer->axes) != Op(*outer)) return no_match();
  const Ints axes = sort_values(concat_vectors(inner->axes, outer->axes));
  const Shape sizes = select_elements(outer.result()->shape, axes);
  if (axes.size() != 2 || axes[0] + 1 != axes[1] || depends_on_data(sizes)) return no_match();
  return b.apply(Op(*outer).with_axes(axes), {inner[0], b.materialize_shape(sizes)});
}

}  // namespace

RewritePatterns get_reshape_patterns() {
  return concat_vectors(get_transpose_patterns(),
                        {PATTERN(remove_identity_op), PATTERN(remove_identity_cast), PATTERN(merge_reshapes)});
}

RewritePatterns get_data_movement_patterns() {
  return {PATTERN(fold_empty_result), PATTERN(fold_empty_reduce),    PATTERN(convert_repeat_to_resize),
          PATTERN(flatten_concat),    PATTERN(remove_identity_axes), PATTERN(merge_pads),
          PATTERN(merge_resizes)};
}

}  // namespace tensorferry
