// Mappings between TFLite's codes and the IR's, shared by the importer and the exporter.
#pragma once

#include <array>
#include <utility>

#include "ops/ops.h"
#include "tflite_generated.h"

namespace tensorferry::tflite {

using OpCode = BuiltinOperator;
using Activation = ActivationFunctionType;

// Indexed by TensorType.
inline constexpr std::array kDTypes{DType::f32,  DType::f16,     DType::i32,  DType::u8,   DType::i64,
                                    DType::none, DType::boolean, DType::i16,  DType::none, DType::i8,
                                    DType::f64,  DType::none,    DType::u64,  DType::none, DType::none,
                                    DType::u32,  DType::u16,     DType::none, DType::bf16};

// TFLite ops that map one-to-one to an IR op.
inline constexpr std::pair<OpCode, Unary::Kind> kUnaryOps[]{
    {OpCode::LOGICAL_NOT, Unary::kNot},
    {OpCode::ABS, Unary::kAbs},
    {OpCode::NEG, Unary::kNeg},
    {OpCode::SIGN, Unary::kSign},
    {OpCode::FLOOR, Unary::kFloor},
    {OpCode::CEIL, Unary::kCeil},
    {OpCode::ROUND, Unary::kRound},
    {OpCode::SQRT, Unary::kSqrt},
    {OpCode::RSQRT, Unary::kRsqrt},
    {OpCode::EXP, Unary::kExp},
    {OpCode::LOG, Unary::kLog},
    {OpCode::SIN, Unary::kSin},
    {OpCode::COS, Unary::kCos},
    {OpCode::TANH, Unary::kTanh},
    {OpCode::LOGISTIC, Unary::kSigmoid},
    {OpCode::ELU, Unary::kElu},
    {OpCode::HARD_SWISH, Unary::kHardSwish},
    {OpCode::GELU, Unary::kGelu},
};
inline constexpr std::pair<OpCode, Binary::Kind> kBinaryOps[]{
    {OpCode::ADD, Binary::kAdd},
    {OpCode::SUB, Binary::kSub},
    {OpCode::MUL, Binary::kMul},
    {OpCode::DIV, Binary::kDiv},
    {OpCode::FLOOR_DIV, Binary::kFloorDiv},
    {OpCode::FLOOR_MOD, Binary::kFloorMod},
    {OpCode::POW, Binary::kPow},
    {OpCode::ATAN2, Binary::kAtan2},
    {OpCode::MINIMUM, Binary::kMin},
    {OpCode::MAXIMUM, Binary::kMax},
    {OpCode::PRELU, Binary::kPrelu},
    {OpCode::LOGICAL_AND, Binary::kAnd},
    {OpCode::LOGICAL_OR, Binary::kOr},
    {OpCode::EQUAL, Binary::kEqual},
    {OpCode::LESS, Binary::kLess},
    {OpCode::LESS_EQUAL, Binary::kLessEqual},
};
// Indexed by Reduce::Kind.
inline constexpr std::array kReduceOps{OpCode::SUM, OpCode::MEAN, OpCode::REDUCE_PROD, OpCode::REDUCE_MIN,
                                       OpCode::REDUCE_MAX};

// Whether a broadcast of `x` maps to FILL, and not to BROADCAST_TO.
inline bool is_fill(const ValueInfo& x) { return x.rank() == 0 && (x.dtype == DType::f32 || is_index(x.dtype)); }

struct Relu {
  OpCode code;
  Activation fused;
  Clamp clamp;
};
inline constexpr Relu kRelus[]{
    {OpCode::RELU, Activation::RELU, {0, INFINITY}},
    {OpCode::RELU6, Activation::RELU6, {0, 6}},
    {OpCode::RELU_N1_TO_1, Activation::RELU_N1_TO_1, {-1, 1}},
};

}  // namespace tensorferry::tflite
