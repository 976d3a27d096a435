#include "driver/backend_selection.h"

#include <algorithm>

#include "support/strings.h"

namespace tensorferry {
namespace {

// Adds one option at a time, so that the fix-it drops or corrects only the one that the backend rejects.
BackendPtr create_requested_backend(const std::string& name, const Request& request) {
  const api::ConvertOptions& options = request.options;
  Request corrected = request;
  try {
    corrected.options.target = find_nearest_backend_name(name);
    create_backend(name);
    corrected = request;
    corrected.options.opset.reset();
    create_backend(name, {options.opset});
    corrected = request;
    corrected.options.nms = api::NmsMode::kExact;
    return create_backend(name, {options.opset, options.nms == api::NmsMode::kPlugin, options.allow_narrowing});
  } catch (const UsageError& error) {
    if (corrected.options.target.empty() && !options.target.empty()) throw;
    throw CorrectableError(error.code(), error.what(), corrected);
  }
}

// The first backend that says what to write in place of a file with this extension, or null.
BackendPtr find_backend_rejecting_extension(std::string_view extension) {
  for (const BackendPtr& backend : get_backends()) {
    if (!backend->explain_unsupported_extension(extension).empty()) return backend;
  }
  return nullptr;
}

// The option `output` names a tensor, but is easily mistaken for the long form of `o`.
[[noreturn]] void report_missing_output(Request request) {
  std::vector<std::string>& outputs = request.options.outputs;
  const auto file = std::ranges::find_if(outputs, [](const std::string& name) {
    const std::string extension = Path(name).extension().string();
    return find_backend_for_extension(extension) || find_backend_rejecting_extension(extension);
  });
  if (file != outputs.end()) {
    request.output = *file;
    outputs.erase(file);
    throw CorrectableError(kInvalidOption, "<option:output> names a tensor; the file to write is given with <option:o>",
                           request);
  }
  const std::vector<BackendPtr> backends = get_backends();
  const BackendPtr& fallback = *std::ranges::find_if(
      backends, [&](const BackendPtr& backend) { return backend->get_file_extension() != request.model.extension(); });
  const std::string& target = request.options.target;
  const BackendPtr backend = create_requested_backend(target.empty() ? fallback->get_name() : target, request);
  const bool has_filename = request.model.has_filename() && !request.is_model_in_memory;
  request.output = make_unused_path(has_filename ? request.model.filename() : "model", backend->get_file_extension());
  throw CorrectableError(kInvalidOption, "specify the file to write with <option:o>", request);
}

void reject_unsupported_extension(const std::string& extension, Request request) {
  const BackendPtr backend = find_backend_rejecting_extension(extension);
  if (!backend) return;
  request.output = make_unused_path(request.output, backend->get_file_extension());
  const std::string nearest = find_nearest_backend_name(request.options.target);
  if (nearest.empty() || create_backend(nearest)->get_runtime_name() != backend->get_runtime_name())
    request.options.target = backend->get_name();
  throw CorrectableError(kInvalidOption, backend->explain_unsupported_extension(extension), request);
}

}  // namespace

Path make_unused_path(const Path& path, std::string_view extension) {
  Path candidate = Path(path).replace_extension(extension);
  std::error_code ignored;
  for (int suffix = 2; std::filesystem::exists(candidate, ignored); ++suffix)
    candidate.replace_filename(fmt::format("{}-{}{}", path.stem().string(), suffix, extension));
  return candidate;
}

BackendPtr select_backend(const Request& request) {
  const std::string& name = request.options.target;
  if (request.command != Request::kConvert) return name.empty() ? nullptr : create_requested_backend(name, request);
  if (request.output.empty()) report_missing_output(request);
  const std::string extension = to_lower(request.output.extension().string());
  reject_unsupported_extension(extension, request);
  const BackendPtr writer = find_backend_for_extension(extension);
  const std::string default_name = (writer ? writer : get_backends().front())->get_name();
  BackendPtr backend = create_requested_backend(name.empty() ? default_name : name, request);
  if (writer ? extension == backend->get_file_extension() : !name.empty()) return backend;
  Request corrected = request;
  corrected.output = make_unused_path(request.output, backend->get_file_extension());
  throw CorrectableError(kInvalidOption,
                         writer ? fmt::format("the target {} does not take {} files", backend->get_name(), extension)
                                : "name the output .tflite or .onnx, or specify <option:target>",
                         corrected);
}

}  // namespace tensorferry
