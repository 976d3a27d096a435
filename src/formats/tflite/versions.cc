// Op versions. If a version is too low, an old runtime silently ignores newer options; if too high, it rejects the op.
#include <algorithm>

#include "formats/tflite/emitter.h"

namespace tensorferry::tflite {
namespace {

// The minimum op version that supports each element type, or rank 5. 0 means version 1.
struct MinVersions {
  int int8, int16, boolean, rank5, int64;
};

MinVersions get_min_versions(OpCode code) {
  switch (code) {
    case OpCode::ADD: return {.int8 = 2, .int64 = 4};
    case OpCode::SUB: return {.int8 = 2, .rank5 = 3, .int64 = 4};
    case OpCode::MUL: return {.int8 = 3, .int64 = 5};
    case OpCode::DIV: return {.rank5 = 2};
    case OpCode::MINIMUM:
    case OpCode::MAXIMUM: return {.int8 = 2, .rank5 = 3};
    case OpCode::TRANSPOSE: return {.int8 = 2, .int16 = 5, .boolean = 3, .rank5 = 4};
    case OpCode::STRIDED_SLICE: return {.int8 = 2, .boolean = 3, .rank5 = 4};
    case OpCode::SLICE: return {.int8 = 2, .int16 = 4, .rank5 = 5};
    case OpCode::PAD:
    case OpCode::PADV2: return {.int8 = 2, .int16 = 3, .rank5 = 4};
    case OpCode::GATHER: return {.int8 = 2, .int16 = 4, .boolean = 3};
    case OpCode::CONCATENATION:
    case OpCode::DEQUANTIZE: return {.int8 = 2, .int16 = 3};
    case OpCode::BROADCAST_TO: return {.int8 = 3, .int16 = 3};
    case OpCode::FULLY_CONNECTED: return {.int8 = 4};
    case OpCode::CONV_2D:
    case OpCode::DEPTHWISE_CONV_2D:
    case OpCode::TILE: return {.int8 = 3};
    case OpCode::ABS:
    case OpCode::ARG_MAX:
    case OpCode::ARG_MIN:
    case OpCode::AVERAGE_POOL_2D:
    case OpCode::BATCH_MATMUL:
    case OpCode::DEPTH_TO_SPACE:
    case OpCode::EXP:
    case OpCode::GELU:
    case OpCode::LOGISTIC:
    case OpCode::LOG_SOFTMAX:
    case OpCode::MAX_POOL_2D:
    case OpCode::MEAN:
    case OpCode::MIRROR_PAD:
    case OpCode::REDUCE_MAX:
    case OpCode::REDUCE_MIN:
    case OpCode::RELU:
    case OpCode::RELU6:
    case OpCode::RESIZE_BILINEAR:
    case OpCode::RESIZE_NEAREST_NEIGHBOR:
    case OpCode::RSQRT:
    case OpCode::SOFTMAX:
    case OpCode::SPACE_TO_DEPTH:
    case OpCode::SUM:
    case OpCode::TANH: return {.int8 = 2};
    default: return {};
  }
}

int get_version_if(bool condition, int version) { return condition ? version : 1; }

int get_cast_version(DType dtype) {
  return std::max({get_version_if(dtype == DType::u32, 2), get_version_if(dtype == DType::i8, 3),
                   get_version_if(dtype == DType::u16, 4),
                   get_version_if(dtype == DType::f16 || dtype == DType::f64, 5),
                   get_version_if(dtype == DType::bf16, 7)});
}

// Version requirements that MinVersions cannot express.
int get_special_case_version(OpCode code, const std::vector<TensorEntry>& inputs, const TensorEntry& output) {
  const DType dtype = inputs[0].dtype;
  const auto is_dynamic_range = [&] { return dtype == DType::f32 && inputs[1].dtype == DType::i8; };
  switch (code) {
    case OpCode::BROADCAST_TO: return 2;
    case OpCode::TRANSPOSE_CONV: return 3;
    case OpCode::CAST: return std::max(get_cast_version(dtype), get_cast_version(output.dtype));
    case OpCode::CONV_2D: return get_version_if(is_dynamic_range(), inputs[1].quantization.is_per_axis() ? 5 : 2);
    case OpCode::DEPTHWISE_CONV_2D: return get_version_if(is_dynamic_range(), 6);
    case OpCode::DEQUANTIZE:
      return std::max(get_version_if(dtype == DType::f16, 3), get_version_if(inputs[0].quantization.is_per_axis(), 5));
    case OpCode::GELU:
    case OpCode::RELU: return get_version_if(dtype == DType::u8, 2);
    case OpCode::QUANTIZE: return get_version_if(output.dtype == DType::i16, 2);
    case OpCode::TRANSPOSE: return get_version_if(output.rank() > 5, 6);
    default: return 1;
  }
}

}  // namespace

int get_op_version(OpCode code, const std::vector<TensorEntry>& inputs, const TensorEntry& output) {
  const MinVersions versions = get_min_versions(code);
  const DType dtype = inputs[0].dtype;
  return std::max(
      {get_special_case_version(code, inputs, output), get_version_if(dtype == DType::i8, versions.int8),
       get_version_if(dtype == DType::i16, versions.int16), get_version_if(dtype == DType::boolean, versions.boolean),
       get_version_if(output.rank() > 4, versions.rank5), get_version_if(dtype == DType::i64, versions.int64)});
}

}  // namespace tensorferry::tflite
