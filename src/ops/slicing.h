// Ops that concatenate, slice, pad and tile tensors along some of their axes.
#pragma once

#include "ir/op.h"

namespace tensorferry {

struct Concat {
  static constexpr std::string_view kName = "concat";
  static constexpr AxisTrait kAxisTrait = AxisTrait::kAllAlongAxes;
  static constexpr OpTraits kTraits{.is_data_movement = true};
  int64_t axis = 0;

  void visit_attributes(AttributeVisitor& f) { f("axis", axis); }
  ValueInfos infer_types(const InferContext& c) const;
  Tensors evaluate(const EvalContext& c) const;
};

// x, begin, end. As in Python, negative bounds count from the end, and all bounds are clamped.
struct Slice {
  static constexpr std::string_view kName = "slice";
  static constexpr AxisTrait kAxisTrait = AxisTrait::kAlongAxes;
  static constexpr OpTraits kTraits{.is_data_movement = true};
  // A bound of at least this magnitude is past the end of any axis.
  static constexpr int64_t kMaxBound = 2'147'483'647;
  Ints axes;
  Ints steps;

  struct Extent {
    Dim first;
    Dim length;
  };
  static Extent compute_extent(const Dim& size, const Dim& begin, const Dim& end, int64_t step);

  void visit_attributes(AttributeVisitor& f) { f("axes", axes)("steps", steps); }
  ValueInfos infer_types(const InferContext& c) const;
  Tensors evaluate(const EvalContext& c) const;
};

// x, before, after, value. The pads are never negative.
struct Pad {
  static constexpr std::string_view kName = "pad";
  static constexpr AxisTrait kAxisTrait = AxisTrait::kAlongAxes;
  enum Mode { kConstant, kReflect, kSymmetric, kEdge, kWrap };
  Ints axes;
  Mode mode = kConstant;

  // Returns the source index of each element of a padded axis, for the non-constant modes.
  Ints compute_source_indices(int64_t size, int64_t before, int64_t after) const;

  void visit_attributes(AttributeVisitor& f) { f("axes", axes)("mode", mode, "constant reflect symmetric edge wrap"); }
  ValueInfos infer_types(const InferContext& c) const;
  Tensors evaluate(const EvalContext& c) const;
};

// x, repeats
struct Tile {
  static constexpr std::string_view kName = "tile";
  static constexpr AxisTrait kAxisTrait = AxisTrait::kAlongAxes;
  static constexpr OpTraits kTraits{.is_data_movement = true};
  Ints axes;

  void visit_attributes(AttributeVisitor& f) { f("axes", axes); }
  ValueInfos infer_types(const InferContext& c) const;
  Tensors evaluate(const EvalContext& c) const;
};

}  // namespace tensorferry
