// Convolutions and dense layers, with integer, float or dynamic-range kernels. A dynamic-range kernel has int8 weights
// and quantizes its float input at run time.
#include <algorithm>

#include "eval/fold.h"
#include "formats/tflite/emitter.h"

namespace tensorferry::tflite {
namespace {

int32_t emit_transpose(const Value* x, const Ints& permutation, Emitter& e) {
  if (std::ranges::is_sorted(permutation)) return e[x];
  if (x->constant) return e.add_constant(fold_transpose(x->constant, permutation));
  return e.emit_intermediate(OpCode::TRANSPOSE, {e[x], e.add_int32_constant(permutation)},
                             {x->dtype, select_elements(x->shape, permutation)});
}

int32_t add_quantized_weights(StoredConstant weights, const Value* owner, const Ints& permutation, Emitter& e) {
  if (std::ranges::is_sorted(permutation)) return e.add_stored_constant(weights, owner);
  weights.elements = fold_transpose(weights.elements, permutation);
  weights.quantization.axis = invert_permutation(permutation)[0];
  return e.add_stored_constant(weights);
}

// An input that is already quantized must not be quantized again by a dynamic-range kernel.
std::optional<StoredConstant> get_dynamic_range_weights(const Node& node, const Emitter& e) {
  if (!e.tables.has_dynamic_quantization) return std::nullopt;
  const auto weights = e.find_quantization(node.operand(0)) ? std::nullopt : get_kernel_weights(*node.operand(1));
  return weights && weights->elements.dtype() == DType::i8 ? weights : std::nullopt;
}

// Returns the input, the weights transposed by `permutation`, and the bias.
Indices emit_weighted_op_inputs(const Node& node, const Ints& permutation, Emitter& e) {
  const int32_t x = e[node.operand(0)];
  if (e.plan.result)
    return {x, add_quantized_weights(e.plan.weights, node.operand(1), permutation, e),
            e.add_stored_constant(e.plan.bias)};
  return {x, emit_transpose(node.operand(1), permutation, e), e[node.operand(2)]};
}

// The dynamic-range DEPTHWISE_CONV_2D kernel requires per-channel scales, and the CONV_2D one does not support groups.
Indices emit_conv_inputs(Match<Conv> conv, const Ints& permutation, Emitter& e) {
  const bool is_depthwise = !std::ranges::is_sorted(permutation);
  auto weights = conv->groups > 1 && !is_depthwise ? std::nullopt : get_dynamic_range_weights(conv.node(), e);
  if (!weights) return emit_weighted_op_inputs(conv.node(), permutation, e);
  Quantization& q = weights->quantization;
  if (is_depthwise) q.scales.resize(weights->elements.dim(0), q.scales[0]);
  q.zero_points.resize(q.scales.size());
  return {e[conv[0]], add_quantized_weights(*weights, conv[1], permutation, e), e[conv[2]]};
}

Options make_dense_options(Match<Dense> dense, Activation activation, bool is_dynamic_range, Emitter& e) {
  const bool keeps_axes = dense[0]->rank() != 2;
  return {CreateFullyConnectedOptions(e.builder, activation, 0, keeps_axes, is_dynamic_range),
          is_dynamic_range ? 9 : (keeps_axes ? 5 : 1)};
}

// Runtimes before 2.17 support only a per-tensor scale, so a separate MUL applies the per-channel scales.
void export_per_channel_dense(Match<Dense> dense, const StoredConstant& weights, Emitter& e) {
  const std::vector<float>& scales = weights.quantization.scales;
  const int32_t unscaled = e.add_stored_constant({weights.elements, Quantization::from_params({})}, dense[1]);
  const int32_t zeros = e.add_constant(tensorferry::Tensor::make_splat(DType::f32, {std::ssize(scales)}, 0));
  const int32_t product = e.emit_intermediate(OpCode::FULLY_CONNECTED, {e[dense[0]], unscaled, zeros}, *dense.result(),
                                              make_dense_options(dense, Activation::NONE, true, e));
  const int32_t factors = e.add_constant(tensorferry::Tensor::from_doubles({scales.begin(), scales.end()}));
  const int32_t scaled =
      e.emit_intermediate(OpCode::MUL, {product, factors}, *dense.result(), CreateMulOptions(e.builder));
  e.emit_result(OpCode::ADD, {scaled, e[dense[2]]}, CreateAddOptions(e.builder, e.fuse_activation()));
}

int32_t emit_conv_transpose_shape(Match<ConvTranspose> conv, Emitter& e) {
  if (conv.result()->is_static()) return e.add_int32_constant(to_ints(conv.result()->shape));
  const ValueInfo vector{DType::i32, {4}};
  const Ints& strides = conv->window.strides;
  const Ints weights = to_ints(conv[1]->shape);
  const int32_t shape =
      e.emit_intermediate(OpCode::SHAPE, {e[conv[0]]}, vector, CreateShapeOptions(e.builder, TensorType::INT32));
  const int32_t strided_shape =
      e.emit_intermediate(OpCode::MUL, {shape, e.add_int32_constant({1, strides[0], strides[1], 0})}, vector);
  const Ints extra_size =
      conv->window.is_padded() ? Ints{0, 0} : Ints{weights[1] - strides[0], weights[2] - strides[1]};
  return e.emit_intermediate(
      OpCode::ADD, {strided_shape, e.add_int32_constant({0, extra_size[0], extra_size[1], weights[0]})}, vector);
}

}  // namespace

void export_dense(Match<Dense> dense, Emitter& e) {
  const auto weights = get_dynamic_range_weights(dense.node(), e);
  if (weights && weights->quantization.is_per_axis()) return export_per_channel_dense(dense, *weights, e);
  const Indices inputs = weights ? Indices{e[dense[0]], e.add_stored_constant(*weights, dense[1]), e[dense[2]]}
                                 : emit_weighted_op_inputs(dense.node(), {0, 1}, e);
  e.emit_result(OpCode::FULLY_CONNECTED, inputs,
                make_dense_options(dense, e.fuse_activation(), weights.has_value(), e));
}

void export_conv(Match<Conv> conv, Emitter& e) {
  const Padding padding = get_padding(conv->window);
  const std::vector<int> strides(conv->window.strides.begin(), conv->window.strides.end());
  const std::vector<int> dilations(conv->window.dilations.begin(), conv->window.dilations.end());
  const Activation activation = e.fuse_activation();
  if (strides.size() == 3) {
    return e.emit_result(OpCode::CONV_3D, emit_weighted_op_inputs(conv.node(), {1, 2, 3, 4, 0}, e),
                         CreateConv3DOptions(e.builder, padding, strides[0], strides[2], strides[1], activation,
                                             dilations[0], dilations[2], dilations[1]));
  }
  if (conv->groups > 1 && conv[1]->dim(3) == 1) {
    const int multiplier = narrow_to_int(conv[1]->dim(0).value() / conv->groups);
    return e.emit_result(OpCode::DEPTHWISE_CONV_2D, emit_conv_inputs(conv, {3, 1, 2, 0}, e),
                         {CreateDepthwiseConv2DOptions(e.builder, padding, strides[1], strides[0], multiplier,
                                                       activation, dilations[1], dilations[0]),
                          all_equal(conv->window.dilations, 1) ? 1 : 2});
  }
  e.emit_result(
      OpCode::CONV_2D, emit_conv_inputs(conv, iota(4), e),
      {CreateConv2DOptions(e.builder, padding, strides[1], strides[0], activation, dilations[1], dilations[0]),
       conv->groups > 1 ? 6 : 1});
}

void export_conv_transpose(Match<ConvTranspose> conv, Emitter& e) {
  const Ints& strides = conv->window.strides;
  const Indices inputs = emit_weighted_op_inputs(conv.node(), iota(4), e);
  e.emit_result(OpCode::TRANSPOSE_CONV, {emit_conv_transpose_shape(conv, e), inputs[1], inputs[0], inputs[2]},
                CreateTransposeConvOptions(e.builder, conv->window.is_padded() ? Padding::SAME : Padding::VALID,
                                           narrow_to_int(strides[1]), narrow_to_int(strides[0])));
}

}  // namespace tensorferry::tflite
