#pragma once

#include <cmath>

#include "ir/graph.h"
#include "support/error.h"

namespace tensorferry {

// The deterministic cost of one run. As a limit, the defaults stop only an infinite loop.
struct EvaluationCost {
  int64_t steps = 5'000'000;     // executed nodes
  double operations = INFINITY;  // multiply-adds, plus a fixed number for each element that is read or written
  int64_t bytes = INT64_MAX;     // the peak size of the live values, constants excluded
};

struct EvaluationBudget {
  EvaluationCost limit;
  EvaluationCost used{0, 0, 0};
};

// A run exceeded its budget or the available memory. This says nothing about the graph's correctness.
struct EvaluationLimitError : Error {
  using Error::Error;
};

// Called with the results of each node except control flow. It may modify them.
using Observer = std::function<void(const Node&, Tensors& results)>;

// Runs a graph. Throws an error that names the node if the inputs are invalid for it.
Tensors evaluate(const Graph& graph, const Tensors& inputs, const Observer& observer = {});
// Also updates `budget.used`, and throws an EvaluationLimitError before a node would exceed `budget.limit`.
Tensors evaluate(const Graph& graph, const Tensors& inputs, const Observer& observer, EvaluationBudget& budget);

}  // namespace tensorferry
