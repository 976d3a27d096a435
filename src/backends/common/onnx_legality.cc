#include "backends/common/onnx_legality.h"

#include <algorithm>

#include "backends/common/lowerings.h"
#include "eval/quantized.h"

namespace tensorferry {
namespace {

std::vector<Resize> get_resize_forms() {
  std::vector<Resize> forms;
  for (const std::vector<float>& scales : {std::vector<float>{}, std::vector<float>{1}}) {
    for (const auto coordinate_mode : {Resize::kAsymmetric, Resize::kHalfPixel, Resize::kAlignCorners}) {
      forms.push_back({Resize::kLinear, {}, coordinate_mode, Resize::kFloor, true, scales});
      for (const auto rounding : {Resize::kFloor, Resize::kHalfUp, Resize::kHalfDown, Resize::kCeil}) {
        forms.push_back({Resize::kNearest, {}, coordinate_mode, rounding, true, scales});
      }
    }
  }
  return forms;
}

bool is_missing_from_opset(Match<Unary> op, int64_t opset) {
  return op->kind == Unary::kRsqrt || (op->kind == Unary::kHardSwish && opset < 14) || (op->is_gelu() && opset < 20);
}

bool is_missing_from_opset(Match<Binary> op, int64_t opset) {
  const bool has_floats = is_float(op[0]->dtype);
  switch (op->kind) {
    case Binary::kFloorDiv:
    case Binary::kAtan2: return true;
    case Binary::kFloorMod: return has_floats && !has_non_negative_operands(op);
    case Binary::kMin:
    case Binary::kMax: return !has_floats && opset < 12;
    case Binary::kLessEqual: return opset < 12;
    case Binary::kPrelu: return !has_floats || op[0]->shape != op.result()->shape;
    default: return false;
  }
}

// Runtimes take SAME only without dilation, and a pool's padding only if it is smaller than the window.
bool has_unsupported_same_padding(Node& node) {
  const Window* window = get_window(node);
  if (!window || window->padding == Window::kExplicit) return false;
  return !all_equal(window->dilations, 1) || node.as<Pool>() ||
         window->to_explicit_padding(node.operand(0)->shape, get_kernel_shape(node));
}

// A runtime may multiply by a scale in float32 and the specification does in float64, which may give one pixel less.
bool has_ambiguous_scale(Match<Resize> resize) {
  return std::ranges::any_of(iota(std::ssize(resize->scales)), [&](int64_t k) {
    const Dim& input_dim = resize[0]->shape[resize->axes[k]];
    return input_dim.is_static() &&
           resize.result()->shape[resize->axes[k]] !=
               static_cast<int64_t>(static_cast<double>(input_dim.value()) * resize->scales[k]);
  });
}

// With a negative step and a start before the axis, ONNX still takes the first element.
bool may_start_before_axis(Match<Slice> slice) {
  return std::ranges::any_of(iota(std::ssize(slice->axes)), [&](int64_t i) {
    const Dim& size = slice[0]->shape[slice->axes[i]];
    const bool is_resolved = size.is_static() && slice[1]->constant && slice[2]->constant;
    return slice->steps[i] < 0 && !is_resolved && !is_provably_at_least(slice[1]->get_symbolic_elements()[i], -1);
  });
}

RewriteResult lower_backward_slice(Match<Slice> slice, Builder& b) {
  Value* x = slice[0];
  for (int64_t i = 0; i < std::ssize(slice->axes); ++i) {
    const int64_t step = slice->steps[i];
    const auto get_bound = [&](int operand) {
      Value* original = b.slice(b.flatten(slice[operand]), 0, i, i + 1);
      return step < 0 ? b.select(b.less(-Slice::kMaxBound, original), b.sub(-1, original), Slice::kMaxBound) : original;
    };
    x = b.apply(Slice{{slice->axes[i]}, {std::abs(step)}},
                {step < 0 ? b.reverse(x, slice->axes[i]) : x, get_bound(1), get_bound(2)});
  }
  return x;
}

bool pads_past_window(Match<Pool> pool) {
  const Window& window = pool->window;
  return std::ranges::any_of(iota(window.get_spatial_rank()), [&](int64_t i) {
    return std::max(window.before[i], window.after[i]) >= pool->kernel_shape[i];
  });
}

bool has_standard_form(const Node& node, int64_t opset) {
  const Value* scale = node.operand(1);
  const Value* zero_point = node.operand(2);
  const DType float_type = (node.as<Quantize>() ? node.operand(0) : node.result())->dtype;
  if (float_type != DType::f32 || scale->dtype != float_type || zero_point->dtype != get_quantized_type(node) ||
      get_element_size(zero_point->dtype) != 1 || node.operand(0)->shape != node.result()->shape) {
    return false;
  }
  if (!scale->constant || !zero_point->constant) return scale->rank() == 0 && zero_point->rank() == 0;
  return get_quantized_axes(scale->constant, zero_point->constant).size() <= (opset < 13 ? 0 : 1);
}

}  // namespace

DType get_quantized_type(const Node& node) { return (node.as<Quantize>() ? node.result() : node.operand(0))->dtype; }

LegalityRules get_onnx_quantization_rules(int64_t opset) {
  constexpr std::string_view kReason = "this quantization has no ONNX form";
  const auto lacks_form = [=](auto op) { return !has_standard_form(op.node(), opset); };
  return {make_rule<Quantize>(kReason, lacks_form, PATTERN(lower_quantize_to_arithmetic)),
          make_rule<Dequantize>(kReason, lacks_form, PATTERN(lower_dequantize_to_arithmetic))};
}

LegalityRules get_onnx_rules(int64_t opset) {
  const auto omits_axes = [](auto op) { return !has_all_axes(op.node()); };
  const std::vector<Resize> forms = get_resize_forms();
  return {
      make_rule("ONNX runtimes have few kernels for narrow integers",
                match_compute_dtypes({DType::i8, DType::u8, DType::i16, DType::u16}),
                BOUND_PATTERN(compute_in_dtype, DType::i32)),
      make_rule("ONNX runtimes have few kernels for uint32", match_compute_dtypes({DType::u32}),
                BOUND_PATTERN(compute_in_dtype, DType::i64)),
      make_rule<TopK>("ONNX runtimes do not sort uint64", [](auto top) { return top[0]->dtype == DType::u64; }),
      make_rule("ONNX runtimes have few kernels for bfloat16", match_compute_dtypes({DType::bf16}),
                BOUND_PATTERN(compute_in_dtype, DType::f32)),
      make_rule(
          "ONNX runtimes do not expand or tile bfloat16",
          [](Node& node) { return (node.as<Broadcast>() || node.as<Tile>()) && get_data_dtype(node) == DType::bf16; },
          BOUND_PATTERN(compute_in_dtype, DType::f32)),
      make_rule(
          "ONNX has no boolean form of this op",
          [](Node& node) {
            return (node.as<Reduce>() || node.as<ArgReduce>() || node.as<Pad>() || node.as<Resize>()) &&
                   get_data_dtype(node) == DType::boolean;
          },
          BOUND_PATTERN(compute_in_dtype, DType::i32)),
      make_rule<Select>(
          "ONNX runtimes do not select booleans", [](auto select) { return select[1]->dtype == DType::boolean; },
          PATTERN(lower_select_to_logical_ops)),
      make_rule<Unary>(
          "the opset lacks this function", [=](auto op) { return is_missing_from_opset(op, opset); },
          PATTERN(decompose_unary)),
      make_rule<Binary>(
          "the opset lacks this operator", [=](auto op) { return is_missing_from_opset(op, opset); },
          PATTERN(decompose_binary)),
      make_rule<Binary>("powers of integers need opset 12",
                        [=](auto op) { return op->kind == Binary::kPow && !is_float(op[0]->dtype) && opset < 12; }),

      make_rule(
          "ONNX requires the channels-first layout",
          [](Node& node) { return get_window(node) && get_window(node)->channels_last; }, PATTERN(convert_layout)),
      make_rule<SpaceToDepth>(
          "ONNX requires the channels-first layout", [](auto op) { return op->channels_last; },
          PATTERN(convert_layout)),
      make_rule("ONNX runtimes mishandle this SAME padding", has_unsupported_same_padding,
                PATTERN(make_padding_explicit)),
      make_rule<Pool>(
          "dilated average pooling needs opset 19",
          [](auto pool) { return pool->kind == Pool::kAverage && !all_equal(pool->window.dilations, 1); },
          PATTERN(lower_pool_to_slices)),
      make_rule<Pool>("a pool's padding must be smaller than its window", pads_past_window,
                      PATTERN(lower_padding_to_pad)),
      make_rule<ConvTranspose>(
          "a transposed convolution grows only at its end, by less than its stride",
          [](auto conv) {
            const Window& w = conv->window;
            return std::ranges::any_of(iota(w.get_spatial_rank()),
                                       [&](int64_t i) { return w.before[i] < 0 || -w.after[i] >= w.strides[i]; });
          },
          PATTERN(lower_padding_to_crop)),
      make_rule<LayerNorm>(
          "layer norm needs opset 17", [=](auto) { return opset < 17; }, PATTERN(decompose_layer_norm)),
      make_rule<Recurrent>(
          "ONNX runtimes have no float64 recurrent layers", [](auto layer) { return layer[0]->dtype == DType::f64; },
          PATTERN(decompose_recurrent)),
      make_rule<SpaceToBatch>("ONNX has no space-to-batch", kAlways, PATTERN(lower_to_reshape_transpose)),

      make_rule<Pad>(
          "the opset lacks this padding mode",
          [=](auto pad) { return pad->mode == Pad::kSymmetric || (pad->mode == Pad::kWrap && opset < 19); },
          PATTERN(lower_pad_to_concat_or_gather)),
      make_rule<Slice>("ONNX clamps the start of a backward slice differently", may_start_before_axis,
                       PATTERN(lower_backward_slice)),
      make_rule<Pad>("ONNX pads all axes at once", omits_axes, PATTERN(extend_to_all_axes)),
      make_rule<Tile>("ONNX tiles all axes at once", omits_axes, PATTERN(extend_to_all_axes)),
      make_rule<Softmax>(
          "before opset 13 a softmax is along the last axis",
          [=](auto op) { return opset < 13 && op->axis != op[0]->rank() - 1; }, PATTERN(move_axis_last)),
      make_rule<Scatter>(
          "the opset lacks this scatter reduction",
          [=](auto op) {
            return op->kind != Scatter::kReplace &&
                   opset < (is_one_of(op->kind, Scatter::kAdd, Scatter::kMul) ? 16 : 18);
          },
          PATTERN(lower_scatter_to_select)),
      make_rule<Resize>(
          "ONNX runtimes do not resize int64", [](auto resize) { return resize[0]->dtype == DType::i64; },
          PATTERN(lower_resize_to_gathers)),
      make_rule<Resize>(
          "ONNX runtimes resize only channels-first images",
          [](auto resize) { return resize[0]->rank() != 4 || resize->axes != Ints{2, 3}; },
          BOUND_PATTERN(lower_resize_to_2d, 2)),
      make_rule<Resize>(
          "ONNX lacks this form of resizing",
          [=](auto resize) { return !has_resize_mode(*resize, forms) || has_ambiguous_scale(resize); },
          BOUND_PATTERN(convert_resize_mode, forms)),
      make_rule<PaddedNms>("ONNX has no NMS with a static output shape", kAlways, PATTERN(lower_padded_nms_to_nms)),
  };
}

}  // namespace tensorferry
