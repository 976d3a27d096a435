#include "driver/results.h"

#include <array>
#include <ranges>

#include "analysis/costs.h"
#include "ir/printer.h"
#include "support/option_spelling.h"

namespace tensorferry {
namespace {

api::TensorInfo make_tensor_info(const std::string& name, const ValueInfo& type) {
  return {name, std::string(get_dtype_name(type.dtype)), to_api(type.shape)};
}

std::vector<api::TensorInfo> make_tensor_infos(const std::vector<TensorSpec>& specs) {
  std::vector<api::TensorInfo> infos;
  for (const TensorSpec& spec : specs) infos.push_back(make_tensor_info(spec.name, spec.type));
  return infos;
}

api::OutputComparison make_output_comparison(const VerificationResult::OutputComparison& output) {
  using enum api::OutputComparison::Measure;
  constexpr std::array kMeasures{kRelativeError, kDifferingValues, kUnmatchedRows, kShape};
  api::OutputComparison comparison{output.name, output.is_passing(), kMeasures.at(output.distance.metric),
                                   output.distance.value};
  if (output.accuracy) {
    comparison.sqnr_decibels = output.accuracy->sqnr_db;
    comparison.agreement = output.accuracy->agreement;
    comparison.accuracy_description = output.accuracy->to_string();
  } else {
    comparison.limit = output.limit;
  }
  return comparison;
}

void add_error(api::CallResult& result, DiagnosticCode code, std::string message) {
  const std::string fixit = result.suggestions.empty() ? "" : result.suggestions[0].command;
  result.diagnostics.push_back({std::string(code.name), api::Severity::kError, std::move(message), {}, fixit});
}

void render_message(std::string& message, const Request& request) {
  const bool is_python = request.options.message_syntax == api::MessageSyntax::kPython;
  message = render_options(message, is_python ? OptionSpelling::kPython : OptionSpelling::kCommandLine);
  if (!request.is_model_in_memory) return;
  const std::string& path = request.model.native();
  for (size_t index = 0; (index = message.find(path, index)) != std::string::npos;)
    message.replace(index, path.size(), kInMemoryName);
}

void render_verification(std::optional<api::Verification>& verification, const Request& request) {
  if (!verification) return;
  render_message(verification->remark, request);
  render_message(verification->cause, request);
  for (api::OutputComparison& output : verification->outputs) render_message(output.accuracy_description, request);
}

}  // namespace

std::vector<api::Diagnostic> to_api(const Diagnostics& diagnostics) {
  std::vector<api::Diagnostic> converted;
  for (const auto& [code, severity, message, nodes] : diagnostics) {
    converted.push_back({std::string(code.name),
                         severity == Severity::kNote ? api::Severity::kNote : api::Severity::kError, message, nodes});
  }
  return converted;
}

api::Verification to_api(const VerificationResult& result) {
  constexpr std::array kVerdicts{api::Verdict::kPassed, api::Verdict::kInconclusive, api::Verdict::kFailed};
  const auto convert_divergence = [](const Divergence& divergence) {
    return api::Divergence{divergence.nodes, divergence.op, divergence.converted_node, divergence.converted_op,
                           divergence.error};
  };
  const auto convert_layer = [](const LayerError& layer) { return api::LayerError{layer.node, layer.op, layer.error}; };
  return {.verdict = kVerdicts.at(result.verdict),
          .code = std::string(result.get_code().value_or(DiagnosticCode()).name),
          .source_runtime = result.source_runtime,
          .converted_runtime = result.converted_runtime,
          .inputs = make_tensor_infos(result.inputs),
          .other_inputs = {std::from_range, result.other_inputs | std::views::transform(make_tensor_infos)},
          .outputs = {std::from_range, result.outputs | std::views::transform(make_output_comparison)},
          .remark = result.remark,
          .divergence = result.divergence.transform(convert_divergence),
          .cause = result.cause,
          .layers = {std::from_range, result.layers | std::views::transform(convert_layer)}};
}

void summarize_graph(const Graph& graph, bool includes_ir, api::ModelSummary& summary) {
  for (const auto& [name, input] : std::views::zip(graph.input_names, graph.inputs()))
    summary.inputs.push_back(make_tensor_info(name, *input));
  for (const auto& [name, output] : std::views::zip(graph.output_names, graph.outputs())) {
    if (!name.empty()) summary.outputs.push_back(make_tensor_info(name, *output));
  }
  for (const Node* node : graph.body().collect_nodes_recursively()) {
    if (!node->as<Yield>()) ++summary.ops[node->op.get_qualified_name()];
  }
  const Costs costs = compute_costs(graph);
  summary.parameters = costs.parameters;
  summary.multiply_adds = costs.multiply_adds;
  summary.peak_activation_bytes = costs.peak_activation_bytes;
  if (includes_ir) summary.ir = to_string(graph);
}

void record_exception(const std::exception& exception, api::CallResult& result) {
  result.status = dynamic_cast<const UsageError*>(&exception) ? api::Status::kUsageError : api::Status::kFailure;
  if (const auto* fixit = dynamic_cast<const FixitError*>(&exception)) {
    result.suggestions = fixit->suggestions;
    for (const Error& error : fixit->errors) add_error(result, error.code(), error.what());
  } else if (const auto* error = dynamic_cast<const Error*>(&exception)) {
    add_error(result, error->code(), error->what());
  } else if (dynamic_cast<const std::bad_alloc*>(&exception)) {
    add_error(result, kOutOfMemory, "there is not enough memory for this model");
  } else {
    add_error(result, kInternalError, fmt::format("internal error: {}", exception.what()));
  }
}

void render_messages(api::CallResult& result, const Request& request) {
  for (api::Diagnostic& diagnostic : result.diagnostics) render_message(diagnostic.message, request);
  for (api::Suggestion& suggestion : result.suggestions) render_message(suggestion.text, request);
}

void render_messages(api::InspectionResult& result, const Request& request) {
  render_messages(static_cast<api::CallResult&>(result), request);
  if (!result.summary) return;
  for (api::Diagnostic& rejection : result.summary->rejections) render_message(rejection.message, request);
}

void render_messages(api::ConversionResult& result, const Request& request) {
  render_messages(static_cast<api::InspectionResult&>(result), request);
  render_verification(result.verification, request);
}

void render_messages(api::VerificationResult& result, const Request& request) {
  render_messages(static_cast<api::CallResult&>(result), request);
  render_verification(result.verification, request);
}

}  // namespace tensorferry
