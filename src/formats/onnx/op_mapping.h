// Mappings between ONNX's names and codes and the IR's, shared by the importer and the exporter.
#pragma once

#include <array>
#include <string_view>
#include <utility>

#include "ops/ops.h"

namespace tensorferry::onnx {

// Indexed by TensorProto.DataType.
inline constexpr std::array kDTypes{DType::none, DType::f32, DType::u8,   DType::i8,      DType::u16, DType::i16,
                                    DType::i32,  DType::i64, DType::none, DType::boolean, DType::f16, DType::f64,
                                    DType::u32,  DType::u64, DType::none, DType::none,    DType::bf16};

// ONNX ops that map one-to-one to an IR op.
inline constexpr std::pair<std::string_view, Unary::Kind> kUnaryOps[]{
    {"Not", Unary::kNot},     {"Abs", Unary::kAbs},           {"Neg", Unary::kNeg},
    {"Sign", Unary::kSign},   {"Floor", Unary::kFloor},       {"Ceil", Unary::kCeil},
    {"Sqrt", Unary::kSqrt},   {"Round", Unary::kRound},       {"Exp", Unary::kExp},
    {"Log", Unary::kLog},     {"Sin", Unary::kSin},           {"Cos", Unary::kCos},
    {"Tanh", Unary::kTanh},   {"Sigmoid", Unary::kSigmoid},   {"Erf", Unary::kErf},
    {"Elu", Unary::kElu},     {"Softplus", Unary::kSoftplus}, {"HardSwish", Unary::kHardSwish},
    {"Gelu", Unary::kGelu},   {"Tan", Unary::kTan},           {"Asin", Unary::kAsin},
    {"Acos", Unary::kAcos},   {"Atan", Unary::kAtan},         {"Sinh", Unary::kSinh},
    {"Cosh", Unary::kCosh},   {"Asinh", Unary::kAsinh},       {"Acosh", Unary::kAcosh},
    {"Atanh", Unary::kAtanh},
};
inline constexpr std::pair<std::string_view, Binary::Kind> kBinaryOps[]{
    {"Add", Binary::kAdd},      {"Sub", Binary::kSub},
    {"Mul", Binary::kMul},      {"Div", Binary::kDiv},
    {"Mod", Binary::kFloorMod}, {"Pow", Binary::kPow},
    {"Min", Binary::kMin},      {"Max", Binary::kMax},
    {"PRelu", Binary::kPrelu},  {"And", Binary::kAnd},
    {"Or", Binary::kOr},        {"Equal", Binary::kEqual},
    {"Less", Binary::kLess},    {"LessOrEqual", Binary::kLessEqual},
};

// Each table is indexed by the corresponding IR enum.
inline constexpr std::array<std::string_view, 5> kReduceOps{"ReduceSum", "ReduceMean", "ReduceProd", "ReduceMin",
                                                            "ReduceMax"};
inline constexpr std::array<std::string_view, 5> kScatterReductions{"none", "add", "mul", "min", "max"};
inline constexpr std::array<std::string_view, 5> kPadModes{"constant", "reflect", "", "edge", "wrap"};
inline constexpr std::array<std::string_view, 3> kAutoPads{"NOTSET", "SAME_UPPER", "SAME_LOWER"};
inline constexpr std::array<std::string_view, 4> kCoordinateModes{"asymmetric", "align_corners", "half_pixel",
                                                                  "tf_half_pixel_for_nn"};
inline constexpr std::array<std::string_view, 4> kNearestModes{"floor", "ceil", "round_prefer_floor",
                                                               "round_prefer_ceil"};

}  // namespace tensorferry::onnx
