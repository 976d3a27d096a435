#pragma once

#include "ops/slicing.h"
#include "rewrite/pattern.h"

namespace tensorferry {

// The indices [begin, end) that a slice with one axis and step 1 selects.
struct SliceRange {
  int64_t axis;
  Dim begin, end;
};

inline std::optional<SliceRange> get_slice_range(Match<Slice> slice) {
  if (!slice || slice->steps != Ints{1} || !slice[1]->constant) return std::nullopt;
  const int64_t axis = slice->axes[0];
  const Dim begin = Slice::compute_extent(slice[0]->shape[axis], slice[1]->constant.to_int(), 0, 1).first;
  const Dim end = begin + slice.result()->shape[axis];
  return end.depends_on_data() || begin.depends_on_data() ? std::nullopt : std::optional(SliceRange{axis, begin, end});
}

}  // namespace tensorferry
