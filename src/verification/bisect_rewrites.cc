#include "verification/bisect_rewrites.h"

#include <fmt/core.h>

#include "support/strings.h"

namespace tensorferry {
namespace {

struct StopPipeline {};

std::string describe_step(const RewriteStep& step) {
  if (!step.node) return fmt::format("pass {}", step.pass);
  std::vector<std::string> replacements;
  for (const Value* value : *step.values) {
    if (value)
      replacements.push_back(value->producer ? value->producer->op.get_qualified_name() : "a constant or an input");
  }
  const std::string attributes = step.node->op.format_attributes();
  return fmt::format("{}pass {}, which rewrites {}{} at {} to {}",
                     step.pattern ? fmt::format("pattern {} of ", step.pattern->name) : "", step.pass,
                     step.node->op.get_qualified_name(), attributes.empty() ? "" : " {" + attributes + "}",
                     step.node->source, join(replacements, ", "));
}

}  // namespace

std::string bisect_rewrites(const std::function<Graph()>& import_graph,
                            const std::function<void(Graph&, const RewriteListener&)>& run_pipeline,
                            const std::function<bool(const Graph&)>& is_correct) {
  int64_t step_count = 0;
  std::string last_step;
  const auto is_correct_after = [&](int64_t max_step_count) {
    Graph graph = import_graph();
    step_count = 0;
    try {
      const auto listener = [&](const RewriteStep& step) {
        if (++step_count < max_step_count) return;
        last_step = describe_step(step);
        throw StopPipeline();
      };
      if (max_step_count > 0) run_pipeline(graph, listener);
    } catch (const StopPipeline&) {
      // The graph is valid after every step.
    }
    return is_correct(graph);
  };
  if (is_correct_after(INT64_MAX))
    return "every rewrite is correct, so the error is in serializing the file or in importing it";
  int64_t last_good = 0;
  int64_t first_bad = step_count + 1;
  std::string faulty_step = "a change after the last rewrite";
  if (!is_correct_after(0))
    return "importing the model with dynamic dimensions; give static shapes with <option:input>";
  while (first_bad - last_good > 1) {
    const int64_t middle = (last_good + first_bad) / 2;
    (is_correct_after(middle) ? last_good : first_bad) = middle;
    if (first_bad == middle) faulty_step = last_step;
  }
  return faulty_step;
}

}  // namespace tensorferry
