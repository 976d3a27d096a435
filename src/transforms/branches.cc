#include <algorithm>

#include "ops/ops.h"
#include "transforms/passes.h"

namespace tensorferry {
namespace {

constexpr int64_t kMaxSpeculatedElements = 1 << 16;

std::vector<Node*> collect_branch_nodes(Match<If> branch) {
  return concat_vectors(branch.node().regions[0]->collect_nodes_recursively(),
                        branch.node().regions[1]->collect_nodes_recursively());
}

RewriteResult inline_constant_if(Match<If> branch, Builder& b) {
  if (!branch[0]->constant) return no_match();
  return b.clone_region(*branch.node().regions[branch[0]->constant.to_int() != 0 ? 0 : 1], {});
}

RewriteResult remove_redundant_if_results(Match<If> branch, Builder& b) {
  const Node& node = branch.node();
  Values results(node.results.size());
  Ints live_indices;
  for (int64_t i = 0; i < std::ssize(results); ++i) {
    Value* if_true = node.regions[0]->results()[i];
    if (if_true == node.regions[1]->results()[i]) {
      results[i] = if_true;
    } else if (!node.results[i]->uses.empty()) {
      live_indices.push_back(i);
    }
  }
  if (live_indices.size() == results.size()) return no_match();
  if (live_indices.empty()) return results;
  const auto make_trimmed_body = [&](int side) {
    return [&, side](Builder& inner, const Values&) {
      return select_elements(inner.clone_region(*node.regions[side], {}), live_indices);
    };
  };
  const Values live_results = b.branch(branch[0], make_trimmed_body(0), make_trimmed_body(1));
  for (size_t i = 0; i < live_indices.size(); ++i) results[live_indices[i]] = live_results[i];
  return results;
}

RewriteResult convert_cheap_if_to_select(Match<If> branch, Builder& b) {
  const bool is_cheap = std::ranges::all_of(collect_branch_nodes(branch), [](const Node* node) {
    if (node->as<Yield>()) return true;
    const bool is_cheap_op = node->op.traits().is_data_movement || node->op.axis_trait() != AxisTrait::kOpaque;
    return is_cheap_op && node->result()->is_static() && node->result()->size().value() <= kMaxSpeculatedElements;
  });
  return is_cheap ? lower_if_to_select(branch, b) : no_match();
}

// Clamps indices and replaces zero divisors, since a speculated node also runs when its condition is false.
void guard_against_failure(Node& node, Graph& graph) {
  Builder b(graph, &node);
  const auto* gather = node.as<Gather>();
  const auto* binary = node.as<Binary>();
  if (gather || node.as<Scatter>()) {
    const int64_t length = node.operand(0)->shape[gather ? gather->axis : 0].value();
    graph.set_operand(
        &node, 1, b.min(b.max(node.operand(1), gather && gather->wraps_negative_indices ? -length : 0), length - 1));
  } else if (binary && binary->may_fail(node.result()->dtype)) {
    graph.set_operand(&node, 1, b.select(b.equal(node.operand(1), 0), 1, node.operand(1)));
  }
}

}  // namespace

RewriteResult lower_if_to_select(Match<If> branch, Builder& b) {
  const std::vector<Node*> nodes = collect_branch_nodes(branch);
  for (const Node* node : concat_vectors(nodes, {&branch.node()})) {
    if (node->as<While>()) return notify_match_failure("a branch contains a loop that might not terminate");
    if (!std::ranges::all_of(concat_vectors(node->operands(), node->results), &ValueInfo::is_static)) {
      return notify_match_failure("a branch has dynamic shapes");
    }
  }
  for (Node* node : nodes) guard_against_failure(*node, b.graph());
  Values results = b.clone_region(*branch.node().regions[0], {});
  const Values else_results = b.clone_region(*branch.node().regions[1], {});
  for (size_t i = 0; i < results.size(); ++i) results[i] = b.select(branch[0], results[i], else_results[i]);
  return results;
}

RewritePatterns get_if_patterns() {
  return {PATTERN(inline_constant_if), PATTERN(remove_redundant_if_results), PATTERN(convert_cheap_if_to_select)};
}

}  // namespace tensorferry
