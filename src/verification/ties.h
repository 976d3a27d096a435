// Synchronizes the intermediate values of two runs, so that both resolve near ties equally and only real errors remain.
#pragma once

#include "verification/model_under_test.h"

namespace tensorferry {

// Evaluates `converted`, and records `values` and the operands of its Quantize nodes. The returned observer substitutes
// a recorded tensor for each result that is within `limit` of it, relative to the largest magnitude.
Observer make_tie_synchronizer(const Run& converted, const Values& values, double limit, const Progress& progress);

// Evaluates `reference` and records all its float values. The returned observer substitutes them likewise.
Observer make_layer_synchronizer(const Run& reference, double limit, const Progress& progress);

}  // namespace tensorferry
