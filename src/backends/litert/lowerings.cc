#include "backends/litert/lowerings.h"

#include <algorithm>

namespace tensorferry::litert {
namespace {

// Whether a rounding error in an operand can make the result jump.
bool is_discontinuous(const Node& node) {
  if (const auto* unary = node.as<Unary>())
    return is_one_of(unary->kind, Unary::kSign, Unary::kFloor, Unary::kCeil, Unary::kRound);
  const auto* binary = node.as<Binary>();
  return binary && (binary->is_comparison() || is_one_of(binary->kind, Binary::kFloorDiv, Binary::kFloorMod));
}

RewriteResult lower_broadcast_to_tile(Match<Broadcast> op, Builder& b) {
  Ints is_expanded;
  for (const Dim& dim : op[0]->shape) is_expanded.push_back(dim == 1 ? 1 : 0);
  Value* mask = b.ints(is_expanded, op[1]->dtype);
  return b.apply(Tile{iota(op[0]->rank())}, {op[0], b.add(b.mul(op[1], mask), b.sub(1, mask))});
}

}  // namespace

RewriteResult compute_in_float32(Node& node, Builder& b, const std::shared_ptr<ValueSet>& result_casts) {
  Values operands = node.operands();
  for (Value*& x : operands) {
    if (x->dtype != get_data_dtype(node)) continue;
    const bool skips_cast = result_casts->contains(x) && (x->dtype == DType::f64 || !is_discontinuous(node));
    x = skips_cast ? x->producer->operand(0) : b.cast(x, DType::f32);
  }
  Values results = b.apply_all(node.op, operands);
  for (size_t i = 0; i < results.size(); ++i) {
    if (results[i]->dtype == node.results[i]->dtype) continue;
    results[i] = b.cast(results[i], node.results[i]->dtype);
    if (results[i]->producer) result_casts->insert(results[i]);
  }
  return results;
}

RewriteResult cast_through_int32(Match<Cast> cast, Builder& b) { return b.cast(b.cast(cast[0], DType::i32), cast->to); }

RewriteResult lower_conv3d_to_conv2d(Match<Conv> conv, Builder& b) {
  const Window& window = conv->window;
  if (window.is_padded()) return lower_padding_to_pad(conv.node(), b);
  const Conv flat{
      {true, drop_front(window.strides, 1), drop_front(window.dilations, 1), Window::kExplicit, {0, 0}, {0, 0}},
      conv->groups};
  const Shape& shape = conv.result()->shape;
  Value* sum = nullptr;
  for (int64_t plane = 0; plane < conv[1]->dim(1).value(); ++plane) {
    const int64_t first = plane * window.dilations[0];
    Value* x = b.slice(conv[0], 1, first, (shape[1] - 1) * window.strides[0] + first + 1, window.strides[0]);
    x = b.reshape(x, concat_vectors({x->shape[0] * x->shape[1]}, drop_front(x->shape, 2)));
    Value* term =
        b.apply(flat, {x, b.select_index(conv[1], 1, plane), sum ? b.fill(x->dtype, conv[2]->shape, 0) : conv[2]});
    sum = sum ? b.add(sum, term) : term;
  }
  return b.reshape(sum, shape, {conv[0]});
}

RewriteResult pad_empty_batch(Node& node, Builder& b) {
  return b.slice(b.apply(node.op, node.get_operands_with(0, b.pad(node.operand(0), {0}, {0}, {1}))), 0, 0, -1);
}

bool is_tiling(Match<Broadcast> op) {
  const Shape& shape = op.result()->shape;
  return op[0]->rank() == std::ssize(shape) && op[1]->get_symbolic_elements() == shape &&
         std::ranges::all_of(iota(op[0]->rank()),
                             [&](int64_t axis) { return op[0]->dim(axis) == 1 || op[0]->dim(axis) == shape[axis]; });
}

RewriteResult lower_broadcast_to_fill(Match<Broadcast> op, Builder& b) {
  // MUL broadcasts only up to rank 4.
  if (op[0]->rank() > 4) return lower_broadcast_to_tile(op, b);
  const DType wide = can_cast_losslessly(DType::i32, op[0]->dtype) ? DType::i32 : op[0]->dtype;
  Value* x = b.cast(op[0], wide);
  Value* filled = b.apply(Broadcast{}, {x->rank() == 0 ? x : b.scalar(wide, 1), op[1]});
  return b.cast(x->rank() == 0 ? filled : b.mul(x, filled), op[0]->dtype);
}

bool is_large_scatter(Match<Scatter> scatter) {
  constexpr int64_t kMaxComparisons = 1 << 20;
  const Dim pairs = scatter[0]->shape[0] * scatter[scatter->kind == Scatter::kReplace ? 1 : 2]->size();
  return !pairs.is_static() || pairs.value() > kMaxComparisons;
}

RewriteResult lower_scatter(Match<Scatter> scatter, Builder& b) {
  if (scatter->kind != Scatter::kReplace || !is_large_scatter(scatter)) return lower_scatter_to_select(scatter, b);
  Value* x = scatter[0];
  Value* update_indices = b.add(b.iota(scatter[1]->size(), {scatter[1]}), b.materialize_axis_dim(x, 0));
  Value* sources = b.apply(Scatter{Scatter::kMax}, {b.iota(x->shape[0], {x}), scatter[1], update_indices});
  return b.gather(b.concat({x, scatter[2]}, 0), sources);
}

}  // namespace tensorferry::litert
