#include <algorithm>
#include <map>

#include "ops/nms.h"
#include "transforms/passes.h"

namespace tensorferry {
namespace {

// Moves the transitive users of `members` after the last member. Returns the insertion point that precedes them.
Node* make_adjacent(const std::vector<Node*>& members, Graph& graph) {
  std::unordered_set<const Node*> dependents(members.begin(), members.end());
  Node* const anchor = members.back()->next();
  std::vector<Node*> moved;
  for (Node* node = members.front(); node != anchor; node = node->next()) {
    if (std::ranges::none_of(node->get_dependencies(),
                             [&](const Value* value) { return dependents.contains(value->producer); }))
      continue;
    dependents.insert(node);
    moved.push_back(node);
  }
  for (Node* node : moved) graph.move(node, anchor);
  return members.back()->next();
}

void merge_nms_nodes(const std::vector<Node*>& members, Graph& graph, PassContext& context) {
  Builder b(graph, make_adjacent(members, graph));
  b.source = members[0]->source;
  Values boxes;
  Values scores;
  for (const Node* member : members) {
    boxes.push_back(member->operand(0));
    scores.push_back(member->operand(1));
  }
  const int64_t axis = std::ranges::count(boxes, boxes[0]) == std::ssize(boxes) ? 1 : 0;
  const Values batched =
      b.apply_all(members[0]->op, {axis == 1 ? boxes[0] : b.concat(boxes, 0), b.concat(scores, axis)});
  const Shape lengths(members.size(), scores[0]->shape[axis]);
  const Values indices = b.split(batched[0], axis, lengths);
  const Values counts = b.split(batched[1], axis, lengths);
  for (size_t i = 0; i < members.size(); ++i) context.replace_node(graph, *members[i], {indices[i], counts[i]});
}

// A node's depth is the maximum count of NMS nodes on a path to it. NMS nodes of equal depth are independent.
std::vector<Node*> find_batchable_group(const Region& region) {
  std::unordered_map<const Node*, int64_t> depth;
  std::map<std::pair<int64_t, std::string>, std::vector<Node*>> groups;
  for (Node* node : region.nodes()) {
    int64_t input_depth = 0;
    for (const Value* value : node->get_dependencies()) input_depth = std::max(input_depth, depth[value->producer]);
    depth[node] = node->as<PaddedNms>() ? input_depth + 1 : input_depth;
    if (node->as<PaddedNms>())
      groups[{input_depth, node->op.format_attributes() + format_type(*node->operand(1))}].push_back(node);
  }
  for (const auto& [key, members] : groups) {
    if (members.size() > 1) return members;
  }
  return {};
}

void batch_nms_in_region(const Region& region, Graph& graph, PassContext& context) {
  for (const Node* node : region.nodes()) {
    for (const Region* inner : node->regions) batch_nms_in_region(*inner, graph, context);
  }
  for (auto members = find_batchable_group(region); !members.empty(); members = find_batchable_group(region))
    merge_nms_nodes(members, graph, context);
}

}  // namespace

void batch_nms(Graph& graph, PassContext& context) { batch_nms_in_region(graph.body(), graph, context); }

}  // namespace tensorferry
