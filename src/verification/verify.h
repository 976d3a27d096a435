// Evaluates the imported source and the re-imported converted file, and compares their outputs.
#pragma once

#include "frontends/model.h"
#include "transforms/passes.h"
#include "verification/model_under_test.h"
#include "verification/result.h"

namespace tensorferry {

std::vector<TensorSpec> get_tensor_specs(const std::vector<std::string>& names, const Values& values);

// How this converter produced a file.
struct ConversionInfo {
  Permutations permutations;                                         // of the inputs, then the outputs; may be empty
  std::function<void(Graph&, const RewriteListener&)> run_pipeline;  // repeats the conversion's passes on the source
  enum Precision { kPreserved, kRoundingRemoved, kReduced } precision = kPreserved;
  std::optional<Samples> samples;  // verification inputs, in the file's layout
  // Makes the arithmetic of the target's kernels explicit in a graph that is read from the file. May be empty.
  GraphTransform simulate_runtime;
};

// What the backends know about a file from any tool.
struct ForeignModelHooks {
  GraphTransform simulate_runtime;  // as in `ConversionInfo`
  // Each lowers the source as one backend for the file's format does. They only serve to localize a mismatch.
  std::vector<GraphTransform> lowerings;
};

VerificationResult verify_conversion(const Model& source, const Path& converted_path, const ConversionInfo& info,
                                     const VerificationOptions& options);

// For a file from any tool. Tries more inputs, and also compares the intermediate values that NMS or argmax discards.
// Throws if a model cannot be imported, or the inputs and outputs cannot be mapped.
VerificationResult verify_models(const Model& source, const Model& converted, const VerificationOptions& options,
                                 const ForeignModelHooks& hooks = {});

}  // namespace tensorferry
