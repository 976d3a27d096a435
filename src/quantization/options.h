#pragma once

#include <optional>

#include "support/dtype.h"

namespace tensorferry {

struct QuantizationOptions {
  enum Mode {
    kNone,
    kFloat16,
    kDynamic,  // int8 weights
    kInt8,     // int8 weights and activations
  };
  Mode mode = kNone;
  DType io_type = DType::f32;       // of the inputs and outputs that are float in the source
  std::optional<double> max_error;  // the bound on each output's relative RMS error

  bool has_int8_weights() const { return mode == kDynamic || mode == kInt8; }
};

}  // namespace tensorferry
