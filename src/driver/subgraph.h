// Subgraphs of a graph's top-level region, as sets of its nodes.
#pragma once

#include "frontends/model.h"

namespace tensorferry {

using NodeSet = std::unordered_set<Node*>;

// `node`, or the node in the graph's body whose regions contain it.
Node* get_top_level_node(Node* node);

// The top-level nodes that were imported from one of `sources`, or contain one that was.
NodeSet find_nodes_by_source(const std::vector<std::string>& sources, const Graph& graph);

// The values that enter a subgraph, and those that leave it or are graph outputs.
struct Boundary {
  Values inputs, outputs;
};
Boundary compute_boundary(const NodeSet& subgraph, const Graph& graph);

// Selections of the large subgraphs before, between or after the nodes of `errors`. `graph` is the model as imported
// with `requested`.
std::vector<Selection> find_error_free_subgraphs(const Diagnostics& errors, const Graph& graph, const Model& model,
                                                 const Selection& requested);

}  // namespace tensorferry
