// Reductions and scans. A reduced axis is kept with dimension 1.
#pragma once

#include "ir/op.h"

namespace tensorferry {

// On booleans, min is "all" and max is "any".
struct Reduce {
  static constexpr std::string_view kName = "reduce";
  static constexpr AxisTrait kAxisTrait = AxisTrait::kAlongAxes;
  enum Kind { kSum, kMean, kProduct, kMin, kMax };
  Kind kind = kSum;
  Ints axes;

  // Returns the identity element of the reduction.
  double get_identity(DType dtype) const;

  void visit_attributes(AttributeVisitor& f) { f("kind", kind, "sum mean product min max")("axes", axes); }
  ValueInfos infer_types(const InferContext& c) const;
  Tensors evaluate(const EvalContext& c) const;
};

// The index of the first maximum or minimum.
struct ArgReduce {
  static constexpr std::string_view kName = "arg";
  static constexpr AxisTrait kAxisTrait = AxisTrait::kAlongAxes;
  enum Kind { kMax, kMin };
  Kind kind = kMax;
  int64_t axis = 0;
  DType index = DType::i32;

  void visit_attributes(AttributeVisitor& f) { f("kind", kind, "max min")("axis", axis)("index", index); }
  ValueInfos infer_types(const InferContext& c) const;
  Tensors evaluate(const EvalContext& c) const;
};

struct CumSum {
  static constexpr std::string_view kName = "cumsum";
  static constexpr AxisTrait kAxisTrait = AxisTrait::kAlongAxes;
  int64_t axis = 0;
  bool exclusive = false;
  bool reverse = false;

  void visit_attributes(AttributeVisitor& f) { f("axis", axis)("exclusive", exclusive)("reverse", reverse); }
  ValueInfos infer_types(const InferContext& c) const;
  Tensors evaluate(const EvalContext& c) const;
};

struct Softmax {
  static constexpr std::string_view kName = "softmax";
  static constexpr AxisTrait kAxisTrait = AxisTrait::kAlongAxes;
  int64_t axis = 0;
  bool log = false;

  void visit_attributes(AttributeVisitor& f) { f("axis", axis)("log", log); }
  ValueInfos infer_types(const InferContext& c) const;
  Tensors evaluate(const EvalContext& c) const;
};

}  // namespace tensorferry
