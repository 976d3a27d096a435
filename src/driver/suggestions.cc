#include "driver/suggestions.h"

#include <algorithm>
#include <ranges>

#include "analysis/costs.h"
#include "driver/command_line.h"
#include "driver/prepare.h"
#include "driver/subgraph.h"
#include "verification/io_mapping.h"
#include "verification/synthetic_inputs.h"

namespace tensorferry {
namespace {

constexpr size_t kMaxStaticShapeCandidates = 4;
constexpr size_t kMaxDataInputCandidates = 4;

// For an unranked input: images, feature vectors, sequences and scalars.
const std::vector<Ints> kCommonShapes{
    {-1, -1, -1, 3}, {-1, -1, -1, 1}, {-1, 3, -1, -1}, {-1, -1}, {-1, -1, -1}, {-1, -1, -1, -1}, {}, {-1}};

void set_input_shape(Request& request, const std::string& name, const Shape& shape) {
  std::vector<api::InputSpec>& inputs = request.options.inputs;
  const auto found = std::ranges::find(inputs, name, &api::InputSpec::name);
  (found == inputs.end() ? inputs.emplace_back(api::InputSpec{name}) : *found).shape = to_api(shape);
}

std::optional<Graph> try_import_graph(const Model& model, const Request& request) {
  try {
    Report ignored;
    return model.import_graph(request.get_selection(), ignored);
  } catch (const Error&) {
    return std::nullopt;
  }
}

// The first candidate makes only the batch dimension static.
std::optional<Request> try_static_shapes(const Model& model, const Request& request) {
  const std::optional<Graph> graph = try_import_graph(model, request);
  if (!graph || std::ranges::all_of(graph->inputs(), &ValueInfo::is_static)) return std::nullopt;
  std::vector<std::vector<Shape>> candidates(1);
  for (const Value* input : graph->inputs()) {
    Shape& shape = candidates[0].emplace_back();
    for (const Dim& dim : input->shape) shape.push_back(dim.is_static() ? dim : Dim(shape.empty() ? 1 : -1));
  }
  for (const std::vector<Ints>& shapes : get_shape_candidates(*graph, {}, kExampleDims))
    candidates.emplace_back(std::from_range, shapes | std::views::transform(to_shape));
  for (const std::vector<Shape>& shapes : candidates | std::views::take(kMaxStaticShapeCandidates)) {
    Request candidate = request;
    for (const auto& [name, shape] : std::views::zip(graph->input_names, shapes))
      set_input_shape(candidate, name, shape);
    if (dry_run_conversion(model, candidate)) return candidate;
  }
  return std::nullopt;
}

std::optional<Request> try_common_shapes(const Model& model, Request request, const std::vector<std::string>& names) {
  for (const Ints& dims : kCommonShapes) {
    for (const std::string& name : names) set_input_shape(request, name, to_shape(dims));
    Request import_only = request;
    import_only.command = Request::kInspect;
    import_only.options.target.clear();
    if (!dry_run_conversion(model, import_only)) continue;
    if (dry_run_conversion(model, request)) return request;
    if (auto static_request = try_static_shapes(model, request)) return static_request;
  }
  return std::nullopt;
}

// Gives all inputs one shape, or else makes all but one scalars.
std::optional<Request> guess_input_shapes(const Model& model, Request request, const std::vector<std::string>& names) {
  if (auto found = try_common_shapes(model, request, names); found || names.size() == 1) return found;
  for (const std::string& name : names) set_input_shape(request, name, {});
  for (const std::string& name : names | std::views::take(kMaxDataInputCandidates)) {
    if (auto found = try_common_shapes(model, request, {name})) return found;
  }
  return std::nullopt;
}

std::optional<Request> try_other_layouts(const Model& model, const Request& request) {
  for (const size_t index : {1, 2}) {
    Request candidate = request;
    bool is_permuted = false;
    for (const auto& [name, shape] : request.get_selection().inputs) {
      const Permutations permutations = shape ? get_layout_permutations(std::ssize(*shape)) : Permutations();
      if (index >= permutations.size()) continue;
      set_input_shape(candidate, name, select_elements(*shape, permutations[index]));
      is_permuted = true;
    }
    if (is_permuted && dry_run_conversion(model, candidate)) return candidate;
  }
  return std::nullopt;
}

std::optional<Workaround> find_target_workaround(const Model& model, Request request) {
  const BackendPtr requested = select_backend(request);
  request.options.opset.reset();
  for (const std::string& name : get_alternative_backend_names(*requested)) {
    request.options.target = name;
    if (dry_run_conversion(model, request)) return Workaround{"it converts for " + name, request};
  }
  return std::nullopt;
}

struct GraphSize {
  double multiply_adds = 0;
  int64_t node_count = 0;
  auto operator<=>(const GraphSize&) const = default;
};

GraphSize compute_graph_size(const Graph& graph) {
  GraphSize size;
  for (const Node* node : graph.body().nodes())
    size = {size.multiply_adds + estimate_multiply_adds(*node), size.node_count + 1};
  return size;
}

std::optional<Workaround> find_subgraph_workaround(const Model& model, const Request& request,
                                                   const Diagnostics& errors) {
  Report report;
  const Selection requested = request.get_selection();
  const Graph full_graph = model.import_graph(requested, report);
  std::optional<Request> best;
  GraphSize best_size;
  const auto try_candidate = [&](const std::optional<Request>& candidate) {
    if (!candidate || !dry_run_conversion(model, *candidate)) return;
    const GraphSize size = try_import_graph(model, *candidate).transform(compute_graph_size).value_or(GraphSize());
    if (size > best_size) std::tie(best, best_size) = std::pair(candidate, size);
  };
  for (const Selection& selection : find_error_free_subgraphs(errors, full_graph, model, requested)) {
    Request candidate = request;
    candidate.set_selection(selection);
    try_candidate(candidate);
  }
  // The result of a node that cannot be imported has no known shape, so it is guessed.
  if (!report.errors.empty() && best_size.multiply_adds == 0) {
    const std::vector<std::string>& failed_nodes = std::prev(report.errors.end())->nodes;
    Request candidate = request;
    candidate.options.inputs.clear();
    if (!failed_nodes.empty()) try_candidate(try_common_shapes(model, candidate, {failed_nodes.back()}));
  }
  if (!best) return std::nullopt;
  std::string text =
      fmt::format("this subgraph converts, with {} op{}", best_size.node_count, best_size.node_count == 1 ? "" : "s");
  const double total = report.errors.empty() ? compute_graph_size(full_graph).multiply_adds : 0;
  if (total > 0 && std::ranges::all_of(full_graph.inputs(), &ValueInfo::is_static))
    text += fmt::format(" and {:.0f}% of the multiply-adds", 100 * best_size.multiply_adds / total);
  return Workaround{text, *best};
}

}  // namespace

std::optional<Workaround> find_shape_workaround(const Model& model, const Request& request, const Diagnostics& errors) {
  std::vector<std::string> unranked_inputs;
  for (const Diagnostic& error : errors) {
    if (error.code == kMissingInputShape) unranked_inputs.append_range(error.nodes);
  }
  const auto make_workaround = [](const std::optional<Request>& found, const char* text) {
    return found ? std::optional(Workaround{text, *found}) : std::nullopt;
  };
  if (!unranked_inputs.empty()) {
    return make_workaround(guess_input_shapes(model, request, unranked_inputs),
                           "it converts with this shape, which is a guess");
  }
  if (const auto permuted = try_other_layouts(model, request))
    return make_workaround(permuted, "it converts with the channel axis moved");
  return make_workaround(try_static_shapes(model, request),
                         "it converts with static shapes; these are examples, so substitute your own");
}

std::vector<api::Suggestion> find_workarounds(const Model& model, Request request, const Diagnostics& errors) {
  request.options.report = request.options.repro = "";
  if (const BackendPtr backend = select_backend(request); backend && request.command == Request::kInspect) {
    request.command = Request::kConvert;
    request.output = make_unused_path("model", backend->get_file_extension());
  }
  std::vector<std::optional<Workaround>> workarounds{find_shape_workaround(model, request, errors)};
  if (!workarounds[0] && request.command == Request::kConvert)
    workarounds = {find_target_workaround(model, request), find_subgraph_workaround(model, request, errors)};
  std::vector<api::Suggestion> suggestions;
  for (const std::optional<Workaround>& workaround : workarounds) {
    if (workaround) suggestions.push_back({workaround->text, format_command(workaround->request)});
  }
  return suggestions;
}

}  // namespace tensorferry
