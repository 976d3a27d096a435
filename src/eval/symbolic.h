// Evaluates ops on small tensors of symbolic integers, so that shape arithmetic folds even with dynamic dimensions.
#pragma once

#include "ir/op.h"

namespace tensorferry {

// Returns the elements of the op's single small result, if the operands' elements determine them.
std::optional<Shape> evaluate_symbolically(const Op& op, const InferContext& operands, const ValueInfo& result);

}  // namespace tensorferry
