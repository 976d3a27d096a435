// Decompositions into matrix multiplications.
#pragma once

#include "rewrite/builder.h"

namespace tensorferry {

// Follows numpy.einsum, including ellipses, diagonals, broadcasting and implicit outputs.
Value* build_einsum(Builder& b, std::string_view equation, const Values& operands);

struct AttentionOptions {
  std::optional<double> scale;        // defaults to 1 / sqrt(depth)
  Value* mask = nullptr;              // added to the scores; if boolean, true where a key is attended to
  bool causal = false;                // query i attends to the keys up to i
  bool zero_if_fully_masked = false;  // a fully masked query produces zeros instead of NaN
  // Optional transforms of the scores before masking, and of the weights after the softmax.
  std::function<Value*(Value*)> transform_scores, transform_weights;
};
// The operands are [..., heads, length, depth]. Keys and values may have fewer heads (grouped-query attention).
Value* build_attention(Builder& b, Value* queries, Value* keys, Value* values, const AttentionOptions& options);

}  // namespace tensorferry
