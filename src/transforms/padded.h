// Tensors with one data-dependent dimension, padded to its upper bound, with a mask of the valid elements.
#pragma once

#include "rewrite/dim_materializer.h"

namespace tensorferry {

// The valid elements of a padded axis. A filter only clears mask elements, so it leaves holes and moves no data.
struct PaddedDim {
  Dim length;
  Dim capacity;
  Value* mask;   // bool[capacity]
  Value* count;  // an int32 scalar
  bool has_holes;
};

using PaddedDimPtr = std::shared_ptr<const PaddedDim>;

struct PaddedTensor {
  Value* data = nullptr;
  PaddedDimPtr dim;  // null if no axis is padded
  int64_t axis = 0;
  // For a tensor of indices. They count the holes of `indexed_dim`, and all are below `index_bound`, padding included.
  PaddedDimPtr indexed_dim;
  std::optional<Dim> index_bound;

  PaddedTensor with_data(Value* other_data, int64_t other_axis) const {
    return {other_data, dim, other_axis, indexed_dim, index_bound};
  }
};

// Throws if a node has no padded form. The padder catches the error, and keeps the node's data-dependent shapes.
inline void require_paddable(bool condition, std::string_view reason) {
  require(condition, kStaticShapeRequired, "{}", reason);
}

// The padded size for `length`, which is known not to exceed `limit`.
Dim compute_capacity(const Dim& length, const std::optional<Dim>& limit = std::nullopt);
// Converts `indices` that count only the valid elements of `dim` to indices that also count its holes.
Value* map_to_padded_indices(const PaddedDim& dim, Value* indices, Builder& b);
// If `x` holds indices that count holes, converts them to count only valid elements.
PaddedTensor normalize_indices(const PaddedTensor& x, Builder& b);
// The data with the valid elements first, truncated or padded to `capacity`.
Value* compact_padded_axis(const PaddedTensor& x, const Dim& capacity, Builder& b);
// The data with `value` in the padding elements.
Value* fill_padding(const PaddedTensor& x, Operand value, Builder& b);

// Creates padded dimensions, and reuses them, so that tensors with the same mask share one PaddedDim.
class PaddingBuilder {
 public:
  explicit PaddingBuilder(const Graph& graph) : materializer(graph.inputs()) {}

  DimMaterializer materializer;

  // A dimension whose first `length` elements are valid.
  PaddedDimPtr get_prefix_dim(const Dim& length, const Dim& capacity, Builder& b);
  PaddedDimPtr get_masked_dim(const Dim& length, Value* mask, Builder& b);
  // Any dimension of this length, for a tensor that is constant along it.
  PaddedDimPtr get_any_dim(const Dim& length, Builder& b);

  // Makes the padded tensors in `xs` share one PaddedDim, and returns the first of them.
  PaddedTensor unify_dims(std::vector<PaddedTensor>& xs, Builder& b);

 private:
  PaddedDimPtr cache_dim(PaddedDim dim);

  std::unordered_multimap<uint64_t, PaddedDimPtr> by_length_;
};

}  // namespace tensorferry
