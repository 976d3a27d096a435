// Elementwise ops. The builder ensures that each operand is a scalar or has the rank of the result.
#pragma once

#include <cmath>

#include "ir/op.h"

namespace tensorferry {

// Broadcasts shapes of any ranks together.
Shape broadcast_shapes(const std::vector<Shape>& shapes, const InferContext& c);

struct Unary {
  static constexpr std::string_view kName = "unary";
  static constexpr AxisTrait kAxisTrait = AxisTrait::kElementwise;
  // clang-format off
  enum Kind {
    kNot, kAbs, kNeg, kSign,
    kFloor, kCeil, kRound, kSqrt, kRsqrt, kExp, kLog, kSin, kCos, kTanh, kSigmoid, kErf,
    kTan, kAsin, kAcos, kAtan, kSinh, kCosh, kAsinh, kAcosh, kAtanh,
    kElu, kSoftplus, kHardSwish, kGelu, kGeluTanh,
  };
  // clang-format on
  Kind kind = kNot;

  bool accepts_integers() const { return is_one_of(kind, kNot, kAbs, kNeg, kSign); }
  bool is_gelu() const { return is_one_of(kind, kGelu, kGeluTanh); }

  void visit_attributes(AttributeVisitor& f) {
    f("kind", kind,
      "not abs neg sign floor ceil round sqrt rsqrt exp log sin cos tanh sigmoid erf "
      "tan asin acos atan sinh cosh asinh acosh atanh elu softplus hard_swish gelu gelu_tanh");
  }
  ValueInfos infer_types(const InferContext& c) const;
  Tensors evaluate(const EvalContext& c) const;
};

struct Binary {
  static constexpr std::string_view kName = "binary";
  static constexpr AxisTrait kAxisTrait = AxisTrait::kElementwise;
  // clang-format off
  enum Kind {
    kAdd, kSub, kMul,
    kDiv,  // integers round toward zero
    kFloorDiv, kFloorMod, kPow, kAtan2, kMin, kMax, kPrelu, kAnd, kOr,
    kEqual, kLess, kLessEqual,
  };
  // clang-format on
  Kind kind = kAdd;

  bool is_comparison() const { return is_one_of(kind, kEqual, kLess, kLessEqual); }
  bool is_additive() const { return is_one_of(kind, kAdd, kSub); }
  bool is_multiplicative() const { return is_one_of(kind, kMul, kDiv); }
  bool is_basic_arithmetic() const { return is_additive() || is_multiplicative(); }
  // Integer division by zero is the only run-time error of an elementwise op.
  bool may_fail(DType dtype) const { return is_one_of(kind, kDiv, kFloorDiv, kFloorMod) && !is_float(dtype); }
  bool is_logical() const { return kind == kAnd || kind == kOr; }
  bool is_commutative() const {
    return kind == kAdd || kind == kMul || kind == kMin || kind == kMax || is_logical() || kind == kEqual;
  }
  void visit_attributes(AttributeVisitor& f) {
    f("kind", kind, "add sub mul div floor_div floor_mod pow atan2 min max prelu and or equal less less_equal");
  }
  ValueInfos infer_types(const InferContext& c) const;
  Tensors evaluate(const EvalContext& c) const;
};

// condition, if_true, if_false
struct Select {
  static constexpr std::string_view kName = "select";
  static constexpr AxisTrait kAxisTrait = AxisTrait::kElementwise;
  ValueInfos infer_types(const InferContext& c) const;
  Tensors evaluate(const EvalContext& c) const;
};

struct Cast {
  static constexpr std::string_view kName = "cast";
  static constexpr AxisTrait kAxisTrait = AxisTrait::kElementwise;
  DType to = DType::none;

  void visit_attributes(AttributeVisitor& f) { f("to", to); }
  ValueInfos infer_types(const InferContext& c) const { return {{to, c[0].shape}}; }
  Tensors evaluate(const EvalContext& c) const { return {c[0].cast(to)}; }
};

// Clamps floats to [low, high]. Represents ReLU and its bounded variants.
struct Clamp {
  static constexpr std::string_view kName = "clamp";
  static constexpr AxisTrait kAxisTrait = AxisTrait::kElementwise;
  float low = -INFINITY;
  float high = INFINITY;

  bool has_bounds(float other_low, float other_high) const { return low == other_low && high == other_high; }
  void visit_attributes(AttributeVisitor& f) { f("low", low)("high", high); }
  ValueInfos infer_types(const InferContext& c) const;
  Tensors evaluate(const EvalContext& c) const;
};

}  // namespace tensorferry
