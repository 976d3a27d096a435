// Type inference and constant folding for one node.
#pragma once

#include "ir/graph.h"

namespace tensorferry {

// Folding one node may add at most this many bytes of constants, so a broadcast never becomes a huge weight.
inline constexpr int64_t kFoldingBudgetBytes = 4 << 20;

// Returns the result types, with constant or symbolic elements where known. Throws if the operands are invalid.
ValueInfos infer_results(const Op& op, const Values& operands, uint64_t node_id, std::span<Region* const> regions = {});

// Evaluates `op` on constants. Large results are lazy, so that weights are transformed once, during serialization.
Tensor fold_op(const Op& op, const Tensors& operands, const ValueInfo& result);
Tensor fold_transpose(const Tensor& x, const Ints& permutation);

}  // namespace tensorferry
