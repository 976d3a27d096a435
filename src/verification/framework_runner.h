// Runs a model in its own framework, through the python3 on PATH.
#pragma once

#include "verification/model_under_test.h"

namespace tensorferry {

// Verification in the frameworks was requested, but python3 is not on PATH or has no framework for either model.
inline constexpr DiagnosticCode kFrameworkUnavailable{"framework-unavailable"};

struct FrameworkRun {
  std::string runtime;  // name and version; empty if the framework is not installed
  Tensors outputs;
  std::string failure;  // why there are no outputs
};

// Throws only if python3 cannot be started.
FrameworkRun run_in_framework(const ModelUnderTest& tested, const Tensors& inputs, const Progress& progress);

}  // namespace tensorferry
