// Semantics-preserving rewrites that depend on no source format, target or node name.
#pragma once

#include "ops/control.h"
#include "rewrite/pass.h"
#include "support/diagnostics.h"

namespace tensorferry {

RewritePatterns get_arithmetic_patterns();      // algebraic identities of elementwise ops
RewritePatterns get_reshape_patterns();         // merges and removes reshapes, transposes and casts
RewritePatterns get_data_movement_patterns();   // merges and trims slices, pads, tiles and concats
RewritePatterns get_indexing_patterns();        // simplifies gathers, scatters and the producers of slices
RewritePatterns get_weight_folding_patterns();  // folds scales and biases into weights, and hoists activations
RewritePatterns get_fusion_patterns();          // forms dense ops, and folds padding and dilation into convolutions
RewritePatterns get_if_patterns();              // inlines ifs, or converts them to selects
RewritePatterns get_loop_patterns();            // infers trip counts, and simplifies, vectorizes and unrolls loops

// All of the patterns above.
Pass make_simplify_pass();
// The patterns that introduce no new op type, and so may run after legalization.
RewritePatterns get_canonicalization_patterns();

// Executes both branches speculatively, and selects the results.
RewriteResult lower_if_to_select(Match<If> branch, Builder& b);
// Whether the loop condition is always true, so that the trip count is operand 0.
bool is_counted_loop(Match<While> loop);
// Fully unrolls a counted loop whose trip count is a constant.
RewriteResult unroll_loop(Match<While> loop, Builder& b);
// Computes all iterations of a loop as one batch, if each reads one row and writes one row.
RewriteResult vectorize_loop(Match<While> loop, Builder& b);

// Removes dropout. This is the only rewrite that changes the results.
void remove_dropout(Graph& graph, PassContext& context);
RewritePatterns get_dropout_patterns();

// Pads data-dependent dimensions to their upper bounds, with a mask, in each subgraph whose result has a static shape.
// With `includes_outputs`, an output with such a dimension is padded too, and a final gather removes its padding.
void pad_dynamic_dims(Graph& graph, PassContext& context, bool includes_outputs = false);

// Merges independent NMS nodes with equal attributes and shapes, such as one per class, into one batched node.
void batch_nms(Graph& graph, PassContext& context);
// Batches the operands of a concat, where the same ops compute each from adjacent slices.
Pass make_horizontal_fusion_pass();

using Permutations = std::vector<Ints>;
// For each graph input and then each output, the permutation that moves its channel axis to the last axis or to axis 1.
Permutations compute_interface_permutations(const Graph& graph, bool channels_last);
void transpose_interface(Graph& graph, const Permutations& permutations, Diagnostics& notes);

// Moves transposes while the number of transposed bytes decreases. Nodes that satisfy `is_pinned` keep their layout.
void optimize_layout(Graph& graph, PassContext& context, const std::function<bool(const Node&)>& is_pinned);

}  // namespace tensorferry
