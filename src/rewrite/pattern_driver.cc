// The greedy pattern driver.
#include <algorithm>

#include "eval/fold.h"
#include "ir/verifier.h"
#include "rewrite/cse.h"
#include "rewrite/dim_materializer.h"
#include "rewrite/pass.h"
#include "support/error.h"

namespace tensorferry {
namespace {

constexpr int kMaxSweeps = 100;
constexpr int kMaxRewritesPerNode = 2'000'000;

// A pattern that needs a dimension which cannot be computed here does not match.
RewriteResult try_pattern(const RewritePattern& pattern, Node& node, Builder& b) {
  try {
    return pattern.apply(node, b);
  } catch (const UnknownDimError&) {
    return no_match();
  } catch (const InternalError& error) {
    fail_internal("pattern {}: {}", pattern.name, error.what());
  }
}

class PatternDriver {
 public:
  PatternDriver(Graph& graph, const RewritePatterns& patterns, PassContext& context)
      : graph_(graph), patterns_(patterns), context_(context) {}

  // Visits the nodes in order, and the replacements of a node before its successor. Returns whether the graph changed.
  bool sweep(const Region& region) {
    bool changed = false;
    CseTable cse_table(visits_);
    for (Node* start : region.nodes()) {
      std::vector<Node*> worklist{start};
      for (int visit_count = 0; !worklist.empty(); ++visit_count) {
        Node& node = *worklist.back();
        worklist.pop_back();
        if (visit_count > kMaxRewritesPerNode)
          fail_internal("pattern {} does not converge at '{}'", last_pattern_name_, node.source);
        if (node.parent() && node.is_unused()) graph_.erase(&node);
        if (!node.parent()) continue;
        for (const Region* inner : node.regions) changed |= sweep(*inner);
        std::vector<Node*> created;
        if (!visit(node, cse_table, created)) continue;
        changed = true;
        worklist.push_back(&node);  // in case it was updated in place
        worklist.insert(worklist.end(), created.rbegin(), created.rend());
      }
    }
    return changed;
  }

  std::string_view get_last_pattern_name() const { return last_pattern_name_; }

 private:
  bool visit(Node& node, CseTable& cse_table, std::vector<Node*>& created) {
    Builder b(graph_, &node);
    b.created = &created;
    try {
      if (try_fold(node, b) || try_cse(node, cse_table)) return true;
      for (const RewritePattern* pattern : get_patterns_for(node.op)) {
        const RewriteResult result = try_pattern(*pattern, node, b);
        if (!result.values.empty()) {
          last_pattern_name_ = pattern->name;
          if (pattern->note) context_.report.notes.add(*pattern->note, pattern->reason, node.source);
          context_.replace_node(graph_, node, result.values, pattern);
          return true;
        }
        for (; !created.empty(); created.pop_back()) graph_.erase(created.back());
      }
    } catch (const Error& error) {
      fail(error.code(), "{} (at {})", error.what(), node.source);
    }
    return false;
  }

  // Infers the results again after an operand has changed. Returns whether literals have replaced the node.
  bool try_fold(Node& node, Builder& b) {
    if (!node.is_stale() && node.regions.empty()) return false;
    ValueInfos infos = infer_results(node.op, node.operands(), node.id(), node.regions);
    Values literals;
    for (const ValueInfo& info : infos) literals.push_back(b.fold_to_literal(info));
    if (!std::ranges::contains(literals, nullptr)) {
      static const RewritePattern kFold{"fold"};
      context_.replace_node(graph_, node, literals, &kFold);
      return true;
    }
    graph_.update(&node, std::move(infos));
    return false;
  }

  bool try_cse(Node& node, CseTable& cse_table) {
    static const RewritePattern kCse{"cse"};
    const Node* equivalent = node.op.is_pure() ? cse_table.find_equivalent(node) : nullptr;
    if (equivalent) context_.replace_node(graph_, node, equivalent->results, &kCse);
    return equivalent != nullptr;
  }

  const std::vector<const RewritePattern*>& get_patterns_for(const Op& op) {
    const auto [entry, is_new] = patterns_by_root_.try_emplace(op.kind());
    if (!is_new) return entry->second;
    for (const RewritePattern& pattern : patterns_) {
      if (!pattern.root || pattern.root == op.kind()) entry->second.push_back(&pattern);
    }
    return entry->second;
  }

  Graph& graph_;
  const RewritePatterns& patterns_;
  PassContext& context_;
  CseTable::Visits visits_;
  std::unordered_map<const void*, std::vector<const RewritePattern*>> patterns_by_root_;
  std::string_view last_pattern_name_;
};

}  // namespace

void replace_node(Graph& graph, Node& node, const Values& values) {
  for (size_t i = 0; i < node.results.size(); ++i) {
    if (node.results[i]->uses.empty()) continue;
    if (!is_compatible_type(*values.at(i), *node.results[i])) {
      fail_internal("result {} of {} at '{}' is replaced by {}; expected {}", i, node.op.get_qualified_name(),
                    node.source, format_type(*values[i]), format_type(*node.results[i]));
    }
    graph.replace_uses(node.results[i], values[i]);
  }
  graph.erase(&node);
}

void PassContext::replace_node(Graph& graph, Node& node, const Values& values, const RewritePattern* pattern) const {
  try {
    tensorferry::replace_node(graph, node, values);
  } catch (const InternalError& error) {
    if (!pattern) throw;
    fail_internal("pattern {}: {}", pattern->name, error.what());
  }
  if (listener) listener({pass, pattern, &node, &values});
}

void apply_patterns(Graph& graph, const RewritePatterns& patterns, PassContext& context) {
  PatternDriver driver(graph, patterns, context);
  for (int sweep = 0; sweep < kMaxSweeps; ++sweep) {
    if (!driver.sweep(graph.body())) return;
  }
  // Every pattern preserves the results, so the graph is correct, if not fully optimized.
  context.report.notes.add(kPerformance, fmt::format("pass {} did not converge in {} sweeps; its last pattern was {}",
                                                     context.pass, kMaxSweeps, driver.get_last_pattern_name()));
}

Pass make_pattern_pass(std::string_view name, const RewritePatterns& patterns) {
  return {name, [patterns](Graph& graph, PassContext& context) { apply_patterns(graph, patterns, context); }, patterns};
}

}  // namespace tensorferry
