// The functions of the typed API. No exception of the converter leaves them.
#include <omp.h>

#include "driver/convert.h"
#include "driver/fixits.h"
#include "driver/results.h"
#include "frontends/memory_file.h"
#include "tensorferry/functions.h"

namespace tensorferry {
namespace {

// Not a std::exception, so nothing in the converter catches it.
struct Cancellation {};

// libgomp's idle threads do not survive a fork, and a child that inherits their pool deadlocks.
struct ThreadPoolGuard {
  ~ThreadPoolGuard() { omp_pause_resource_all(omp_pause_soft); }
};

template <class Result>
Result run_with_fixits(Result (*run)(const Request&), const Request& request) {
  try {
    return run(request);
  } catch (const FixitError&) {
    throw;
  } catch (const UsageError&) {
    report_fixits(request);
    throw;
  }
}

template <class Result>
Result run_request(Result (*run)(const Request&), Request request, const api::ModelSource& model,
                   const api::Watcher& watcher) {
  const ThreadPoolGuard guard;
  Result result;
  try {
    request.progress = [&](std::string_view stage, double fraction) {
      if (watcher && !watcher(stage, fraction)) throw Cancellation();
    };
    validate_options(request);
    std::optional<MemoryFile> memory_file;
    if (const auto* bytes = std::get_if<api::ModelBytes>(&model))
      memory_file.emplace(Bytes(static_cast<const std::byte*>(bytes->data), bytes->size));
    request.model = memory_file ? memory_file->path() : std::get<Path>(model);
    request.is_model_in_memory = memory_file.has_value();
    result = run_with_fixits(run, request);
  } catch (const Cancellation&) {
    result.status = api::Status::kCancelled;
    return result;
  } catch (const std::exception& exception) {
    record_exception(exception, result);
  }
  return render_result(std::move(result), request);
}

}  // namespace

api::ConversionResult api::v0::convert_model(const ModelSource& model, const Path& output,
                                             const ConvertOptions& options, const Watcher& watcher) {
  return run_request(run_conversion, {Request::kConvert, {}, output, options}, model, watcher);
}

api::InspectionResult api::v0::inspect_model(const ModelSource& model, const ConvertOptions& options,
                                             const Watcher& watcher) {
  return run_request(run_inspection, {Request::kInspect, {}, {}, options}, model, watcher);
}

api::VerificationResult api::v0::verify_model(const ModelSource& source, const Path& converted,
                                              const ConvertOptions& options, const Watcher& watcher) {
  return run_request(run_verification, {Request::kVerify, {}, converted, options}, source, watcher);
}

}  // namespace tensorferry
