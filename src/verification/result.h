// The options and the result of a verification.
#pragma once

#include "analysis/accuracy_metrics.h"
#include "data/samples.h"
#include "frontends/common/selection.h"
#include "ir/value_info.h"
#include "support/diagnostic_codes.h"
#include "support/file.h"
#include "support/progress.h"
#include "verification/distance.h"

namespace tensorferry {

inline constexpr double kDefaultTolerance = 1e-3;

// No input was found on which a mismatch would have been detected, or a resource limit was exceeded.
inline constexpr DiagnosticCode kVerificationInconclusive{"verification-inconclusive"};
// The converted model's values differ from the source's, or it cannot be imported or evaluated.
inline constexpr DiagnosticCode kVerificationMismatch{"verification-mismatch"};
// A lossy conversion misses the accuracy floor or the requested maximum error.
inline constexpr DiagnosticCode kAccuracyTooLow{"accuracy-too-low"};

struct VerificationOptions {
  Selection selection;
  double tolerance = kDefaultTolerance;
  SampleOptions data;                  // arrays or images that replace the synthetic inputs
  bool uses_frameworks = false;        // run the models in their frameworks, through the python3 on PATH
  bool measures_layer_errors = false;  // even if the verification passes
  Progress progress = ignore_progress;
};

struct TensorSpec {
  std::string name;
  ValueInfo type;
};

// As in `f32[1,N,?]`, where `?` is a data-dependent dimension, whose generated name means nothing to a user.
std::string format_display_type(const ValueInfo& type);

// The first point at which the values of two models differ.
struct Divergence {
  // The source nodes between the last matching values and the first mismatched one. There are several if the converted
  // model has fused them.
  std::vector<std::string> nodes;
  std::string op;  // of `nodes[0]`, with its attributes
  std::string converted_node;
  std::string converted_op;
  double error = 0;  // relative L2 error
};

// The relative L2 error of one intermediate value.
struct LayerError {
  std::string node;
  std::string op;
  double error = 0;
};

struct VerificationResult {
  enum Verdict { kPassed, kInconclusive, kFailed };
  struct OutputComparison {
    std::string name;
    Distance distance;
    double limit = 0;
    std::optional<AccuracyMetrics> accuracy;  // replaces `limit` as the criterion for a lossy conversion
    bool is_passing() const { return accuracy ? !accuracy->is_unacceptable : distance.value <= limit; }
  };
  static constexpr std::string_view kBuiltInEvaluator = "the built-in evaluator";

  Verdict verdict = kInconclusive;
  std::string source_runtime{kBuiltInEvaluator};
  std::string converted_runtime{kBuiltInEvaluator};
  std::vector<TensorSpec> inputs;                     // with the shapes that were evaluated
  std::vector<std::vector<TensorSpec>> other_inputs;  // further shapes at which the outputs match
  std::vector<OutputComparison> outputs;
  std::string remark;  // why the verdict is inconclusive, an evaluation failed, or a limit was widened
  std::optional<Divergence> divergence;
  std::string cause;               // of a failure, such as the faulty pattern
  std::vector<LayerError> layers;  // after a failure, or for a report

  // Empty if the verification passed.
  std::optional<DiagnosticCode> get_code() const;
};

}  // namespace tensorferry
