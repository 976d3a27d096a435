#include "verification/model_under_test.h"

#include <algorithm>
#include <ranges>

namespace tensorferry {

Graph ModelUnderTest::import_with_shapes(const std::vector<Ints>& shapes) const {
  Selection static_selection = selection;
  static_selection.inputs.clear();
  for (size_t i = 0; i < shapes.size(); ++i)
    static_selection.inputs.push_back({declared.input_names[i], to_shape(shapes[i])});
  return import_graph(static_selection);
}

Graph ModelUnderTest::import_graph(const Selection& requested) const {
  Graph graph = model.import_graph(requested);
  if (transform) transform(graph);
  return graph;
}

const Graph& ModelUnderTest::get_static_graph(const std::vector<Ints>& shapes) {
  if (std::ranges::all_of(declared.inputs(), &ValueInfo::is_static)) return declared;
  if (static_graph_ && shapes == shapes_) return *static_graph_;
  static_graph_.reset();
  shapes_ = shapes;
  return static_graph_.emplace(import_with_shapes(shapes));
}

Tensors Run::compute_outputs(std::string_view stage, const Progress& progress, const Observer& observer) const {
  EvaluationBudget budget{kMaxRunCost};
  return compute_outputs(stage, progress, observer, budget);
}

Tensors Run::compute_outputs(std::string_view stage, const Progress& progress, const Observer& observer,
                             EvaluationBudget& budget) const {
  const auto count = static_cast<double>(graph.body().nodes().size());
  double done = 0;
  const Observer report_progress = [&](const Node& node, Tensors& results) {
    if (node.parent() == &graph.body()) ++done;
    progress(stage, done / count);
    if (observer) observer(node, results);
  };
  return evaluate(graph, inputs, report_progress, budget);
}

std::vector<Ints> get_shapes(const Tensors& tensors) {
  return tensors | std::views::transform(&Tensor::dims) | std::ranges::to<std::vector>();
}

bool has_node(const Graph& graph, bool (*predicate)(const Node&)) {
  return std::ranges::any_of(graph.body().collect_nodes_recursively(),
                             [&](const Node* node) { return predicate(*node); });
}

}  // namespace tensorferry
