#include "backends/tensorrt/audit_rules.h"

#include <algorithm>
#include <cmath>

#include "backends/tensorrt/limitations.h"
#include "onnx.pb.h"
#include "ops/nms_plugin.h"
#include "support/error.h"

namespace tensorferry::tensorrt {
namespace {

using N = const AuditedNode&;

bool is_listed(std::string_view name, std::string_view names) {
  return fmt::format(" {} ", names).find(fmt::format(" {} ", name)) != std::string::npos;
}

struct OpRelease {
  int version;
  std::string_view release;
  std::string_view ops;
};

// Releases after 10.1 are newer than the target `tensorrt` requires.
constexpr OpRelease kOpReleases[]{
    {0, "",
     "Abs Acos Acosh Add And ArgMax ArgMin Asin Asinh Atan Atanh AveragePool BatchNormalization Cast Ceil Clip Concat "
     "Constant ConstantOfShape Conv ConvTranspose Cos Cosh DepthToSpace Div Dropout Elu Equal Erf Exp Expand Flatten "
     "Floor GRU Gather Gemm GlobalAveragePool GlobalLpPool GlobalMaxPool Greater HardSigmoid Identity If ImageScaler "
     "InstanceNormalization LRN LSTM LeakyRelu Less Log LogSoftmax Loop MatMul Max MaxPool Mean Min Mul Neg Not Or "
     "PRelu Pad ParametricSoftplus Pow RNN RandomUniform RandomUniformLike Range Reciprocal ReduceL1 ReduceL2 "
     "ReduceLogSum ReduceLogSumExp ReduceMax ReduceMean ReduceMin ReduceProd ReduceSum ReduceSumSquare Relu Reshape "
     "Resize ScaledTanh Scan Selu Shape Sigmoid Sin Sinh Size Slice Softmax Softplus Softsign SpaceToDepth Split Sqrt "
     "Squeeze Sub Sum Tan Tanh ThresholdedRelu Tile TopK Transpose Unsqueeze Upsample Where "
     "BatchedNMS_TRT BatchedNMSDynamic_TRT"},
    {80, "8.0", "DequantizeLinear QuantizeLinear NonMaxSuppression EfficientNMS_TRT"},
    {82, "8.2",
     "Celu CumSum Einsum EyeLike GatherElements GatherND GreaterOrEqual IsNaN LessOrEqual LpNormalization LpPool "
     "ReverseSequence Round Scatter ScatterElements ScatterND Sign"},
    {84, "8.4", "HardSwish Shrink Xor"},
    {85, "8.5", "GridSample MeanVarianceNormalization Mod NonZero OneHot RandomNormal RandomNormalLike RoiAlign Trilu"},
    {86, "8.6", "GroupNormalization IsInf LayerNormalization"},
    {kV10, "10.1", "CastLike DeformConv Gelu Hardmax Mish"},
    {kNever, "10.4", "BlackmanWindow HammingWindow HannWindow"},
    {kNever, "10.5", "STFT"},
    {kNever, "10.14", "Attention"},
    {kNever, "10.15", "RMSNormalization RotaryEmbedding TensorScatter"},
    {kNever, "11.0", "Swish"},
    {kNever, "11.2", "DFT"},
};

// Inputs that must be initializers or Constant nodes before a release.
struct ConstantInputRule {
  std::string_view ops;
  Ints inputs;
  int fixed_in;
  std::string_view description;
};

const std::vector<ConstantInputRule> kConstantInputRules{
    {"Squeeze Unsqueeze CumSum ReduceL1 ReduceL2 ReduceLogSum ReduceLogSumExp ReduceMax ReduceMean ReduceMin "
     "ReduceProd "
     "ReduceSum ReduceSumSquare",
     {1},
     kNever,
     "axes"},
    {"Slice Pad", {3}, kNever, "axes"},
    {"OneHot", {1}, kNever, "depth"},
    {"QuantizeLinear DequantizeLinear", {1, 2}, kNever, "scale and zero point"},
    {"Conv ConvTranspose", {2}, kNoComputedBias.fixed_in, "bias"},
    {"InstanceNormalization", {1, 2}, kV8_4, "parameters"},
    {"Upsample", {1}, kV8_4, "scales"},
    {"TopK", {1}, kNoComputedK.fixed_in, "k"},
    {"NonMaxSuppression", {2, 3, 4}, kV8_5, "limits"},
    {"BatchNormalization", {1, 2, 3, 4}, kV8, "parameters"},
    {"Pad", {1, 2}, kV8, "amounts and value"},
    {"Split", {1}, kV8, "sizes"},
    {"Clip", {1, 2}, kV8, "bounds"},
};

bool is_known(const ValueInfo& info) { return info.dtype != DType::none; }
bool has_booleans(N n) { return n.get_input(0).dtype == DType::boolean; }
bool has_integers(N n) { return is_index(n.get_input(0).dtype); }

template <class Predicate>
bool has_element_where(N n, int input, Predicate predicate) {
  return std::ranges::any_of(n.get_constant_elements(input), predicate);
}

// uint8 is supported only for graph inputs and outputs that are directly cast to or from float.
bool misuses_uint8(N n) {
  const bool has_uint8_input = n.get_input(0).dtype == DType::u8 && n.is_computed(0);
  const bool has_uint8_output = n.get_output().dtype == DType::u8 && n.proto.op_type() != "Constant";
  if (is_listed(n.proto.op_type(), "QuantizeLinear DequantizeLinear") || (!has_uint8_input && !has_uint8_output))
    return false;
  if (n.proto.op_type() == "Identity") return n.version < kV8_5;
  const bool is_graph_io = n.file_info.io_names.contains(has_uint8_input ? n.get_input_name(0) : n.proto.output(0));
  return n.proto.op_type() != "Cast" || !is_graph_io ||
         !is_float((has_uint8_input ? n.get_output() : n.get_input(0)).dtype);
}

bool has_unsupported_dtype(N n) {
  const DType dtype = n.get_output().dtype;
  return dtype == DType::i16 || dtype == DType::u16 || dtype == DType::u32 || dtype == DType::u64 ||
         (dtype == DType::f64 && n.version < kV8) || (dtype == DType::bf16 && n.version < kV9);
}

// Whether the padding at the end of some axis is less than at its start, or exceeds it by more than `slack`.
bool has_asymmetric_padding(N n, int64_t slack) {
  const Ints pads = n.get_ints_attribute("pads");
  const int64_t axes = std::ssize(pads) / 2;
  return std::ranges::any_of(iota(axes),
                             [&](int64_t i) { return pads[i + axes] < pads[i] || pads[i + axes] - slack > pads[i]; });
}

bool is_old_resize(N n) { return n.file_info.opset < 11 || n.proto.op_type() == "Upsample"; }
int get_scales_index(N n) { return is_old_resize(n) ? 1 : 2; }
bool resizes_by_sizes(N n) { return n.proto.input_size() > 3; }
std::string get_coordinate_mode(N n) {
  return n.get_string_attribute("coordinate_transformation_mode", is_old_resize(n) ? "asymmetric" : "half_pixel");
}

bool is_resize_unsupported_in_v7(N n) {
  const std::string mode = n.get_string_attribute("mode", "nearest");
  if (mode == "linear") {
    return !is_listed(get_coordinate_mode(n), resizes_by_sizes(n) ? "half_pixel pytorch_half_pixel align_corners"
                                                                  : "half_pixel pytorch_half_pixel asymmetric");
  }
  return mode != "nearest" || (!is_old_resize(n) && n.get_string_attribute("nearest_mode", "") != "floor") ||
         !is_listed(get_coordinate_mode(n), resizes_by_sizes(n) ? "asymmetric align_corners" : "asymmetric");
}

bool is_resize_unsupported(N n) {
  const bool rounds_down = n.get_string_attribute("nearest_mode", "round_prefer_floor") == "round_prefer_floor";
  return is_listed(get_coordinate_mode(n), "tf_crop_and_resize half_pixel_symmetric") ||
         n.get_int_attribute("antialias", 0) != 0 ||
         (get_coordinate_mode(n) == "tf_half_pixel_for_nn" && !rounds_down) ||
         n.get_string_attribute("keep_aspect_ratio_policy", "stretch") != "stretch";
}

bool has_inexact_scale(N n) {
  const std::vector<double> scales = n.get_constant_elements(get_scales_index(n));
  if (std::ssize(scales) != n.get_input(0).rank() || get_coordinate_mode(n) == "align_corners") return false;
  return std::ranges::any_of(iota(std::ssize(scales)), [&](int64_t axis) {
    const Dim& from = n.get_input(0).shape[axis];
    const double to = scales[axis] * static_cast<double>(from.is_static() ? from.value() : 1);
    return std::abs(to - std::round(to)) > 1e-6 * to;
  });
}

bool is_pad_unsupported_in_v7(N n) {
  const Ints listed = n.get_ints_attribute("pads");
  const std::vector<double> pads =
      n.file_info.opset < 11 ? std::vector<double>(listed.begin(), listed.end()) : n.get_constant_elements(1);
  const int64_t rank = std::ssize(pads) / 2;
  const auto* value = n.find_attribute("value");
  return n.get_string_attribute("mode", "constant") != "constant" || (value && value->f() != 0) ||
         has_element_where(n, 2, [](double x) { return x != 0; }) ||
         std::ranges::any_of(iota(std::max<int64_t>(rank - 2, 0)),
                             [&](int64_t i) { return pads[i] != 0 || pads[i + rank] != 0; });
}

bool sorts_leading_axis(N n) {
  const int64_t axis = n.get_int_attribute("axis", n.proto.op_type() == "TopK" ? -1 : 0);
  return is_known(n.get_input(0)) && (axis < 0 ? axis : axis - n.get_input(0).rank()) < -kSortableAxisCount;
}

bool has_too_many_candidates(N n) {
  const Shape& scores = n.get_input(1).shape;
  return n.version >= kV8_5 &&
         (scores.size() != 3 || !is_provably_at_least(NmsPlugin::kEfficientCandidates, scores[1] * scores[2]));
}

const onnx::GraphProto& get_body(N n) {
  return (n.find_attribute("body") ? *n.find_attribute("body") : onnx::AttributeProto::default_instance()).g();
}

bool has_trip_count(N n) {
  return n.has_input(0) && !has_element_where(n, 0, [](double trip_count) { return trip_count >= INT32_MAX; });
}

bool may_end_early(N n) {
  const onnx::GraphProto& body = get_body(n);
  if (!n.has_input(1) || body.input_size() < 2 || body.output_size() == 0) return false;
  const std::string& condition = body.output(0).name();
  const bool is_forwarded =
      condition == body.input(1).name() || std::ranges::any_of(body.node(), [&](const auto& node) {
        return node.op_type() == "Identity" && node.input_size() == 1 && node.output_size() == 1 &&
               node.input(0) == body.input(1).name() && node.output(0) == condition;
      });
  return n.get_input(1).get_splat_value() != 1 ||
         (!is_forwarded && n.file_info.get_value_info(condition).get_splat_value() != 1);
}

bool changes_carried_shape(N n) {
  for (int i = 2; i < n.proto.input_size() && i - 2 < n.proto.output_size(); ++i) {
    const ValueInfo& last = n.file_info.get_value_info(n.proto.output(i - 2));
    if (is_known(last) && is_known(n.get_input(i)) && last.shape != n.get_input(i).shape) return true;
  }
  return false;
}

bool uses_iteration_index(N n) {
  const onnx::GraphProto& body = get_body(n);
  return body.input_size() > 0 && std::ranges::any_of(body.node(), [&](const onnx::NodeProto& node) {
           return std::ranges::count(node.input(), body.input(0).name()) > 0;
         });
}

bool is_body_unsupported_in_v7(N n) {
  return std::ranges::any_of(get_body(n).node(), [](const onnx::NodeProto& node) {
    return node.op_type().starts_with("Reduce") ||
           is_listed(node.op_type(), "Gather TopK ArgMax ArgMin Conv MaxPool AveragePool Resize");
  });
}

struct NodeRule {
  std::string_view ops;  // empty for all
  Limitation limitation;
  bool (*is_violated_by)(N);
};

// clang-format off
const std::vector<NodeRule> kNodeRules{
    {"", {"works on uint8, which TensorRT only casts to or from float at a graph input or output"}, misuses_uint8},
    {"", {"produces an element type that this TensorRT lacks"}, has_unsupported_dtype},
    {"", kRankLimit, [](N n) { return n.get_output().rank() > kMaxRank; }},
    {"Concat Gather Slice Split Tile Equal", kNoBooleanDataMovement, has_booleans},
    {"Gather GatherElements GatherND", kNoBooleanIndexing, has_booleans},
    {"Where", {"does not select booleans in this TensorRT", kV8_4}, [](N n) { return n.get_input(1).dtype == DType::boolean; }},
    {"Cast", kNoCastToBool, [](N n) { return n.get_output().dtype == DType::boolean && !has_booleans(n); }},
    {"Abs Neg PRelu Clip", {"takes no integers in this TensorRT", kV8}, has_integers},
    {"TopK ArgMax ArgMin", {"takes no integers in this TensorRT", kV8_4}, has_integers},
    {"MatMul Gemm", kNoIntegerMatMul, has_integers},
    {"Resize Upsample", kNoIntegerResize, has_integers},
    {"Pow", kNoIntegerPow, [](N n) { return has_integers(n) || (is_index(n.get_input(1).dtype) && n.is_computed(1)); }},
    {"Range", {"is computed only for integers in this TensorRT", kV8_4}, [](N n) { return is_float(n.get_input(0).dtype) && (n.is_computed(0) || n.is_computed(1) || n.is_computed(2)); }},

    {"Conv ConvTranspose", kNoComputedWeights, [](N n) { return n.is_computed(1) && !n.file_info.dequantized.contains(n.get_input_name(1)); }},
    {"Conv ConvTranspose MaxPool AveragePool", kSpatialRankLimit, [](N n) { return n.get_input(0).rank() > 5; }},
    {"ConvTranspose", kNoAsymmetricConvTranspose3d, [](N n) { return n.get_ints_attribute("pads").size() == 6 && has_asymmetric_padding(n, 0); }},
    {"MaxPool AveragePool LpPool", kNoDilatedPool, [](N n) { return !all_equal(n.get_ints_attribute("dilations"), 1); }},
    {"MaxPool", {"has no Indices output in TensorRT"}, [](N n) { return n.has_output(1); }},
    {"AveragePool", kNoAsymmetricAveragePool, [](N n) { return has_asymmetric_padding(n, 1); }},
    {"BatchNormalization LayerNormalization", {"has only its first output in TensorRT"}, [](N n) { return n.has_output(1) || n.get_int_attribute("training_mode", 0) != 0; }},
    {"InstanceNormalization", {"takes ranks 3 and 4 only in this TensorRT", kV8}, [](N n) { return n.get_input(0).rank() > 4; }},
    {"LRN", {"needs an odd size of at most 15 in TensorRT"}, [](N n) { return n.get_int_attribute("size", 1) % 2 == 0 || n.get_int_attribute("size", 1) > 15; }},
    {"LSTM GRU RNN", {"takes neither input_forget nor layout in TensorRT"}, [](N n) { return n.get_int_attribute("input_forget", 0) != 0 || n.get_int_attribute("layout", 0) != 0; }},
    {"Einsum", {"takes no ellipsis before TensorRT 10.12"}, [](N n) { return n.get_string_attribute("equation", "").find("...") != std::string::npos; }},
    {"QuantizeLinear DequantizeLinear", {"must be signed int8 with the zero point 0 in TensorRT"},
     [](N n) { return n.get_input(0).dtype == DType::i32 || n.get_input(2).dtype == DType::u8 || n.get_output().dtype == DType::u8 || (n.get_input(2).constant && n.get_input(2).get_splat_value() != 0); }},

    {"Resize Upsample", kFewResizeModes, is_resize_unsupported_in_v7},
    {"Resize", {"needs constant scales in this TensorRT", kV8_4}, [](N n) { return !resizes_by_sizes(n) && n.is_computed(get_scales_index(n)); }},
    {"Resize", {"must not have an empty fourth input, which this TensorRT takes for sizes", kV8_4}, [](N n) { return resizes_by_sizes(n) && !n.has_input(3); }},
    {"Resize", {"cannot be cubic in this TensorRT", kV8_5}, [](N n) { return n.version >= kV8 && n.get_string_attribute("mode", "") == "cubic"; }},
    {"Resize", {"has a coordinate mode, antialiasing or an aspect policy that no TensorRT has"}, is_resize_unsupported},
    {"Resize Upsample", kInexactResizeScale, has_inexact_scale},
    {"Pad", kOnlySpatialZeroPad, is_pad_unsupported_in_v7},
    {"Pad", {"cannot wrap in this TensorRT", kV10}, [](N n) { return n.get_string_attribute("mode", "") == "wrap"; }},
    {"Pad", {"takes no negative amounts in TensorRT"}, [](N n) { return has_element_where(n, 1, [](double x) { return x < 0; }); }},
    {"Slice", kSliceBoundOverflow, [](N n) { return !n.get_input(0).is_static() && has_element_where(n, 2, [](double x) { return std::abs(x) >= INT32_MAX; }); }},
    {"Squeeze", {"without axes needs a static shape in TensorRT"}, [](N n) { return !n.has_input(1) && !n.find_attribute("axes") && !n.get_input(0).is_static(); }},
    {"Gather", kNoNegativeIndices, [](N n) { return has_element_where(n, 1, [](double x) { return x < 0; }); }},
    {"ScatterND", kNoScatterReduction, [](N n) { return n.get_string_attribute("reduction", "none") != "none"; }},
    {"ScatterElements", {"takes no reduction in this TensorRT", kV10}, [](N n) { return n.get_string_attribute("reduction", "none") != "none"; }},

    {"TopK", kTopKLimit, [](N n) { return n.get_int_attribute("k", 0) > get_max_k(n.version) || has_element_where(n, 1, [&](double k) { return k > static_cast<double>(get_max_k(n.version)); }); }},
    {"TopK", {"silently ignores largest=0 in this TensorRT", kV8_4}, [](N n) { return n.get_int_attribute("largest", 1) == 0; }},
    {"TopK", {"must be sorted in TensorRT"}, [](N n) { return n.get_int_attribute("sorted", 1) == 0; }},
    {"TopK ArgMax ArgMin", kSortAxisLimit, sorts_leading_axis},
    {"ArgMax ArgMin", kNoRankOneSort, [](N n) { return n.get_input(0).rank() == 1; }},
    {"ArgMax ArgMin", {"silently ignores select_last_index in this TensorRT", kV8}, [](N n) { return n.get_int_attribute("select_last_index", 0) != 0; }},
    {"ArgMax ArgMin", kNoDynamicArgReduce, [](N n) { return !n.get_input(0).is_static(); }},
    {"NonMaxSuppression", {"is another op in this TensorRT: its limit is for all classes together, and padding rows repeat the last", kV8_5}, [](N n) { return n.version >= kV8; }},
    {"NonMaxSuppression", {"silently considers only the best 5000 scores of an image in TensorRT"}, has_too_many_candidates},
    {"NonMaxSuppression", {"without a score threshold silently drops scores up to 0 in TensorRT"}, [](N n) { return n.version >= kV8_5 && !n.has_input(4); }},

    {"If", kNoDynamicIf, [](N n) { return n.is_computed(0); }},
    {"Loop", {"without a trip count silently gives 1024 rows in TensorRT"}, [](N n) { return !has_trip_count(n) && n.proto.output_size() > n.proto.input_size() - 2; }},
    {"Loop", {"has no iteration index in this TensorRT", kV8}, uses_iteration_index},
    {"Loop", kNoConditionalLoop, may_end_early},
    {"Loop", {"cannot gather, reduce, sort or convolve in its body in this TensorRT", kV8}, is_body_unsupported_in_v7},
    {"Loop", kInvariantLoopShapes, changes_carried_shape},
};
// clang-format on

}  // namespace

std::vector<std::string> find_violations(const AuditedNode& node) {
  const std::string& op = node.proto.op_type();
  if (node.file_info.functions.contains(op)) {
    if (node.version >= kV10) return {};
    return {fmt::format("{} is a model-local function, which needs TensorRT 10.1", op)};
  }
  const auto* op_release =
      std::ranges::find_if(kOpReleases, [&](const OpRelease& each) { return is_listed(op, each.ops); });
  if (op_release == std::end(kOpReleases))
    return {fmt::format("{} is in no TensorRT, which looks for a plugin of that name", op)};
  if (node.version < op_release->version) return {fmt::format("{} needs TensorRT {}", op, op_release->release)};

  std::vector<std::string> violations;
  for (const ConstantInputRule& rule : kConstantInputRules) {
    if (node.version >= rule.fixed_in || !is_listed(op, rule.ops)) continue;
    if (std::ranges::none_of(rule.inputs, [&](int64_t i) { return node.is_computed(static_cast<int>(i)); })) continue;
    violations.push_back(fmt::format("{} needs its {} to be constant in the file, since the parser folds no constants",
                                     op, rule.description));
  }
  for (const NodeRule& rule : kNodeRules) {
    if (node.version < rule.limitation.fixed_in && (rule.ops.empty() || is_listed(op, rule.ops)) &&
        rule.is_violated_by(node)) {
      violations.push_back(fmt::format("{}: {}", op, rule.limitation.reason));
    }
  }
  return violations;
}

}  // namespace tensorferry::tensorrt
