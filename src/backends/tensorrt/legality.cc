// What each TensorRT version's ONNX parser and builder support, beyond the rules of ONNX itself.
#include "backends/tensorrt/legality.h"

#include <algorithm>
#include <ranges>

#include "backends/common/onnx_legality.h"
#include "backends/tensorrt/backend.h"
#include "backends/tensorrt/limitations.h"
#include "backends/tensorrt/lowerings.h"
#include "ops/nms_plugin.h"
#include "transforms/passes.h"

namespace tensorferry::tensorrt {
namespace {

constexpr int64_t kMaxLoopedCumSumLength = 64;
constexpr int64_t kMaxUnrolledNodes = 30'000;

// Collects the rules for the limitations that one version has.
class RuleList {
 public:
  explicit RuleList(int version) : version_(version) {}

  void add(int fixed_in, LegalityRule rule) {
    if (version_ < fixed_in) rules_.push_back(std::move(rule));
  }
  template <class T>
  void add(const Limitation& limitation, std::function<bool(Match<T>)> condition, RewritePattern lowering = {}) {
    add(limitation.fixed_in, make_rule<T>(limitation.reason, std::move(condition), std::move(lowering)));
  }
  void add(const Limitation& limitation, std::function<bool(Node&)> condition, RewritePattern lowering = {}) {
    add(limitation.fixed_in, make_rule(limitation.reason, std::move(condition), std::move(lowering)));
  }

  const LegalityRules& get_rules() const { return rules_; }

 private:
  int version_;
  LegalityRules rules_;
};

bool is_convolution(const Node& node) { return node.as<Conv>() || node.as<ConvTranspose>(); }
bool is_sorting_op(const Node& node) { return node.as<TopK>() || node.as<ArgReduce>(); }

// Reshapes and transposes are exempt.
bool moves_or_compares(const Node& node) {
  if (copies_elements(node)) return !node.as<Reshape>() && !node.as<Transpose>();
  return node.as<Binary>() && node.as<Binary>()->is_comparison();
}

// Whether explicit padding at the end of some axis is less than at its start, or exceeds it by more than `slack`.
bool has_asymmetric_padding(const Window& window, int64_t slack) {
  return window.padding == Window::kExplicit && std::ranges::any_of(iota(window.get_spatial_rank()), [&](int64_t i) {
           return window.after[i] < window.before[i] || window.after[i] > window.before[i] + slack;
         });
}

// TensorRT maps coordinates by the ratio of the dimensions, and ONNX by the scale.
bool has_inexact_scale(Match<Resize> resize) {
  return std::ranges::any_of(iota(std::ssize(resize->scales)), [&](int64_t k) {
    const Dim& input_dim = resize[0]->shape[resize->axes[k]];
    const Dim& to = resize.result()->shape[resize->axes[k]];
    const double scale = resize->scales[k];
    if (!is_static({input_dim, to}))
      return exact_div(to, input_dim) != Dim(std::llround(scale)) || scale != std::round(scale);
    return std::abs(scale * static_cast<double>(input_dim.value()) / static_cast<double>(to.value()) - 1) > 1e-6;
  });
}

std::vector<Resize> get_v7_resize_forms() {
  const std::vector<float> scaled{1};
  return {
      {Resize::kNearest, {}, Resize::kAsymmetric, Resize::kFloor, true},
      {Resize::kNearest, {}, Resize::kAlignCorners, Resize::kFloor, true},
      {Resize::kNearest, {}, Resize::kAsymmetric, Resize::kFloor, true, scaled},
      {Resize::kLinear, {}, Resize::kHalfPixel, Resize::kFloor, true},
      {Resize::kLinear, {}, Resize::kAlignCorners, Resize::kFloor, true},
      {Resize::kLinear, {}, Resize::kAsymmetric, Resize::kFloor, true, scaled},
      {Resize::kLinear, {}, Resize::kHalfPixel, Resize::kFloor, true, scaled},
  };
}

bool is_pad_unsupported_in_v7(Match<Pad> pad) {
  if (pad->mode != Pad::kConstant || pad[3]->get_splat_value() != 0 || !pad[1]->constant || !pad[2]->constant)
    return true;
  if (pad[0]->rank() < 4 || !is_float(pad[0]->dtype)) return true;
  return std::ranges::any_of(iota(std::ssize(pad->axes)), [&](int64_t i) {
    return pad->axes[i] < pad[0]->rank() - 2 &&
           (pad[1]->get_symbolic_elements()[i] != 0 || pad[2]->get_symbolic_elements()[i] != 0);
  });
}

bool must_be_unrolled(Match<While> loop) {
  const auto nodes = static_cast<double>(loop.node().regions[0]->collect_nodes_recursively().size());
  return is_counted_loop(loop) && !is_body_supported_by_v7(loop) &&
         loop[0]->get_splat_value().value_or(INFINITY) * nodes <= kMaxUnrolledNodes;
}

RewriteResult lower_non_constant_conv(Node& node, Builder& b) {
  const Match<Conv> conv(&node);
  return conv ? lower_conv_to_matmul(conv, b) : lower_conv_transpose_to_conv(Match<ConvTranspose>(&node), b);
}

RewriteResult merge_elementwise_or_transpose_axes(Node& node, Builder& b) {
  return node.as<Transpose>() || node.op.axis_trait() == AxisTrait::kElementwise ? merge_axes(node, b) : no_match();
}

void add_rules_before_v8(RuleList& rules) {
  const std::vector<Resize> forms = get_v7_resize_forms();
  rules.add<If>(kNoDynamicIf, kAlways, PATTERN(lower_if_to_select));
  rules.add<While>(kNoConditionalLoop, std::not_fn(is_counted_loop), PATTERN(lower_to_counted_loop));
  rules.add(
      kV8, attach_note(kPerformance,
                       make_rule<While>(
                           "TensorRT 7 cannot gather, reduce, sort or convolve inside a loop, so it is unrolled, which "
                           "makes the engine slower to build",
                           must_be_unrolled, PATTERN(unroll_loop))));
  rules.add<Unary>(
      {"TensorRT 7 lacks this function", kV8},
      [](auto op) { return op->kind == Unary::kRound || op->kind == Unary::kSign || is_integer(op[0]->dtype); },
      PATTERN(decompose_unary));
  rules.add<Cast>(
      {"TensorRT 7 does not cast from bool", kV8}, [](auto cast) { return cast[0]->dtype == DType::boolean; },
      PATTERN(lower_cast_to_select));
  rules.add<CumSum>({"TensorRT 7 has no CumSum", kV8}, kAlways, PATTERN(lower_cumsum_to_shifts));
  rules.add<Scatter>({"TensorRT 7 has no scatter", kV8}, kAlways, PATTERN(lower_scatter_to_select));
  rules.add<Gather>(
      kNoNegativeIndices, [](auto gather) { return gather->wraps_negative_indices; },
      PATTERN(normalize_negative_indices));
  rules.add<Slice>(kSliceBoundOverflow, has_sentinel_bounds, PATTERN(clamp_slice_bounds));
  rules.add<Pad>(kOnlySpatialZeroPad, is_pad_unsupported_in_v7, PATTERN(lower_pad_to_concat_or_gather));
  rules.add<Resize>(
      kFewResizeModes, [=](auto resize) { return !has_resize_mode(*resize, forms); },
      BOUND_PATTERN(convert_resize_mode, forms));
}

LegalityRule restrict_to_inputs(bool are_static, LegalityRule rule) {
  rule.is_enabled_for = [=](const Graph& graph) {
    return std::ranges::all_of(graph.inputs(), &ValueInfo::is_static) == are_static;
  };
  return rule;
}

void add_rules_before_v8_5(RuleList& rules) {
  constexpr std::string_view kDataDependentReason = "this TensorRT has no data-dependent dimensions";
  rules.add<Nms>({kDataDependentReason, kV8_5}, kAlways);
  rules.add<NonZero>({kDataDependentReason, kV8_5}, kAlways);
  rules.add(kV8_5, restrict_to_inputs(/*are_static=*/true, make_rule(kDataDependentReason, [](Node& node) {
                                        return std::ranges::all_of(node.operands(), &ValueInfo::is_static) &&
                                               !std::ranges::all_of(node.results, &ValueInfo::is_static);
                                      })));
  rules.add(
      kV8_5,
      restrict_to_inputs(
          /*are_static=*/false,
          make_rule("this TensorRT computes shapes only from integers; if they follow from an input's shape, make that "
                    "static with <option:input=NAME=SHAPE>",
                    [](Node& node) {
                      return depends_on_data(node.result()->shape) && get_shape_dependencies(node).floats;
                    })));
  rules.add<Cast>(
      kNoCastToBool, [](auto cast) { return cast->to == DType::boolean; }, PATTERN(lower_cast_to_comparison));
  rules.add<TopK>(kNoComputedK, [](auto top) { return !top[1]->constant; }, PATTERN(lower_top_k_to_constant_k));
  rules.add<ArgReduce>(
      kNoDynamicArgReduce, [](auto arg) { return !arg[0]->is_static(); }, PATTERN(lower_arg_reduce_to_top_k));
  rules.add(
      kNoComputedWeights,
      [](Node& node) {
        return is_convolution(node) && !node.operand(1)->constant && !node.operand(1)->get_defining_op<Dequantize>();
      },
      PATTERN(lower_non_constant_conv));
  rules.add(
      kNoComputedBias, [](Node& node) { return is_convolution(node) && !node.operand(2)->constant; },
      PATTERN(lower_bias_to_add));
  rules.add<ConvTranspose>(
      kNoAsymmetricConvTranspose3d,
      [](auto conv) { return conv->window.get_spatial_rank() == 3 && has_asymmetric_padding(conv->window, 0); },
      PATTERN(lower_padding_to_crop));
  rules.add<Pool>(
      kNoAsymmetricAveragePool,
      [](auto pool) { return pool->kind == Pool::kAverage && has_asymmetric_padding(pool->window, 1); },
      PATTERN(lower_padding_to_pad));
}

void add_integer_rules(RuleList& rules, int version) {
  const auto has_integers = [](const Node& node) { return is_index(get_data_dtype(node)); };
  rules.add(
      {"TensorRT does nothing with uint8 but cast it"},
      [](Node& node) {
        return copies_elements(node) && !node.op.traits().is_data_movement && get_data_dtype(node) == DType::u8;
      },
      BOUND_PATTERN(compute_in_dtype, DType::f32));
  rules.add(
      kNoBooleanDataMovement,
      [](Node& node) { return moves_or_compares(node) && get_data_dtype(node) == DType::boolean; },
      BOUND_PATTERN(compute_in_dtype, DType::i32));
  rules.add(
      kNoBooleanIndexing,
      [=](Node& node) {
        return version >= kV8 && (node.as<Gather>() || node.as<Scatter>()) && get_data_dtype(node) == DType::boolean;
      },
      BOUND_PATTERN(compute_in_dtype, DType::i32));
  rules.add<Binary>(
      {"TensorRT has no floored remainder"}, [](auto op) { return op->kind == Binary::kFloorMod; },
      PATTERN(decompose_binary));
  rules.add<Binary>(
      kNoIntegerPow, [=](auto op) { return op->kind == Binary::kPow && has_integers(op.node()); },
      PATTERN(lower_pow_by_squaring));
  rules.add<MatMul>(
      kNoIntegerMatMul, [=](auto op) { return has_integers(op.node()); }, PATTERN(lower_matmul_to_reduce));
  rules.add(
      {"TensorRT convolves and pools only floats"}, [=](Node& node) { return get_window(node) && has_integers(node); },
      BOUND_PATTERN(compute_in_dtype, DType::f32));
  rules.add<Resize>(
      kNoIntegerResize, [](auto resize) { return !is_float(resize[0]->dtype); }, PATTERN(lower_resize_to_gathers));
  rules.add<ArgReduce>(
      {"this TensorRT computes ArgMax and ArgMin only on floats"},
      [=](auto arg) { return version < kV10 && has_integers(arg.node()); }, PATTERN(lower_arg_reduce_to_mask));
  rules.add<TopK>(
      {"this TensorRT sorts only floats"}, [=](auto top) { return version < kV10 && has_integers(top.node()); },
      PATTERN(cast_top_k_to_float));
}

void add_shape_rules(RuleList& rules, int version) {
  const int64_t max_k = get_max_k(version);
  const auto get_k_range = [](Match<TopK> top) { return compute_range(top.result()->shape[top->axis]); };
  rules.add(
      kRankLimit, [](Node& node) { return std::max(node.result()->rank(), node.operand(0)->rank()) > kMaxRank; },
      PATTERN(merge_elementwise_or_transpose_axes));
  rules.add({"a TensorRT tensor has fewer than 2^31 elements"},
            [](Node& node) { return node.result()->is_static() && node.result()->size().value() > kMaxElementCount; });
  rules.add(kSpatialRankLimit, [](Node& node) { return get_window(node) && get_window(node)->get_spatial_rank() > 3; });
  rules.add<Pool>(
      kNoDilatedPool, [](auto pool) { return !all_equal(pool->window.dilations, 1); }, PATTERN(lower_pool_to_slices));
  rules.add<Resize>(kInexactResizeScale, has_inexact_scale, PATTERN(lower_resize_to_gathers));
  rules.add<Scatter>(
      kNoScatterReduction, [](auto op) { return op->kind != Scatter::kReplace; }, PATTERN(lower_scatter_to_select));
  rules.add<Gather>(
      {"TensorRT takes no negative indices on a dynamic dimension"},
      [](auto gather) { return gather->wraps_negative_indices && !gather[0]->shape[gather->axis].is_static(); },
      PATTERN(normalize_negative_indices));
  rules.add(
      kSortAxisLimit,
      [](Node& node) {
        return is_sorting_op(node) && node.op.axes()[0] < node.operand(0)->rank() - kSortableAxisCount;
      },
      PATTERN(move_axis_last));
  rules.add(
      kNoRankOneSort,
      [=](Node& node) {
        return is_sorting_op(node) && node.operand(0)->rank() == 1 && (node.as<ArgReduce>() || version < kV8_5);
      },
      PATTERN(add_batch_axis));
  rules.add<TopK>(
      kTopKLimit, [=](auto top) { return get_k_range(top).low > max_k; }, BOUND_PATTERN(split_top_k, max_k));
  rules.add<While>(kInvariantLoopShapes, changes_carried_shape);
  rules.add({"TensorRT takes no size or bound from a loop's state"},
            [](Node& node) { return get_shape_dependencies(node).loop_state; });
  rules.add<CumSum>(
      {"TensorRT up to 10.0 makes a cumulative sum a loop with an iteration for each element"},
      [](auto sum) {
        return sum[0]->shape[sum->axis].is_static() && sum[0]->shape[sum->axis].value() > kMaxLoopedCumSumLength;
      },
      PATTERN(lower_cumsum_to_shifts));
}

// TensorRT-RTX failed to build these, and builds what they are lowered to.
void add_rules_from_v10(RuleList& rules) {
  rules.add<NonZero>(
      {"TensorRT-RTX has no NonZero"}, [](auto nonzero) { return nonzero[0]->is_static(); },
      PATTERN(lower_nonzero_to_scatter));
  rules.add<Resize>(
      {"the builder fails on a resize to a data-dependent shape"},
      [](auto resize) { return get_shape_dependencies(resize.node()).data; }, PATTERN(lower_resize_to_gathers));
  rules.add(
      {"TensorRT treats the tensors that a dimension is computed from as shape tensors, which must be small and "
       "known before execution"},
      [](Node& node) { return depends_on_data(node.result()->shape) && get_shape_dependencies(node).data; },
      PATTERN(isolate_shape_operands));
  rules.add<Recurrent>(
      {"the builder can fail on stacked recurrent layers of one step"},
      [](auto layer) { return layer[0]->shape[0] == 1; }, PATTERN(decompose_recurrent));
}

LegalityRules get_version_rules(int version) {
  RuleList rules(version);
  rules.add<PaddedNms>({"TensorRT has no exact NMS"}, kAlways, PATTERN(lower_padded_nms_to_loop));
  add_integer_rules(rules, version);
  add_shape_rules(rules, version);
  add_rules_before_v8(rules);
  rules.add(kNever, make_rule<While>(
                        "TensorRT provides a loop's iteration index only from version 8 on, and only with a trip count",
                        [=](auto loop) {
                          const bool has_index = version >= kV8 && loop[0]->get_splat_value() != While::kNoLimit;
                          return !has_index && !loop.node().regions[0]->parameters[0]->uses.empty();
                        },
                        PATTERN(add_iteration_counter)));
  add_rules_before_v8_5(rules);
  if (version >= kV10) add_rules_from_v10(rules);
  // TensorRT's own op considers only the best 5,000 candidates, and orders its result differently.
  if (version >= kV8_5) rules.add<Nms>({"TensorRT's NMS is not exact"}, kAlways, PATTERN(lower_nms_to_padded_nms));
  return rules.get_rules();
}

// Before 8.5, the parser reads scalar inputs as float32 whatever their type.
LegalityRules get_scalar_input_rules(int version) {
  RuleList rules(version);
  rules.add<Clamp>(
      {"this TensorRT reads the bounds of a Clip as float32", kV8_5},
      [](auto op) { return op[0]->dtype == DType::f16 && !op->has_bounds(0, INFINITY); },
      PATTERN(lower_clamp_to_min_max));
  rules.add<Pad>(
      {"this TensorRT reads the value of a Pad as float32", kV8_5},
      [](auto pad) {
        return pad->mode == Pad::kConstant && pad[0]->dtype != DType::f32 && pad[3]->get_splat_value() != 0;
      },
      PATTERN(lower_pad_to_concat_or_gather));
  return rules.get_rules();
}

}  // namespace

AllowList TensorRtBackend::get_allowed_ops() const {
  return AllowList()
      .add_kinds({Unary::kNot,   Unary::kAbs,      Unary::kNeg,       Unary::kSign,  Unary::kFloor,   Unary::kCeil,
                  Unary::kRound, Unary::kSqrt,     Unary::kExp,       Unary::kLog,   Unary::kSin,     Unary::kCos,
                  Unary::kTanh,  Unary::kSigmoid,  Unary::kErf,       Unary::kTan,   Unary::kAsin,    Unary::kAcos,
                  Unary::kAtan,  Unary::kSinh,     Unary::kCosh,      Unary::kAsinh, Unary::kAcosh,   Unary::kAtanh,
                  Unary::kElu,   Unary::kSoftplus, Unary::kHardSwish, Unary::kGelu,  Unary::kGeluTanh})
      .add_kinds({Binary::kAdd, Binary::kSub, Binary::kMul, Binary::kDiv, Binary::kPow, Binary::kMin, Binary::kMax,
                  Binary::kPrelu, Binary::kAnd, Binary::kOr, Binary::kEqual, Binary::kLess, Binary::kLessEqual})
      .add_ops<Select, Cast, Clamp, Quantize, Dequantize, ShapeOf, Reshape, Transpose, Broadcast, Iota>()
      .add_ops<Concat, Slice, Pad, Tile, SpaceToDepth, Gather, Scatter, NonZero, TopK, NmsPlugin>()
      .add_ops<Reduce, ArgReduce, CumSum, Softmax, MatMul, Dense, Conv, ConvTranspose, Pool, Resize>()
      .add_ops<LayerNorm, Recurrent, If, While>();
}

LegalityRules TensorRtBackend::get_legality_rules() const {
  return LegalityRules(std::from_range,
                       std::views::join(std::array{get_common_rules(), get_onnx_quantization_rules(get_opset()),
                                                   get_quantization_rules(version_), get_version_rules(version_),
                                                   get_onnx_rules(get_opset()), get_scalar_input_rules(version_)}));
}

}  // namespace tensorferry::tensorrt
