#include "driver/reproducer/reproducer.h"

#include <algorithm>
#include <ranges>
#include <utility>

#include "api/results.h"
#include "driver/backend_selection.h"
#include "driver/command_line.h"
#include "driver/convert.h"
#include "driver/reproducer/anonymize.h"

namespace tensorferry {
namespace {

// A note that nothing failed, or that no anonymized subgraph fails in the same way.
constexpr DiagnosticCode kNoReproducer{"no-reproducer"};

// Adds the nodes within `step_count` edges. It prefers producers, since a failure usually depends on an op's operands.
NodeSet expand_subgraph(NodeSet nodes, int64_t step_count, const Graph& graph) {
  for (int64_t step = 0; step < step_count; ++step) {
    const Boundary boundary = compute_boundary(nodes, graph);
    const size_t previous_size = nodes.size();
    for (const Value* input : boundary.inputs) {
      if (input->producer) nodes.insert(input->producer);
    }
    for (const Value* output : step % 2 == 1 || nodes.size() == previous_size ? boundary.outputs : Values()) {
      for (const Use& use : output->uses) {
        Node* user = get_top_level_node(use.node);
        if (user != graph.body().terminator()) nodes.insert(user);
      }
    }
    if (nodes.size() == previous_size) break;
  }
  return nodes;
}

// The names of dynamic dimensions are private too.
Selection anonymize_dynamic_dims(const Model& model, Selection selection) {
  Report ignored;
  const Graph graph = model.import_graph(selection, ignored);
  selection.inputs.clear();
  std::map<std::string, size_t> indices;
  for (const auto& [name, input] : std::views::zip(graph.input_names, graph.inputs())) {
    Shape shape = input->shape;
    for (Dim& dim : shape) {
      if (const Atom* atom = dim.as_atom())
        dim = Dim::make_dynamic(fmt::format("n{}", indices.try_emplace(atom->name, indices.size()).first->second));
    }
    selection.inputs.push_back({name, shape});
  }
  return selection;
}

// The request that converts the reproducer of `request`.
Request make_retry_request(const Request& request) {
  BackendPtr backend = select_backend(request);
  if (!backend) backend = find_backend_for_extension(kReproducerExtension);
  // The output must not replace the reproducer.
  const std::string extension(backend->get_file_extension());
  Request retry{.model = request.options.repro,
                .output = make_unused_path("repro", extension == kReproducerExtension ? ".out" + extension : extension),
                .options = request.options,
                .progress = request.progress,
                .searches_workarounds = false};
  retry.set_selection({});
  retry.set_normalization({});
  retry.options.image_bgr = false;
  retry.options.target = backend->get_name();
  retry.options.data = {};
  retry.options.report = retry.options.repro = "";
  return retry;
}

// Commits the reproducer that `write_model` writes if converting it gives `expected_error`, or else a mismatch.
bool try_reproducer(Request retry, const api::Diagnostic* expected_error,
                    const std::function<void(OutputFile&)>& write_model) {
  OutputFile file(retry.model);
  api::ConversionResult result;
  try {
    write_model(file);
    // The output is removed with the temporary directory.
    retry.model = file.flush_temporary_file();
    retry.output = retry.model.string() + ".out";
    result = run_conversion(retry);
  } catch (const Error&) {
    return false;
  }
  const auto is_expected = [&](const api::Diagnostic& error) {
    return error.code == expected_error->code && error.message == expected_error->message;
  };
  const bool is_reproduced =
      expected_error ? std::ranges::any_of(result.diagnostics, is_expected) : result.status == api::Status::kMismatch;
  if (is_reproduced) file.commit();
  return is_reproduced;
}

// Tries the first of `source_nodes` alone, then growing subgraphs around them. Returns the command that fails again.
std::optional<std::string> reduce_model(const Model& model, const Request& request, const api::Diagnostic* error,
                                        const std::vector<std::string>& source_nodes) {
  const Request retry = make_retry_request(request);
  const Selection selection = anonymize_dynamic_dims(model, request.get_selection());
  if (try_reproducer(retry, error,
                     [&](OutputFile& file) { write_single_node(model, selection, source_nodes[0], file); }))
    return format_command(retry);
  for (size_t step_count = 0, size = 0;; step_count = std::max<size_t>(1, 2 * step_count)) {
    Report ignored;
    Graph graph = model.import_graph(selection, ignored);
    const NodeSet nodes =
        expand_subgraph(find_nodes_by_source(source_nodes, graph), static_cast<int64_t>(step_count), graph);
    if (std::exchange(size, nodes.size()) == nodes.size() && step_count != 1) return std::nullopt;
    if (try_reproducer(retry, error, [&](OutputFile& file) { write_subgraph(graph, nodes, file); }))
      return format_command(retry);
  }
}

}  // namespace

void write_reproducer(const Model& model, const Request& request, api::ConversionResult& result) {
  const std::string path = request.options.repro.string();
  const auto add_note = [&](std::string_view reason) {
    result.diagnostics.push_back({std::string(kNoReproducer.name), api::Severity::kNote,
                                  fmt::format("{}, so {} was not written", reason, path)});
  };
  const std::vector<api::Diagnostic> errors = get_diagnostics(result, api::Severity::kError);
  const api::Diagnostic* error = errors.empty() ? nullptr : errors.data();
  if (!error && result.status != api::Status::kMismatch) return add_note("nothing failed");
  std::vector<std::string> nodes;
  if (error && !error->nodes.empty()) nodes = {error->nodes[0]};
  if (!error && result.verification->divergence) nodes = result.verification->divergence->nodes;
  const auto command = nodes.empty() ? std::nullopt : reduce_model(model, request, error, nodes);
  if (!command) return add_note("no subgraph without the model's weights fails in the same way");
  result.suggestions.push_back(
      {fmt::format("{} reproduces the failure without the model's names and weights, for a bug report", path),
       *command});
}

}  // namespace tensorferry
