// A quantized model is a float graph with Q/DQ pairs around its ops: real = (q - zero_point) * scale. The scale and the
// zero point broadcast, so per-channel parameters follow their axis through layout changes.
#pragma once

#include "ir/op.h"

namespace tensorferry {

// x, scale, zero_point. Rounds half to even, and saturates.
struct Quantize {
  static constexpr std::string_view kName = "quantize";
  static constexpr AxisTrait kAxisTrait = AxisTrait::kElementwise;
  DType to = DType::i8;

  void visit_attributes(AttributeVisitor& f) { f("to", to); }
  ValueInfos infer_types(const InferContext& c) const;
  Tensors evaluate(const EvalContext& c) const;
};

// q, scale, zero_point
struct Dequantize {
  static constexpr std::string_view kName = "dequantize";
  static constexpr AxisTrait kAxisTrait = AxisTrait::kElementwise;
  DType to = DType::f32;

  void visit_attributes(AttributeVisitor& f) { f("to", to); }
  ValueInfos infer_types(const InferContext& c) const;
  Tensors evaluate(const EvalContext& c) const;
};

}  // namespace tensorferry
