// What the builtin ops of LiteRT support, back to TensorFlow Lite 2.14.

#include "backends/litert/legality.h"

#include <algorithm>
#include <ranges>

#include "backends/common/lowerings.h"
#include "backends/litert/backend.h"
#include "backends/litert/lowerings.h"
#include "formats/tflite/op_mapping.h"

namespace tensorferry::litert {
namespace {

const std::vector<Resize> kResizeForms{
    {Resize::kNearest, {}, Resize::kAsymmetric},
    {Resize::kNearest, {}, Resize::kHalfPixelForNearest},
    {Resize::kNearest, {}, Resize::kAlignCorners, Resize::kHalfUp},
    {Resize::kLinear, {}, Resize::kAsymmetric},
    {Resize::kLinear, {}, Resize::kHalfPixel},
    {Resize::kLinear, {}, Resize::kAlignCorners},
};

// Matches data movement on one of `dtypes`. RESHAPE takes any type.
std::function<bool(Node&)> match_data_movement(const std::vector<DType>& dtypes) {
  return [dtypes](Node& node) {
    if (!node.op.traits().is_data_movement || node.as<Reshape>()) return false;
    const DType dtype = get_data_dtype(node);
    return std::ranges::contains(dtypes, dtype) && (dtype != DType::i16 || node.as<Tile>());
  };
}

bool has_non_int32_sizes(Node& node) {
  return std::ranges::any_of(iota(std::ssize(node.operands())), [&](int64_t i) {
    return is_shape_or_index_operand(node, i) && node.operand(i)->dtype != DType::i32 &&
           !(node.as<Gather>() && node.operand(i)->dtype == DType::i64);
  });
}

LegalityRules get_type_rules(bool allow_narrowing) {
  return {
      make_rule(
          "LiteRT does not compute in half precision",
          [](Node& node) {
            return node.op.is_pure() && !node.as<Cast>() && is_one_of(get_data_dtype(node), DType::f16, DType::bf16);
          },
          BOUND_PATTERN(compute_in_float32, std::make_shared<ValueSet>())),
      make_rule(
          "LiteRT does not compute in float64; <option:allow-narrowing> accepts float32",
          [](Node& node) { return node.op.is_pure() && !node.as<Cast>() && get_data_dtype(node) == DType::f64; },
          allow_narrowing ? BOUND_PATTERN(compute_in_float32, std::make_shared<ValueSet>()) : RewritePattern()),
      make_rule("LiteRT treats narrow integers as quantized values",
                match_compute_dtypes({DType::i8, DType::u8, DType::i16, DType::u16}),
                BOUND_PATTERN(compute_in_dtype, DType::i32)),
      make_rule("LiteRT requires int32 shape and index operands", has_non_int32_sizes,
                PATTERN(cast_shape_operands_to_int32)),
      make_rule("LiteRT does not compute in uint32", match_compute_dtypes({DType::u32}),
                BOUND_PATTERN(compute_in_dtype, DType::i64)),
      make_rule("LiteRT does not compute in uint64", match_compute_dtypes({DType::u64})),
      make_rule("LiteRT has no 16-bit integer form of this data movement op",
                match_data_movement({DType::i16, DType::u16}), BOUND_PATTERN(compute_in_dtype, DType::i32)),
      make_rule("LiteRT does not move uint32", match_data_movement({DType::u32}),
                BOUND_PATTERN(compute_in_dtype, DType::i64)),
      make_rule("LiteRT does not move uint64", match_data_movement({DType::u64})),
      make_rule<Cast>("LiteRT does not cast uint64",
                      [](auto cast) { return cast->to == DType::u64 || cast[0]->dtype == DType::u64; }),
      make_rule("LiteRT has no int64 form of this op", lacks_int64_kernel, PATTERN(emulate_int64_kernel)),
      make_rule(
          "LiteRT has no boolean form of this op",
          [](Node& node) {
            return (node.as<Pad>() || node.as<Resize>() || node.as<ArgReduce>() || node.as<SpaceToDepth>()) &&
                   get_data_dtype(node) == DType::boolean;
          },
          BOUND_PATTERN(compute_in_dtype, DType::i32)),
      make_rule<Cast>(
          "LiteRT saturates where other runtimes wrap",
          [](auto cast) { return is_float(cast[0]->dtype) && is_integer(cast->to) && get_element_size(cast->to) <= 2; },
          PATTERN(cast_through_int32)),
      make_rule<Resize>(
          "LiteRT resizes only floats", [](auto resize) { return resize[0]->dtype != DType::f32; },
          PATTERN(lower_resize_to_gathers)),
      make_rule<MatMul>(
          "LiteRT multiplies only matrices of floats", [](auto product) { return !is_float(product[0]->dtype); },
          PATTERN(lower_matmul_to_reduce)),
  };
}

bool may_have_empty_batch(Node& node) {
  if (!node.as<Conv>() && !node.as<ConvTranspose>()) return false;
  return node.operand(0)->dim(0).depends_on_data() && !is_provably_at_least(node.operand(0)->dim(0), 1);
}

bool is_cropped_as_same(Match<ConvTranspose> conv) {
  const Window& window = conv->window;
  return std::ranges::all_of(iota(window.get_spatial_rank()), [&](int64_t i) {
    const int64_t excess = get_kernel_shape(conv.node())[i] - window.strides[i];
    return excess >= 0 && window.before[i] == excess / 2 && window.after[i] == excess - excess / 2;
  });
}

LegalityRules get_window_rules() {
  const auto match_window = [](std::function<bool(const Window&, const Node&)> predicate) {
    return [predicate](Node& node) { return get_window(node) && predicate(*get_window(node), node); };
  };
  return {
      make_rule("LiteRT requires the channels-last layout",
                match_window([](const Window& w, const Node&) { return !w.channels_last; }), PATTERN(convert_layout)),
      make_rule<SpaceToDepth>(
          "LiteRT requires the channels-last layout", [](auto op) { return !op->channels_last; },
          PATTERN(convert_layout)),
      make_rule("LiteRT has no 1-D windows",
                match_window([](const Window& w, const Node&) { return w.get_spatial_rank() == 1; }),
                PATTERN(add_spatial_axis)),
      make_rule<ConvTranspose>(
          "LiteRT's transposed convolution is 2-D, without groups or dilation",
          [](auto conv) { return conv->groups != 1 || conv->window.dilations != Ints{1, 1}; },
          PATTERN(lower_conv_transpose_to_conv)),
      make_rule<ConvTranspose>(
          "LiteRT pads a transposed convolution as SAME or not at all",
          [](auto conv) { return conv->window.is_padded() && !is_cropped_as_same(conv); },
          PATTERN(lower_padding_to_crop)),
      make_rule<Pool>(
          "LiteRT's pooling is 2-D, without dilation", [](auto pool) { return pool->window.dilations != Ints{1, 1}; },
          PATTERN(lower_pool_to_slices)),
      make_rule<Conv>("LiteRT's convolutions have three spatial axes at most",
                      [](auto conv) { return conv->window.get_spatial_rank() > 3; }),
      make_rule<Conv>(
          "LiteRT's 3-D convolution has no groups",
          [](auto conv) { return conv->window.get_spatial_rank() == 3 && conv->groups > 1; },
          PATTERN(lower_conv3d_to_conv2d)),
      make_rule("LiteRT pads windows as SAME or not at all", match_window([](const Window& w, const Node& node) {
                  return w.is_padded() && w.padding != Window::kSame && !node.as<ConvTranspose>();
                }),
                PATTERN(convert_to_same_padding)),
      make_rule("XNNPACK does not convolve an empty batch", may_have_empty_batch, PATTERN(pad_empty_batch)),
  };
}

bool may_broadcast_to_empty(Match<Broadcast> op) {
  const DType dtype = op[0]->dtype;
  const bool is_filled = tflite::is_fill(*op[0]);
  const bool has_other_form = (can_cast_losslessly(DType::i32, dtype) || dtype == DType::f32 || dtype == DType::i64) &&
                              (op[0]->rank() == 0 || op.result()->rank() <= 4 || is_tiling(op));
  const auto may_be_empty = [](const Dim& dim) { return !is_provably_at_least(dim, 1); };
  return !is_filled && has_other_form && std::ranges::any_of(op.result()->shape, may_be_empty);
}

// Segment min and max give an empty segment a finite float, where their identity is infinite.
bool has_scatter_kernel(Match<Scatter> scatter) {
  if (scatter->kind == Scatter::kReplace) return scatter[1]->size() == 1;
  const DType dtype = scatter[0]->dtype;
  return is_large_scatter(scatter) &&
         (dtype == DType::i32 || (dtype == DType::f32 && is_one_of(scatter->kind, Scatter::kAdd, Scatter::kMul)));
}

// The kernels of TensorFlow Lite 2.14 abort or compute wrong results above this rank.
int64_t get_max_rank(const Node& node) {
  if (const auto* binary = node.as<Binary>()) {
    if (node.operand(0)->shape == node.operand(1)->shape && binary->kind != Binary::kPrelu) return 8;
    if (binary->kind == Binary::kAdd) return 6;
    return is_one_of(binary->kind, Binary::kSub, Binary::kDiv, Binary::kMin, Binary::kMax) ? 5 : 4;
  }
  if (node.as<Select>() || node.as<Slice>() || node.as<Pad>() || node.as<MatMul>()) return 5;
  // XNNPACK accepts some of these ops at any rank, and then fails at run time.
  const bool reduces_floats = node.as<Reduce>() && is_float(get_data_dtype(node));
  return node.as<Transpose>() || node.as<Concat>() || node.as<Softmax>() || reduces_floats ? 6 : 8;
}

bool exceeds_max_rank(Node& node) { return node.op.is_pure() && node.result()->rank() > get_max_rank(node); }

}  // namespace

AllowList LiteRtBackend::get_allowed_ops() const {
  return AllowList()
      .add_kinds({Unary::kNot, Unary::kAbs, Unary::kNeg, Unary::kSign, Unary::kFloor, Unary::kCeil, Unary::kRound,
                  Unary::kSqrt, Unary::kRsqrt, Unary::kExp, Unary::kLog, Unary::kSin, Unary::kCos, Unary::kTanh,
                  Unary::kSigmoid, Unary::kElu, Unary::kHardSwish, Unary::kGelu, Unary::kGeluTanh})
      .add_kinds({Binary::kAdd, Binary::kSub, Binary::kMul, Binary::kDiv, Binary::kFloorDiv, Binary::kFloorMod,
                  Binary::kPow, Binary::kAtan2, Binary::kMin, Binary::kMax, Binary::kPrelu, Binary::kAnd, Binary::kOr,
                  Binary::kEqual, Binary::kLess, Binary::kLessEqual})
      .add_ops<Select, Cast, Clamp, Quantize, Dequantize, ShapeOf, Reshape, Transpose, Broadcast, Iota>()
      .add_ops<Concat, Slice, Pad, Tile, SpaceToDepth, Gather, Scatter, NonZero, TopK, PaddedNms>()
      .add_ops<Reduce, ArgReduce, CumSum, Softmax, MatMul, Dense, Conv, ConvTranspose, Pool, Resize, If, While>();
}

LegalityRules LiteRtBackend::get_legality_rules() const {
  const auto is_not_last_axis = [](auto op) { return op->axis != op[0]->rank() - 1; };
  const auto omits_axes = [](auto op) { return !has_all_axes(op.node()); };
  const LegalityRules op_rules{
      make_rule("the rank is above LiteRT's limit for this op", exceeds_max_rank, PATTERN(lower_rank)),
      make_rule<Unary>(
          "LiteRT lacks this function",
          [allowed_ops = get_allowed_ops()](auto op) {
            return !allowed_ops.contains(op.node().op) ||
                   (is_one_of(op->kind, Unary::kSign, Unary::kAbs) && op[0]->dtype != DType::f32);
          },
          PATTERN(decompose_unary)),
      make_rule<Binary>(
          "LiteRT's ATAN2 does not broadcast, and its PRELU only the slope",
          [](auto op) {
            if (op->kind == Binary::kAtan2) return op[0]->shape != op[1]->shape;
            return op->kind == Binary::kPrelu && (op[0]->shape != op.result()->shape || !is_float(op[0]->dtype));
          },
          PATTERN(decompose_binary)),
      make_rule<Binary>(
          "LiteRT's FLOOR_DIV fails on a float divisor of zero",
          [](auto op) { return op->kind == Binary::kFloorDiv && is_float(op[0]->dtype); }, PATTERN(decompose_binary)),
      make_rule<Clamp>(
          "LiteRT clamps only to the ranges of its ReLUs",
          [](auto op) { return !op->has_bounds(0, INFINITY) && !op->has_bounds(0, 6) && !op->has_bounds(-1, 1); },
          PATTERN(lower_clamp_to_min_max)),
      make_rule<Pad>(
          "LiteRT pads only in constant mode, or by mirroring up to rank 4",
          [](auto pad) {
            return is_one_of(pad->mode, Pad::kEdge, Pad::kWrap) || (pad->mode != Pad::kConstant && pad[0]->rank() > 4);
          },
          PATTERN(lower_pad_to_concat_or_gather)),
      make_rule<Slice>("LiteRT slices all axes at once", omits_axes, PATTERN(extend_to_all_axes)),
      make_rule<Pad>("LiteRT pads all axes at once", omits_axes, PATTERN(extend_to_all_axes)),
      make_rule<Tile>("LiteRT tiles all axes at once", omits_axes, PATTERN(extend_to_all_axes)),
      make_rule<Broadcast>(
          "LiteRT broadcasts only to the whole shape",
          [](auto op) { return op[0]->rank() > 0 && op[1]->get_symbolic_elements() != op.result()->shape; },
          PATTERN(broadcast_to_result_shape)),
      make_rule<Broadcast>("an empty BROADCAST_TO overwrites memory in old runtimes", may_broadcast_to_empty,
                           PATTERN(lower_broadcast_to_fill)),
      make_rule<LayerNorm>("LiteRT has no layer norm", kAlways, PATTERN(decompose_layer_norm)),
      make_rule<Recurrent>("LiteRT's recurrent layers keep their state between runs", kAlways,
                           PATTERN(decompose_recurrent)),
      make_rule<SpaceToBatch>("a space-to-batch is not part of a dilated convolution", kAlways,
                              PATTERN(lower_to_reshape_transpose)),
      make_rule<Softmax>("LiteRT's softmax is along the last axis", is_not_last_axis, PATTERN(move_axis_last)),
      make_rule<TopK>("LiteRT's top-k is along the last axis", is_not_last_axis, PATTERN(move_axis_last)),
      make_rule<Gather>(
          "LiteRT takes no negative indices", [](auto gather) { return gather->wraps_negative_indices; },
          PATTERN(normalize_negative_indices)),
      make_rule<Scatter>(
          "LiteRT replaces one block of a tensor at a time", [](auto op) { return !has_scatter_kernel(op); },
          PATTERN(lower_scatter)),
      make_rule<Resize>(
          "LiteRT resizes only channels-last images",
          [](auto resize) { return resize[0]->rank() != 4 || resize->axes != Ints{1, 2}; },
          BOUND_PATTERN(lower_resize_to_2d, 1)),
      make_rule<Resize>(
          "LiteRT lacks this form of resizing", [](auto resize) { return !has_resize_mode(*resize, kResizeForms); },
          BOUND_PATTERN(convert_resize_mode, kResizeForms)),
      make_rule<Nms>("LiteRT's NMS has a static output shape", kAlways, PATTERN(lower_nms_to_padded_nms)),
      make_rule<PaddedNms>(
          "LiteRT's NMS takes one class, and breaks ties differently",
          [](auto nms) { return !nms->has_distinct_scores; }, PATTERN(split_padded_nms_by_class)),
      make_rule<PaddedNms>(
          "LiteRT's NMS needs an iou_threshold below 1", [](auto nms) { return nms->thresholds.iou_threshold >= 1; },
          PATTERN(lower_padded_nms_to_loop)),
  };
  return LegalityRules(std::from_range, std::views::join(std::array{get_common_rules(), get_quantization_rules(),
                                                                    get_type_rules(get_options().allow_narrowing),
                                                                    get_window_rules(), op_rules}));
}

}  // namespace tensorferry::litert
