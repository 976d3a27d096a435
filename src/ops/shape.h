// Ops that read or change shapes.
#pragma once

#include "ir/op.h"

namespace tensorferry {

struct ShapeOf {
  static constexpr std::string_view kName = "shape";
  DType index = DType::i32;

  void visit_attributes(AttributeVisitor& f) { f("index", index); }
  ValueInfos infer_types(const InferContext& c) const { return {{index, {c[0].rank()}, {}, c[0].shape}}; }
  Tensors evaluate(const EvalContext& c) const { return {Tensor::from_ints(c[0].dims(), index)}; }
};

// x, shape. One dimension may be -1, and is then inferred from the element count.
struct Reshape {
  static constexpr std::string_view kName = "reshape";
  static constexpr OpTraits kTraits{.is_data_movement = true};
  ValueInfos infer_types(const InferContext& c) const;
  Tensors evaluate(const EvalContext& c) const { return {c[0].reshape(c.get_result_dims())}; }
};

struct Transpose {
  static constexpr std::string_view kName = "transpose";
  static constexpr OpTraits kTraits{.is_data_movement = true};
  Ints permutation;  // for each axis of the result, the axis of the operand

  // Whether it moves only dimensions of 1, and so preserves the element order of `shape`.
  bool is_reshape(const Shape& shape) const;
  void visit_attributes(AttributeVisitor& f) { f("permutation", permutation); }
  ValueInfos infer_types(const InferContext& c) const;
  Tensors evaluate(const EvalContext& c) const;
};

// x, shape. The result shape is the bidirectional broadcast of the two.
struct Broadcast {
  static constexpr std::string_view kName = "broadcast";
  static constexpr OpTraits kTraits{.is_data_movement = true};
  ValueInfos infer_types(const InferContext& c) const;
  Tensors evaluate(const EvalContext& c) const;
};

// The int32 values 0, 1, ..., n - 1 for a scalar n.
struct Iota {
  static constexpr std::string_view kName = "iota";
  ValueInfos infer_types(const InferContext& c) const;
  Tensors evaluate(const EvalContext& c) const;
};

// A tensor list of a given length with no element type yet. The first write converts it to a tensor of zeros.
struct EmptyList {
  static constexpr std::string_view kName = "empty_list";
  ValueInfos infer_types(const InferContext& c) const { return {{DType::none, c.get_elements(0, 1)}}; }
  Tensors evaluate(const EvalContext& c) const { return {c.allocate()}; }
};

// Floats in [0, 1) of a given shape. No target supports it; it is imported so that dropout can be matched.
struct RandomUniform {
  static constexpr std::string_view kName = "random_uniform";
  DType dtype = DType::f32;

  void visit_attributes(AttributeVisitor& f) { f("dtype", dtype); }
  ValueInfos infer_types(const InferContext& c) const { return {{dtype, c.get_elements(0)}}; }
};

}  // namespace tensorferry
