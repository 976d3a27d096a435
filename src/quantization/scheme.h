// The quantized forms that a runtime supports. Each backend provides one scheme.
#pragma once

#include <functional>
#include <string>

#include "support/dtype.h"

namespace tensorferry {

class Diagnostics;
class Graph;
class Samples;

struct QuantizationScheme {
  DType activation_dtype = DType::i8;
  bool has_symmetric_activations = false;  // their zero point is 0
  int max_weight = 127;                    // of an int8 weight's magnitude, except in depthwise convolutions
  // If false, only the inputs of weighted ops are quantized, and the runtime selects the precision of other ops.
  bool quantizes_results = true;
  bool channels_last = false;  // the layout of a legalized graph's activations

  // Converts a legalized graph's weights and activations to float16; the samples may be null. If it is empty, only the
  // weights are stored as float16.
  std::function<void(Graph&, const Samples*, Diagnostics&)> convert_to_float16;

  // The error message for each feature that the runtime lacks. An empty message means that it is supported.
  std::string per_channel_weights_error;
  std::string dynamic_range_error;  // for int8 weights with float activations
  std::string int8_activations_error;
  std::string uint8_io_error;

  bool supports_dynamic_range() const { return dynamic_range_error.empty(); }
};

}  // namespace tensorferry
