// Structured control flow. These ops have no kernels; the evaluator runs their regions.
#pragma once

#include "ir/op.h"

namespace tensorferry {

// Takes a boolean scalar. Returns the results of region 0 if it is true, and of region 1 otherwise.
struct If {
  static constexpr std::string_view kName = "if";
  ValueInfos infer_types(const InferContext& c) const;
};

// Takes the maximum trip count, the initial condition and the loop-carried values, and returns their final values.
// The region takes the iteration index and the carried values, and yields the next condition and carried values.
struct While {
  static constexpr std::string_view kName = "while";
  static constexpr int64_t kNoLimit = 2'147'483'647;
  ValueInfos infer_types(const InferContext& c) const;
};

}  // namespace tensorferry
