// Lowers ops whose rank is above the limit of their LiteRT kernel.
#include "backends/litert/lowerings.h"

namespace tensorferry::litert {
namespace {

RewriteResult flatten_batch(Match<MatMul> op, Builder& b) {
  const Shape& shape = op.result()->shape;
  const Shape batch = slice_vector(shape, 0, std::ssize(shape) - 2);
  Values operands;
  for (Value* x : op.operands()) {
    const Shape matrix{x->dim(-2), x->dim(-1)};
    const bool is_shared = x->size() == product(matrix);
    operands.push_back(is_shared ? b.reshape(x, matrix)
                                 : b.reshape(b.broadcast(x, concat_vectors(batch, matrix), op.operands()),
                                             concat_vectors({product(batch)}, matrix)));
  }
  return b.reshape(b.apply(MatMul{}, operands), shape, op.operands());
}

// If all operands have the same shape, all axes can be merged.
RewriteResult broadcast_operands(Node& node, Builder& b) {
  Values operands = node.operands();
  for (Value*& x : operands) x = x->rank() == 0 ? x : b.broadcast(x, node.result()->shape, node.operands());
  return operands == node.operands() ? no_match() : b.apply(node.op, operands);
}

// An op along a single axis merges to rank 3 or less.
RewriteResult split_by_axis(Node& node, Builder& b) {
  const Ints axes = node.op.axes();
  const auto* slice = node.as<Slice>();
  Values operands = node.operands();
  for (int64_t i = 0; i < std::ssize(axes); ++i) {
    for (const int64_t side : node.as<Reduce>() ? Ints() : Ints{1, 2})
      operands[side] = b.slice(b.flatten(node.operand(side)), 0, i, i + 1);
    operands[0] = b.apply(slice ? Op(Slice{{axes[i]}, {slice->steps[i]}}) : node.op.with_axes({axes[i]}), operands);
  }
  return operands[0];
}

}  // namespace

RewriteResult lower_rank(Node& node, Builder& b) {
  if (const Match<MatMul> product(&node); product) return flatten_batch(product, b);
  if (node.op.axis_trait() == AxisTrait::kOpaque && !node.as<Transpose>()) return no_match();
  RewriteResult merged = merge_axes(node, b);
  if (!merged.values.empty() || depends_on_data(node.result()->shape)) return merged;
  if (node.op.axis_trait() == AxisTrait::kElementwise) return broadcast_operands(node, b);
  return (node.as<Slice>() || node.as<Pad>() || node.as<Reduce>()) && node.op.axes().size() > 1 ? split_by_axis(node, b)
                                                                                                : merged;
}

}  // namespace tensorferry::litert
