// Exports each IR op to ONNX. Legalization has already lowered the ops that have no ONNX equivalent.
#include <algorithm>

#include "eval/fold.h"
#include "formats/common/exporters.h"
#include "formats/onnx/emitter.h"
#include "formats/onnx/export_quantized.h"
#include "formats/onnx/nms_plugin.h"
#include "formats/onnx/op_mapping.h"
#include "ops/instance_norm.h"
#include "support/error.h"

namespace tensorferry::onnx {
namespace {

// Returns `value` as an int64 tensor of shape `dims`.
std::string emit_int64_tensor(const Value* value, const Ints& dims, Emitter& e) {
  if (value->constant) return e.add_constant(value->constant.cast(DType::i64).reshape(dims));
  return value->shape == to_shape(dims)
             ? e.get_int64_name(value)
             : e.emit_intermediate("Reshape", {e.get_int64_name(value), e.add_int64_constant(dims)});
}

void export_unary(Match<Unary> op, Emitter& e) {
  if (op->kind == Unary::kGeluTanh) return e.emit_result("Gelu", {e[op[0]]}, {{"approximate", "tanh"}});
  e.emit_result(find_key(kUnaryOps, op->kind), {e[op[0]]});
}

void export_binary(Match<Binary> op, Emitter& e) {
  if (const auto slope = op->kind == Binary::kPrelu ? op[1]->get_splat_value() : std::nullopt) {
    return e.emit_result("LeakyRelu", {e[op[0]]}, {{"alpha", static_cast<float>(*slope)}});
  }
  // Mod takes floats only with fmod=1. The target has made both operands non-negative.
  if (op->kind == Binary::kFloorMod && is_float(op[0]->dtype))
    return e.emit_result("Mod", e[op.operands()], {{"fmod", 1}});
  e.emit_result(find_key(kBinaryOps, op->kind), e[op.operands()]);
}

void export_clamp(Match<Clamp> clamp, Emitter& e) {
  if (clamp->has_bounds(0, INFINITY)) return e.emit_result("Relu", {e[clamp[0]]});
  const auto bound = [&](float number) { return e.add_constant(Tensor::make_scalar(clamp[0]->dtype, number)); };
  e.emit_result("Clip", {e[clamp[0]], bound(clamp->low), bound(clamp->high)});
}

void export_reshape(Match<Reshape> reshape, Emitter& e) {
  const Shape target_shape = reshape[1]->get_symbolic_elements();
  const bool may_be_zero =
      std::ranges::any_of(target_shape, [](const Dim& dim) { return dim != -1 && !is_provably_at_least(dim, 1); });
  const bool allows_zero = may_be_zero && e.opset >= 14;
  e.emit_result("Reshape", {e[reshape[0]], e.get_int64_name(reshape[1])},
                allows_zero ? Attributes{{"allowzero", 1}} : Attributes());
}

void export_iota(Match<Iota> iota, Emitter& e) {
  const auto number = [&](int value) { return e.add_constant(Tensor::make_scalar(DType::i64, value)); };
  e.emit_int64_result("Range", {number(0), emit_int64_tensor(iota[0], {}, e), number(1)});
}

// Constant bounds are clamped, because old TensorRT versions mishandle bounds far outside the dimension.
void export_slice(Match<Slice> slice, Emitter& e) {
  Strings inputs{e[slice[0]]};
  if (slice[1]->constant && slice[2]->constant) {
    Ints begin = slice[1]->constant.to_int_vector();
    Ints end = slice[2]->constant.to_int_vector();
    for (size_t i = 0; i < begin.size(); ++i) {
      const Dim& size = slice[0]->shape[slice->axes[i]];
      if (!size.is_static()) continue;
      const int64_t step = slice->steps[i];
      const Slice::Extent span = Slice::compute_extent(size, begin[i], end[i], step);
      begin[i] = std::max<int64_t>(span.first.value(), 0);
      end[i] = span.length == 0 ? begin[i] : begin[i] + (span.length.value() - 1) * step + (step > 0 ? 1 : -1);
      if (end[i] < 0) end[i] = -size.value() - 1;
    }
    inputs.insert(inputs.end(), {e.add_int64_constant(begin), e.add_int64_constant(end)});
  } else {
    inputs.insert(inputs.end(), {e.get_int64_name(slice[1]), e.get_int64_name(slice[2])});
  }
  inputs.push_back(e.add_int64_constant(slice->axes));
  if (!all_equal(slice->steps, 1)) inputs.push_back(e.add_int64_constant(slice->steps));
  e.emit_result("Slice", inputs);
}

void export_pad(Match<Pad> pad, Emitter& e) {
  const bool is_constant = pad[1]->constant && pad[2]->constant;
  Strings inputs{
      e[pad[0]],
      is_constant
          ? e.add_int64_constant(concat_vectors(pad[1]->constant.to_int_vector(), pad[2]->constant.to_int_vector()))
          : e.emit_intermediate("Concat", {e.get_int64_name(pad[1]), e.get_int64_name(pad[2])}, {{"axis", 0}})};
  if (pad->mode == Pad::kConstant && pad[3]->get_splat_value() != 0) inputs.push_back(e[pad[3]]);
  e.emit_result("Pad", inputs, {{"mode", kPadModes[pad->mode]}});
}

void export_scatter(Match<Scatter> scatter, Emitter& e) {
  const Attributes reduction{{"reduction", kScatterReductions[scatter->kind]}};
  const std::string indices =
      e.emit_intermediate("Reshape", {e.get_int64_name(scatter[1]), e.add_int64_constant({-1, 1})});
  e.emit_result("ScatterND", {e[scatter[0]], indices, e[scatter[2]]},
                scatter->kind == Scatter::kReplace ? Attributes() : reduction);
}

void export_nms(Match<Nms> nms, Emitter& e) {
  const auto threshold = [&](float number) { return e.add_constant(Tensor::make_splat(DType::f32, {1}, number)); };
  // Always pass score_threshold: without it, boxes with a score of -inf are selected too.
  const Strings inputs{e[nms[0]], e[nms[1]], emit_int64_tensor(nms[2], {1}, e),
                       threshold(nms->thresholds.iou_threshold), threshold(nms->thresholds.score_threshold)};
  const std::string rows = e.emit_intermediate("NonMaxSuppression", inputs);
  for (int column = 0; column < 3; ++column) {
    if (nms.result(column)->uses.empty()) continue;
    e.define_from_int64(
        nms.result(column),
        e.emit_intermediate("Gather", {rows, e.add_constant(Tensor::make_scalar(DType::i64, column))}, {{"axis", 1}}));
  }
}

void export_reduce(Match<Reduce> reduce, Emitter& e) {
  const Shape& shape = reduce[0]->shape;
  const bool has_pool_kernel = reduce[0]->dtype == DType::f16 || reduce[0]->dtype == DType::f32;
  const bool is_global_pool = has_pool_kernel && shape.size() == 4 && reduce->axes == Ints{2, 3};
  if (is_global_pool && reduce->kind == Reduce::kMean) return e.emit_result("GlobalAveragePool", {e[reduce[0]]});
  if (e.opset >= (reduce->kind == Reduce::kSum ? 13 : 18))
    return e.emit_result(kReduceOps[reduce->kind], {e[reduce[0]], e.add_int64_constant(reduce->axes)});
  e.emit_result(kReduceOps[reduce->kind], {e[reduce[0]]}, {{"axes", reduce->axes}});
}

void export_cumsum(Match<CumSum> sum, Emitter& e) {
  e.emit_result("CumSum", {e[sum[0]], e.add_constant(Tensor::from_ints({sum->axis}).reshape({}))},
                {{"exclusive", sum->exclusive ? 1 : 0}, {"reverse", sum->reverse ? 1 : 0}});
}

// Reshapes `x` to `dims`, transposes it by `permutation` and reshapes it to `result`.
std::string emit_reshaped_transpose(const Value* x, const Ints& dims, const Ints& permutation, const Ints& result,
                                    Emitter& e) {
  if (x->constant) return e.add_constant(fold_transpose(x->constant.reshape(dims), permutation).reshape(result));
  const std::string transposed = e.emit_intermediate(
      "Transpose", {e.emit_intermediate("Reshape", {e[x], e.add_int64_constant(dims)})}, {{"perm", permutation}});
  return e.emit_intermediate("Reshape", {transposed, e.add_int64_constant(result)});
}

Strings append_bias(Strings inputs, const Value* bias, Emitter& e) {
  if (bias->get_splat_value() != 0) inputs.push_back(e[bias]);
  return inputs;
}

void export_dense(Match<Dense> dense, Emitter& e) {
  if (dense[0]->rank() == 2)
    return e.emit_result("Gemm", append_bias({e[dense[0]], e[dense[1]]}, dense[2], e), {{"transB", 1}});
  const Ints dims = to_ints(dense[1]->shape);
  const Strings factors{e[dense[0]], emit_reshaped_transpose(dense[1], dims, {1, 0}, {dims[1], dims[0]}, e)};
  if (dense[2]->get_splat_value() == 0) return e.emit_result("MatMul", factors);
  e.emit_result("Add", {e.emit_intermediate("MatMul", factors), e[dense[2]]});
}

Attributes make_window_attributes(const Window& window, const Ints& kernel, Attributes attributes = {}) {
  attributes.insert(attributes.end(), {{"kernel_shape", kernel}, {"strides", window.strides}});
  if (!all_equal(window.dilations, 1)) attributes.push_back({"dilations", window.dilations});
  attributes.push_back(window.padding == Window::kExplicit
                           ? Attribute{"pads", concat_vectors(window.before, window.after)}
                           : Attribute{"auto_pad", kAutoPads[window.padding]});
  return attributes;
}

void export_conv(Match<Conv> conv, Emitter& e) {
  e.emit_result("Conv", append_bias({e[conv[0]], e[conv[1]]}, conv[2], e),
                make_window_attributes(conv->window, conv->get_kernel_shape(*conv[1]), {{"group", conv->groups}}));
}

void export_conv_transpose(Match<ConvTranspose> conv, Emitter& e) {
  Window window = conv->window;
  Ints output_padding;
  for (int64_t& pad_after : window.after) {
    output_padding.push_back(std::max<int64_t>(-pad_after, 0));
    pad_after += output_padding.back();
  }
  const Ints kernel = conv->get_kernel_shape(*conv[1]);
  const int64_t outputs = conv[1]->dim(0).value() / conv->groups;
  const int64_t inputs = conv[1]->dim(1).value();
  const std::string weights =
      emit_reshaped_transpose(conv[1], {conv->groups, outputs, inputs, product(kernel)}, {0, 2, 1, 3},
                              concat_vectors({conv->groups * inputs, outputs}, kernel), e);
  e.emit_result("ConvTranspose", append_bias({e[conv[0]], weights}, conv[2], e),
                make_window_attributes(window, kernel, {{"group", conv->groups}, {"output_padding", output_padding}}));
}

// Before opset 13, an omitted input must be an empty tensor.
void export_resize(Match<Resize> resize, Emitter& e) {
  const std::string omitted_input = e.opset < 13 ? e.add_constant(Tensor::from_doubles({})) : "";
  Strings inputs{e[resize[0]], omitted_input};
  const Shape leading_shape = slice_vector(resize[0]->shape, 0, 2);
  if (!resize->scales.empty()) {
    inputs.push_back(e.add_constant(Tensor::from_doubles({1, 1, resize->scales[0], resize->scales[1]})));
  } else if (resize.result()->is_static()) {
    inputs.insert(inputs.end(), {omitted_input, e.add_int64_constant(to_ints(resize.result()->shape))});
  } else {
    const std::string leading_dims =
        is_static(leading_shape) ? e.add_int64_constant(to_ints(leading_shape))
                                 : e.emit_intermediate("Slice", {e.emit_intermediate("Shape", {inputs[0]}),
                                                                 e.add_int64_constant({0}), e.add_int64_constant({2})});
    inputs.insert(
        inputs.end(),
        {omitted_input, e.emit_intermediate("Concat", {leading_dims, e.get_int64_name(resize[1])}, {{"axis", 0}})});
  }
  Attributes attributes{{"mode", resize->kind == Resize::kNearest ? "nearest" : "linear"},
                        {"coordinate_transformation_mode", kCoordinateModes[resize->coordinate_mode]}};
  if (resize->kind == Resize::kNearest) attributes.push_back({"nearest_mode", kNearestModes[resize->rounding]});
  e.emit_result("Resize", inputs, attributes);
}

void export_layer_norm(Match<LayerNorm> norm, Emitter& e) {
  e.emit_result("LayerNormalization", e[norm.operands()], {{"axis", norm->first_axis}, {"epsilon", norm->epsilon}});
}

// ONNX has a num_directions axis in the weights, the states and the outputs.
void export_recurrent(Match<Recurrent> layer, Emitter& e) {
  const int64_t units = layer[2]->dim(1).value();
  const auto add_direction_axis = [&](const Value* x) {
    if (x->constant) return e.add_constant(x->constant.reshape(concat_vectors({1}, x->constant.dims())));
    return e.emit_intermediate("Reshape", {e[x], e.add_int64_constant({1, -1, x->dim(-1).value()})});
  };
  const std::string biases =
      layer[3]->constant && layer[4]->constant
          ? e.add_constant(run_op(Concat{0}, {layer[3]->constant, layer[4]->constant})[0].reshape(
                {1, 2 * layer[3]->constant.size()}))
          : e.emit_intermediate("Reshape", {e.emit_intermediate("Concat", {e[layer[3]], e[layer[4]]}, {{"axis", 0}}),
                                            e.add_int64_constant({1, -1})});
  Strings inputs{e[layer[0]], add_direction_axis(layer[1]), add_direction_axis(layer[2]), biases, ""};
  for (const Value* state : drop_front(layer.operands(), 5))
    inputs.push_back(state->get_splat_value() == 0 ? "" : add_direction_axis(state));
  Attributes attributes{{"hidden_size", units}, {"direction", layer->reverse ? "reverse" : "forward"}};
  if (layer->reset_after) attributes.push_back({"linear_before_reset", 1});
  const Values& results = layer.node().results;
  const Strings outputs =
      e.emit_intermediates(std::array{"RNN", "GRU", "LSTM"}[layer->kind], inputs, results.size(), attributes);
  for (size_t i = 0; i < results.size(); ++i) {
    if (!results[i]->uses.empty())
      e.add_node("Reshape", {outputs[i], e.add_int64_constant(i == 0 ? Ints{0, -1, units} : Ints{-1, units})},
                 {e[results[i]]});
  }
}

void export_loop(Match<While> loop, Emitter& e) {
  const std::string limit = loop[0]->get_splat_value() == While::kNoLimit ? "" : e.get_int64_name(loop[0]);
  e.emit_result("Loop", concat_vectors({limit}, e[drop_front(loop.operands(), 1)]), {{"body", loop.node().regions[0]}});
}

ExporterRegistry<Emitter> make_exporters() {
  ExporterRegistry<Emitter> table;
  table.add(export_quantize, export_dequantize);
  table.add(export_unary, export_binary, export_clamp, export_reshape, export_iota, export_slice, export_pad,
            export_scatter, export_nms, export_reduce, export_cumsum, export_dense, export_conv, export_conv_transpose,
            export_resize, export_layer_norm, export_recurrent, export_loop, export_nms_plugin);
  table.add(
      +[](Match<Select> op, Emitter& e) { e.emit_result("Where", e[op.operands()]); },
      +[](Match<Cast> op, Emitter& e) {
        if (op->to == DType::i64 && op[0]->dtype == DType::i32 && e.has_int64_name(op[0]))
          return e.emit_result("Identity", {e.get_int64_name(op[0])});
        e.emit_result("Cast", {e[op[0]]}, {{"to", to_onnx_type(op->to)}});
      },
      +[](Match<ShapeOf> op, Emitter& e) { e.emit_int64_result("Shape", {e[op[0]]}); },
      +[](Match<Transpose> op, Emitter& e) { e.emit_result("Transpose", {e[op[0]]}, {{"perm", op->permutation}}); },
      +[](Match<Broadcast> op, Emitter& e) { e.emit_result("Expand", {e[op[0]], e.get_int64_name(op[1])}); },
      +[](Match<Concat> op, Emitter& e) { e.emit_result("Concat", e[op.operands()], {{"axis", op->axis}}); },
      +[](Match<Tile> op, Emitter& e) { e.emit_result("Tile", {e[op[0]], e.get_int64_name(op[1])}); },
      +[](Match<SpaceToDepth> op, Emitter& e) {
        e.emit_result(op->inverse ? "DepthToSpace" : "SpaceToDepth", {e[op[0]]}, {{"blocksize", op->block}});
      },
      +[](Match<Gather> op, Emitter& e) {
        e.emit_result(
            "Gather",
            {e[op[0]], op[1]->dtype == DType::i32 && !e.has_int64_name(op[1]) ? e[op[1]] : e.get_int64_name(op[1])},
            {{"axis", op->axis}});
      },
      +[](Match<NonZero> op, Emitter& e) {
        e.emit_int64_result("Reshape", {e.emit_intermediate("NonZero", {e[op[0]]}), e.add_int64_constant({-1})});
      },
      +[](Match<TopK> op, Emitter& e) {
        e.emit_int64_result("TopK", {e[op[0]], emit_int64_tensor(op[1], {1}, e)}, {{"axis", op->axis}}, 1);
      },
      +[](Match<ArgReduce> op, Emitter& e) {
        e.emit_int64_result(op->kind == ArgReduce::kMax ? "ArgMax" : "ArgMin", {e[op[0]]}, {{"axis", op->axis}});
      },
      +[](Match<Softmax> op, Emitter& e) {
        e.emit_result(op->log ? "LogSoftmax" : "Softmax", {e[op[0]]}, {{"axis", op->axis}});
      },
      +[](Match<InstanceNorm> op, Emitter& e) {
        e.emit_result("InstanceNormalization", e[op.operands()], {{"epsilon", op->epsilon}});
      },
      +[](Match<MatMul> op, Emitter& e) { e.emit_result("MatMul", e[op.operands()]); },
      +[](Match<Pool> op, Emitter& e) {
        e.emit_result(op->kind == Pool::kMax ? "MaxPool" : "AveragePool", {e[op[0]]},
                      make_window_attributes(op->window, op->kernel_shape));
      },
      +[](Match<If> op, Emitter& e) {
        e.emit_result("If", {e[op[0]]}, {{"then_branch", op.node().regions[0]}, {"else_branch", op.node().regions[1]}});
      });
  return table;
}

}  // namespace

void export_node(Node& node, Emitter& e) {
  static const ExporterRegistry<Emitter> kExporters = make_exporters();
  kExporters.export_node(node, e);
}

}  // namespace tensorferry::onnx
