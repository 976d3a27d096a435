// Derives from an input's uses which integer values are valid, and which change the control flow.
#pragma once

#include "verification/synthetic_inputs.h"

namespace tensorferry {

struct InputHints {
  std::optional<ValueRange> index_range;  // keeps every index that is computed from the input inside its table
  std::vector<double> keys;               // constants that the input is tested to be equal to
  std::vector<double> boundaries;         // the integers around each constant of an inequality
  std::optional<int64_t> element_count;   // of the tensor that is reshaped, if the input is its new shape
  bool is_broadcast_shape = false;        // its elements become dimensions of a broadcast's result
};

InputHints derive_input_hints(const Value& input);

}  // namespace tensorferry
