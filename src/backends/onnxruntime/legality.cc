// The gaps in the kernel registry of ONNX Runtime's CPU provider that remain after the ONNX rules have widened the
// narrow types. For float16 it inserts casts to float32 itself.
#include <algorithm>
#include <ranges>

#include "analysis/value_ranges.h"
#include "backends/common/lowerings.h"
#include "backends/common/onnx_legality.h"
#include "backends/onnxruntime/backend.h"
#include "eval/quantized.h"
#include "ops/instance_norm.h"
#include "ops/nms_plugin.h"

namespace tensorferry::onnxruntime {
namespace {

constexpr int64_t kMinBfloat16Opset = 13;
constexpr int64_t kMaxUnrolledFactors = 64;

std::function<bool(Node&)> match_dtype(DType dtype, bool (*predicate)(const Node&)) {
  return [=](Node& node) { return predicate(node) && get_data_dtype(node) == dtype; };
}

// Erf has a rule of its own.
bool has_float64_kernel(Unary::Kind kind) {
  return is_one_of(kind, Unary::kAbs, Unary::kNeg, Unary::kSign, Unary::kFloor, Unary::kCeil, Unary::kRound,
                   Unary::kSqrt, Unary::kRsqrt, Unary::kExp, Unary::kLog, Unary::kSin, Unary::kCos, Unary::kTanh,
                   Unary::kSigmoid, Unary::kErf);
}

// The decomposition of erf has only float32 precision.
bool needs_float32(const Node& node) {
  return node.as<Conv>() || node.as<ConvTranspose>() || node.as<Nms>() ||
         (node.as<Unary>() && node.as<Unary>()->kind == Unary::kErf);
}

bool lacks_float16_kernel(const Node& node) {
  return node.as<CumSum>() || node.as<Nms>() || (node.as<Scatter>() && node.as<Scatter>()->kind != Scatter::kReplace);
}

// These give the same bits for signed and unsigned operands.
bool is_sign_agnostic(const Node& node) {
  if (const auto* reduce = node.as<Reduce>()) return reduce->kind == Reduce::kSum || reduce->kind == Reduce::kProduct;
  if (const auto* unary = node.as<Unary>()) return unary->kind == Unary::kNeg;
  if (const auto* binary = node.as<Binary>()) return binary->kind == Binary::kPow;
  return node.as<Select>() || node.as<CumSum>() || node.as<Resize>();
}

bool may_accumulate_inexactly(Match<Reduce> op) {
  if (op[0]->dtype != DType::i64) return false;
  const Dim count = product(select_elements(op[0]->shape, op->axes));
  if (op->kind == Reduce::kSum) {
    const ValueRange range = estimate_value_range(op[0]);
    const double max_count = count.is_static() ? static_cast<double>(count.value()) : kMaxDynamicDimension;
    return !get_exact_integer_range(DType::f64).contains({range.low * max_count, range.high * max_count});
  }
  return op->kind == Reduce::kProduct && count.is_static() && count != 0 && count.value() <= kMaxUnrolledFactors;
}

RewriteResult lower_int64_reduce(Match<Reduce> op, Builder& b) {
  Value* x = op[0];
  for (const int64_t axis : op->axes) {
    if (op->kind == Reduce::kSum) {
      // The appended zero is the sum of an empty axis.
      x = b.slice(b.apply(CumSum{axis, false, true}, {b.pad(x, {axis}, {0}, {1})}), axis, 0, 1);
      continue;
    }
    Value* result = b.slice(x, axis, 0, 1);
    for (int64_t i = 1; i < x->dim(axis).value(); ++i) result = b.mul(result, b.slice(x, axis, i, i + 1));
    x = result;
  }
  return x;
}

// A dense op of rank 2 is written as Gemm, which ONNX Runtime leaves in float, and any other as MatMul.
bool is_fused_into_matmul_nbits(Node& node) {
  return node.as<Dense>() && node.operand(0)->rank() != 2 && has_weight_only_quantization(node);
}

RewriteResult lower_dense_to_gemm(Node& node, Builder& b) {
  Value* x = node.operand(0);
  Value* rows = b.reshape(x, {product(slice_vector(x->shape, 0, x->rank() - 1)), x->dim(-1)}, {x});
  return b.reshape(b.apply(node.op, node.get_operands_with(0, rows)), node.result()->shape, {x});
}

LegalityRules get_float64_rules(int64_t opset, bool allow_narrowing) {
  constexpr std::string_view kReason = "ONNX Runtime has no float64 kernel for this op";
  const auto is_float64 = [](auto op) { return op[0]->dtype == DType::f64; };
  return {
      make_rule("ONNX Runtime has no float64 kernel for this op; <option:allow-narrowing> accepts float32",
                match_dtype(DType::f64, needs_float32),
                allow_narrowing ? BOUND_PATTERN(compute_in_dtype, DType::f32) : RewritePattern()),
      make_rule<Unary>(
          kReason, [=](auto op) { return is_float64(op) && !has_float64_kernel(op->kind); }, PATTERN(decompose_unary)),
      make_rule<Binary>(
          kReason, [=](auto op) { return is_float64(op) && op->kind == Binary::kPrelu; }, PATTERN(decompose_binary)),
      make_rule<Clamp>(
          kReason, [=](auto op) { return is_float64(op) && opset < 12; }, PATTERN(lower_clamp_to_min_max)),
      make_rule<Pool>(
          kReason, [=](auto op) { return is_float64(op) && op->kind == Pool::kAverage; },
          PATTERN(lower_pool_to_slices)),
      make_rule<Resize>(kReason, is_float64, PATTERN(lower_resize_to_gathers)),
  };
}

}  // namespace

AllowList OnnxRuntimeBackend::get_allowed_ops() const {
  return AllowList()
      .add_kinds({Unary::kNot,   Unary::kAbs,      Unary::kNeg,       Unary::kSign,  Unary::kFloor,   Unary::kCeil,
                  Unary::kRound, Unary::kSqrt,     Unary::kExp,       Unary::kLog,   Unary::kSin,     Unary::kCos,
                  Unary::kTanh,  Unary::kSigmoid,  Unary::kErf,       Unary::kTan,   Unary::kAsin,    Unary::kAcos,
                  Unary::kAtan,  Unary::kSinh,     Unary::kCosh,      Unary::kAsinh, Unary::kAcosh,   Unary::kAtanh,
                  Unary::kElu,   Unary::kSoftplus, Unary::kHardSwish, Unary::kGelu,  Unary::kGeluTanh})
      .add_kinds({Binary::kAdd, Binary::kSub, Binary::kMul, Binary::kDiv, Binary::kFloorMod, Binary::kPow, Binary::kMin,
                  Binary::kMax, Binary::kPrelu, Binary::kAnd, Binary::kOr, Binary::kEqual, Binary::kLess,
                  Binary::kLessEqual})
      .add_ops<Select, Cast, Clamp, Quantize, Dequantize, ShapeOf, Reshape, Transpose, Broadcast, Iota>()
      .add_ops<Concat, Slice, Pad, Tile, SpaceToDepth, Gather, Scatter, NonZero, TopK, Nms, NmsPlugin, InstanceNorm>()
      .add_ops<Reduce, ArgReduce, CumSum, Softmax, MatMul, Dense, Conv, ConvTranspose, Pool, Resize>()
      .add_ops<LayerNorm, Recurrent, If, While>();
}

LegalityRules OnnxRuntimeBackend::get_legality_rules() const {
  const int64_t opset = get_opset();
  const LegalityRules fusion_rules{make_rule("ONNX Runtime quantizes the float input of a MatMul with int8 weights",
                                             is_fused_into_matmul_nbits, PATTERN(lower_dense_to_gemm))};
  const LegalityRules type_rules{
      make_rule("bfloat16 needs <option:opset=13> or later",
                [opset](Node& node) {
                  return opset < kMinBfloat16Opset &&
                         std::ranges::contains(concat_vectors(node.operands(), node.results), DType::bf16,
                                               &ValueInfo::dtype);
                }),
      make_rule("ONNX Runtime has no float16 form of this op", match_dtype(DType::f16, lacks_float16_kernel),
                BOUND_PATTERN(compute_in_dtype, DType::f32)),
      make_rule("ONNX Runtime has few kernels for uint64", match_dtype(DType::u64, is_sign_agnostic),
                BOUND_PATTERN(compute_in_dtype, DType::i64)),
      make_rule("ONNX Runtime does not reduce uint64",
                match_dtype(DType::u64, [](const Node& node) { return node.as<Reduce>() || node.as<ArgReduce>(); })),
      make_rule<Binary>(
          "ONNX Runtime computes int64 powers in float64",
          [](auto op) { return op->kind == Binary::kPow && op[0]->dtype == DType::i64 && op[1]->constant; },
          PATTERN(lower_pow_by_squaring)),
      make_rule<Reduce>("ONNX Runtime accumulates int64 in float64", may_accumulate_inexactly,
                        PATTERN(lower_int64_reduce)),
      make_rule<SpaceToDepth>(
          "ONNX Runtime moves only floats between space and depth", [](auto op) { return !is_float(op[0]->dtype); },
          PATTERN(lower_to_reshape_transpose)),
  };
  return LegalityRules(std::from_range,
                       std::views::join(std::array{
                           get_common_rules(), get_onnx_quantization_rules(opset), fusion_rules, get_onnx_rules(opset),
                           get_float64_rules(opset, get_options().allow_narrowing), type_rules}));
}

}  // namespace tensorferry::onnxruntime
