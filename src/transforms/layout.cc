// Layout-agnostic nodes form connected groups. A group changes its layout only if that reduces the bytes transposed
// at its boundary, so the search cannot oscillate.
#include <fmt/core.h>

#include <algorithm>
#include <set>
#include <utility>

#include "ops/shape.h"
#include "transforms/passes.h"
#include "transforms/patterns.h"

namespace tensorferry {
namespace {

constexpr int64_t kTypicalDynamicDim = 64;
constexpr int kMaxRounds = 32;

double compute_transpose_cost(const Ints& permutation, const Shape& shape, DType dtype) {
  if (Transpose{permutation}.is_reshape(shape)) return 0;
  auto bytes = static_cast<double>(get_element_size(dtype));
  for (const Dim& dim : shape) bytes *= static_cast<double>(dim.is_static() ? dim.value() : kTypicalDynamicDim);
  return bytes;
}

Values get_data_operands(const Node& node) {
  Values data;
  for (int64_t i = 0; i < std::ssize(node.operands()); ++i) {
    if (node.op.is_data(i) && node.operand(i)->rank() > 0 && !node.operand(i)->is_literal())
      data.push_back(node.operand(i));
  }
  return data;
}

// The group id of each node or value, indexed by its own id; 0 if it is in no group.
class GroupIdMap {
 public:
  size_t& operator[](uint64_t id) {
    if (id >= group_ids_.size()) group_ids_.resize(2 * id + 1);
    return group_ids_[id];
  }

 private:
  std::vector<size_t> group_ids_;
};

struct Group {
  size_t id;  // from 1
  GroupIdMap* group_ids;
  std::vector<Node*> nodes;
  Values values;

  bool contains(const Node* node) const { return node && (*group_ids)[node->id()] == id; }

  // The bytes transposed at the boundary if every value in the group were transposed by `permutation`.
  double compute_cost(const Ints& permutation) const {
    double total = 0;
    for (const Value* value : values) {
      const bool has_external_use =
          std::ranges::any_of(value->uses, [&](const Use& use) { return !contains(use.node); });
      if (contains(value->producer)) {
        total += compute_exit_cost(*value, permutation);
      } else if (const auto entry = match_producer<Transpose>(value)) {
        const bool is_retained = has_external_use && std::ranges::is_sorted(permutation);
        total += is_retained ? 0
                             : compute_transpose_cost(select_elements(entry->permutation, permutation), entry[0]->shape,
                                                      value->dtype);
      } else if (std::ranges::none_of(value->uses,
                                      [&](const Use& use) { return use.node->op == Transpose{permutation}; })) {
        total += compute_transpose_cost(permutation, value->shape, value->dtype);
      }
    }
    return total;
  }

  double compute_exit_cost(const Value& value, const Ints& permutation) const {
    std::set<Ints> exit_permutations;
    for (const Use& use : value.uses) {
      if (contains(use.node)) continue;
      const auto* exit = use.node->as<Transpose>();
      exit_permutations.insert(exit ? select_elements(invert_permutation(permutation), exit->permutation)
                                    : invert_permutation(permutation));
    }
    double total = 0;
    for (const Ints& each : exit_permutations)
      total += compute_transpose_cost(each, select_elements(value.shape, permutation), value.dtype);
    return total;
  }

  // The permutations that would cancel a transpose at the boundary.
  std::set<Ints> find_candidate_permutations() const {
    std::set<Ints> permutations;
    for (const Value* value : values) {
      if (const auto* entry = value->get_defining_op<Transpose>())
        permutations.insert(invert_permutation(entry->permutation));
      for (const Use& use : value->uses) {
        if (const auto* exit = use.node->as<Transpose>()) permutations.insert(exit->permutation);
      }
    }
    return permutations;
  }
};

std::vector<Group> find_groups(const Graph& graph, const std::function<bool(const Node&)>& is_pinned,
                               GroupIdMap& group_ids) {
  const auto is_available = [&](const Node* node) {
    return node && node->op.axis_trait() != AxisTrait::kOpaque && group_ids[node->id()] == 0 &&
           node->result()->rank() >= 2 && !is_pinned(*node);
  };
  std::vector<Group> groups;
  for (Node* start : graph.body().collect_nodes_recursively()) {
    if (!is_available(start)) continue;
    Group& group = groups.emplace_back(Group{groups.size() + 1, &group_ids});
    const auto add_to_group = [&](Node* node) {
      if (!is_available(node) || node->parent() != start->parent()) return;
      group_ids[node->id()] = group.id;
      group.nodes.push_back(node);
    };
    add_to_group(start);
    for (size_t i = 0; i < group.nodes.size(); ++i) {
      for (Value* value : concat_vectors(get_data_operands(*group.nodes[i]), group.nodes[i]->results)) {
        if (std::exchange(group_ids[value->id], group.id) == group.id) continue;
        group.values.push_back(value);
        add_to_group(value->producer);
        for (const Use& use : value->uses) add_to_group(use.node);
      }
    }
  }
  return groups;
}

void transpose_node(Node& node, const Ints& permutation, Graph& graph) {
  Builder b(graph, &node);
  Values operands = node.operands();
  for (int64_t i = 0; i < std::ssize(operands); ++i) {
    if (node.op.is_data(i) && operands[i]->rank() > 0) operands[i] = b.transpose(operands[i], permutation);
  }
  Values results =
      b.apply_all(node.op.with_axes(select_elements(invert_permutation(permutation), node.op.axes())), operands);
  for (Value*& result : results) result = b.transpose(result, invert_permutation(permutation));
  for (size_t i = 0; i < results.size(); ++i) graph.replace_uses(node.results[i], results[i]);
}

}  // namespace

void optimize_layout(Graph& graph, PassContext& context, const std::function<bool(const Node&)>& is_pinned) {
  const auto is_transpose = [](const Node* node) { return node->as<Transpose>() != nullptr; };
  if (std::ranges::none_of(graph.body().collect_nodes_recursively(), is_transpose)) return;
  const RewritePatterns patterns = concat_vectors(get_canonicalization_patterns(), get_transpose_sinking_patterns());
  for (int round = 0; round < kMaxRounds; ++round) {
    apply_patterns(graph, patterns, context);
    // Two groups on either side of one transpose must not both assume its removal, so one is deferred a round.
    std::unordered_set<const Node*> claimed;
    std::vector<std::pair<Group, Ints>> moves;
    GroupIdMap group_ids;
    for (Group& group : find_groups(graph, is_pinned, group_ids)) {
      Ints best = iota(group.nodes[0]->result()->rank());
      double min_cost = group.compute_cost(best);
      for (const Ints& permutation : group.find_candidate_permutations()) {
        if (const double cost = group.compute_cost(permutation); cost < min_cost)
          std::tie(best, min_cost) = std::pair(permutation, cost);
      }
      std::vector<const Node*> boundary;
      for (const Value* value : group.values) {
        if (value->get_defining_op<Transpose>()) boundary.push_back(value->producer);
        for (const Use& use : value->uses) {
          if (use.node->as<Transpose>()) boundary.push_back(use.node);
        }
      }
      if (std::ranges::is_sorted(best) ||
          std::ranges::any_of(boundary, [&](const Node* node) { return claimed.contains(node); }))
        continue;
      claimed.insert(boundary.begin(), boundary.end());
      moves.emplace_back(std::move(group), best);
    }
    for (const auto& [group, permutation] : moves) {
      for (Node* node : group.nodes) transpose_node(*node, permutation, graph);
    }
    if (moves.empty()) return;
  }
  context.report.notes.add(kPerformance,
                           fmt::format("pass {} did not converge in {} rounds; the graph may have redundant transposes",
                                       context.pass, kMaxRounds));
}

}  // namespace tensorferry
