#pragma once

#include "eval/evaluate.h"
#include "frontends/model.h"
#include "support/progress.h"

namespace tensorferry {

using GraphTransform = std::function<void(Graph&)>;

// One of the two models of a verification.
class ModelUnderTest {
 public:
  // Throws the first import error. `transform`, if set, is applied to every imported graph.
  ModelUnderTest(const Model& model, Selection selection, GraphTransform transform = {})
      : model(model),
        selection(std::move(selection)),
        transform(std::move(transform)),
        declared(import_graph(this->selection)) {}

  // Imports the model again, so that verification does not depend on symbolic shape inference.
  Graph import_with_shapes(const std::vector<Ints>& shapes) const;
  // Like `import_with_shapes`, but cached until other shapes are requested.
  const Graph& get_static_graph(const std::vector<Ints>& shapes);

  const Model& model;
  const Selection selection;
  const GraphTransform transform;
  const Graph declared;

 private:
  Graph import_graph(const Selection& requested) const;

  std::vector<Ints> shapes_;
  std::optional<Graph> static_graph_;
};

// The limits of each run in a verification.
inline constexpr EvaluationCost kMaxRunCost{.operations = 4e12, .bytes = int64_t{3} << 30};

// A graph and its input tensors.
struct Run {
  const Graph& graph;
  Tensors inputs;

  Tensors compute_outputs(std::string_view stage, const Progress& progress, const Observer& observer = {}) const;
  Tensors compute_outputs(std::string_view stage, const Progress& progress, const Observer& observer,
                          EvaluationBudget& budget) const;
};

std::vector<Ints> get_shapes(const Tensors& tensors);

// Whether a node of `graph`, in any region, satisfies `predicate`.
bool has_node(const Graph& graph, bool (*predicate)(const Node&));

}  // namespace tensorferry
