// Ops that search, read and write elements by index.
#pragma once

#include "ir/op.h"

namespace tensorferry {

// x, indices. The axes of `indices` replace `axis`.
struct Gather {
  static constexpr std::string_view kName = "gather";
  static constexpr OpTraits kTraits{.is_data_movement = true};
  int64_t axis = 0;
  bool wraps_negative_indices = false;  // negative indices count from the end

  void visit_attributes(AttributeVisitor& f) { f("axis", axis)("wraps_negative", wraps_negative_indices); }
  ValueInfos infer_types(const InferContext& c) const;
  Tensors evaluate(const EvalContext& c) const;
};

// x, indices[k], updates[k, ...]. Replaces the indexed rows of x, or combines them with the updates.
struct Scatter {
  static constexpr std::string_view kName = "scatter";
  enum Kind { kReplace, kAdd, kMul, kMin, kMax };
  Kind kind = kReplace;

  void visit_attributes(AttributeVisitor& f) { f("kind", kind, "replace add mul min max"); }
  ValueInfos infer_types(const InferContext& c) const;
  Tensors evaluate(const EvalContext& c) const;
};

// The int32 indices at which a boolean vector is true.
struct NonZero {
  static constexpr std::string_view kName = "nonzero";
  ValueInfos infer_types(const InferContext& c) const;
  Tensors evaluate(const EvalContext& c) const;
};

// x, k. Returns the k largest values along `axis` in descending order, and their int32 indices. The sort is stable.
struct TopK {
  static constexpr std::string_view kName = "top_k";
  static constexpr OpTraits kTraits{.is_ranking = true};
  static constexpr AxisTrait kAxisTrait = AxisTrait::kAlongAxes;
  int64_t axis = 0;

  void visit_attributes(AttributeVisitor& f) { f("axis", axis); }
  ValueInfos infer_types(const InferContext& c) const;
  Tensors evaluate(const EvalContext& c) const;
};

}  // namespace tensorferry
