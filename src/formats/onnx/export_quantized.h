// QuantizeLinear and DequantizeLinear.
#pragma once

#include "formats/onnx/emitter.h"
#include "ops/quantize.h"

namespace tensorferry::onnx {

void export_quantize(Match<Quantize> op, Emitter& e);
void export_dequantize(Match<Dequantize> op, Emitter& e);

// Adds the quantized data of `constant` as an initializer. Returns nullopt if the opset cannot represent it.
std::optional<DequantizeArguments> add_quantized_constant(const Tensor& constant, Emitter& e);
// Each use needs its own DequantizeLinear, because runtimes fuse the node into its single consumer.
std::string emit_dequantize(DequantizeArguments stored, Emitter& e);

}  // namespace tensorferry::onnx
