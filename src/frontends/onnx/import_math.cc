#include "decompositions/einsum.h"
#include "decompositions/math.h"
#include "formats/onnx/op_mapping.h"
#include "frontends/onnx/node.h"
#include "support/error.h"

namespace tensorferry::onnx {
namespace {

constexpr int64_t kMaxDetRows = 64;

Value* build_variadic(Binary::Kind kind, N n, Builder& b) {
  Value* result = n[0];
  for (Value* x : drop_front(n.get_tensor_inputs(), 1)) result = b.binary(kind, result, x);
  return result;
}

Results import_pow(N n, Builder& b) {
  const DType dtype = is_float(n[0]->dtype) || !is_float(n[1]->dtype) ? n[0]->dtype : n[1]->dtype;
  return b.cast(b.binary(Binary::kPow, b.cast(n[0], dtype), b.cast(n[1], dtype)), n[0]->dtype);
}

Results import_mod(N n, Builder& b) {
  return n.get_bool_attribute("fmod") ? build_truncated_mod(b, n[0], n[1]) : b.binary(Binary::kFloorMod, n[0], n[1]);
}

Results import_clip(N n, Builder& b) {
  Value* low = n.get_optional_input(1);
  Value* high = n.get_optional_input(2);
  if (!low && !high)
    return b.clamp(n[0], n.get_float_attribute("min", -INFINITY), n.get_float_attribute("max", INFINITY));
  const auto is_absent_or_constant = [](const Value* bound) { return !bound || bound->constant; };
  if (is_float(n[0]->dtype) && n[0]->dtype != DType::f64 && is_absent_or_constant(low) && is_absent_or_constant(high)) {
    return b.clamp(n[0], low ? static_cast<float>(low->constant.to_double()) : -INFINITY,
                   high ? static_cast<float>(high->constant.to_double()) : INFINITY);
  }
  Value* lower_clamped = low ? b.max(n[0], b.reshape(low, {})) : n[0];
  return high ? b.min(lower_clamped, b.reshape(high, {})) : lower_clamped;
}

Results import_is_inf(N n, Builder& b) {
  const bool positive = n.get_bool_attribute("detect_positive", true);
  if (positive != n.get_bool_attribute("detect_negative", true)) return b.equal(n[0], positive ? INFINITY : -INFINITY);
  return positive ? build_is_inf(b, n[0]) : b.fill(DType::boolean, n[0]->shape, 0, {n[0]});
}

Results import_bit_cast(N n, Builder& b) {
  const DType to = to_dtype(n.get_int_attribute("to"));
  require(get_element_size(to) == get_element_size(n[0]->dtype), kInvalidAttribute,
          "cannot BitCast {} to {}: the bit widths differ", get_dtype_name(n[0]->dtype), get_dtype_name(to));
  if (to == n[0]->dtype || (!is_float(to) && !is_float(n[0]->dtype))) return b.cast(n[0], to);
  require(static_cast<bool>(n[0]->constant), kNonConstantOperand, "BitCast from {} to {} requires a constant input",
          get_dtype_name(n[0]->dtype), get_dtype_name(to));
  const auto bits = std::make_shared<const Tensor>(n[0]->constant.compute());
  return b.constant(Tensor::make_view(to, bits->dims(), bits->bytes(), bits));
}

// A shift amount outside [0, width) yields 0, or the sign extension for an arithmetic right shift.
Results import_bit_shift(N n, Builder& b) {
  const bool left = n.get_enum_attribute("direction", "", {"LEFT", "RIGHT"}) == 0;
  const int64_t width = 8 * get_element_size(n[0]->dtype);
  Value* in_range = b.logical_and(b.less_equal(0, n[1]), b.less(n[1], width));
  Value* amounts = b.select(in_range, n[1], width - 1);
  Value* shifted = left ? build_shift_left(b, n[0], amounts) : build_shift_right(b, n[0], amounts);
  return left || is_unsigned(n[0]->dtype) ? b.select(in_range, shifted, 0) : shifted;
}

Importer make_bitwise_importer(BitwiseKind kind) {
  return [kind](N n, Builder& b) { return build_bitwise(b, kind, n[0], n[1]); };
}

// `factor` may be fractional even if `x` has an integer type.
Value* apply_scale(Value* x, float factor, Builder& b) {
  if (factor == 1) return x;
  return is_float(x->dtype) || factor == std::floor(factor) ? b.mul(x, factor)
                                                            : b.cast(b.mul(b.cast(x, DType::f64), factor), x->dtype);
}

Value* import_gemm(N n, Builder& b) {
  require(n[0]->rank() >= 1 && n[1]->rank() == 2, kInvalidOperand,
          "inputs A and B of Gemm have ranks {} and {}; expected 2", n[0]->rank(), n[1]->rank());
  Value* right = n.get_bool_attribute("transB") ? b.transpose(n[1], {1, 0}) : n[1];
  Value* product =
      apply_scale(build_matmul(b, n[0], right, n.get_bool_attribute("transA")), n.get_float_attribute("alpha", 1), b);
  return n.get_optional_input(2) && n.get_float_attribute("beta", 1) != 0
             ? b.add(product, apply_scale(n[2], n.get_float_attribute("beta", 1), b))
             : product;
}

Results import_fused_gemm(N n, Builder& b) {
  const auto parameter = [&](int index, double fallback) {
    const char* second = n.get_string_attribute("activation") == "Selu" ? "activation_gamma" : "activation_beta";
    return n.get_float_attribute(index == 0 ? "activation_alpha" : second, static_cast<float>(fallback));
  };
  return make_activation(n.get_string_attribute("activation"), parameter)(b, import_gemm(n, b));
}

Results import_fused_matmul(N n, Builder& b) {
  const auto operand = [&](Value* x, std::string_view batch_flag, std::string_view flag) {
    if (x->rank() > 2 && n.get_bool_attribute(batch_flag))
      x = b.transpose(x, make_move_axis_permutation(x->rank(), 0, -2));
    return x->rank() > 1 && n.get_bool_attribute(flag) ? b.transpose(x, make_move_axis_permutation(x->rank(), -1, -2))
                                                       : x;
  };
  Value* left = operand(n[0], "transBatchA", "transA");
  return apply_scale(build_matmul(b, left, operand(n[1], "transBatchB", "transB")), n.get_float_attribute("alpha", 1),
                     b);
}

// Multiplies by all groups and then gathers, which needs far less memory than gathering a weight matrix per index.
Results import_grouped_matmul(N n, Builder& b) {
  Value* products = build_matmul(b, n[0], n[1], false, n.get_bool_attribute("transB"));
  if (n.get_optional_input(3)) products = b.add(products, b.unsqueeze(n[3], {1}));
  return b.gather_nd(b.transpose(products, {1, 0, 2}), b.unsqueeze(n[2], {-1}), 1);
}

// Gaussian elimination with partial pivoting, unrolled over the columns.
Results import_det(N n, Builder& b) {
  const int64_t size = n[0]->dim(-1).value();
  if (size > kMaxDetRows)
    fail(kLimitExceeded, "Det of a matrix with {} rows is not supported; the maximum is {}", size, kMaxDetRows);
  const Shape batch = slice_vector(n[0]->shape, 0, std::max<int64_t>(n[0]->rank() - 2, 0));
  Value* rows = b.reshape(n[0], {product(batch), size, size});
  Value* result = b.fill(rows->dtype, {product(batch), 1, 1}, 1, {rows});
  for (int64_t remaining = size; remaining > 1; --remaining) {
    Value* pivot_index =
        build_arg_reduce(b, ArgReduce::kMax, b.unary(Unary::kAbs, b.select_index(rows, 2, 0)), 1, DType::i32, true);
    Value* remaining_indices =
        b.add(b.iota(remaining - 1), b.cast(b.less_equal(pivot_index, b.iota(remaining - 1)), DType::i32));
    const Values pivot_row = b.split(build_batched_gather(b, rows, pivot_index, 1, 1), 2, {1, remaining - 1});
    const Values remaining_rows =
        b.split(build_batched_gather(b, rows, remaining_indices, 1, 1), 2, {1, remaining - 1});
    Value* is_even = b.equal(b.binary(Binary::kFloorMod, b.unsqueeze(pivot_index, {2}), 2), 0);
    result = b.mul(result, b.select(is_even, pivot_row[0], b.negate(pivot_row[0])));
    rows = b.sub(remaining_rows[1],
                 b.mul(b.div(remaining_rows[0], b.select(b.equal(pivot_row[0], 0), 1, pivot_row[0])), pivot_row[1]));
  }
  return b.reshape(size > 0 ? b.mul(result, rows) : result, batch, {n[0]});
}

}  // namespace

Importers get_math_importers() {
  Importers importers{
      {"Reciprocal", [](N n, Builder& b) { return b.div(1, n[0]); }},
      {"Log1p", [](N n, Builder& b) { return build_log1p(b, n[0]); }},
      {"Expm1", [](N n, Builder& b) { return build_expm1(b, n[0]); }},
      {"IsNaN", [](N n, Builder& b) { return build_is_nan(b, n[0]); }},
      {"IsInf", import_is_inf},
      {"Clip", import_clip},
      {"Cast", [](N n, Builder& b) { return b.cast(n[0], to_dtype(n.get_int_attribute("to"))); }},
      {"CastLike", [](N n, Builder& b) { return b.cast(n[0], n[1]->dtype); }},
      {"BitCast", import_bit_cast},

      {"Sum", [](N n, Builder& b) { return build_sum(b, n.get_tensor_inputs()); }},
      {"Mean", [](N n, Builder& b) { return b.div(build_sum(b, n.get_tensor_inputs()), std::ssize(n.inputs)); }},
      {"Min", [](N n, Builder& b) { return build_variadic(Binary::kMin, n, b); }},
      {"Max", [](N n, Builder& b) { return build_variadic(Binary::kMax, n, b); }},
      {"Pow", import_pow},
      {"Mod", import_mod},
      {"Greater", [](N n, Builder& b) { return b.less(n[1], n[0]); }},
      {"GreaterOrEqual", [](N n, Builder& b) { return b.less_equal(n[1], n[0]); }},
      {"Where", [](N n, Builder& b) { return b.select(n[0], n[1], n[2]); }},

      {"Xor", make_bitwise_importer(BitwiseKind::kXor)},
      {"BitwiseAnd", make_bitwise_importer(BitwiseKind::kAnd)},
      {"BitwiseOr", make_bitwise_importer(BitwiseKind::kOr)},
      {"BitwiseXor", make_bitwise_importer(BitwiseKind::kXor)},
      {"BitwiseNot", [](N n, Builder& b) { return build_bitwise_not(b, n[0]); }},
      {"BitShift", import_bit_shift},

      {"MatMul", [](N n, Builder& b) { return build_matmul(b, n[0], n[1]); }},
      {"Gemm", import_gemm},
      {"GroupedMatMul", import_grouped_matmul},
      {"Einsum",
       [](N n, Builder& b) { return build_einsum(b, n.get_string_attribute("equation"), n.get_tensor_inputs()); }},
      {"Det", import_det},
      {"com.microsoft.FusedGemm", import_fused_gemm},
      {"com.microsoft.FusedMatMul", import_fused_matmul},
  };
  for (const auto& op : kUnaryOps) importers[op.first] = [op](N n, Builder& b) { return b.unary(op.second, n[0]); };
  for (const auto& op : kBinaryOps)
    importers.try_emplace(op.first, [op](N n, Builder& b) { return b.binary(op.second, n[0], n[1]); });
  return importers;
}

}  // namespace tensorferry::onnx
