#pragma once

#include "ir/op.h"

namespace tensorferry {

// A folded constant whose op has not run yet.
struct LazyOp final : LazyTensor {
  LazyOp(Op op, Tensors operands, Ints dims);
  Tensor compute() const override { return run_op(op, operands)[0]; }

  // Null for a tensor that is not lazy.
  static const LazyOp* from_tensor(const Tensor& tensor) {
    return dynamic_cast<const LazyOp*>(tensor.get_lazy_tensor());
  }

  Op op;
  Tensors operands;
  Ints dims;  // before any reshape
  int depth = 1;
};

}  // namespace tensorferry
