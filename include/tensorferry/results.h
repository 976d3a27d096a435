// The results of the typed API. Include <tensorferry/tensorferry.h>, which makes these names members of `tensorferry`.
#pragma once

#include <map>

#include "tensorferry/options.h"

#pragma GCC visibility push(default)

namespace tensorferry::api {
inline namespace v0 {

// The first four are the command's exit codes.
enum class Status {
  kSuccess,
  kFailure,     // the model cannot be read or converted, or verification is inconclusive
  kUsageError,  // the options are invalid, or do not match the model
  kMismatch,    // the outputs differ, or quantization loses too much accuracy
  kCancelled,
};

enum class Severity { kNote, kError };

struct Diagnostic {
  std::string code;  // stable, such as "unsupported-op"; "internal-error" is a bug in tensorferry
  Severity severity = Severity::kError;
  std::string message;
  std::vector<std::string> nodes;  // by their names in the source model
  std::string fixit;               // a corrected shell command, or empty
};

// A workaround for the errors, or the command that runs a reproducer.
struct Suggestion {
  std::string text;
  std::string command;
};

// A graph input or output. A data-dependent dimension is kUnknownDimension.
struct TensorInfo {
  std::string name;
  std::string dtype;  // as in ArrayView
  std::vector<Dimension> shape;
};

// A model as imported or, given a target, as converted.
struct ModelSummary {
  std::string model;  // the path, or "<memory>"
  std::string format;
  std::string producer;
  std::string target;
  std::vector<TensorInfo> inputs;
  std::vector<TensorInfo> outputs;
  std::vector<std::string> likely_outputs;         // if the file declares no outputs; the most likely first
  std::map<std::string, std::int64_t> source_ops;  // op counts, by the source format's op names
  std::map<std::string, std::int64_t> ops;         // op counts, by the IR's op names
  // The costs of one run. A dynamic batch counts as 1, and a cost that depends on another dynamic dimension is absent.
  std::int64_t parameters = 0;
  std::optional<std::int64_t> multiply_adds;
  std::optional<std::int64_t> peak_activation_bytes;
  std::vector<Diagnostic>
      rejections;  // from inspect_model: what the target's runtime rejects in the unconverted source
  std::string ir;  // if ConvertOptions::ir is set
};

struct OutputComparison {
  enum class Measure { kRelativeError, kDifferingValues, kUnmatchedRows, kShape };

  std::string name;
  bool passed = false;
  Measure measure = Measure::kRelativeError;
  double distance = 0;
  std::optional<double> limit;  // of `distance`; absent after quantization, which the next three members describe
  std::optional<double> sqnr_decibels;
  std::optional<double> agreement;  // the fraction of top-1 classes, labels or detections that agree
  std::string accuracy_description;
};

// The first value at which the two models differ.
struct Divergence {
  std::vector<std::string> nodes;  // of the source; several if the converted model has fused them
  std::string op;
  std::string converted_node;
  std::string converted_op;
  double error = 0;  // the L2 norm of the difference, relative to that of the source's value
};

struct LayerError {
  std::string node;
  std::string op;
  double error = 0;  // as in Divergence
};

enum class Verdict { kPassed, kInconclusive, kFailed };

// The numerical comparison of a converted model with its source.
struct Verification {
  Verdict verdict = Verdict::kInconclusive;
  std::string code;  // a diagnostic code for the verdict; empty if it is kPassed
  std::string source_runtime;
  std::string converted_runtime;
  std::vector<TensorInfo> inputs;
  std::vector<std::vector<TensorInfo>> other_inputs;  // the other input shapes at which the outputs agree
  std::vector<OutputComparison> outputs;
  std::string remark;  // why the verdict is inconclusive, or why a limit exceeds the tolerance
  std::optional<Divergence> divergence;
  std::string cause;               // the rewrite or the loss of precision that explains a failure
  std::vector<LayerError> layers;  // after a failure, or with ConvertOptions::report
};

// The members that all results have.
struct CallResult {
  Status status = Status::kSuccess;
  std::vector<Diagnostic> diagnostics;
  std::vector<Suggestion> suggestions;
  std::string text;  // the result as the command prints it
  std::string json;  // the result as the command prints it with --json

  explicit operator bool() const { return status == Status::kSuccess; }
};

// In these, `summary` and `verification` are absent if the call ended early, as for an unreadable file.
struct InspectionResult : CallResult {
  std::optional<ModelSummary> summary;
};

struct ConversionResult : InspectionResult {
  std::filesystem::path output;
  std::optional<Verification> verification;
  std::optional<std::int64_t> bytes_written;  // absent if the conversion failed
  std::string trtexec;                        // for a TensorRT target, the command that builds the engine
};

struct VerificationResult : CallResult {
  std::optional<Verification> verification;
};

}  // namespace v0
}  // namespace tensorferry::api

#pragma GCC visibility pop
