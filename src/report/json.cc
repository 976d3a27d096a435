// Every key is always present, with null for an unknown value. A number that is not finite is null too.
#include <nlohmann/json.hpp>
#include <utility>

#include "api/results.h"
#include "report/render.h"
#include "support/strings.h"

namespace tensorferry {
namespace {

using Json = nlohmann::ordered_json;

template <class T>
Json make_json(const std::vector<T>& items);

template <class T>
Json make_nullable(const std::optional<T>& value) {
  return value ? Json(*value) : Json();
}

Json make_nullable(const std::string& text) { return text.empty() ? Json() : Json(text); }

Json make_json(const api::Dimension& dimension) {
  if (dimension == api::Dimension(api::kUnknownDimension)) return {};
  return std::visit([](const auto& value) { return Json(value); }, dimension);
}

Json make_json(const api::TensorInfo& info) {
  return {{"name", info.name}, {"dtype", info.dtype}, {"shape", make_json(info.shape)}};
}

Json make_json(const api::Diagnostic& diagnostic) {
  return {{"code", diagnostic.code}, {"text", diagnostic.message}, {"nodes", diagnostic.nodes}};
}

Json make_json(const api::Suggestion& suggestion) {
  return {{"text", suggestion.text}, {"command", suggestion.command}};
}

Json make_json(const api::LayerError& layer) {
  return {{"node", layer.node}, {"op", layer.op}, {"error", layer.error}};
}

Json make_json(const api::OutputComparison& output) {
  constexpr std::array kMeasures{"relative_error", "differing_values", "unmatched_rows", "shape"};
  return {{"name", output.name},
          {"passed", output.passed},
          {"measure", kMeasures[std::to_underlying(output.measure)]},
          {"distance", output.distance},
          {"limit", make_nullable(output.limit)},
          {"decibels", make_nullable(output.sqnr_decibels)},
          {"agreement", make_nullable(output.agreement)}};
}

Json make_json(const api::Divergence& divergence) {
  return {{"nodes", divergence.nodes},
          {"op", divergence.op},
          {"converted_node", divergence.converted_node},
          {"converted_op", divergence.converted_op},
          {"error", divergence.error}};
}

template <class T>
Json make_json(const std::vector<T>& items) {
  Json list = Json::array();
  for (const T& item : items) list.push_back(make_json(item));
  return list;
}

Json make_json(const api::Verification& verification) {
  constexpr std::array kVerdicts{"passed", "inconclusive", "failed"};
  return {{"verdict", kVerdicts[std::to_underlying(verification.verdict)]},
          {"code", make_nullable(verification.code)},
          {"source_runtime", verification.source_runtime},
          {"converted_runtime", verification.converted_runtime},
          {"inputs", make_json(verification.inputs)},
          {"other_inputs", make_json(verification.other_inputs)},
          {"outputs", make_json(verification.outputs)},
          {"remark", verification.remark},
          {"divergence", verification.divergence ? make_json(*verification.divergence) : Json()},
          {"cause", verification.cause},
          {"layers", make_json(verification.layers)}};
}

Json make_json(const api::ModelSummary& summary, const api::CallResult& result) {
  return {{"model", summary.model},
          {"format", summary.format},
          {"producer", summary.producer},
          {"target", summary.target},
          {"inputs", make_json(summary.inputs)},
          {"outputs", make_json(summary.outputs)},
          {"likely_outputs", summary.likely_outputs},
          {"source_ops", summary.source_ops},
          {"ops", summary.ops},
          {"parameters", summary.parameters},
          {"multiply_adds", make_nullable(summary.multiply_adds)},
          {"peak_activation_bytes", make_nullable(summary.peak_activation_bytes)},
          {"notes", make_json(get_diagnostics(result, api::Severity::kNote))},
          {"rejections", make_json(summary.rejections)},
          {"obstacles", make_json(get_diagnostics(result, api::Severity::kError))},
          {"suggestions", make_json(result.suggestions)},
          {"ir", make_nullable(summary.ir)}};
}

std::string dump_json(const Json& json) { return json.dump(2, ' ', true, Json::error_handler_t::replace) + "\n"; }

std::string dump_errors(const api::CallResult& result) {
  std::vector<std::string> messages;
  for (const api::Diagnostic& error : result.diagnostics) messages.push_back(error.message);
  const api::Diagnostic& first = result.diagnostics.at(0);
  return dump_json({{"error", join(messages, "\n")},
                    {"code", first.code},
                    {"command", make_nullable(first.fixit)},
                    {"suggestions", make_json(result.suggestions)}});
}

}  // namespace

std::string to_json(const api::CallResult& result) { return dump_errors(result); }

std::string to_json(const api::InspectionResult& result) {
  return result.summary ? dump_json(make_json(*result.summary, result)) : dump_errors(result);
}

std::string to_json(const api::ConversionResult& result) {
  if (!result.summary) return dump_errors(result);
  Json json = make_json(*result.summary, result);
  json["output"] = result.output.string();
  json["check"] = result.verification ? make_json(*result.verification) : Json();
  json["bytes_written"] = make_nullable(result.bytes_written);
  json["trtexec"] = make_nullable(result.trtexec);
  return dump_json(json);
}

std::string to_json(const api::VerificationResult& result) {
  return result.verification ? dump_json({{"check", make_json(*result.verification)}}) : dump_errors(result);
}

}  // namespace tensorferry
