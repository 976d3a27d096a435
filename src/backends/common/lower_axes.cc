#include <algorithm>

#include "backends/common/lowerings.h"

namespace tensorferry {
namespace {

// Groups of adjacent axes.
using AxisGroups = std::vector<Ints>;

AxisGroups group_axes(int64_t rank, const std::function<bool(int64_t axis)>& continues_group) {
  AxisGroups groups;
  for (int64_t axis = 0; axis < rank; ++axis) {
    if (axis == 0 || !continues_group(axis)) groups.emplace_back();
    groups.back().push_back(axis);
  }
  return groups;
}

Value* merge_axis_groups(Value* x, const AxisGroups& groups, Builder& b) {
  Shape shape;
  for (const Ints& group : groups) shape.push_back(product(select_elements(x->shape, group)));
  return b.reshape(x, shape);
}

// The indices of the groups that begin at `axes`, in the order of `axes`.
Ints find_groups_by_first_axis(const Ints& axes, const AxisGroups& groups) {
  Ints indices;
  for (const int64_t axis : axes) {
    const auto group = std::ranges::find_if(groups, [&](const Ints& candidate) { return candidate[0] == axis; });
    if (group != groups.end()) indices.push_back(group - groups.begin());
  }
  return indices;
}

RewriteResult merge_transposed_axes(Match<Transpose> transpose, Builder& b) {
  Ints non_unit_axes = iota(transpose[0]->rank());
  std::erase_if(non_unit_axes, [&](int64_t axis) { return transpose[0]->shape[axis] == 1; });
  Ints permutation;
  for (const int64_t axis : transpose->permutation) {
    if (contains(non_unit_axes, axis))
      permutation.push_back(std::ranges::find(non_unit_axes, axis) - non_unit_axes.begin());
  }
  const Ints inverse = invert_permutation(permutation);
  const AxisGroups groups =
      group_axes(std::ssize(non_unit_axes), [&](int64_t axis) { return inverse[axis] == inverse[axis - 1] + 1; });
  Value* x = merge_axis_groups(b.reshape(transpose[0], select_elements(transpose[0]->shape, non_unit_axes)), groups, b);
  permutation = find_groups_by_first_axis(permutation, groups);
  if (x->rank() == transpose[0]->rank()) {
    // No axes merge, but a transpose that moves a single axis merges to rank 4 or less.
    const int64_t first = std::ranges::mismatch(permutation, iota(x->rank())).in1 - permutation.begin();
    const Ints step = make_move_axis_permutation(x->rank(), permutation[first], first);
    x = merge_transposed_axes(match_producer<Transpose>(b.transpose(x, step)), b).values[0];
    const auto remainder =
        match_producer<Transpose>(b.transpose(x, select_elements(invert_permutation(step), permutation)));
    return b.reshape(merge_transposed_axes(remainder, b).values[0], transpose.result()->shape);
  }
  return b.reshape(b.transpose(x, permutation), transpose.result()->shape);
}

// An axis of dimension 1 joins any group. Two other axes merge if each operand spans both or broadcasts over both.
AxisGroups group_broadcast_axes(const Node& node) {
  const Shape& shape = node.result()->shape;
  return group_axes(std::ssize(shape), [&](int64_t axis) {
    int64_t previous = axis - 1;
    while (previous >= 0 && shape[previous] == 1) --previous;
    const auto is_mergeable = [&](const Value* x) {
      return x->rank() == 0 || (x->shape[axis] == shape[axis] && x->shape[previous] == shape[previous]) ||
             (x->shape[axis] == 1 && x->shape[previous] == 1);
    };
    return previous < 0 || shape[axis] == 1 || std::ranges::all_of(node.operands(), is_mergeable);
  });
}

}  // namespace

RewriteResult move_axis_last(Node& node, Builder& b) {
  const int64_t rank = node.operand(0)->rank();
  const Ints permutation = make_move_axis_permutation(rank, node.op.axes()[0], -1);
  Values results =
      b.apply_all(node.op.with_axes({rank - 1}), node.get_operands_with(0, b.transpose(node.operand(0), permutation)));
  for (Value*& result : results) result = b.transpose(result, invert_permutation(permutation));
  return results;
}

RewriteResult merge_axes(Node& node, Builder& b) {
  if (depends_on_data(node.result()->shape)) return notify_match_failure("the result has a data-dependent dimension");
  if (const Match<Transpose> transpose(&node); transpose) return merge_transposed_axes(transpose, b);
  const Ints axes = node.op.axes();
  const int64_t rank = node.result()->rank();
  const AxisGroups groups =
      node.op.axis_trait() == AxisTrait::kElementwise
          ? group_broadcast_axes(node)
          : group_axes(rank, [&](int64_t axis) { return !contains(axes, axis) && !contains(axes, axis - 1); });
  if (std::ssize(groups) == rank) return notify_match_failure("no two of its axes can be merged");
  Values operands = node.operands();
  for (int64_t i = 0; i < std::ssize(operands); ++i) {
    if (node.op.is_data(i) && operands[i]->rank() > 0) operands[i] = merge_axis_groups(operands[i], groups, b);
  }
  Values results = b.apply_all(node.op.with_axes(find_groups_by_first_axis(axes, groups)), operands);
  for (Value*& result : results) result = b.reshape(result, node.result()->shape);
  return results;
}

bool has_all_axes(const Node& node) { return node.op.axes() == iota(node.result()->rank()); }

RewriteResult extend_to_all_axes(Node& node, Builder& b) {
  const Ints all_axes = iota(node.result()->rank());
  const Ints axes = node.op.axes();
  const auto* slice = node.as<Slice>();
  // The index of each axis in `axes`, or axes.size() if it is absent.
  Ints indices;
  for (const int64_t axis : all_axes) indices.push_back(std::ranges::find(axes, axis) - axes.begin());
  Values operands = node.operands();
  for (size_t i = 1; i < std::min<size_t>(operands.size(), 3); ++i) {
    Value* identity = b.ints({node.as<Tile>() ? 1 : (slice && i == 2 ? Slice::kMaxBound : 0)}, operands[i]->dtype);
    Values parts;
    for (const int64_t index : indices)
      parts.push_back(index < std::ssize(axes) ? b.slice(b.flatten(operands[i]), 0, index, index + 1) : identity);
    operands[i] = b.concat(parts, 0);
  }
  return b.apply(slice ? Op(Slice{all_axes, select_elements(concat_vectors(slice->steps, {1}), indices)})
                       : node.op.with_axes(all_axes),
                 operands);
}

RewriteResult lower_to_reshape_transpose(Node& node, Builder& b) {
  Value* x = node.operand(0);
  const Shuffle shuffle = node.as<SpaceToBatch>() ? node.as<SpaceToBatch>()->get_shuffle(x->shape)
                                                  : node.as<SpaceToDepth>()->get_shuffle(x->shape);
  return b.reshape(b.transpose(b.reshape(x, shuffle.split), shuffle.permutation), shuffle.result, {x});
}

}  // namespace tensorferry
