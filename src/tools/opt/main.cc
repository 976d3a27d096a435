// tensorferry-opt: runs passes or single patterns on the IR's text form, and prints the result.
#include <CLI/CLI.hpp>
#include <iostream>
#include <set>

#include "backends/registry.h"
#include "ir/parser.h"
#include "ir/printer.h"
#include "ir/verifier.h"
#include "rewrite/pass_manager.h"
#include "support/error.h"
#include "support/file.h"
#include "support/option_spelling.h"
#include "tools/opt/numerics.h"
#include "transforms/passes.h"
#include "transforms/registry.h"

namespace tensorferry::opt {
namespace {

struct Options {
  std::string path;
  std::string target;
  BackendOptions backend;
  std::vector<std::string> passes;
  std::vector<std::string> patterns;
  std::vector<std::string> print_after;
  bool print_after_all = false;
  bool timing = false;
  bool list = false;
  std::optional<double> tolerance;
};

void print_names(const Pipeline& registry) {
  std::set<std::string> lines;
  for (const Pass& pass : registry) {
    lines.insert(fmt::format("pass {}\n", pass.name));
    for (const RewritePattern& pattern : pass.patterns) lines.insert(fmt::format("pattern {}\n", pattern.name));
  }
  for (const std::string& line : lines) std::cout << line;
}

// Several legality rules may share a lowering, so a name selects all patterns that have it in one pass.
RewritePatterns find_patterns(const Pipeline& registry, std::string_view name) {
  for (const Pass& pass : registry) {
    RewritePatterns patterns = pass.patterns;
    std::erase_if(patterns, [&](const RewritePattern& pattern) { return pattern.name != name; });
    if (!patterns.empty()) return patterns;
  }
  fail(kInvalidOption, "there is no pattern '{}'; see --list", name);
}

Pipeline build_pipeline(const Pipeline& backend_pipeline, const Options& options) {
  if (!backend_pipeline.empty() && options.passes.empty() && options.patterns.empty())
    return concat_vectors({make_simplify_pass()}, backend_pipeline);
  // A backend's pass or pattern hides a target-independent one of the same name.
  const Pipeline registry = concat_vectors(backend_pipeline, get_transform_passes());
  Pipeline pipeline;
  for (const std::string& name : options.passes) {
    const auto pass = std::ranges::find(registry, name, &Pass::name);
    require(pass != registry.end(), kInvalidOption, "there is no pass '{}'; see --list", name);
    pipeline.push_back(*pass);
  }
  RewritePatterns patterns;
  for (const std::string& name : options.patterns) patterns.append_range(find_patterns(registry, name));
  if (!patterns.empty()) pipeline.push_back(make_pattern_pass("patterns", patterns));
  return pipeline;
}

void run(const Options& options) {
  const bool has_target = !options.target.empty();
  const Pipeline backend_pipeline =
      has_target ? create_backend(options.target, options.backend)->build_pipeline() : Pipeline();
  if (options.list) return print_names(has_target ? backend_pipeline : get_transform_passes());
  Graph graph = parse_graph(options.path.empty() ? std::string(std::istreambuf_iterator<char>(std::cin), {})
                                                 : std::string(as_text(MappedFile(options.path).bytes())));
  verify_ir(graph);
  const Tensors expected = options.tolerance ? evaluate_on_seeded_inputs(graph) : Tensors();

  Report report;
  PassManager manager(report, [&](const RewriteStep& step) {
    if (!step.node && (options.print_after_all || std::ranges::contains(options.print_after, step.pass)))
      std::cerr << "// After " << step.pass << "\n" << to_string(graph);
  });
  manager.enable_verifier();
  manager.run(graph, build_pipeline(backend_pipeline, options));
  std::cout << to_string(graph);

  for (const Diagnostics* diagnostics : {&report.notes, &report.errors}) {
    for (const Diagnostic& diagnostic : *diagnostics)
      std::cout << fmt::format("// {}: {}\n", diagnostic.code.name, diagnostic.message);
  }
  for (const auto& [pass, duration] : manager.get_timings()) {
    if (options.timing) std::cerr << fmt::format("// {:9.3f} ms  {}\n", 1000 * duration.count(), pass);
  }
  if (options.tolerance) require_close(evaluate_on_seeded_inputs(graph), expected, *options.tolerance);
}

}  // namespace
}  // namespace tensorferry::opt

int main(int argc, char** argv) {
  tensorferry::opt::Options options;
  CLI::App app("Runs passes or patterns on tensorferry IR, as `tensorferry inspect --ir` prints it");
  app.option_defaults()->multi_option_policy(CLI::MultiOptionPolicy::TakeAll);
  app.add_option("FILE", options.path, "The IR; standard input by default");
  CLI::Option* target =
      app.add_option("--target", options.target, "Offer this backend's passes and patterns; by default, run them all");
  app.add_option("--opset", options.backend.opset, "The ONNX opset")->needs(target);
  app.add_flag("--allow-narrowing", options.backend.allow_narrowing, "Allow inexact narrowing")->needs(target);
  app.add_flag("--nms-plugin", options.backend.nms_plugin, "Use the runtime's NMS plugin")->needs(target);
  app.add_option("--pass", options.passes, "Run this pass; repeat for a pipeline")->allow_extra_args(false);
  app.add_option("--pattern", options.patterns, "Then apply these patterns to a fixed point")->allow_extra_args(false);
  app.add_option("--print-after", options.print_after, "Print the IR after this pass")->allow_extra_args(false);
  app.add_flag("--print-after-all", options.print_after_all, "Print the IR after every pass");
  app.add_flag("--timing", options.timing, "Print the time of each pass");
  app.add_option("--tolerance", options.tolerance, "Evaluate before and after, and fail above this relative error");
  app.add_flag("--list", options.list, "List the passes and patterns");
  CLI11_PARSE(app, argc, argv);
  try {
    tensorferry::opt::run(options);
  } catch (const std::exception& error) {
    std::cerr << "error: " << render_options(error.what(), tensorferry::OptionSpelling::kCommandLine) << "\n";
    return 1;
  }
}
