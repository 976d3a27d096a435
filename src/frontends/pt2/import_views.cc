// View ops, whose results alias the storage of their first argument.
#include <algorithm>

#include "decompositions/numpy.h"
#include "frontends/pt2/node.h"
#include "frontends/pt2/program.h"
#include "frontends/pt2/weights.h"
#include "ir/preconditions.h"
#include "support/error.h"

namespace tensorferry::pt2 {
namespace {

using ViewAccessors = std::vector<ViewAccessor>;
using ViewReader = std::function<Value*(Builder&, Value*)>;

// For a view that preserves all elements and their row-major order.
ViewAccessors make_reshape_view(ViewReader read_view) {
  return {{std::move(read_view),
           [](Builder& b, Value* base, Value* view) { return b.reshape(view, base->shape, {base}); }}};
}

ViewAccessors make_view_with_shape(const Shape& shape, const Values& like = {}) {
  return make_reshape_view([=](Builder& b, Value* x) { return b.reshape(x, shape, like); });
}

ViewAccessors make_transpose_view(const Ints& permutation) {
  return {{[=](Builder& b, Value* x) { return b.transpose(x, permutation); },
           [=](Builder& b, Value*, Value* view) { return b.transpose(view, invert_permutation(permutation)); }}};
}

// The general case: a write is a scatter, whose indices are the same view of the base's flat indices.
ViewAccessor make_gather_view(const ViewReader& read_view) {
  return {read_view, [=](Builder& b, Value* base, Value* view) {
            Value* indices = read_view(b, b.reshape(b.iota(base->size(), {base}), base->shape, {base}));
            return b.reshape(b.apply(Scatter{}, {b.flatten(base), b.flatten(indices), b.flatten(view)}), base->shape,
                             {base});
          }};
}

// `begin` and `end` are vectors of one element.
ViewAccessor make_slice_view(int64_t axis, Value* begin, Value* end, int64_t step = 1) {
  const ViewReader read_view = [=](Builder& b, Value* x) {
    const bool is_full_range = step == 1 && begin->get_splat_value() == 0 && end->get_splat_value() == Slice::kMaxBound;
    return is_full_range ? x : b.apply(Slice{{axis}, {step}}, {x, begin, end});
  };
  const auto write_view = [=](Builder& b, Value* base, Value* view) {
    if (view->shape == base->shape) return view;
    if (step != 1) {
      const Ints permutation = make_move_axis_permutation(base->rank(), axis, 0);
      Value* rows = b.apply(Slice{{0}, {step}}, {b.iota(base->dim(axis), {base}), begin, end});
      return b.transpose(b.apply(Scatter{}, {b.transpose(base, permutation), rows, b.transpose(view, permutation)}),
                         invert_permutation(permutation));
    }
    Value* before = b.apply(Slice{{axis}, {1}}, {base, b.ints({0}), begin});
    Value* tail_begin =
        b.add(b.materialize_shape({before->dim(axis)}, {before}), b.materialize_shape({view->dim(axis)}, {view}));
    Values slices{before, view, b.apply(Slice{{axis}, {1}}, {base, tail_begin, b.ints({Slice::kMaxBound})})};
    std::erase_if(slices, [&](const Value* part) { return part->dim(axis) == 0; });
    return b.reshape(b.concat(slices, axis), base->shape, {base});
  };
  return {read_view, write_view};
}

// Selects one index along `axis` and removes that axis.
ViewAccessor make_select_view(int64_t axis, Value* index, Builder& b) {
  const ViewAccessor slice =
      make_slice_view(axis, index, b.select(b.equal(index, -1), Slice::kMaxBound, b.add(index, 1)));
  return {[=](Builder& b, Value* x) {
            if (index->constant) return b.squeeze(slice.read(b, x), {axis});
            return b.apply(Gather{axis, true}, {x, b.reshape(index, {})});
          },
          [=](Builder& b, Value* base, Value* view) { return slice.write(b, base, b.unsqueeze(view, {axis})); }};
}

// Splits at `ends`. The last slice extends to the end of the axis.
ViewAccessors make_split_views(N n, const Values& ends, Builder& b) {
  ViewAccessors slices;
  Value* begin = b.ints({0});
  for (Value* end : concat_vectors(ends, {b.ints({Slice::kMaxBound})}))
    slices.push_back(make_slice_view(n.get_axis_attribute("dim"), std::exchange(begin, end), end));
  return slices;
}

// The number of results is static in the export, even if their length is dynamic.
ViewAccessors make_equal_split_views(N n, Value* length, Builder& b) {
  Values ends;
  for (int64_t i = 1; i < n.get_result_count(); ++i) ends.push_back(b.mul(length, i));
  return make_split_views(n, ends, b);
}

Values split_into_elements(Value* vector, Builder& b) { return b.split(vector, 0, Shape(vector->size().value(), 1)); }

ViewAccessors import_split(N n, Builder& b) {
  if (n.get_optional_input_list(1).size() == 1) return make_equal_split_views(n, n.get_index_vector(1, b), b);
  Values ends = split_into_elements(n.get_index_vector(1, b), b);
  require(!ends.empty(), kInvalidAttribute, "'split_sizes' is empty");
  ends.pop_back();
  for (size_t i = 1; i < ends.size(); ++i) ends[i] = b.add(ends[i - 1], ends[i]);
  return make_split_views(n, ends, b);
}

ViewAccessors import_chunk(N n, Builder& b) {
  require(n.get_int_attribute(1) > 0, kInvalidAttribute, "'chunks' is {}; expected at least 1", n.get_int_attribute(1));
  return make_equal_split_views(
      n, b.materialize_shape({ceil_div(n[0]->dim(n.get_axis_attribute("dim")), n.get_int_attribute(1))}, {n[0]}), b);
}

// If the dimension is not divisible by `sections`, the first sections have one more element.
ViewAccessors import_tensor_split(N n, Builder& b) {
  if (n.has_argument("indices")) return make_split_views(n, split_into_elements(n.get_index_vector(1, b), b), b);
  const int64_t count = n.get_int_attribute("sections");
  require(count == n.get_result_count(), kUnsupportedFeature, "tensor_split with a tensor of indices is not supported");
  const Dim& length = n[0]->dim(n.get_axis_attribute("dim"));
  const Dim section_size = floor_div(length, count);
  Values ends;
  for (int64_t i = 1; i < count; ++i)
    ends.push_back(b.materialize_shape({section_size * i + min(length - section_size * count, i)}, {n[0]}));
  return make_split_views(n, ends, b);
}

ViewAccessors import_unbind(N n, Builder& b) {
  ViewAccessors slices;
  for (int64_t i = 0; i < n.get_result_count(); ++i)
    slices.push_back(make_select_view(n.get_axis_attribute("dim"), b.ints({i}), b));
  return slices;
}

ViewAccessors import_slice(N n, Builder& b) {
  return {make_slice_view(n.get_axis_attribute("dim"),
                          n.has_argument("start") ? n.get_index_vector("start", b) : b.ints({0}),
                          n.has_argument("end") ? n.get_index_vector("end", b) : b.ints({Slice::kMaxBound}),
                          n.get_int_attribute("step", 1))};
}

ViewAccessors import_narrow(N n, Builder& b) {
  Value* begin = b.wrap_negative_indices(n.get_index_vector("start", b),
                                         b.materialize_axis_dim(n[0], n.get_axis_attribute("dim")));
  return {make_slice_view(n.get_axis_attribute("dim"), begin, b.add(begin, n.get_index_vector("length", b)))};
}

ViewAccessors import_reshape(N n, Builder& b) {
  require(!n.has_argument("dtype") || n.get_result_dtype() == n[0]->dtype, kUnsupportedFeature,
          "view(dtype) from {} to {} is not supported", get_dtype_name(n[0]->dtype),
          get_dtype_name(n.get_result_dtype()));
  if (n.has_argument("dtype")) return make_view_with_shape(n[0]->shape);
  Value* shape = n.context.replace_batch_size(n.get_index_vector(1, b), n[0], b);
  return make_reshape_view([=](Builder& b, Value* x) { return b.apply(Reshape{}, {x, shape}); });
}

ViewAccessors import_flatten(N n, Builder& /*b*/) {
  const Shape shape = n[0]->rank() == 0 ? Shape{1} : n[0]->shape;
  const int64_t first = normalize_axis(n.get_int_attribute("start_dim"), std::ssize(shape));
  const int64_t end = normalize_axis(n.get_int_attribute("end_dim", -1), std::ssize(shape)) + 1;
  return make_view_with_shape(
      concat_vectors(concat_vectors(slice_vector(shape, 0, first), {product(slice_vector(shape, first, end))}),
                     drop_front(shape, end)));
}

ViewAccessors import_unflatten(N n, Builder& b) {
  const int64_t axis = n.get_axis_attribute("dim");
  Value* input_shape = b.shape_of(n[0]);
  Value* shape = b.concat({b.slice(input_shape, 0, 0, axis), n.get_index_vector("sizes", b),
                           b.slice(input_shape, 0, axis + 1, Slice::kMaxBound)},
                          0);
  return make_reshape_view([=](Builder& b, Value* x) { return b.apply(Reshape{}, {x, shape}); });
}

// The export fixes the rank of the result, so it is valid only while the dimensions that were kept are not 1.
ViewAccessors import_squeeze(N n, Builder& b) {
  const std::vector<Variable::Size>& sizes = n.get_variable(0).sizes;
  if (sizes.empty()) return make_view_with_shape(n[0]->shape);
  Ints removed;
  for (const int64_t axis : normalize_axes(n.get_ints_attribute("dim", iota(std::ssize(sizes))), std::ssize(sizes))) {
    const bool is_removed = sizes[axis].hint == 1 && sizes[axis].expression.empty();
    if (is_removed) removed.push_back(axis);
    const Dim& dim = n[0]->dim(axis);
    if (is_removed ? dim.is_static() : n.is_result_rank_independent()) continue;
    add_precondition(
        b.graph(), is_removed ? compare_equal(dim, 1) : compare_not_equal(dim, 1),
        fmt::format("{} was exported for an operand whose axis {} is {}1", b.source, axis, is_removed ? "" : "not "));
  }
  return make_reshape_view([=](Builder& b, Value* x) { return b.squeeze(x, removed); });
}

ViewAccessors import_unsqueeze(N n, Builder& /*b*/) {
  return make_reshape_view(
      [axis = n.get_int_attribute("dim")](Builder& b, Value* x) { return b.unsqueeze(x, {axis}); });
}

ViewAccessors import_transpose(N n, Builder& /*b*/) {
  return make_transpose_view(make_swap_permutation(n[0]->rank(), n.get_int_attribute(1), n.get_int_attribute(2)));
}

ViewAccessors import_reverse_axes(N n, Builder& /*b*/) {
  return make_transpose_view(make_reverse_permutation(n[0]->rank()));
}

ViewAccessors import_movedim(N n, Builder& /*b*/) {
  return make_transpose_view(make_moveaxis_permutation(n[0]->rank(), n.get_ints_attribute(1), n.get_ints_attribute(2)));
}

// A dimension of -1 is preserved, which is equivalent to broadcasting with 1.
ViewAccessors import_expand(N n, Builder& b) {
  Value* shape = n.get_index_vector(1, b);
  shape = b.select(b.equal(shape, -1), 1, shape);
  return {make_gather_view([=](Builder& b, Value* x) { return b.apply(Broadcast{}, {x, shape}); })};
}

ViewAccessors import_expand_as(N n, Builder& /*b*/) {
  return {make_gather_view([other = n[1]](Builder& b, Value* x) { return b.broadcast(x, other->shape, {other}); })};
}

// `axis` then indexes the windows, and a new last axis indexes the elements of a window.
ViewAccessors import_unfold(N n, Builder& b) {
  const int64_t axis = n.get_axis_attribute(1);
  const Dim size = n.get_dim(2);
  const int64_t step = n.get_int_attribute(3);
  require(step > 0, kInvalidAttribute, "the step of unfold is {}; expected at least 1", step);
  Value* starts = b.mul(b.iota(floor_div(n[0]->dim(axis) - size, step) + 1, {n[0]}), step);
  Value* indices = b.add(b.unsqueeze(starts, {1}), b.iota(size));
  return {make_gather_view([=](Builder& b, Value* x) {
    return b.transpose(b.gather(x, indices, axis), make_move_axis_permutation(x->rank() + 1, axis + 1, -1));
  })};
}

ViewAccessors import_diagonal(N n, Builder& b) {
  const Ints plane{n.get_axis_attribute("dim1", 0), n.get_axis_attribute("dim2", 1)};
  const Ints remaining_axes = get_complement_axes(plane, n[0]->rank());
  const Dim offset = n.get_int_attribute("offset");
  const Dim columns = n[0]->dim(plane[1]);
  const Dim count = max(min(n[0]->dim(plane[0]) - max(-offset, 0), columns - max(offset, 0)), 0);
  Value* indices = b.add(b.mul(b.iota(count, {n[0]}), b.materialize_dim(columns + 1, {n[0]})),
                         b.materialize_dim(max(offset, 0) + max(-offset, 0) * columns, {n[0]}));
  return {make_gather_view([=](Builder& b, Value* x) {
    const Shape flat =
        concat_vectors(select_elements(x->shape, remaining_axes), {product(select_elements(x->shape, plane))});
    return b.gather(b.reshape(b.transpose(x, concat_vectors(remaining_axes, plane)), flat), indices, -1);
  })};
}

// The strides and the offset address the storage, so the input must be contiguous.
ViewAccessors import_as_strided(N n, Builder& b) {
  const Variable& base = n.get_variable(0);
  const Shape shape = n.get_dims("size");
  const Shape strides = n.get_dims("stride");
  const int64_t offset = n.get_int_attribute("storage_offset");
  require(base.layout && is_row_major(*base.layout) &&
              (!n.has_argument("storage_offset") || base.has_zero_storage_offset) && shape.size() == strides.size(),
          kUnsupportedFeature, "as_strided on a non-contiguous tensor is not supported");
  if (is_static(shape) && is_static(strides) &&
      !is_provably_at_least(n[0]->size(), compute_storage_size(to_ints(shape), to_ints(strides), offset)))
    fail(kInvalidAttribute, "as_strided reads past the end of {}", format_type(*n[0]));
  Value* indices = b.materialize_dim(offset);
  for (int64_t axis = 0; axis < std::ssize(shape); ++axis)
    indices = b.add(indices, b.reshape_to_axis(b.mul(b.iota(shape[axis]), b.materialize_dim(strides[axis])), axis,
                                               std::ssize(shape)));
  return {make_gather_view([=](Builder& b, Value* x) { return b.gather(b.flatten(x), indices); })};
}

ViewAccessors import_alias(N n, Builder& /*b*/) { return make_view_with_shape(n[0]->shape); }

ViewAccessors import_dropout(N n, Builder& b) {
  if (n.get_bool_attribute("train", true) && n.get_float_attribute("p") > 0)
    n.add_note(kTrainingOpRemoved, "removed dropout; the model was exported without model.eval()");
  return import_alias(n, b);
}

}  // namespace

ViewImporters get_view_importers() {
  const ViewImporter reshape_as = [](N n, Builder&) { return make_view_with_shape(n[1]->shape, {n[1]}); };
  return {
      {"alias", import_alias},
      {"contiguous", import_alias},
      {"detach", import_alias},
      {"lift_fresh", import_alias},
      {"positive", import_alias},
      {"resolve_conj", import_alias},
      {"resolve_neg", import_alias},
      {"to", import_alias},
      {"type_as", import_alias},
      {"dropout", import_dropout},
      {"alpha_dropout", import_dropout},
      {"feature_dropout", import_dropout},
      {"feature_alpha_dropout", import_dropout},

      {"view", import_reshape},
      {"_unsafe_view", import_reshape},
      {"reshape", import_reshape},
      {"view_as", reshape_as},
      {"reshape_as", reshape_as},
      {"flatten", import_flatten},
      {"ravel", import_flatten},
      {"unflatten", import_unflatten},
      {"squeeze", import_squeeze},
      {"unsqueeze", import_unsqueeze},

      {"permute",
       [](N n, Builder&) { return make_transpose_view(normalize_axes(n.get_ints_attribute(1), n[0]->rank())); }},
      {"transpose", import_transpose},
      {"swapaxes", import_transpose},
      {"swapdims", import_transpose},
      {"mT", [](N n, Builder&) { return make_transpose_view(make_swap_permutation(n[0]->rank(), -1, -2)); }},
      {"t", import_reverse_axes},
      {"numpy_T", import_reverse_axes},
      {"movedim", import_movedim},
      {"moveaxis", import_movedim},

      {"expand", import_expand},
      {"broadcast_to", import_expand},
      {"expand_as", import_expand_as},

      {"slice", import_slice},
      {"narrow", import_narrow},
      {"select",
       [](N n, Builder& b) {
         return ViewAccessors{make_select_view(n.get_axis_attribute("dim"), n.get_index_vector("index", b), b)};
       }},
      {"split", import_split},
      {"unsafe_split", import_split},
      {"split_with_sizes", import_split},
      {"tensor_split", import_tensor_split},
      {"chunk", import_chunk},
      {"unsafe_chunk", import_chunk},
      {"unbind", import_unbind},

      {"unfold", import_unfold},
      {"diagonal", import_diagonal},
      {"as_strided", import_as_strided},
  };
}

}  // namespace tensorferry::pt2
