// Models that loop over their classes in Python repeat a few ops for each, and concatenate the results.
#include <algorithm>
#include <map>
#include <ranges>

#include "ops/ops.h"
#include "transforms/passes.h"

namespace tensorferry {
namespace {

constexpr int64_t kMinOperandCount = 8;
constexpr int kMaxDepth = 32;

bool are_identical(const Values& values) { return std::ranges::count(values, values[0]) == std::ssize(values); }

Values collect_operands(const Values& results, int64_t index) {
  return {std::from_range,
          results | std::views::transform([&](const Value* x) { return x->producer->operand(index); })};
}

// Computes several values as one tensor, stacked along a new axis 0. Each method returns null on failure.
class Stacker {
 public:
  explicit Stacker(Builder& b) : b_(b) {}

  Value* stack_with_broadcast(const Values& parts) {
    Value* x = stack(parts);
    return x ? b_.broadcast(x, concat_vectors({std::ssize(parts)}, parts[0]->shape)) : nullptr;
  }

 private:
  // Dimension 0 is 1 if all parts are the same value.
  Value* stack(const Values& parts) {
    const auto [cached, is_new] = cache_.try_emplace(parts);
    if (!is_new || depth_ == kMaxDepth) return cached->second;
    ++depth_;
    cached->second = stack_uncached(parts);
    --depth_;
    return cached->second;
  }

  Value* stack_uncached(const Values& parts) {
    const auto all_parts = [&](auto predicate) { return std::ranges::all_of(parts, predicate); };
    if (!all_parts([&](const Value* x) { return x->is_static() && x->has_same_type(*parts[0]); })) return nullptr;
    if (are_identical(parts)) return b_.unsqueeze(parts[0], {0});
    if (all_parts([](const Value* x) { return static_cast<bool>(x->constant); })) return b_.stack(parts, 0);
    const Node* first = parts[0]->producer;
    if (!first || !all_parts([&](const Value* x) { return x->producer && x->producer->op == first->op; }))
      return nullptr;
    if (first->op.axis_trait() == AxisTrait::kElementwise) return stack_elementwise(parts, *first);
    if (first->as<Slice>()) return stack_adjacent_slices(parts, *first->as<Slice>());
    if (first->as<Gather>())
      return first->as<Gather>()->axis == 0 ? stack_gathers(parts, *first->as<Gather>()) : nullptr;
    Value* x = first->as<Reshape>() ? stack_with_broadcast(collect_operands(parts, 0)) : nullptr;
    return x ? b_.reshape(x, concat_vectors({std::ssize(parts)}, parts[0]->shape)) : nullptr;
  }

  Value* stack_elementwise(const Values& parts, const Node& first) {
    Values operands = first.operands();
    for (int64_t i = 0; i < std::ssize(operands); ++i) {
      const Values column = collect_operands(parts, i);
      if (are_identical(column)) continue;
      Value* x = stack(column);
      if (!x) return nullptr;
      operands[i] = b_.unsqueeze(x, iota(1, 2 + parts[0]->rank() - x->rank()));
    }
    return b_.expand_rank(b_.apply(first.op, operands), parts[0]->rank() + 1);
  }

  Value* stack_adjacent_slices(const Values& parts, const Slice& op) {
    const Values sources = collect_operands(parts, 0);
    if (op.steps != Ints{1} || !are_identical(sources) || !sources[0]->is_static()) return nullptr;
    const int64_t axis = op.axes[0];
    const Dim& length = parts[0]->shape[axis];
    const auto get_begin = [&](int64_t i) {
      const Node& node = *parts[i]->producer;
      return Slice::compute_extent(sources[0]->shape[axis], node.operand(1)->get_symbolic_elements()[0],
                                   node.operand(2)->get_symbolic_elements()[0], 1)
          .first;
    };
    for (int64_t i = 0; i < std::ssize(parts); ++i) {
      if (!get_begin(i).is_static() || get_begin(i) != get_begin(0) + length * i) return nullptr;
    }
    Shape split = parts[0]->shape;
    split.insert(split.begin() + axis, std::ssize(parts));
    Value* merged = b_.slice(sources[0], axis, get_begin(0), get_begin(0) + length * std::ssize(parts));
    return b_.transpose(b_.reshape(merged, split), make_move_axis_permutation(std::ssize(split), axis, 0));
  }

  Value* stack_gathers(const Values& parts, const Gather& op) {
    const Values tables = collect_operands(parts, 0);
    Value* indices = stack_with_broadcast(collect_operands(parts, 1));
    if (indices && are_identical(tables)) return b_.apply(op, {tables[0], indices});
    Value* all = indices ? stack_with_broadcast(tables) : nullptr;
    if (!all) return nullptr;
    return b_.gather_nd(
        all,
        b_.unsqueeze(
            op.wraps_negative_indices ? b_.wrap_negative_indices(indices, b_.materialize_axis_dim(all, 1)) : indices,
            {-1}),
        1);
  }

  Builder& b_;
  std::map<Values, Value*> cache_;
  int depth_ = 0;
};

RewriteResult batch_concat_operands(Match<Concat> concat, Builder& b) {
  const bool is_wide = std::ssize(concat.operands()) >= kMinOperandCount && !are_identical(concat.operands());
  Value* all = is_wide ? Stacker(b).stack_with_broadcast(concat.operands()) : nullptr;
  if (!all) return no_match();
  return b.reshape(b.transpose(all, make_move_axis_permutation(all->rank(), 0, concat->axis)), concat.result()->shape);
}

}  // namespace

Pass make_horizontal_fusion_pass() {
  return make_pattern_pass("fuse_horizontally",
                           concat_vectors({PATTERN(batch_concat_operands)}, get_reshape_patterns()));
}

}  // namespace tensorferry
