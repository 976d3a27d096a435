// A call of the API as data, so that it can be corrected, retried and printed as a command.
#pragma once

#include "data/samples.h"
#include "frontends/common/selection.h"
#include "support/error.h"
#include "support/progress.h"
#include "tensorferry/results.h"

namespace tensorferry {

// Stands for a model or samples in memory, where a message or command would have a path.
inline constexpr std::string_view kInMemoryName = "<memory>";

struct Request {
  enum Command { kConvert, kInspect, kVerify };

  Command command = kConvert;
  Path model;
  Path output;  // or the converted model to verify
  api::ConvertOptions options;
  Progress progress = ignore_progress;
  bool is_model_in_memory = false;   // then `model` is the path of an anonymous file
  bool searches_workarounds = true;  // after a failure

  // Throws a UsageError for a malformed shape or constant.
  Selection get_selection() const;
  void set_selection(const Selection& selection);
  // How to read `source`, which is `options.data` or `options.calibrate`.
  SampleOptions get_sample_options(const api::SampleSource& source) const;
  void set_normalization(const ImageNormalization& normalization);
  std::string get_model_name() const { return is_model_in_memory ? std::string(kInMemoryName) : model.string(); }
};

// Resets the options that the command ignores. Throws a UsageError if another is invalid, whatever the model.
void validate_options(Request& request);

// Empty for samples in memory.
Path get_path(const api::SampleSource& source);
bool has_samples(const api::SampleSource& source);

api::InputSpec to_api(const InputRequest& input);
api::ConstantSpec to_api(const ConstantRequest& constant);
std::vector<api::Dimension> to_api(const Shape& shape);

// A usage error, with a request that does not have it.
class CorrectableError : public UsageError {
 public:
  CorrectableError(DiagnosticCode code, const std::string& message, Request corrected)
      : UsageError(code, message), corrected(std::move(corrected)) {}

  Request corrected;
};

// All the usage errors of a request, with commands that have none of them, the most likely first.
class FixitError : public UsageError {
 public:
  FixitError(std::vector<Error> errors, std::vector<api::Suggestion> suggestions)
      : UsageError(errors.at(0).code(), errors[0].what()),
        errors(std::move(errors)),
        suggestions(std::move(suggestions)) {}
  FixitError(std::vector<Error> errors, const std::string& command)
      : FixitError(std::move(errors), std::vector<api::Suggestion>{{"this is probably what you meant", command}}) {}

  std::vector<Error> errors;
  std::vector<api::Suggestion> suggestions;
};

}  // namespace tensorferry
