#include "decompositions/arrays.h"
#include "decompositions/einsum.h"
#include "decompositions/math.h"
#include "frontends/common/floor_quotient.h"
#include "frontends/tensorflow/node.h"
#include "support/error.h"

namespace tensorferry::tf {
namespace {

Importer make_unary_importer(Unary::Kind kind) {
  return [kind](N n, Builder& b) { return b.unary(kind, n[0]); };
}

Importer make_binary_importer(Binary::Kind kind, bool swapped = false) {
  return [=](N n, Builder& b) { return b.binary(kind, n[swapped ? 1 : 0], n[swapped ? 0 : 1]); };
}

Importer make_decomposed_importer(Value* (*function)(Builder&, Value*)) {
  return [function](N n, Builder& b) { return function(b, n[0]); };
}

Importer make_decomposed_importer(Value* (*function)(Builder&, Value*, Value*)) {
  return [function](N n, Builder& b) { return function(b, n[0], n[1]); };
}

Importer make_bitwise_importer(BitwiseKind kind) {
  return [kind](N n, Builder& b) { return build_bitwise(b, kind, n[0], n[1]); };
}

// Wraps `importer` so that the result is 0 wherever the operand at index `operand` is 0.
Importer add_zero_guard(int64_t operand, const Importer& importer) {
  return [=](N n, Builder& b) { return b.select(b.equal(n[operand], 0), 0, importer(n, b)[0]); };
}

Importer make_reduce_importer(Reduce::Kind kind) {
  return [kind](N n, Builder& b) {
    return b.reduce(kind, n[0], n[1]->get_constant_ints("the axes"), n.get_bool_attribute("keep_dims"));
  };
}

Importer make_arg_reduce_importer(ArgReduce::Kind kind) {
  return [kind](N n, Builder& b) {
    return build_arg_reduce(b, kind, n[0], n.get_constant_axis(1), n.get_dtype_attribute("output_type", DType::i64));
  };
}

Results import_cast(N n, Builder& b) {
  require(n.get_dtype_attribute("DstT") != DType::none, kUnsupportedType,
          "attribute 'DstT' must be a real numeric or boolean type");
  return b.cast(n[0], n.get_dtype_attribute("DstT"));
}

Results import_add_n(N n, Builder& b) { return build_sum(b, n.inputs); }

Results import_matmul(N n, Builder& b) {
  const DType dtype = n.get_dtype_attribute("Tout", n[0]->dtype);
  return build_matmul(b, b.cast(n[0], dtype), b.cast(n[1], dtype),
                      n.get_bool_attribute("transpose_a") || n.get_bool_attribute("adj_x"),
                      n.get_bool_attribute("transpose_b") || n.get_bool_attribute("adj_y"));
}

Results import_cross(N n, Builder& b) {
  const auto roll_last_axis = [&](Value* x, int64_t shift) { return build_roll(b, x, b.materialize_dim(shift), -1); };
  return b.sub(b.mul(roll_last_axis(n[0], -1), roll_last_axis(n[1], 1)),
               b.mul(roll_last_axis(n[0], 1), roll_last_axis(n[1], -1)));
}

Results import_cumprod(N n, Builder& b) {
  return build_cumulative_reduce(b, Reduce::kProduct, n[0], n.get_constant_axis(1), n.get_bool_attribute("exclusive"),
                                 n.get_bool_attribute("reverse"));
}

// Each prefix needs its own maximum for numerical stability, so this materializes all index pairs.
Results import_cumulative_log_sum_exp(N n, Builder& b) {
  const int64_t axis = normalize_axis(n.get_constant_axis(1), n[0]->rank());
  Value* indices = b.mul(b.iota(n[0]->dim(axis), {n[0]}), n.get_bool_attribute("reverse") ? -1 : 1);
  Value* is_included = b.binary(n.get_bool_attribute("exclusive") ? Binary::kLess : Binary::kLessEqual,
                                b.reshape_to_axis(indices, axis + 1, n[0]->rank() + 1),
                                b.reshape_to_axis(indices, axis, n[0]->rank() + 1));
  return build_log_sum_exp(b, b.select(is_included, b.unsqueeze(n[0], {axis}), -INFINITY), {axis + 1}, false);
}

Results import_cumsum(N n, Builder& b) {
  return b.apply(CumSum{normalize_axis(n.get_constant_axis(1), n[0]->rank()), n.get_bool_attribute("exclusive"),
                        n.get_bool_attribute("reverse")},
                 {n[0]});
}

Value* emit_square(Value* x, Builder& b) { return b.mul(x, x); }

Results import_euclidean_norm(N n, Builder& b) {
  return b.unary(Unary::kSqrt,
                 make_reduce_importer(Reduce::kSum)(n.replace_inputs({emit_square(n[0], b), n[1]}), b)[0]);
}

Results import_round(N n, Builder& b) { return is_float(n[0]->dtype) ? b.unary(Unary::kRound, n[0]) : n[0]; }
Results import_reciprocal(N n, Builder& b) { return b.div(1, n[0]); }

}  // namespace

Importers get_math_importers() {
  return {
      {"Abs", make_unary_importer(Unary::kAbs)},
      {"Acos", make_unary_importer(Unary::kAcos)},
      {"Acosh", make_unary_importer(Unary::kAcosh)},
      {"Asin", make_unary_importer(Unary::kAsin)},
      {"Asinh", make_unary_importer(Unary::kAsinh)},
      {"Atan", make_unary_importer(Unary::kAtan)},
      {"Atanh", make_unary_importer(Unary::kAtanh)},
      {"Ceil", make_unary_importer(Unary::kCeil)},
      {"Cos", make_unary_importer(Unary::kCos)},
      {"Cosh", make_unary_importer(Unary::kCosh)},
      {"Erf", make_unary_importer(Unary::kErf)},
      {"Exp", make_unary_importer(Unary::kExp)},
      {"Floor", make_unary_importer(Unary::kFloor)},
      {"Log", make_unary_importer(Unary::kLog)},
      {"LogicalNot", make_unary_importer(Unary::kNot)},
      {"Neg", make_unary_importer(Unary::kNeg)},
      {"Rint", import_round},
      {"Round", import_round},
      {"Rsqrt", make_unary_importer(Unary::kRsqrt)},
      {"Sigmoid", make_unary_importer(Unary::kSigmoid)},
      {"Sign", make_unary_importer(Unary::kSign)},
      {"Sin", make_unary_importer(Unary::kSin)},
      {"Sinh", make_unary_importer(Unary::kSinh)},
      {"Sqrt", make_unary_importer(Unary::kSqrt)},
      {"Tan", make_unary_importer(Unary::kTan)},
      {"Tanh", make_unary_importer(Unary::kTanh)},
      {"Square", [](N n, Builder& b) { return emit_square(n[0], b); }},
      {"Inv", import_reciprocal},
      {"Reciprocal", import_reciprocal},
      {"Erfc", make_decomposed_importer(build_erfc)},
      {"Expm1", make_decomposed_importer(build_expm1)},
      {"Log1p", make_decomposed_importer(build_log1p)},
      {"IsFinite", make_decomposed_importer(build_is_finite)},
      {"IsInf", make_decomposed_importer(build_is_inf)},
      {"IsNan", make_decomposed_importer(build_is_nan)},
      {"Cast", import_cast},

      {"Add", make_binary_importer(Binary::kAdd)},
      {"AddV2", make_binary_importer(Binary::kAdd)},
      {"AddN", import_add_n},
      {"AccumulateNV2", import_add_n},
      {"Sub", make_binary_importer(Binary::kSub)},
      {"Mul", make_binary_importer(Binary::kMul)},
      {"Div", make_binary_importer(Binary::kDiv)},
      {"RealDiv", make_binary_importer(Binary::kDiv)},
      {"FloorDiv", make_decomposed_importer(build_floor_quotient)},
      {"FloorMod", make_binary_importer(Binary::kFloorMod)},
      {"TruncateDiv", [](N n, Builder& b) { return build_trunc(b, b.div(n[0], n[1])); }},
      {"Mod", make_decomposed_importer(build_truncated_mod)},
      {"TruncateMod", make_decomposed_importer(build_truncated_mod)},
      {"DivNoNan", add_zero_guard(1, make_binary_importer(Binary::kDiv))},
      {"MulNoNan", add_zero_guard(1, make_binary_importer(Binary::kMul))},
      {"Xdivy", add_zero_guard(0, make_binary_importer(Binary::kDiv))},
      {"Xlogy", add_zero_guard(0, [](N n, Builder& b) { return b.mul(n[0], b.unary(Unary::kLog, n[1])); })},
      {"Xlog1py", add_zero_guard(0, [](N n, Builder& b) { return b.mul(n[0], build_log1p(b, n[1])); })},
      {"Pow", make_binary_importer(Binary::kPow)},
      {"Atan2", make_binary_importer(Binary::kAtan2)},
      {"Minimum", make_binary_importer(Binary::kMin)},
      {"Maximum", make_binary_importer(Binary::kMax)},
      {"SquaredDifference", [](N n, Builder& b) { return emit_square(b.sub(n[0], n[1]), b); }},
      {"ClipByValue", [](N n, Builder& b) { return b.max(b.min(n[0], n[2]), n[1]); }},
      {"LogicalAnd", make_binary_importer(Binary::kAnd)},
      {"LogicalOr", make_binary_importer(Binary::kOr)},
      {"Equal", make_binary_importer(Binary::kEqual)},
      {"NotEqual", [](N n, Builder& b) { return b.negate(b.equal(n[0], n[1])); }},
      {"ApproximateEqual",
       [](N n, Builder& b) {
         return b.less(b.unary(Unary::kAbs, b.sub(n[0], n[1])), n.get_float_attribute("tolerance", 1e-5));
       }},
      {"Less", make_binary_importer(Binary::kLess)},
      {"LessEqual", make_binary_importer(Binary::kLessEqual)},
      {"Greater", make_binary_importer(Binary::kLess, true)},
      {"GreaterEqual", make_binary_importer(Binary::kLessEqual, true)},
      {"Select", [](N n, Builder& b) { return build_row_select(b, n[0], n[1], n[2]); }},
      {"SelectV2", [](N n, Builder& b) { return b.select(n[0], n[1], n[2]); }},

      {"BitwiseAnd", make_bitwise_importer(BitwiseKind::kAnd)},
      {"BitwiseOr", make_bitwise_importer(BitwiseKind::kOr)},
      {"BitwiseXor", make_bitwise_importer(BitwiseKind::kXor)},
      {"Invert", make_decomposed_importer(build_bitwise_not)},
      {"LeftShift", make_decomposed_importer(build_shift_left)},
      {"RightShift", make_decomposed_importer(build_shift_right)},

      {"Sum", make_reduce_importer(Reduce::kSum)},
      {"Mean", make_reduce_importer(Reduce::kMean)},
      {"Prod", make_reduce_importer(Reduce::kProduct)},
      {"Min", make_reduce_importer(Reduce::kMin)},
      {"Max", make_reduce_importer(Reduce::kMax)},
      {"All", make_reduce_importer(Reduce::kMin)},
      {"Any", make_reduce_importer(Reduce::kMax)},
      {"EuclideanNorm", import_euclidean_norm},
      {"L2Loss",
       [](N n, Builder& b) {
         return b.mul(b.reduce(Reduce::kSum, emit_square(n[0], b), iota(n[0]->rank()), false), 0.5);
       }},
      {"ArgMax", make_arg_reduce_importer(ArgReduce::kMax)},
      {"ArgMin", make_arg_reduce_importer(ArgReduce::kMin)},
      {"Cumsum", import_cumsum},
      {"Cumprod", import_cumprod},
      {"CumulativeLogsumexp", import_cumulative_log_sum_exp},

      {"MatMul", import_matmul},
      {"SparseMatMul", import_matmul},
      {"BatchMatMul", import_matmul},
      {"BatchMatMulV2", import_matmul},
      {"BatchMatMulV3", import_matmul},
      {"Einsum", [](N n, Builder& b) { return build_einsum(b, n.get_string_attribute("equation"), n.inputs); }},
      {"Cross", import_cross},
  };
}

}  // namespace tensorferry::tf
