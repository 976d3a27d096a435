#include "formats/tflite/integer_plan.h"

#include <algorithm>

#include "ops/ops.h"

namespace tensorferry::tflite {
namespace {

// The ADD and SUB kernels abort if an operand's scale exceeds the result's by a large factor.
constexpr float kMaxScaleRatio = 1 << 17;
constexpr int64_t kMaxBroadcastRank = 4;

template <class T, class... Kinds>
bool has_kind(const Node& node, Kinds... kinds) {
  const T* op = node.as<T>();
  return op && ((op->kind == kinds) || ...);
}

// Whether each result element is a copy of an operand element, selected by index or by comparison. Such an op commutes
// with quantization.
bool is_selection_op(const Node& node) {
  return node.op.traits().is_data_movement || node.as<Pad>() || node.as<SpaceToDepth>() ||
         has_kind<Resize>(node, Resize::kNearest) || has_kind<Pool>(node, Pool::kMax) ||
         has_kind<Reduce>(node, Reduce::kMin, Reduce::kMax) || has_kind<Binary>(node, Binary::kMin, Binary::kMax);
}

bool has_weighted_integer_kernel(const Node& node) {
  return node.as<Dense>() || ((node.as<Conv>() || node.as<ConvTranspose>()) && node.result()->rank() == 4);
}

bool is_int8_only(const Node& node) {
  return node.as<MatMul>() || has_kind<Unary>(node, Unary::kAbs, Unary::kRsqrt, Unary::kExp, Unary::kElu);
}

bool supports_any_output_scale(const Node& node) {
  if (has_kind<Binary>(node, Binary::kAdd, Binary::kSub, Binary::kMul, Binary::kPrelu))
    return node.result()->rank() <= kMaxBroadcastRank || node.operand(0)->shape == node.operand(1)->shape;
  return is_int8_only(node) || node.as<Clamp>() || has_kind<Reduce>(node, Reduce::kSum, Reduce::kMean) ||
         has_kind<Unary>(node, Unary::kHardSwish, Unary::kGelu, Unary::kGeluTanh);
}

// Returns the output parameters that the node's integer kernel requires for an input with `qparams`, if it has one.
std::optional<QuantizationParams> get_fixed_output_quantization(const Node& node, const QuantizationParams& qparams) {
  const auto* softmax = node.as<Softmax>();
  if (softmax && softmax->log) return QuantizationParams{DType::i8, 1.F / 16, 127};
  if (softmax || has_kind<Unary>(node, Unary::kSigmoid)) return QuantizationParams{DType::i8, 1.F / 256, -128};
  if (has_kind<Unary>(node, Unary::kTanh)) return QuantizationParams{DType::i8, 1.F / 128, 0};
  return node.as<Pool>() || node.as<Resize>() ? std::optional(qparams) : std::nullopt;
}

// Returns parameters that represent the value of a splat constant exactly.
std::optional<QuantizationParams> choose_splat_quantization(const Value& constant) {
  const auto number = constant.get_splat_value();
  const float scale = number ? std::abs(static_cast<float>(*number)) / 64 : 0;
  return std::isnormal(scale) ? std::optional(QuantizationParams{DType::i8, scale}) : std::nullopt;
}

}  // namespace

std::optional<StoredConstant> get_kernel_weights(const Value& weights) {
  const auto form = weights.constant ? find_stored_constant(weights.constant) : std::nullopt;
  if (!form || form->quantization.scales.empty()) return std::nullopt;
  const Quantization& q = form->quantization;
  const bool is_signed = form->elements.dtype() == DType::i8;
  const bool is_symmetric = all_equal(q.zero_points, is_signed ? 0 : 128);
  if (!q.is_per_axis()) return form->convert_to(is_signed && is_symmetric ? DType::i8 : DType::u8);
  return is_symmetric && q.axis == 0 ? std::optional(form->convert_to(DType::i8)) : std::nullopt;
}

std::optional<QuantizationParams> IntegerPlanner::find_consumer_quantization(const Value* value) {
  if (const auto cached = consumer_qparams_.find(value); cached != consumer_qparams_.end()) return cached->second;
  std::optional<QuantizationParams> common;
  for (const Use& use : value->uses) {
    const Node& user = *use.node;
    if (user.as<ShapeOf>()) continue;
    std::optional<QuantizationParams> qparams;
    if (user.as<Quantize>()) qparams = match_quantization_params(&user);
    if (is_selection_op(user) || user.as<Clamp>()) qparams = find_consumer_quantization(user.result());
    if (!qparams || !qparams->is_8_bit() || (common && !common->is_equivalent(qparams)))
      return consumer_qparams_[value] = std::nullopt;
    common = qparams;
  }
  return consumer_qparams_[value] = common;
}

std::optional<QuantizationParams> IntegerPlanner::find_source_quantization(const Value* value) const {
  const auto qparams = value->constant ? find_constant_quantization(value->constant) : lookup_(value);
  return qparams && qparams->is_8_bit() ? qparams : std::nullopt;
}

IntegerPlan IntegerPlanner::plan_node(const Node& node) {
  Values data = node.operands();
  std::erase_if(data, [](const Value* operand) { return operand->dtype != DType::f32; });
  if (std::ranges::none_of(data, [&](const Value* operand) { return find_source_quantization(operand).has_value(); }))
    return {};
  if (is_selection_op(node)) return plan_selection(node, data);
  const auto result_qparams = node.results.size() == 1 && node.result()->dtype == DType::f32
                                  ? find_consumer_quantization(node.result())
                                  : std::nullopt;
  if (!result_qparams) return {};
  return has_weighted_integer_kernel(node) ? plan_weighted_op(node, *result_qparams)
                                           : plan_arithmetic(node, data, *result_qparams);
}

IntegerPlan IntegerPlanner::plan_selection(const Node& node, const Values& data) {
  const auto first = find_source_quantization(data[0]);
  const bool is_shared =
      first && std::ranges::all_of(data, [&](const Value* operand) {
        return first->is_equivalent(find_source_quantization(operand)) || operand->get_splat_value() == 0;
      });
  IntegerPlan plan{is_shared ? first : find_consumer_quantization(node.result())};
  if (!plan.result) return {};
  if (first) plan.result = plan.result->convert_to(first->dtype);
  for (const Value* operand : data) plan.operands[operand] = *plan.result;
  return plan;
}

IntegerPlan IntegerPlanner::plan_arithmetic(const Node& node, const Values& data,
                                            const QuantizationParams& result_qparams) const {
  IntegerPlan plan;
  for (const Value* operand : data) {
    auto qparams = find_source_quantization(operand);
    if (!qparams) qparams = choose_splat_quantization(*operand);
    if (!qparams || qparams->scale > result_qparams.scale * kMaxScaleRatio) return {};
    if (!supports_any_output_scale(node) &&
        !result_qparams.is_equivalent(get_fixed_output_quantization(node, *qparams)))
      return {};
    if (!plan.result) plan.result = result_qparams.convert_to(is_int8_only(node) ? DType::i8 : qparams->dtype);
    plan.operands[operand] = qparams->convert_to(plan.result->dtype);
  }
  return plan;
}

IntegerPlan IntegerPlanner::plan_weighted_op(const Node& node, const QuantizationParams& result_qparams) const {
  const auto input = find_source_quantization(node.operand(0));
  const auto weights = get_kernel_weights(*node.operand(1));
  if (!input || !weights || !node.operand(2)->constant) return {};
  const auto bias =
      quantize_bias(node.operand(2)->constant.to_double_vector(), input->scale, weights->quantization.scales);
  if (!bias) return {};
  const StoredConstant stored_bias{bias->integers,
                                   {bias->scales, Ints(bias->scales.size()), weights->quantization.axis}};
  const DType dtype = weights->elements.dtype();
  return {result_qparams.convert_to(dtype), {{node.operand(0), input->convert_to(dtype)}}, *weights, stored_bias};
}

}  // namespace tensorferry::tflite
