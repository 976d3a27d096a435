#pragma once

#include "ir/op.h"

namespace tensorferry {

// x[batch, channels, spatial...], scale[channels], bias[channels]. Normalizes each channel of each image. Frontends
// decompose it so that its layout can change. It is fused again for runtimes that have a kernel for it.
struct InstanceNorm {
  static constexpr std::string_view kName = "instance_norm";
  float epsilon = 0;

  void visit_attributes(AttributeVisitor& f) { f("epsilon", epsilon); }
  ValueInfos infer_types(const InferContext& c) const { return {{c[0].dtype, c[0].shape}}; }
  Tensors evaluate(const EvalContext& c) const;
};

}  // namespace tensorferry
