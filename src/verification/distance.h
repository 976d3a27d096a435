// Distance metrics between expected and actual tensors.
#pragma once

#include "support/tensor.h"

namespace tensorferry {

struct Distance {
  enum Metric {
    kRelativeError,    // the largest ratio of an element's difference to its scale
    kDifferingValues,  // the fraction of integers that differ
    kUnmatchedRows,    // the fraction of rows that have no match at any index
    kShapeMismatch,    // infinite
  };
  Metric metric = kRelativeError;
  double value = 0;
  // For kRelativeError: entry k is the error of the elements whose scale is the tensor's magnitude divided by 2^k.
  std::vector<double> errors_by_level;
};

// The rounding error of low-precision arithmetic follows the typical magnitude, so an element that is near zero by
// chance must not be compared on its own scale.
enum class Arithmetic { kFloat32, kLowPrecision };

// The largest finite absolute value, excluding mask values such as -1e9. Never zero.
double compute_magnitude(const Tensor& tensor);

// The scale of a float is that of its smallest channel, where a channel is a slice along any axis. So boxes in pixels
// do not hide an error in the probabilities beside them.
Distance compute_distance(const Tensor& expected, const Tensor& actual, Arithmetic arithmetic = Arithmetic::kFloat32);

// An order-insensitive distance for detection outputs, which near ties may reorder. Each tensor has one row per
// detection, after an optional batch axis. Rows match within `tolerance`.
Distance compute_row_distance(const Tensors& expected, const Tensors& actual, double tolerance, Arithmetic arithmetic);

// Whether `output` is neither empty nor constant, so that a conversion error is likely to change it.
bool is_non_degenerate(const Tensor& output);

}  // namespace tensorferry
