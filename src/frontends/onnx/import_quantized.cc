// Each quantized op is imported in QDQ form: a float op between Dequantize and Quantize.
#include <bit>
#include <ranges>

#include "frontends/onnx/node.h"
#include "ops/ops.h"
#include "support/error.h"

namespace tensorferry::onnx {
namespace {

// Float32 represents every integer up to this magnitude.
constexpr double kMaxExactSum = 0x1p24;
// The largest difference between an 8-bit value and its zero point.
constexpr double kMaxFactor = 255;

// Makes a per-tensor, per-axis or per-block scale or zero point broadcastable to `x`.
Value* align_parameter(Value* parameter, Value* x, int64_t axis, int64_t block, Builder& b) {
  if (parameter->size() == 1) return b.reshape(parameter, {});
  if (block <= 0) return parameter->rank() == 1 ? b.reshape_to_axis(parameter, axis, x->rank()) : parameter;
  axis = normalize_axis(axis, x->rank());
  return b.gather(parameter, b.div(b.iota(x->dim(axis), {x}), block), axis);
}

Value* build_dequantize(Value* q, Value* scale, Value* zero_point, Builder& b, int64_t axis = 1, int64_t block = 0) {
  if (!zero_point) zero_point = b.scalar(q->dtype, 0);
  Value* x = b.apply(Dequantize{scale->dtype},
                     {q, align_parameter(scale, q, axis, block, b), align_parameter(zero_point, q, axis, block, b)});
  if (is_provably_unequal(x->size(), q->size()))
    fail(kInvalidOperand, "scale {} does not broadcast to the quantized tensor {}", format_type(*scale),
         format_type(*q));
  return x;
}

// Dequantizes input `index` with the scale and zero point in the next two inputs.
Value* dequantize_input(N n, int64_t index, Builder& b, int64_t axis = 1) {
  return build_dequantize(n[index], n[index + 1], n.get_optional_input(index + 2), b, axis);
}

// Quantizes `y` with the scale and zero point in inputs `index` and `index` + 1. Without a zero point, the result has
// the dtype of `like`.
Value* quantize_result(N n, int64_t index, Value* y, const Value* like, Builder& b) {
  Value* zero_point = n.get_optional_input(index + 1) ? n[index + 1] : b.scalar(like->dtype, 0);
  return b.apply(Quantize{zero_point->dtype}, {y, b.reshape(n[index], {}), b.reshape(zero_point, {})});
}

Results import_quantize(N n, Builder& b) {
  Value* zero_point = n.get_optional_input(2) ? n[2]
                                              : b.scalar(n.get_int_attribute("output_dtype", 0) == 0
                                                             ? DType::u8
                                                             : n.get_dtype_attribute("output_dtype", DType::u8),
                                                         0);
  const auto align_to_input = [&](Value* parameter) {
    return align_parameter(parameter, n[0], n.get_int_attribute("axis", 1), n.get_int_attribute("block_size", 0), b);
  };
  Value* x = is_float(n[0]->dtype) ? n[0] : b.cast(n[0], DType::f32);
  Value* scale = is_float(n[1]->dtype) ? n[1] : b.cast(n[1], DType::f32);
  return b.apply(Quantize{zero_point->dtype}, {x, align_to_input(scale), align_to_input(zero_point)});
}

Results import_dequantize(N n, Builder& b) {
  Value* x = build_dequantize(n[0], n[1], n.get_optional_input(2), b, n.get_int_attribute("axis", 1),
                              n.get_int_attribute("block_size", 0));
  return n.get_int_attribute("output_dtype", 0) == 0 ? x : b.cast(x, n.get_dtype_attribute("output_dtype", x->dtype));
}

// Returns the quantized tensor, its scale and its zero point.
Values build_dynamic_quantize(Value* x, Builder& b) {
  const auto reduce_all = [&](Reduce::Kind kind) { return b.reduce(kind, x, iota(x->rank()), false); };
  Value* low = b.min(reduce_all(Reduce::kMin), 0);
  Value* width = b.sub(b.max(reduce_all(Reduce::kMax), 0), low);
  Value* scale = b.select(b.equal(width, 0), 1, b.div(width, 255));
  Value* zero_point = b.apply(Quantize{DType::u8}, {b.negate(low), scale, b.scalar(DType::u8, 0)});
  return {b.apply(Quantize{DType::u8}, {x, scale, zero_point}), scale, zero_point};
}

Value* dequantize_bias(Value* integers, Value* scale, Builder& b) {
  return integers ? build_dequantize(integers, scale, nullptr, b, -1) : nullptr;
}

Results import_conv(N n, Builder& b) {
  require(!n.get_bool_attribute("channels_last"), kUnsupportedFeature,
          "QLinearConv with attribute 'channels_last' = 1 is not supported");
  const Values inputs{dequantize_input(n, 0, b), dequantize_input(n, 3, b, 0),
                      dequantize_bias(n.get_optional_input(8), b.mul(n[1], n[4]), b)};
  return quantize_result(n, 6, n.import_as("Conv", inputs, b)[0], n[0], b);
}

Results import_gemm(N n, Builder& b) {
  const Values inputs{
      dequantize_input(n, 0, b), dequantize_input(n, 3, b, n.get_bool_attribute("transB") ? 0 : 1),
      dequantize_bias(n.get_optional_input(6), b.mul(b.mul(n[1], n[4]), n.get_float_attribute("alpha", 1)), b)};
  Value* y = n.import_as("Gemm", inputs, b)[0];
  return n.get_optional_input(7) ? quantize_result(n, 7, y, n[0], b) : y;
}

// An upper bound on the sum of absolute weights along `axes`, which is infinite for a dynamic dimension.
double get_weight_norm_bound(const Value* weights, const Ints& axes) {
  const Dim term_count = product(select_elements(weights->shape, axes));
  if (!term_count.is_static()) return INFINITY;
  const double bound = kMaxFactor * static_cast<double>(term_count.value());
  if (bound * kMaxFactor <= kMaxExactSum || !weights->constant) return bound;
  const Tensor magnitudes = run_op(Unary{Unary::kAbs}, {weights->constant.materialize()})[0];
  double norm = 0;
  for (const double sum : run_op(Reduce{Reduce::kSum, axes}, {magnitudes})[0].to_double_vector())
    norm = std::max(norm, sum);
  return norm;
}

// Runtimes multiply int32 slowly or not at all, so the product runs in float32. If a sum could exceed 2^24, the input
// is split into digits whose sums cannot, and those are combined in int32.
Results import_integer_product(N n, Builder& b) {
  const bool is_conv = n.get_op_type() == "ConvInteger";
  Value* one = b.scalar(DType::f32, 1);
  Value* x = build_dequantize(n[0], one, n.get_optional_input(2), b, is_conv ? 1 : -2);
  Value* weights = build_dequantize(n[1], one, n.get_optional_input(3), b, is_conv ? 0 : -1);
  require(weights->rank() > 0, kInvalidOperand, "input 1 has rank 0; expected at least 1");
  const Ints summed_axes = is_conv ? iota(1, weights->rank()) : Ints{std::max<int64_t>(weights->rank() - 2, 0)};
  const double max_digit = kMaxExactSum / std::max(get_weight_norm_bound(weights, summed_axes), 1.0);
  if (max_digit < 2) {
    require(!is_conv, kLimitExceeded,
            "the sums of ConvInteger cannot be computed exactly; input 1 must be smaller, with a static shape");
    return n.import_as("MatMul", {b.cast(x, DType::i32), b.cast(weights, DType::i32)}, b);
  }
  const auto multiply = [&](Value* digit) {
    return b.cast(b.unary(Unary::kRound, n.import_as(is_conv ? "Conv" : "MatMul", {digit, weights}, b)[0]), DType::i32);
  };
  const auto base = static_cast<int64_t>(std::bit_floor(static_cast<uint32_t>(max_digit)));
  Values low_sums;
  for (double range = kMaxFactor; range > max_digit; range = std::ceil(range / static_cast<double>(base))) {
    Value* high = b.unary(Unary::kFloor, b.div(x, base));
    low_sums.push_back(multiply(b.sub(x, b.mul(high, base))));
    x = high;
  }
  Value* sum = multiply(x);
  for (Value* low_sum : std::views::reverse(low_sums)) sum = b.add(b.mul(sum, base), low_sum);
  return sum;
}

Value* build_matmul_with_bias(N n, Value* x, Value* weights, Value* bias, Builder& b) {
  Value* y = n.import_as("MatMul", {x, weights}, b)[0];
  return bias ? b.add(y, bias) : y;
}

Results import_dynamic_matmul(N n, Builder& b) {
  const Values x = build_dynamic_quantize(n[0], b);
  return build_matmul_with_bias(n, build_dequantize(x[0], x[1], x[2], b), dequantize_input(n, 1, b, -1),
                                n.get_optional_input(4), b);
}

// Unpacks `bits`-wide values, least significant bits first, to shape [rows, blocks, values].
Tensor unpack_bits(const Tensor& packed, int64_t bits, int64_t rows, int64_t blocks, int64_t values) {
  require(packed.dtype() == DType::u8 && packed.size() / rows * 8 / bits >= checked_mul(blocks, values),
          kInvalidOperand, "the packed tensor has {} {} elements; expected u8 data for [{},{},{}] values of {} bits",
          packed.size(), get_dtype_name(packed.dtype()), rows, blocks, values, bits);
  const Tensor bytes = packed.materialize();
  Tensor unpacked_values = Tensor::allocate(DType::u8, {rows, blocks, values});
  for (int64_t row = 0; row < rows; ++row) {
    const uint8_t* in = bytes.data<uint8_t>() + row * (packed.size() / rows);
    uint8_t* out = unpacked_values.mutable_data<uint8_t>() + row * blocks * values;
    for (int64_t i = 0; i < blocks * values; ++i) out[i] = (in[i * bits / 8] >> (i * bits % 8)) & ((1 << bits) - 1);
  }
  return unpacked_values;
}

Results import_matmul_nbits(N n, Builder& b) {
  const int64_t bits = n.get_int_attribute("bits", 4);
  const int64_t block = n.get_int_attribute("block_size");
  const int64_t rows = n.get_int_attribute("N");
  require((bits == 2 || bits == 4 || bits == 8) && block > 0 && rows > 0, kUnsupportedFeature,
          "MatMulNBits with 'bits' = {}, 'block_size' = {} and 'N' = {} is not supported", bits, block, rows);
  require(!n.get_optional_input(4) && (!n.get_optional_input(3) || n[3]->dtype == DType::u8), kUnsupportedFeature,
          "MatMulNBits with the input 'g_idx' or with float zero points is not supported");
  const int64_t blocks = ceil_div(n.get_int_attribute("K"), block);
  Value* integers = b.constant(unpack_bits(n.get_constant_input(1, "weights"), bits, rows, blocks, block));
  Value* zero_points = n.get_optional_input(3)
                           ? b.constant(unpack_bits(n.get_constant_input(3, "zero points"), bits, rows, blocks, 1))
                           : b.scalar(DType::u8, 1 << (bits - 1));
  Value* weights = build_dequantize(integers, b.reshape(n[2], {rows, blocks, 1}), zero_points, b);
  weights = b.slice(b.reshape(weights, {rows, blocks * block}), 1, 0, n.get_int_attribute("K"));
  n.context.report.notes.add(kPrecisionChanged, "block-quantized weights are dequantized to float", b.source);
  return build_matmul_with_bias(n, n[0], b.transpose(weights, {1, 0}), n.get_optional_input(5), b);
}

Importer make_unary_importer(std::string_view op) {
  return [op](N n, Builder& b) {
    const int64_t rank = n[0]->rank();
    const Ints permutation =
        n.get_bool_attribute("channels_last") && rank > 1 ? make_move_axis_permutation(rank, rank - 1, 1) : iota(rank);
    Value* y = n.import_as(op, {b.transpose(dequantize_input(n, 0, b), permutation)}, b)[0];
    return quantize_result(n, 3, b.transpose(y, invert_permutation(permutation)), n[0], b);
  };
}

Importer make_binary_importer(std::string_view op) {
  return [op](N n, Builder& b) {
    return quantize_result(n, 6, n.import_as(op, {dequantize_input(n, 0, b, -2), dequantize_input(n, 3, b, -1)}, b)[0],
                           n[0], b);
  };
}

Results import_concat(N n, Builder& b) {
  Values parts;
  for (int64_t i = 2; i < std::ssize(n.inputs); i += 3) parts.push_back(dequantize_input(n, i, b));
  return quantize_result(n, 0, n.import_as("Concat", parts, b)[0], n[2], b);
}

// The attribute `opset` selects the Softmax semantics.
Results import_softmax(N n, Builder& b) {
  const Shape& shape = n[0]->shape;
  const int64_t axis = n.get_axis_attribute(-1);
  Value* x = dequantize_input(n, 0, b);
  if (n.get_int_attribute("opset") < 13)
    x = b.reshape(x, concat_vectors(slice_vector(shape, 0, axis), {product(drop_front(shape, axis))}));
  return quantize_result(n, 3, b.reshape(b.apply(Softmax{axis}, {x}), shape, {n[0]}), n[0], b);
}

}  // namespace

Importers get_quantized_importers() {
  return {
      {"QuantizeLinear", import_quantize},
      {"DequantizeLinear", import_dequantize},
      {"DynamicQuantizeLinear", [](N n, Builder& b) { return build_dynamic_quantize(n[0], b); }},
      {"QLinearConv", import_conv},
      {"QLinearMatMul", make_binary_importer("MatMul")},
      {"ConvInteger", import_integer_product},
      {"MatMulInteger", import_integer_product},
      {"com.microsoft.QuantizeLinear", import_quantize},
      {"com.microsoft.DequantizeLinear", import_dequantize},
      {"com.microsoft.QLinearConv", import_conv},
      {"com.microsoft.QGemm", import_gemm},
      {"com.microsoft.QLinearAdd", make_binary_importer("Add")},
      {"com.microsoft.QLinearMul", make_binary_importer("Mul")},
      {"com.microsoft.QLinearSigmoid", make_unary_importer("Sigmoid")},
      {"com.microsoft.QLinearLeakyRelu", make_unary_importer("LeakyRelu")},
      {"com.microsoft.QLinearAveragePool", make_unary_importer("AveragePool")},
      {"com.microsoft.QLinearGlobalAveragePool", make_unary_importer("GlobalAveragePool")},
      {"com.microsoft.QLinearConcat", import_concat},
      {"com.microsoft.QLinearSoftmax", import_softmax},
      {"com.microsoft.QLinearWhere",
       [](N n, Builder& b) {
         return quantize_result(n, 7, b.select(n[0], dequantize_input(n, 1, b), dequantize_input(n, 4, b)), n[1], b);
       }},
      {"com.microsoft.DynamicQuantizeMatMul", import_dynamic_matmul},
      {"com.microsoft.MatMulIntegerToFloat",
       [](N n, Builder& b) {
         return build_matmul_with_bias(n, build_dequantize(n[0], n[2], n.get_optional_input(4), b, -2),
                                       build_dequantize(n[1], n[3], n.get_optional_input(5), b, -1),
                                       n.get_optional_input(6), b);
       }},
      {"com.microsoft.MatMulNBits", import_matmul_nbits},
  };
}

}  // namespace tensorferry::onnx
