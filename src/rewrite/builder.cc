// The builder's core, its elementwise ops and its shape ops.
#include "rewrite/builder.h"

#include <algorithm>

#include "eval/fold.h"
#include "ops/shape.h"
#include "rewrite/dim_materializer.h"
#include "support/error.h"

namespace tensorferry {

Builder Builder::make_region_builder(Region& region) const {
  Builder inner(*graph_, region.terminator());
  inner.source = source;
  return inner;
}

Values Builder::apply_all(const Op& op, Values operands, std::vector<Region*> regions) {
  if (op.axis_trait() == AxisTrait::kElementwise) {
    int64_t rank = 0;
    for (const Value* operand : operands) rank = std::max(rank, operand->rank());
    for (Value*& operand : operands) operand = operand->rank() == 0 ? operand : expand_rank(operand, rank);
  }
  const uint64_t id = graph_->allocate_id();
  ValueInfos infos = infer_results(op, operands, id, regions);
  Values literals;
  for (const ValueInfo& info : infos) literals.push_back(fold_to_literal(info));
  if (!infos.empty() && std::ranges::count(literals, nullptr) == 0) return literals;

  Node* node = graph_->insert(before_, id, op, operands, std::move(regions), std::move(infos));
  node->source = source;
  if (created) created->push_back(node);
  return node->results;
}

Value* Builder::fold_to_literal(const ValueInfo& info) {
  const bool symbolic = graph_->dims_are_literals && !info.elements.empty() && !depends_on_data(info.elements);
  return info.constant || symbolic ? graph_->get_literal(info) : nullptr;
}

Value* Builder::materialize_shape(const Shape& dims, const Values& like) {
  if (is_static(dims)) {
    const Ints numbers = to_ints(dims);
    const bool wide =
        std::ranges::any_of(numbers, [](int64_t number) { return number != static_cast<int32_t>(number); });
    return ints(numbers, wide ? DType::i64 : DType::i32);
  }
  if (Value* literal = fold_to_literal({DType::i32, {std::ssize(dims)}, {}, dims})) return literal;
  DimMaterializer known(graph_->inputs());
  for (Value* value : like) known.record_shape(value);
  return known.materialize(dims, *this);
}

Value* Builder::materialize_operand(Operand operand, Operand other) {
  return operand.value ? operand.value : scalar(other.value ? other.value->dtype : DType::f32, operand.number);
}

Value* Builder::binary(Binary::Kind kind, Operand a, Operand b) {
  return apply(Binary{kind}, {materialize_operand(a, b), materialize_operand(b, a)});
}

Value* Builder::select(Value* condition, Operand if_true, Operand if_false) {
  return apply(Select{}, {condition, materialize_operand(if_true, if_false), materialize_operand(if_false, if_true)});
}

Value* Builder::clamp(Value* x, float low, float high) {
  if (is_float(x->dtype)) return apply(Clamp{low, high}, {x});
  if (low > get_lowest_value(x->dtype)) x = max(x, low);
  return high < get_highest_value(x->dtype) ? min(x, high) : x;
}

Value* Builder::shape_of(Value* x, DType index) { return apply(ShapeOf{index}, {x}); }

Value* Builder::reshape(Value* x, const Shape& shape, const Values& like) {
  if (x->shape == shape) return x;
  // A single dynamic dimension can be -1, which needs no shape computation.
  Shape request = shape;
  const auto is_dynamic = [](const Dim& dim) { return !dim.is_static(); };
  if (std::ranges::count_if(shape, is_dynamic) == 1 && std::ranges::count(shape, Dim(0)) == 0) {
    *std::ranges::find_if(request, is_dynamic) = -1;
  }
  return apply(Reshape{}, {x, materialize_shape(request, concat_vectors(like, {x}))});
}

Value* Builder::squeeze(Value* x, const Ints& axes) {
  const Ints removed = normalize_axes(axes, x->rank());
  for (const int64_t axis : removed) {
    if (is_provably_unequal(x->shape[axis], 1))
      fail(kInvalidOperand, "axis {} of {} cannot be squeezed", axis, format_type(*x));
  }
  return reshape(x, select_elements(x->shape, get_complement_axes(removed, x->rank())));
}

Value* Builder::unsqueeze(Value* x, const Ints& axes) {
  Shape shape = x->shape;
  for (const int64_t axis : sort_values(normalize_axes(axes, x->rank() + std::ssize(axes)))) {
    require(axis <= std::ssize(shape), kInvalidAttribute, "new axis {} is listed twice", axis);
    shape.insert(shape.begin() + axis, 1);
  }
  return reshape(x, shape);
}

Value* Builder::reshape_to_axis(Value* vector, int64_t axis, int64_t rank) {
  Shape shape(rank, 1);
  shape[normalize_axis(axis, rank)] = vector->size();
  return reshape(vector, shape);
}

Value* Builder::transpose(Value* x, const Ints& permutation) {
  return permutation == tensorferry::iota(x->rank()) ? x : apply(Transpose{permutation}, {x});
}

Value* Builder::broadcast(Value* x, const Shape& shape, const Values& like) {
  return x->shape == shape ? x : apply(Broadcast{}, {x, materialize_shape(shape, concat_vectors(like, {x}))});
}

Value* Builder::fill(DType dtype, const Shape& shape, double number, const Values& like) {
  return broadcast(scalar(dtype, number), shape, like);
}

Value* Builder::iota(const Dim& count, const Values& like) { return apply(Iota{}, {materialize_dim(count, like)}); }

Value* Builder::range(Value* start, Value* limit, Value* step) {
  for (Value** bound : {&start, &limit, &step}) *bound = reshape(*bound, {});
  Value* count = is_float(start->dtype) ? unary(Unary::kCeil, div(sub(limit, start), step))
                                        : negate(binary(Binary::kFloorDiv, sub(start, limit), step));
  if (step->get_splat_value() == 1 && !is_float(start->dtype)) count = sub(limit, start);
  return add(mul(cast(apply(Iota{}, {cast(count, DType::i32)}), start->dtype), step), start);
}

Value* Builder::reduce(Reduce::Kind kind, Value* x, const Ints& axes, bool keep_axes) {
  Ints distinct = sort_values(normalize_axes(axes, x->rank()));
  distinct.erase(std::unique(distinct.begin(), distinct.end()), distinct.end());
  if (distinct.empty()) return x;
  Value* reduced = apply(Reduce{kind, distinct}, {x});
  return keep_axes ? reduced : squeeze(reduced, distinct);
}

}  // namespace tensorferry
