#include "tools/tensorferry/command.h"

#include "driver/command_line.h"
#include "driver/fixits.h"
#include "driver/results.h"
#include "tensorferry/functions.h"
#include "tools/tensorferry/arguments.h"

namespace tensorferry::cli {
namespace {

// After a misspelling, it continues with the corrected arguments, so that the fix-it has no other usage error either.
std::variant<Invocation, std::string> parse_with_fixits(ArgumentList arguments) {
  for (std::vector<Error> errors;;) {
    try {
      auto parsed = parse_arguments(arguments);
      if (errors.empty()) return parsed;
      if (auto* invocation = std::get_if<Invocation>(&parsed)) {
        validate_options(invocation->request);
        report_fixits(invocation->request);
      }
    } catch (const MisspellingError& error) {
      errors.emplace_back(error.code(), error.what());
      arguments = error.corrected;
      continue;
    } catch (const FixitError& error) {
      throw FixitError(concat_vectors(errors, error.errors), error.suggestions);
    } catch (const UsageError&) {
      if (errors.empty()) throw;
      throw UsageError(errors[0].code(), errors[0].what());
    }
    throw FixitError(errors, format_command(arguments));
  }
}

CommandOutput run_invocation(const Invocation& invocation, const api::Watcher& watcher, ColorMode color) {
  const auto make_output = [&](const auto& result, bool is_error_text) -> CommandOutput {
    if (result.status == api::Status::kCancelled) return {result.status};
    return {result.status, result.json, invocation.quiet && result ? "" : to_text(result, color), is_error_text};
  };
  const Request& request = invocation.request;
  if (request.command == Request::kInspect) {
    const auto result = api::inspect_model(request.model, request.options, watcher);
    return make_output(result, !result.summary);
  }
  if (request.command == Request::kVerify) {
    const auto result = api::verify_model(request.model, request.output, request.options, watcher);
    return make_output(result, !result.verification);
  }
  const auto result = api::convert_model(request.model, request.output, request.options, watcher);
  return make_output(result, !result);
}

}  // namespace

CommandOutput run_command(const ArgumentList& arguments, const api::Watcher& watcher, ColorMode color) {
  try {
    const auto parsed = parse_with_fixits(arguments);
    if (const auto* invocation = std::get_if<Invocation>(&parsed))
      return run_invocation(*invocation, invocation->quiet ? api::Watcher() : watcher, color);
    return {arguments.empty() ? api::Status::kUsageError : api::Status::kSuccess, "", std::get<std::string>(parsed),
            arguments.empty()};
  } catch (const std::exception& exception) {
    api::CallResult result;
    record_exception(exception, result);
    result = render_result(std::move(result), {});
    return {result.status, result.json, to_text(result, color), true};
  }
}

}  // namespace tensorferry::cli
