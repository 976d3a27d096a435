// Ops that read and write elements by index or by mask.
#include <algorithm>

#include "decompositions/arrays.h"
#include "frontends/pt2/node.h"
#include "support/error.h"

namespace tensorferry::pt2 {
namespace {

// NumPy's advanced indexing: index tensors for some of the axes, which are broadcast together.
class AdvancedIndexing {
 public:
  AdvancedIndexing(Value* x, const Values& indices, Builder& b) : x_(x), b_(b) {
    int64_t axis = 0;
    for (Value* index : indices) {
      const bool is_mask = index && (index->dtype == DType::boolean || index->dtype == DType::u8);
      if (!index) ++axis;
      for (Value* index_values : is_mask ? b.nonzero(index) : Values(index ? 1 : 0, index)) {
        require(axis < x->rank(), kInvalidOperand, "too many indices for a tensor of rank {}", x->rank());
        Value* length = b.materialize_axis_dim(x, axis);
        index_values = b.cast(index_values, DType::i32);
        if (!is_mask) index_values = b.wrap_negative_indices(index_values, length);
        flat_indices_ = flat_indices_ ? b.add(b.mul(flat_indices_, length), index_values) : index_values;
        axes_.push_back(axis++);
      }
    }
    require(flat_indices_ != nullptr, kInvalidOperand, "'indices' contains no tensor");
    unindexed_axes_ = get_complement_axes(axes_, x->rank());
    output_axis_ = axes_.back() - axes_[0] + 1 == std::ssize(axes_) ? axes_[0] : 0;
  }

  Value* build_gather() const { return b_.gather(merge_indexed_axes(output_axis_), flat_indices_, output_axis_); }

  Value* build_scatter(Scatter::Kind kind, Value* values) const {
    const Shape row = select_elements(x_->shape, unindexed_axes_);
    const Shape shape = concat_vectors(concat_vectors(slice_vector(row, 0, output_axis_), flat_indices_->shape),
                                       drop_front(row, output_axis_));
    if (const int64_t extra_rank = values->rank() - std::ssize(shape); extra_rank > 0)
      values = b_.squeeze(values, iota(extra_rank));
    const Ints index_axes = iota(output_axis_, output_axis_ + flat_indices_->rank());
    values = b_.transpose(b_.broadcast(values, shape, {x_, flat_indices_}),
                          concat_vectors(index_axes, get_complement_axes(index_axes, std::ssize(shape))));
    Value* result = b_.apply(Scatter{kind}, {merge_indexed_axes(0), b_.flatten(flat_indices_),
                                             b_.reshape(values, concat_vectors({flat_indices_->size()}, row))});
    const Ints permutation = concat_vectors(axes_, unindexed_axes_);
    return b_.transpose(b_.reshape(result, select_elements(x_->shape, permutation), {x_}),
                        invert_permutation(permutation));
  }

 private:
  // Returns the input with the indexed axes merged into one, at axis `output_axis`.
  Value* merge_indexed_axes(int64_t output_axis) const {
    const Ints before = slice_vector(unindexed_axes_, 0, output_axis);
    const Ints after = drop_front(unindexed_axes_, output_axis);
    const Shape shape =
        concat_vectors(concat_vectors(select_elements(x_->shape, before), {product(select_elements(x_->shape, axes_))}),
                       select_elements(x_->shape, after));
    return b_.reshape(b_.transpose(x_, concat_vectors(concat_vectors(before, axes_), after)), shape);
  }

  Value* x_;
  Builder& b_;
  Ints axes_;
  Ints unindexed_axes_;
  Value* flat_indices_ = nullptr;
  int64_t output_axis_ = 0;  // first index axis of the result: 0 unless the indexed axes are adjacent
};

// Writing one value under a single mask is a select, which avoids a data-dependent dimension.
Results import_index_put(N n, Builder& b) {
  const Values& indices = n.get_optional_input_list(1);
  Value* values = n.get_promoted_input(2, b);
  const bool accumulates = n.get_bool_attribute("accumulate");
  const auto first = std::ranges::find_if(indices, [](const Value* index) { return index != nullptr; });
  const bool has_single_index = std::ranges::count(indices, nullptr) + 1 == std::ssize(indices);
  if (has_single_index && (*first)->dtype == DType::boolean) {
    const int64_t end = (first - indices.begin()) + (*first)->rank();
    const int64_t trailing_rank = n[0]->rank() - end;
    const int64_t extra_rank = std::max<int64_t>(values->rank() - trailing_rank, 0);
    if (trailing_rank >= 0 && product(slice_vector(values->shape, 0, extra_rank)) == 1) {
      values = b.squeeze(values, iota(extra_rank));
      Value* mask = b.unsqueeze(*first, add_offset(iota(trailing_rank), (*first)->rank()));
      return b.select(mask, accumulates ? b.add(n[0], values) : values, n[0]);
    }
  }
  return AdvancedIndexing(n[0], indices, b).build_scatter(accumulates ? Scatter::kAdd : Scatter::kReplace, values);
}

Importer make_index_update_importer(Scatter::Kind kind) {
  return [=](N n, Builder& b) {
    Value* values =
        n.has_argument("alpha") ? b.mul(n[3], n.get_promoted_input("alpha", b)) : n.get_promoted_input(3, b);
    return AdvancedIndexing(n[0], concat_vectors(Values(n.get_axis_attribute("dim")), {b.flatten(n[2])}), b)
        .build_scatter(kind, values);
  };
}

// `src` may be larger than `index`, or a scalar.
Value* get_scatter_updates(N n, Builder& b) {
  Value* updates = n.get_promoted_input(3, b);
  if (updates->rank() == 0) return b.broadcast(updates, n[2]->shape, {n[2]});
  for (int64_t axis = 0; axis < n[2]->rank(); ++axis) updates = b.slice(updates, axis, 0, n[2]->dim(axis));
  return updates;
}

Importer make_scatter_importer(std::string_view fallback) {
  return [=](N n, Builder& b) {
    const std::unordered_map<std::string, std::pair<Scatter::Kind, Reduce::Kind>> kinds{
        {"", {Scatter::kReplace, Reduce::kSum}},     {"add", {Scatter::kAdd, Reduce::kSum}},
        {"sum", {Scatter::kAdd, Reduce::kSum}},      {"mean", {Scatter::kAdd, Reduce::kMean}},
        {"prod", {Scatter::kMul, Reduce::kProduct}}, {"multiply", {Scatter::kMul, Reduce::kProduct}},
        {"amin", {Scatter::kMin, Reduce::kMin}},     {"amax", {Scatter::kMax, Reduce::kMax}}};
    const auto found = kinds.find(n.get_string_attribute("reduce", fallback));
    if (found == kinds.end())
      fail(kUnsupportedFeature, "the reduction '{}' is not supported", n.get_string_attribute("reduce"));
    const auto [kind, reduction] = found->second;
    const auto fill_like = [&](Value* like, double number) {
      return b.fill(n.get_result_dtype(), like->shape, number, {like});
    };
    const auto scatter_into = [&](Scatter::Kind scatter_kind, Value* x, Value* updates) {
      return build_scatter_elements(b, scatter_kind, x, n[2], updates, n.get_axis_attribute("dim"));
    };
    const bool includes_self = n.get_bool_attribute("include_self", true);
    Value* start = includes_self ? n[0]
                                 : scatter_into(Scatter::kReplace, n[0],
                                                fill_like(n[2], Reduce{reduction}.get_identity(n.get_result_dtype())));
    Value* result = scatter_into(kind, start, get_scatter_updates(n, b));
    if (reduction != Reduce::kMean) return result;
    Value* counts = b.max(scatter_into(Scatter::kAdd, fill_like(n[0], includes_self ? 1 : 0), fill_like(n[2], 1)), 1);
    return b.binary(is_float(n.get_result_dtype()) ? Binary::kDiv : Binary::kFloorDiv, result, counts);
  };
}

Value* build_flat_gather(Builder& b, Value* x, Value* index_values) {
  return b.apply(Gather{0, true}, {b.flatten(x), index_values});
}

Results import_take_along_dim(N n, Builder& b) {
  if (!n.has_argument("dim")) return build_flat_gather(b, n[0], b.flatten(n[1]));
  const int64_t axis = n.get_axis_attribute("dim");
  const auto broadcast_with = [&](Value* x, Value* other) {
    Shape shape = other->shape;
    require(x->rank() == other->rank(), kInvalidOperand, "the input and 'indices' differ in rank: {} and {}", x->rank(),
            other->rank());
    shape[axis] = 1;
    return b.broadcast(x, shape, {other});
  };
  Value* x = broadcast_with(n[0], n[1]);
  return b.take_along_axis(x, broadcast_with(b.wrap_negative_indices(n[1], b.materialize_axis_dim(x, axis)), x), axis);
}

Results import_masked_select(N n, Builder& b) {
  Value* x = b.broadcast(n[0], n[1]->shape, {n[1]});
  return b.gather(b.flatten(x), b.apply(NonZero{}, {b.flatten(b.broadcast(n[1], x->shape, {x}))}));
}

Results import_masked_scatter(N n, Builder& b) {
  Value* mask = b.flatten(b.broadcast(n[1], n[0]->shape, {n[0]}));
  Value* index_values = b.max(b.sub(b.apply(CumSum{}, {b.cast(mask, DType::i32)}), 1), 0);
  return b.reshape(b.select(mask, b.gather(b.flatten(n[2]), index_values), b.flatten(n[0])), n[0]->shape, {n[0]});
}

// Counts the boundaries below each value. The parameters are argument indices.
Importer make_searchsorted_importer(int boundaries, int values) {
  return [=](N n, Builder& b) {
    require(!n.has_argument("sorter"), kUnsupportedFeature, "searchsorted with a sorter is not supported");
    const DType dtype = n.get_common_dtype(boundaries, values);
    Value* edges = b.cast(n[boundaries], dtype);
    if (edges->rank() > 1) edges = b.unsqueeze(edges, {-2});
    const bool is_right = n.get_bool_attribute("right") || n.get_string_attribute("side") == "right";
    Value* is_below =
        b.binary(is_right ? Binary::kLessEqual : Binary::kLess, edges, b.unsqueeze(b.cast(n[values], dtype), {-1}));
    return b.reduce(Reduce::kSum, b.cast(is_below, DType::i32), {-1}, false);
  };
}

Results import_isin(N n, Builder& b) {
  const DType dtype = n.get_common_dtype(0, 1);
  Value* elements = b.unsqueeze(b.cast(n[0], dtype), {-1});
  Value* found = b.reduce(Reduce::kMax, b.equal(elements, b.flatten(b.cast(n[1], dtype))), {-1}, false);
  return n.get_bool_attribute("invert") ? b.negate(found) : found;
}

}  // namespace

Importers get_indexing_importers() {
  const Importer index = [](N n, Builder& b) {
    return AdvancedIndexing(n[0], n.get_optional_input_list(1), b).build_gather();
  };
  return {
      {"index", index},
      {"_unsafe_index", index},
      {"index_select", [](N n, Builder& b) { return b.gather(n[0], b.flatten(n[2]), n.get_axis_attribute("dim")); }},
      {"embedding", [](N n, Builder& b) { return b.gather(n[0], n[1]); }},
      {"gather", [](N n, Builder& b) { return b.take_along_axis(n[0], n[2], n.get_axis_attribute("dim")); }},
      {"take", [](N n, Builder& b) { return build_flat_gather(b, n[0], n[1]); }},
      {"take_along_dim", import_take_along_dim},
      {"masked_select", import_masked_select},
      {"nonzero", [](N n, Builder& b) { return b.stack(b.nonzero(n[0]), 1); }},
      {"nonzero_numpy", [](N n, Builder& b) { return b.nonzero(n[0]); }},
      {"bucketize", make_searchsorted_importer(1, 0)},
      {"searchsorted", make_searchsorted_importer(0, 1)},
      {"isin", import_isin},

      {"index_put", import_index_put},
      {"index_add", make_index_update_importer(Scatter::kAdd)},
      {"index_copy", make_index_update_importer(Scatter::kReplace)},
      {"index_fill", make_index_update_importer(Scatter::kReplace)},
      {"scatter", make_scatter_importer("")},
      {"scatter_add", make_scatter_importer("add")},
      {"scatter_reduce", make_scatter_importer("")},
      {"masked_scatter", import_masked_scatter},
  };
}

}  // namespace tensorferry::pt2
