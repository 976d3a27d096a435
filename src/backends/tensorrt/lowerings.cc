#include "backends/tensorrt/lowerings.h"

#include <algorithm>
#include <utility>

namespace tensorferry::tensorrt {
namespace {

constexpr int64_t kMaxUnrolledTaps = 1024;
constexpr int64_t kMaxDynamicK = 1 << 16;

bool is_sentinel(const Dim& bound) { return bound.is_static() && std::abs(bound.value() / 2) >= Slice::kMaxBound / 4; }

// Excludes gather and scatter indices, whose values determine no shape.
Ints get_shape_operand_indices(const Node& node) {
  Ints indices = node.as<Gather>() || node.as<Scatter>() ? Ints() : iota(std::ssize(node.operands()));
  std::erase_if(indices, [&](int64_t i) { return !is_shape_or_index_operand(node, i); });
  return indices;
}

}  // namespace

bool copies_elements(const Node& node) {
  return node.op.traits().is_data_movement || node.as<Pad>() || node.as<SpaceToDepth>() || node.as<SpaceToBatch>() ||
         (node.as<Resize>() && node.as<Resize>()->kind == Resize::kNearest);
}

RewriteResult lower_cast_to_select(Match<Cast> cast, Builder& b) { return b.select(cast[0], b.scalar(cast->to, 1), 0); }

// im2col: stacks one input slice per kernel tap, and applies one matmul per group.
RewriteResult lower_conv_to_matmul(Match<Conv> conv, Builder& b) {
  const Window& window = conv->window;
  if (window.channels_last) return convert_layout(conv.node(), b);
  const Ints kernel = conv->get_kernel_shape(*conv[1]);
  if (product(kernel) > kMaxUnrolledTaps) return notify_match_failure("the kernel has more than 1024 taps");
  const Shape& shape = conv.result()->shape;
  const Window::Pads pads = window.compute_pads(conv[0]->shape, kernel);
  Values taps{b.pad(conv[0], window.get_spatial_axes(), pads.before, pads.after)};
  for (int64_t i = 0; i < window.get_spatial_rank(); ++i) {
    const Dim span = (shape[i + 2] - 1) * window.strides[i] + 1;
    for (Value* x : std::exchange(taps, {})) {
      for (int64_t first = 0; first < window.get_kernel_extent(kernel, i); first += window.dilations[i]) {
        taps.push_back(b.slice(x, i + 2, first, span + first, window.strides[i]));
      }
    }
  }
  const Dim depth = conv[1]->shape[1] * product(kernel);
  Value* patches = b.reshape(b.stack(taps, 2), {shape[0], conv->groups, depth, product(drop_front(shape, 2))});
  Value* weights = b.reshape(conv[1], {1, conv->groups, floor_div(shape[1], conv->groups), depth});
  return b.add(b.reshape(b.apply(MatMul{}, {weights, patches}), shape),
               b.reshape_to_axis(conv[2], 1, std::ssize(shape)));
}

RewriteResult lower_bias_to_add(Node& node, Builder& b) {
  Value* bias = node.operand(2);
  Value* y = b.apply(node.op, node.get_operands_with(2, b.fill(bias->dtype, bias->shape, 0)));
  return b.add(y, b.reshape_to_axis(bias, get_window(node)->get_channel_axis(), y->rank()));
}

// The ONNX writer clamps constant bounds on static dimensions.
bool has_sentinel_bounds(Match<Slice> slice) {
  const bool is_constant = slice[1]->constant && slice[2]->constant;
  return std::ranges::any_of(iota(std::ssize(slice->axes)), [&](int64_t i) {
    if (is_constant && slice[0]->shape[slice->axes[i]].is_static()) return false;
    return is_sentinel(slice[1]->get_symbolic_elements()[i]) || is_sentinel(slice[2]->get_symbolic_elements()[i]);
  });
}

RewriteResult clamp_slice_bounds(Match<Slice> slice, Builder& b) {
  Values operands = slice.operands();
  for (const int64_t side : {1, 2}) {
    Values bounds;
    for (int64_t i = 0; i < std::ssize(slice->axes); ++i) {
      const Dim bound = slice[side]->get_symbolic_elements()[i];
      const Dim& size = slice[0]->shape[slice->axes[i]];
      bounds.push_back(
          is_sentinel(bound)
              ? b.cast(b.materialize_shape({bound.value() > 0 ? size : -size - 1}, {slice[0]}), slice[side]->dtype)
              : b.slice(b.flatten(slice[side]), 0, i, i + 1));
    }
    operands[side] = b.concat(bounds, 0);
  }
  return b.apply(*slice, operands);
}

RewriteResult lower_nonzero_to_scatter(Match<NonZero> nonzero, Builder& b) {
  const int64_t length = nonzero[0]->shape[0].value();
  Value* ones = b.cast(nonzero[0], DType::i32);
  // The indices of false elements are scattered to an extra element at the end.
  Value* destinations = b.select(nonzero[0], b.apply(CumSum{.exclusive = true}, {ones}), length);
  Value* packed = b.write_rows(b.fill(DType::i32, {length + 1}, 0), destinations, b.iota(length));
  return b.apply(Slice{{0}, {1}}, {packed, b.ints({0}), b.reduce(Reduce::kSum, ones, {0})});
}

ShapeDependencies get_shape_dependencies(const Node& node) {
  ShapeDependencies dependencies;
  std::unordered_set<const Value*> visited;
  for (Values pending = select_elements(node.operands(), get_shape_operand_indices(node)); !pending.empty();) {
    const Value* value = pending.back();
    pending.pop_back();
    if (value->is_literal() || value->get_defining_op<ShapeOf>() || !visited.insert(value).second) continue;
    dependencies.floats |= is_float(value->dtype);
    dependencies.data |= !value->is_static() || value->size().value() > ValueInfo::kMaxSymbolicElements;
    if (!value->producer) {
      (value->region->owner ? dependencies.loop_state : dependencies.data) = true;
    } else if (value->get_defining_op<TopK>() || value->get_defining_op<ArgReduce>()) {
      dependencies.floats |= is_float(value->producer->operand(0)->dtype);
    } else {
      pending.append_range(value->producer->get_dependencies());
    }
  }
  return dependencies;
}

RewriteResult isolate_shape_operands(Node& node, Builder& b) {
  Values operands = node.operands();
  for (const int64_t i : get_shape_operand_indices(node)) {
    const Shape symbols = operands[i]->get_symbolic_elements();
    if (!depends_on_data(symbols)) continue;
    Values parts;
    for (int64_t k = 0; k < std::ssize(symbols); ++k) {
      Value* element = b.slice(b.flatten(operands[i]), 0, k, k + 1);
      parts.push_back(symbols[k].depends_on_data() ? b.apply(TopK{0}, {element, b.materialize_dim(1)})
                                                   : b.cast(b.materialize_shape({symbols[k]}), element->dtype));
    }
    operands[i] = b.reshape(b.concat(parts, 0), operands[i]->shape);
  }
  return operands == node.operands() ? no_match() : b.apply_all(node.op, operands);
}

RewriteResult add_batch_axis(Node& node, Builder& b) {
  Values results = b.apply_all(node.op.with_axes({1}), node.get_operands_with(0, b.unsqueeze(node.operand(0), {0})));
  for (Value*& result : results) result = b.squeeze(result, {0});
  return results;
}

RewriteResult lower_arg_reduce_to_top_k(Match<ArgReduce> arg, Builder& b) {
  Value* keys = arg->kind == ArgReduce::kMax ? arg[0] : b.negate(arg[0]);
  return b.cast(b.apply_all(TopK{arg->axis}, {keys, b.materialize_dim(1)})[1], arg->index);
}

RewriteResult cast_top_k_to_float(Match<TopK> top, Builder& b) {
  Value* indices = b.apply_all(*top, {b.cast(top[0], DType::f32), top[1]})[1];
  return Values{b.take_along_axis(top[0], indices, top->axis), indices};
}

RewriteResult lower_top_k_to_constant_k(Match<TopK> top, Builder& b) {
  const Dim k = top.result()->shape[top->axis];
  const int64_t max_k = compute_range(k).high;
  if (k.depends_on_data() || max_k > kMaxDynamicK)
    return notify_match_failure("k has no static upper bound of at most 65536");
  const int64_t pad_count = is_provably_at_least(top[0]->shape[top->axis], max_k) ? 0 : max_k;
  Values results = b.apply_all(
      *top, {b.pad(top[0], {top->axis}, {0}, {pad_count}, get_lowest_value(top[0]->dtype)), b.materialize_dim(max_k)});
  for (Value*& result : results) result = b.slice(result, top->axis, 0, k);
  return results;
}

RewriteResult lower_to_counted_loop(Match<While> loop, Builder& b) {
  if (loop[0]->get_splat_value() == While::kNoLimit) return notify_match_failure("the loop has no maximum trip count");
  Value* true_value = b.scalar(DType::boolean, 1);
  const Values final_state =
      b.loop(loop[0], true_value, drop_front(loop.operands(), 1), [&](Builder& inner, const Values& state) {
        const Values carried = drop_front(state, 2);
        const auto build_iteration = [&](Builder& branch, const Values&) {
          return branch.clone_region(*loop.node().regions[0], concat_vectors({state[0]}, carried));
        };
        return concat_vectors({true_value}, inner.branch(state[1], build_iteration, [&](Builder&, const Values&) {
          return drop_front(state, 1);
        }));
      });
  return drop_front(final_state, 1);
}

RewriteResult add_iteration_counter(Match<While> loop, Builder& b) {
  const Values initial_state = concat_vectors({b.scalar(DType::i32, 0)}, drop_front(loop.operands(), 2));
  const Values final_state = b.loop(loop[0], loop[1], initial_state, [&](Builder& inner, const Values& state) {
    Values next = inner.clone_region(*loop.node().regions[0], drop_front(state, 1));
    next.insert(next.begin() + 1, inner.add(state[1], 1));
    return next;
  });
  return drop_front(final_state, 1);
}

// Elementwise updates are ignored: they give a data-dependent dimension a new symbol even if it does not change.
bool changes_carried_shape(Match<While> loop) {
  const Region& body = *loop.node().regions[0];
  return std::ranges::any_of(iota(std::ssize(loop.node().results)), [&](int64_t i) {
    if (loop[i + 2]->shape == loop.result(i)->shape) return false;
    const Value* next = body.results()[i + 1];
    const bool updates = next->producer && next->producer->op.axis_trait() == AxisTrait::kElementwise &&
                         std::ranges::contains(next->producer->operands(), body.parameters[i + 1]);
    return !updates || !depends_on_data(loop[i + 2]->shape);
  });
}

bool is_body_supported_by_v7(Match<While> loop) {
  return std::ranges::all_of(loop.node().regions[0]->collect_nodes_recursively(), [](const Node* node) {
    return node->op.axis_trait() == AxisTrait::kElementwise ||
           (node->op.traits().is_data_movement && !node->as<Gather>()) || node->as<MatMul>() || node->as<Dense>() ||
           node->as<Softmax>() || node->as<Yield>();
  });
}

}  // namespace tensorferry::tensorrt
