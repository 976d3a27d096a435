#include "driver/prepare.h"

#include "quantization/quantize.h"
#include "rewrite/pass_manager.h"

namespace tensorferry {

Permutations lower_graph(Graph& graph, const BackendPtr& backend, api::Layout layout, Report& report,
                         const std::function<void(const Graph&)>& before_legalization,
                         const RewriteListener& listener) {
  PassManager manager(report, listener);
  const bool is_complete = report.errors.empty();
  Permutations permutations;
  try {
    if (backend) manager.run(graph, {make_simplify_pass()});
    if (layout != api::Layout::kKeep)
      permutations = compute_interface_permutations(graph, layout == api::Layout::kNhwc);
    transpose_interface(graph, permutations, report.notes);
    if (before_legalization) before_legalization(graph);
    if (backend) manager.run(graph, backend->build_pipeline());
  } catch (const Error& error) {
    // A partially imported graph is lowered only to find more illegal ops.
    if (is_complete) report.errors.add(error.code(), error.what());
  }
  return permutations;
}

void require_calibration_ranges(const Graph& graph, Request request) {
  api::ConvertOptions& options = request.options;
  using enum api::QuantizationMode;
  if (options.quantize != kInt8 || has_samples(options.calibrate) || has_quantization_params(graph)) return;
  options.quantize = select_backend(request)->get_quantization_scheme().supports_dynamic_range() ? kDynamic : kFp16;
  options.io_type = api::IoType::kFloat;
  options.max_error.reset();
  throw CorrectableError(
      kInvalidOption,
      "int8 needs calibration samples to measure ranges on; specify them with <option:calibrate>, or "
      "choose a mode that needs none",
      request);
}

bool dry_run_conversion(const Model& model, const Request& request) {
  request.progress("Searching for a workaround", 0);
  try {
    Report report;
    Graph graph = model.import_graph(request.get_selection(), report);
    if (report.errors.empty()) lower_graph(graph, select_backend(request), request.options.layout, report);
    return report.errors.empty();
  } catch (const Error&) {
    return false;
  }
}

}  // namespace tensorferry
