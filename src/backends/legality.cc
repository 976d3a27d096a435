#include "backends/legality.h"

#include "ops/ops.h"

namespace tensorferry {

AllowList& AllowList::add_kinds(std::initializer_list<Unary::Kind> kinds) {
  unary_kinds_.insert(kinds);
  return *this;
}

AllowList& AllowList::add_kinds(std::initializer_list<Binary::Kind> kinds) {
  binary_kinds_.insert(kinds);
  return *this;
}

bool AllowList::contains(const Op& op) const {
  if (const auto* unary = op.as<Unary>()) return unary_kinds_.contains(unary->kind);
  if (const auto* binary = op.as<Binary>()) return binary_kinds_.contains(binary->kind);
  return ops_.contains(op.name());
}

bool LegalityRule::rejects(Node& node, const Graph& graph) const {
  return (!root || root == node.op.kind()) && (!is_enabled_for || is_enabled_for(graph)) && is_violated_by(node);
}

LegalityRules get_common_rules() {
  return {
      make_rule<RandomUniform>(
          "random numbers are generated outside dropout; cut the graph at this node with <option:input>", kAlways),
      make_rule<EmptyList>("a tensor list is never written", kAlways),
  };
}

}  // namespace tensorferry
