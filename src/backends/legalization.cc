#include "backends/legalization.h"

#include <algorithm>

#include "ops/ops.h"
#include "rewrite/dim_materializer.h"
#include "transforms/passes.h"
#include "transforms/patterns.h"
#include "transforms/shape_check.h"

namespace tensorferry {
namespace {

Pass make_legalize_pass(const LegalityRules& rules) {
  RewritePatterns patterns = get_canonicalization_patterns();
  for (const LegalityRule& rule : rules) {
    if (!rule.lowering.apply) continue;
    // The rule's lowering, restricted to the nodes that the rule rejects.
    const auto apply = [rule](Node& node, Builder& b) {
      return rule.rejects(node, b.graph()) ? rule.lowering.apply(node, b) : no_match();
    };
    patterns.push_back({rule.lowering.name, rule.root, apply, rule.reason, rule.lowering.note});
  }
  return make_pattern_pass("legalize", patterns);
}

std::string describe_violation(const LegalityRule& rule, Node& node, Graph& graph) {
  Builder b(graph, &node);
  const std::string_view failure = rule.lowering.apply ? rule.lowering.apply(node, b).reason : "";
  return failure.empty() ? std::string(rule.reason) : fmt::format("{}, and {}", rule.reason, failure);
}

Pass make_legality_check_pass(const Backend& backend, const LegalityRules& rules) {
  const auto run = [rules, allowed_ops = backend.get_allowed_ops(), target = backend.get_name()](Graph& graph,
                                                                                                 PassContext& context) {
    Diagnostics& errors = context.report.errors;
    for (Node* node : graph.body().collect_nodes_recursively()) {
      if (node->as<Yield>()) continue;
      const auto rule =
          std::ranges::find_if(rules, [&](const LegalityRule& each) { return each.rejects(*node, graph); });
      if (rule != rules.end()) {
        errors.add(kIllegalOp, describe_violation(*rule, *node, graph), node->source);
      } else if (!allowed_ops.contains(node->op)) {
        errors.add(kIllegalOp, fmt::format("the target {} does not support {}", target, node->op.get_qualified_name()),
                   node->source);
      }
    }
  };
  return {"check_legality", run};
}

}  // namespace

Pipeline build_legalization_pipeline(const Backend& backend, const PipelineStages& stages) {
  const LegalityRules rules = backend.get_legality_rules();
  const Pass legalize = make_legalize_pass(rules);
  const Pass materialize{"materialize_literals",
                         [](Graph& graph, PassContext&) { materialize_symbolic_literals(graph); }};
  Pipeline pipeline = stages.prepare;
  pipeline.push_back(legalize);
  pipeline.append_range(stages.optimize);
  pipeline.append_range(Pipeline{legalize, materialize, legalize, make_legality_check_pass(backend, rules)});
  pipeline.append_range(stages.finalize);
  return pipeline;
}

Pipeline build_padding_pipeline(bool pads_outputs) {
  return {{pads_outputs ? "pad_dynamic_outputs" : "pad_dynamic_dims",
           [=](Graph& graph, PassContext& context) { pad_dynamic_dims(graph, context, pads_outputs); }},
          {"batch_nms", batch_nms},
          make_horizontal_fusion_pass()};
}

Pass make_shape_check_pass(bool runtime_checks_indices) {
  return {"insert_shape_check", [=](Graph& graph, PassContext&) { insert_shape_check(graph, runtime_checks_indices); }};
}

Pass make_backend_layout_pass(std::function<bool(const Node&)> is_pinned) {
  return {"optimize_layout", [is_pinned = std::move(is_pinned)](Graph& graph, PassContext& context) {
            optimize_layout(graph, context, [&](const Node& node) { return node.as<Resize>() || is_pinned(node); });
          }};
}

Pass make_optimization_pass(std::string_view name, const RewritePatterns& patterns) {
  return make_pattern_pass(
      name, concat_vectors(concat_vectors(get_reshape_patterns(), get_trivial_transpose_patterns()), patterns));
}

}  // namespace tensorferry
