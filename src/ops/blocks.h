// Ops that move spatial blocks to or from the batch or channel axis.
#pragma once

#include "ir/op.h"

namespace tensorferry {

// The reshape, transpose and reshape into which each of these ops decomposes.
struct Shuffle {
  Shape split;
  Ints permutation;
  Shape result;
};

// [batch, spatial..., rest...] to [block * batch, spatial / block..., rest...], or the reverse if `inverse`.
struct SpaceToBatch {
  static constexpr std::string_view kName = "space_to_batch";
  Ints block;
  bool inverse = false;

  Shuffle get_shuffle(const Shape& shape) const;
  void visit_attributes(AttributeVisitor& f) { f("block", block)("inverse", inverse); }
  ValueInfos infer_types(const InferContext& c) const { return {{c[0].dtype, get_shuffle(c[0].shape).result}}; }
  Tensors evaluate(const EvalContext& c) const;
};

// Moves each block of pixels into the channels in DCR order (row, column, channel), or the reverse if `inverse`.
struct SpaceToDepth {
  static constexpr std::string_view kName = "space_to_depth";
  int64_t block = 1;
  bool channels_last = false;
  bool inverse = false;

  Shuffle get_shuffle(const Shape& shape) const;
  void visit_attributes(AttributeVisitor& f) { f("block", block)("channels_last", channels_last)("inverse", inverse); }
  ValueInfos infer_types(const InferContext& c) const { return {{c[0].dtype, get_shuffle(c[0].shape).result}}; }
  Tensors evaluate(const EvalContext& c) const;
};

}  // namespace tensorferry
