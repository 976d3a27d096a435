// The builder's slicing, concatenation and indexing ops.
#include "ops/indexing.h"
#include "ops/shape.h"
#include "ops/slicing.h"
#include "rewrite/builder.h"
#include "rewrite/dim_materializer.h"
#include "support/error.h"

namespace tensorferry {

Value* Builder::concat(const Values& parts, int64_t axis) {
  require(!parts.empty(), kInvalidOperand, "a concatenation has no inputs");
  return parts.size() == 1 ? parts[0] : apply(Concat{normalize_axis(axis, parts[0]->rank())}, parts);
}

Value* Builder::stack(Values parts, int64_t axis) {
  for (Value*& part : parts) part = unsqueeze(part, {axis});
  return concat(parts, axis);
}

Value* Builder::slice(Value* x, int64_t axis, const Dim& begin, const Dim& end, int64_t step) {
  axis = normalize_axis(axis, x->rank());
  const bool to_the_end = step > 0 && (end == x->shape[axis] || end == Slice::kMaxBound);
  if (begin == 0 && to_the_end && step == 1) return x;
  return apply(Slice{{axis}, {step}}, {x, materialize_shape({begin}, {x}),
                                       materialize_shape({to_the_end ? Dim(Slice::kMaxBound) : end}, {x})});
}

Value* Builder::reverse(Value* x, int64_t axis) { return slice(x, axis, -1, -Slice::kMaxBound, -1); }

Value* Builder::select_index(Value* x, int64_t axis, int64_t index) {
  return squeeze(slice(x, axis, index, index == -1 ? Slice::kMaxBound : index + 1), {axis});
}

Values Builder::split(Value* x, int64_t axis, const Shape& lengths, Value* lengths_tensor) {
  DimMaterializer known(concat_vectors(graph_->inputs(), {x}));
  if (lengths_tensor) known.record_elements(lengths_tensor, lengths_tensor);
  const Slice op{{normalize_axis(axis, x->rank())}, {1}};
  Values parts;
  Dim begin;
  for (const Dim& length : lengths) {
    parts.push_back(depends_on_data(lengths)
                        ? apply(op, {x, known.materialize({begin}, *this), known.materialize({begin + length}, *this)})
                        : slice(x, axis, begin, begin + length));
    begin = begin + length;
  }
  if (is_provably_unequal(begin, x->dim(axis)))
    fail(kInvalidOperand, "{} cannot be split into {}", format_type(*x), to_string(lengths));
  return parts;
}

Value* Builder::pad(Value* x, const Ints& axes, const Shape& before, const Shape& after, Operand value) {
  if (before == Shape(axes.size()) && after == before) return x;
  return apply(Pad{normalize_axes(axes, x->rank())},
               {x, materialize_shape(before, {x}), materialize_shape(after, {x}), materialize_operand(value, x)});
}

Value* Builder::gather(Value* x, Value* indices, int64_t axis) {
  return apply(Gather{normalize_axis(axis, x->rank())}, {x, indices});
}

Value* Builder::compute_linear_indices(Value* indices, const Shape& dims, const Values& like) {
  Value* flat = select_index(indices, -1, 0);
  for (int64_t axis = 1; axis < std::ssize(dims); ++axis) {
    flat = add(mul(flat, cast(materialize_dim(dims[axis], like), flat->dtype)), select_index(indices, -1, axis));
  }
  return flat;
}

Value* Builder::gather_nd(Value* x, Value* indices, int64_t batch_axes) {
  const int64_t end = batch_axes + indices->dim(-1).value();
  if (batch_axes < 0 || end <= batch_axes || end > x->rank() || batch_axes >= indices->rank()) {
    fail(kInvalidOperand, "indices {} are not coordinates in {}", format_type(*indices), format_type(*x));
  }
  const Shape addressed = slice_vector(x->shape, batch_axes, end);
  Value* flat = compute_linear_indices(indices, addressed, {x});
  if (batch_axes > 0) {
    const Shape batch = slice_vector(x->shape, 0, batch_axes);
    Value* offsets = mul(iota(product(batch), {x}), materialize_dim(product(addressed), {x}));
    flat =
        add(flat, cast(reshape(offsets, concat_vectors(batch, Shape(flat->rank() - batch_axes, 1)), {x}), flat->dtype));
  }
  return gather(reshape(x, concat_vectors({product(slice_vector(x->shape, 0, end))}, drop_front(x->shape, end))), flat);
}

Value* Builder::compute_linear_indices_along_axis(Value* x, Value* indices, int64_t axis) {
  axis = normalize_axis(axis, x->rank());
  require(indices->rank() == x->rank(), kInvalidOperand, "the indices have rank {}; expected {}, the rank of the data",
          indices->rank(), x->rank());
  const auto stride = [&](int64_t k) { return materialize_dim(product(drop_front(x->shape, k + 1)), {x}); };
  Value* offsets = scalar(DType::i32, 0);
  for (const int64_t other : get_complement_axes({axis}, x->rank())) {
    offsets =
        add(offsets, reshape_to_axis(mul(iota(indices->shape[other], {indices}), stride(other)), other, x->rank()));
  }
  return add(mul(cast(indices, DType::i32), stride(axis)), offsets);
}

Value* Builder::wrap_negative_indices(Value* indices, Value* length) {
  return select(less(indices, 0), add(indices, cast(length, indices->dtype)), indices);
}

Values Builder::nonzero(Value* x) {
  Value* flat = apply(NonZero{}, {flatten(x->dtype == DType::boolean ? x : negate(equal(x, 0)))});
  Values coordinates(x->rank(), flat);
  for (int64_t axis = x->rank() - 1; axis > 0; --axis) {
    coordinates[axis - 1] = div(coordinates[axis], materialize_axis_dim(x, axis));
    coordinates[axis] = sub(coordinates[axis], mul(coordinates[axis - 1], materialize_axis_dim(x, axis)));
  }
  return coordinates;
}

Value* Builder::make_zero_list(Value* list, const Value* rows) {
  const Shape row = drop_front(rows->shape, 1);
  if (depends_on_data(row))
    fail(kUnsupportedFeature, "the elements of a tensor list have the data-dependent shape {}", to_string(row));
  Value* count =
      list->get_defining_op<EmptyList>() ? cast(flatten(list->producer->operand(0)), DType::i32) : shape_of(list);
  return apply(Broadcast{}, {scalar(rows->dtype, 0), concat({count, materialize_shape(row)}, 0)});
}

Value* Builder::write_rows(Value* list, Value* indices, Value* rows) {
  return apply(Scatter{}, {list->dtype == DType::none ? make_zero_list(list, rows) : list, indices, rows});
}

}  // namespace tensorferry
