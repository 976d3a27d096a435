// Evaluates two models with mapped inputs and outputs on a series of trials, and computes the verdict.
#pragma once

#include "verification/io_mapping.h"
#include "verification/model_under_test.h"
#include "verification/verify.h"

namespace tensorferry {

struct ModelPair {
  ModelUnderTest& source;
  ModelUnderTest& converted;
  std::vector<IoMapping> mappings;            // candidates; the one with the smallest error is used
  const ConversionInfo* info;                 // null for a file from another tool
  Remarks remarks;                            // on how the inputs and outputs were mapped
  std::span<const GraphTransform> lowerings;  // see `ForeignModelHooks`
};

// The remark for an EvaluationLimitError or a std::bad_alloc.
std::string describe_resource_limit(const std::exception& error);

// Returns the result of the first failing trial, or else the best verdict with its largest errors.
VerificationResult verify_equivalence(ModelPair models, const VerificationOptions& options);

// For a lossy conversion: measures the accuracy relative to the source over all trials.
VerificationResult verify_accuracy(ModelPair models, const VerificationOptions& options);

}  // namespace tensorferry
