// Import and export of TensorRT's NMS plugins as ONNX nodes.
#pragma once

#include "formats/onnx/emitter.h"
#include "ops/nms_plugin.h"

namespace tensorferry::onnx {

// TensorRT ignores a node's domain, and ONNX Runtime looks up TensorRT plugins in trt.plugins.
inline constexpr std::string_view kEfficientNmsOpType = "trt.plugins.EfficientNMS_TRT";
inline constexpr std::string_view kBatchedNmsOpType = "trt.plugins.BatchedNMS_TRT";

void export_nms_plugin(Match<NmsPlugin> plugin, Emitter& e);

}  // namespace tensorferry::onnx
