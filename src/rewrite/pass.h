#pragma once

#include <functional>

#include "rewrite/pattern.h"
#include "support/diagnostics.h"

namespace tensorferry {

// A node that `values` have replaced or, if `node` is null, the end of a pass. The graph can be evaluated at each step.
struct RewriteStep {
  std::string_view pass;
  const RewritePattern* pattern = nullptr;  // null if the pass replaced the node by itself
  const Node* node = nullptr;
  const Values* values = nullptr;
};

// May throw, to stop the pipeline with the graph as the step left it.
using RewriteListener = std::function<void(const RewriteStep&)>;

struct PassContext {
  Report& report;
  RewriteListener listener;
  std::string_view pass;  // the name of the running pass

  // Calls `replace_node`, and notifies the listener.
  void replace_node(Graph& graph, Node& node, const Values& values, const RewritePattern* pattern = nullptr) const;
};

struct Pass {
  std::string_view name;
  std::function<void(Graph&, PassContext&)> run;
  RewritePatterns patterns;  // those that `run` applies, so that tensorferry-opt can find them by name
};

using Pipeline = std::vector<Pass>;

// Applies `patterns`, constant folding and CSE until a fixed point.
void apply_patterns(Graph& graph, const RewritePatterns& patterns, PassContext& context);
Pass make_pattern_pass(std::string_view name, const RewritePatterns& patterns);

}  // namespace tensorferry
