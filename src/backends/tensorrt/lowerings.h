// Lowerings that only TensorRT needs.
#pragma once

#include "backends/common/lowerings.h"

namespace tensorferry::tensorrt {

// Whether each element of the result is one of the operands' elements.
bool copies_elements(const Node& node);

RewriteResult lower_cast_to_select(Match<Cast> cast, Builder& b);
RewriteResult lower_conv_to_matmul(Match<Conv> conv, Builder& b);
RewriteResult lower_bias_to_add(Node& node, Builder& b);

// Whether a bound such as INT_MAX, which means "to the end of the axis", would reach TensorRT.
bool has_sentinel_bounds(Match<Slice> slice);
RewriteResult clamp_slice_bounds(Match<Slice> slice, Builder& b);

// Compacts the indices with a scatter, and slices them to their count.
RewriteResult lower_nonzero_to_scatter(Match<NonZero> nonzero, Builder& b);

// What a node's shape operands are computed from, apart from shapes and constants.
struct ShapeDependencies {
  bool floats = false;
  // The search for these stops at a TopK or ArgReduce.
  bool data = false;  // the elements of an input or of a large tensor
  bool loop_state = false;
};
ShapeDependencies get_shape_dependencies(const Node& node);
// Passes each data-dependent dimension through a TopK of one element, where TensorRT's shape tensor analysis stops.
RewriteResult isolate_shape_operands(Node& node, Builder& b);

// For TopK and ArgReduce.
RewriteResult add_batch_axis(Node& node, Builder& b);
RewriteResult lower_arg_reduce_to_top_k(Match<ArgReduce> arg, Builder& b);
RewriteResult cast_top_k_to_float(Match<TopK> top, Builder& b);
// Uses the upper bound of a dynamic k, and slices the results.
RewriteResult lower_top_k_to_constant_k(Match<TopK> top, Builder& b);

// Runs the maximum trip count. Iterations after the condition turns false leave the carried values unchanged.
RewriteResult lower_to_counted_loop(Match<While> loop, Builder& b);
// Replaces the iteration index with a loop-carried counter.
RewriteResult add_iteration_counter(Match<While> loop, Builder& b);
bool changes_carried_shape(Match<While> loop);
// Whether TensorRT 7 can build the loop's body.
bool is_body_supported_by_v7(Match<While> loop);

}  // namespace tensorferry::tensorrt
