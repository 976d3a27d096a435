// The limitations that both legality.cc, on the IR, and audit_rules.cc, on ONNX nodes, test for.
#pragma once

#include <string_view>

#include "backends/tensorrt/versions.h"

namespace tensorferry::tensorrt {

struct Limitation {
  std::string_view reason;
  int fixed_in = kNever;  // the first version without it
};

inline constexpr Limitation kRankLimit{"TensorRT's maximum rank is 8"};
inline constexpr Limitation kNoIntegerPow{"TensorRT before 10.12 has no powers of integers"};
inline constexpr Limitation kNoIntegerMatMul{"TensorRT multiplies only matrices of floats"};
inline constexpr Limitation kNoIntegerResize{"TensorRT resizes only floats"};
inline constexpr Limitation kSpatialRankLimit{"TensorRT convolves and pools along at most three axes"};
inline constexpr Limitation kNoDilatedPool{"TensorRT has no dilated pooling"};
inline constexpr Limitation kInexactResizeScale{
    "TensorRT resizes by the ratio of the dimensions, which is not this scale"};
inline constexpr Limitation kNoScatterReduction{"TensorRT's ScatterND takes no reduction"};
inline constexpr Limitation kSortAxisLimit{"TensorRT sorts only along the last four axes"};
inline constexpr Limitation kNoRankOneSort{"TensorRT sorts only tensors of two or more axes"};
inline constexpr Limitation kTopKLimit{"k is above TensorRT's limit"};
inline constexpr Limitation kInvariantLoopShapes{"a loop-carried value must keep its shape in TensorRT"};
inline constexpr Limitation kNoDynamicIf{"TensorRT 7 has no If with a computed condition", kV8};
inline constexpr Limitation kNoConditionalLoop{"TensorRT 7 runs only counted loops", kV8};
inline constexpr Limitation kNoNegativeIndices{"TensorRT 7 takes no negative indices", kV8};
inline constexpr Limitation kSliceBoundOverflow{"TensorRT 7 miscomputes bounds far outside the axis", kV8};
inline constexpr Limitation kOnlySpatialZeroPad{"TensorRT 7 pads only the last two axes of an image, with zeros", kV8};
inline constexpr Limitation kFewResizeModes{
    "TensorRT 7 lacks this resize mode, or has it only with sizes or only with scales", kV8};
inline constexpr Limitation kNoCastToBool{"this TensorRT does not cast to bool", kV8_4};
inline constexpr Limitation kNoDynamicArgReduce{"this TensorRT computes ArgMax and ArgMin only on a static shape",
                                                kV8_4};
inline constexpr Limitation kNoComputedWeights{"this TensorRT convolves only with constant weights", kV8_4};
inline constexpr Limitation kNoComputedBias{"this TensorRT needs a constant bias", kV8_4};
inline constexpr Limitation kNoComputedK{"this TensorRT needs a constant k", kV8_4};
inline constexpr Limitation kNoAsymmetricConvTranspose3d{
    "this TensorRT pads a 3-D transposed convolution only symmetrically", kV8_4};
inline constexpr Limitation kNoAsymmetricAveragePool{
    "this TensorRT pads an average pool symmetrically, or by one more element at the end", kV8_4};
inline constexpr Limitation kNoBooleanDataMovement{"TensorRT 7 does not move or compare booleans", kV8};
inline constexpr Limitation kNoBooleanIndexing{"this TensorRT does not gather or scatter booleans", kV8_4};

}  // namespace tensorferry::tensorrt
