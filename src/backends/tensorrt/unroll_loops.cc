#include <algorithm>

#include "backends/tensorrt/lowerings.h"
#include "backends/tensorrt/passes.h"
#include "transforms/passes.h"

namespace tensorferry::tensorrt {
namespace {

constexpr int64_t kMaxIterations = 32;

// A loop over an image pyramid changes its shapes in every iteration, which TensorRT cannot build. If its condition
// folds to a constant each time, it can be unrolled, and each iteration gets its own shapes.
RewriteResult unroll_loop_with_constant_condition(Match<While> loop, Builder& b) {
  if (!changes_carried_shape(loop) || !loop[0]->constant) return no_match();
  Values state = drop_front(loop.operands(), 1);
  for (int64_t iteration = 0; iteration <= kMaxIterations && state[0]->constant; ++iteration) {
    if (state[0]->get_splat_value() == 0 || iteration >= loop[0]->constant.to_int()) return drop_front(state, 1);
    state[0] = b.scalar(DType::i32, static_cast<double>(iteration));
    state = b.clone_region(*loop.node().regions[0], state);
  }
  return no_match();
}

void unroll_shape_changing_loops(Graph& graph, PassContext& context) {
  const auto changes_shapes = [](Node* node) { return node->as<While>() && changes_carried_shape(Match<While>(node)); };
  if (std::ranges::none_of(graph.body().collect_nodes_recursively(), changes_shapes)) return;
  apply_patterns(graph, {PATTERN(unroll_loop_with_constant_condition)}, context);
  make_simplify_pass().run(graph, context);
}

}  // namespace

Pass make_loop_unrolling_pass() {
  return {"unroll_shape_changing_loops", unroll_shape_changing_loops, {PATTERN(unroll_loop_with_constant_condition)}};
}

}  // namespace tensorferry::tensorrt
