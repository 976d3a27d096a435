#include "ir/verifier.h"

#include <algorithm>

#include "support/error.h"

namespace tensorferry {
namespace {

void check(bool condition, const Node& node, std::string_view violation) {
  if (!condition)
    fail_internal("invalid IR at {} (from '{}'): {}", node.op.get_qualified_name(), node.source, violation);
}

void verify_result_types(const Node& node) {
  try {
    const ValueInfos inferred = infer_node_types(node.op, node.operands(), node.id(), node.regions);
    const auto matches = [](const ValueInfo& type, const Value* result) { return is_compatible_type(type, *result); };
    check(std::ranges::equal(inferred, node.results, matches), node, "the result types differ from the inferred ones");
  } catch (const Error& error) {
    check(false, node, error.what());
  }
}

// `use_counts` has the values in scope, and how many operands have referred to each.
void verify_region(const Region& region, std::unordered_map<const Value*, size_t>& use_counts) {
  std::vector<const Value*> definitions;
  const auto define = [&](const Value* value, const Node& node) {
    check(value->region == node.parent(), node, "a value belongs to another region");
    check(use_counts.try_emplace(value, 0).second, node, "a value is defined twice");
    definitions.push_back(value);
  };
  for (const Value* parameter : region.parameters) define(parameter, *region.terminator());
  for (const Node* node : concat_vectors(region.nodes(), {region.terminator()})) {
    check(node->parent() == &region, *node, "the node's parent is not the region that lists it");
    for (const Value* operand : node->operands()) {
      if (operand->is_literal()) continue;
      check(use_counts.contains(operand), *node, "an operand's definition does not dominate the node");
      ++use_counts[operand];
    }
    for (const Region* inner : node->regions) {
      check(inner->owner == node, *node, "a region has another owner");
      verify_region(*inner, use_counts);
    }
    verify_result_types(*node);
    for (const Value* result : node->results) {
      check(result->producer == node, *node, "a result has another producer");
      define(result, *node);
    }
  }
  for (const Value* value : definitions) {
    check(use_counts.extract(value).mapped() == value->uses.size(), *region.terminator(),
          "a use list of this region differs from the operands that refer to its value");
  }
}

}  // namespace

bool is_compatible_type(const ValueInfo& replacement, const ValueInfo& original) {
  const auto may_be_equal = [](const Dim& a, const Dim& b) { return !a.is_static() || !b.is_static() || a == b; };
  return replacement.dtype == original.dtype && std::ranges::equal(replacement.shape, original.shape, may_be_equal);
}

void verify_ir(const Graph& graph) {
  check(graph.input_names.size() == graph.inputs().size() && graph.output_names.size() == graph.outputs().size(),
        *graph.body().terminator(), "the graph's inputs or outputs differ in number from their names");
  std::unordered_map<const Value*, size_t> use_counts;
  verify_region(graph.body(), use_counts);
}

}  // namespace tensorferry
