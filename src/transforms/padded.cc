#include "transforms/padded.h"

#include <algorithm>

#include "ops/indexing.h"
#include "ops/slicing.h"

namespace tensorferry {
namespace {

// `count` indices: those of the valid elements in order, and then those of padding elements.
Value* compute_valid_indices(const PaddedDim& dim, const Dim& count, Builder& b) {
  // Every target can sort floats, which represent the integers up to 2^24 exactly.
  require_paddable(!is_provably_at_least(dim.capacity, 1 << 24), "the capacity exceeds 2^24");
  Value* keys = b.sub(b.materialize_dim(dim.capacity), b.iota(dim.capacity));
  return b.apply_all(TopK{0}, {b.select(dim.mask, b.cast(keys, DType::f32), 0), b.materialize_dim(count)})[1];
}

bool are_equal_masks(const Value* a, const Value* b) {
  const bool are_concats = a->get_defining_op<Concat>() && b->get_defining_op<Concat>();
  return a == b || (are_concats && a->producer->operands() == b->producer->operands());
}

}  // namespace

PaddedDimPtr PaddingBuilder::cache_dim(PaddedDim dim) {
  materializer.record_dim(dim.length, dim.count);
  const uint64_t key = dim.length.hash();
  return by_length_.emplace(key, std::make_shared<const PaddedDim>(std::move(dim)))->second;
}

PaddedDimPtr PaddingBuilder::get_prefix_dim(const Dim& length, const Dim& capacity, Builder& b) {
  for (auto [known, end] = by_length_.equal_range(length.hash()); known != end; ++known) {
    if (!known->second->has_holes && known->second->capacity == capacity) return known->second;
  }
  Value* count = materializer.materialize_scalar(length, b);
  return cache_dim({length, capacity, b.less(b.iota(capacity), count), count, false});
}

PaddedDimPtr PaddingBuilder::get_masked_dim(const Dim& length, Value* mask, Builder& b) {
  for (auto [known, end] = by_length_.equal_range(length.hash()); known != end; ++known) {
    if (known->second->has_holes && are_equal_masks(known->second->mask, mask)) return known->second;
  }
  return cache_dim({length, mask->shape[0], mask, b.reduce(Reduce::kSum, b.cast(mask, DType::i32), {0}, false), true});
}

PaddedDimPtr PaddingBuilder::get_any_dim(const Dim& length, Builder& b) {
  const auto known = by_length_.find(length.hash());
  return known != by_length_.end() ? known->second : get_prefix_dim(length, compute_capacity(length), b);
}

Dim compute_capacity(const Dim& length, const std::optional<Dim>& limit) {
  const auto upper_bound = compute_upper_bound(length);
  require_paddable(upper_bound || limit, "a data-dependent dimension has no upper bound");
  // Runtimes handle one padding element more reliably than an empty tensor.
  return max(upper_bound && limit ? min(*upper_bound, *limit) : (upper_bound ? *upper_bound : *limit), 1);
}

Value* map_to_padded_indices(const PaddedDim& dim, Value* indices, Builder& b) {
  if (!dim.has_holes) return indices;
  return b.gather(compute_valid_indices(dim, min(compute_capacity(dim.length, dim.capacity), dim.capacity), b),
                  indices);
}

PaddedTensor normalize_indices(const PaddedTensor& x, Builder& b) {
  if (!x.indexed_dim) return x;
  Value* ranks = b.apply(CumSum{.exclusive = true}, {b.cast(x.indexed_dim->mask, DType::i32)});
  return {b.cast(b.gather(ranks, x.data), x.data->dtype), x.dim, x.axis, nullptr, x.index_bound};
}

Value* compact_padded_axis(const PaddedTensor& x, const Dim& capacity, Builder& b) {
  const Dim kept = min(capacity, x.data->shape[x.axis]);
  Value* data = x.dim && x.dim->has_holes ? b.gather(x.data, compute_valid_indices(*x.dim, kept, b), x.axis)
                                          : b.slice(x.data, x.axis, 0, kept);
  return b.pad(data, {x.axis}, {0}, {capacity - kept});
}

Value* fill_padding(const PaddedTensor& x, Operand value, Builder& b) {
  return x.dim ? b.select(b.reshape_to_axis(x.dim->mask, x.axis, x.data->rank()), x.data, value) : x.data;
}

PaddedTensor PaddingBuilder::unify_dims(std::vector<PaddedTensor>& xs, Builder& b) {
  const auto first = std::ranges::find_if(xs, [](const PaddedTensor& x) { return x.dim != nullptr; });
  require_paddable(first != xs.end(), "no operand is padded");
  if (std::ranges::all_of(xs, [&](const PaddedTensor& x) { return !x.dim || x.dim == first->dim; })) return *first;
  const PaddedDimPtr common =
      get_prefix_dim(first->dim->length, compute_capacity(first->dim->length, first->dim->capacity), b);
  for (PaddedTensor& x : xs) {
    if (!x.dim) continue;
    require_paddable(x.dim->length == common->length, "two dimensions are not provably equal");
    x.data = compact_padded_axis(x, common->capacity, b);
    x.dim = common;
  }
  return *first;
}

}  // namespace tensorferry
