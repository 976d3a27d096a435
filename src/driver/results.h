// Converts the results of the lower layers to the installed types.
#pragma once

#include "driver/request.h"
#include "report/render.h"
#include "support/diagnostics.h"
#include "verification/result.h"

namespace tensorferry {

std::vector<api::Diagnostic> to_api(const Diagnostics& diagnostics);
api::Verification to_api(const VerificationResult& result);
// Fills in the members that describe `graph`.
void summarize_graph(const Graph& graph, bool includes_ir, api::ModelSummary& summary);

// Sets the status and the diagnostics of a call that `exception` ended.
void record_exception(const std::exception& exception, api::CallResult& result);

// These give the messages their final form: options in the request's syntax, and a name for a model in memory.
void render_messages(api::CallResult& result, const Request& request);
void render_messages(api::InspectionResult& result, const Request& request);
void render_messages(api::ConversionResult& result, const Request& request);
void render_messages(api::VerificationResult& result, const Request& request);

// Also fills in `text` and `json`.
template <class Result>
Result render_result(Result result, const Request& request) {
  render_messages(result, request);
  result.text = to_text(result);
  result.json = to_json(result);
  return result;
}

}  // namespace tensorferry
