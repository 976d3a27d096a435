// Lowerings that only LiteRT needs.
#pragma once

#include <unordered_set>

#include "backends/common/lowerings.h"

namespace tensorferry::litert {

using ValueSet = std::unordered_set<const Value*>;

// Unlike `compute_in_dtype`, it keeps a chain of ops in float32: `result_casts` records the casts back to the source's
// type, and the next op bypasses them unless it is discontinuous.
RewriteResult compute_in_float32(Node& node, Builder& b, const std::shared_ptr<ValueSet>& result_casts);
RewriteResult cast_through_int32(Match<Cast> cast, Builder& b);

// Computes the same result at a lower rank, where possible.
RewriteResult lower_rank(Node& node, Builder& b);

// A sum of 2-D convolutions, one for each plane of the kernel, with the first spatial axis in the batch.
RewriteResult lower_conv3d_to_conv2d(Match<Conv> conv, Builder& b);
// Appends an image to a batch that may be empty, and slices its result off.
RewriteResult pad_empty_batch(Node& node, Builder& b);

// Whether each axis keeps its dimension or expands from a static 1.
bool is_tiling(Match<Broadcast> op);
RewriteResult lower_broadcast_to_fill(Match<Broadcast> op, Builder& b);

// Comparing every row with every index is better while it is cheap, since a segment op keeps old runtimes from using
// XNNPACK.
bool is_large_scatter(Match<Scatter> scatter);
// In a large scatter, each row gathers the last update with its index, or else itself.
RewriteResult lower_scatter(Match<Scatter> scatter, Builder& b);

}  // namespace tensorferry::litert
