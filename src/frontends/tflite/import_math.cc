#include <algorithm>

#include "decompositions/arrays.h"
#include "decompositions/math.h"
#include "decompositions/signal.h"
#include "frontends/tflite/node.h"

namespace tensorferry::tflite {
namespace {

template <class Options>
Importer make_fused_binary_importer(Binary::Kind kind) {
  return [kind](N n, Builder& b) {
    return apply_activation(b.binary(kind, n[0], n[1]), n.get_options<Options>().fused_activation_function(), b);
  };
}

Importer make_reduce_importer(Reduce::Kind kind) {
  return [kind](N n, Builder& b) {
    return b.reduce(kind, n[0], n[1]->get_constant_ints("the axes"), n.get_options<ReducerOptions>().keep_dims());
  };
}

Importer make_arg_reduce_importer(ArgReduce::Kind kind) {
  return [kind](N n, Builder& b) { return build_arg_reduce(b, kind, n[0], n.get_int_input(1), n.get_output_dtype()); };
}

Results import_cumsum(N n, Builder& b) {
  const auto& options = n.get_options<CumsumOptions>();
  return b.apply(CumSum{normalize_axis(n.get_int_input(1), n[0]->rank()), options.exclusive(), options.reverse()},
                 {n[0]});
}

// The kernel floors a float64 quotient. That is one less where the float32 quotient was rounded up to an integer.
Results import_floor_div(N n, Builder& b) {
  if (!is_float(n[0]->dtype)) return b.binary(Binary::kFloorDiv, n[0], n[1]);
  Value* quotient = b.div(n[0], n[1]);
  Value* floor = b.unary(Unary::kFloor, quotient);
  Value* fraction = b.div(b.binary(Binary::kFloorMod, n[0], n[1]), n[1]);
  Value* is_integral = b.logical_and(b.equal(floor, quotient), b.less(b.unary(Unary::kAbs, quotient), 0x1p24));
  return b.select(b.logical_and(is_integral, b.less(0.5, fraction)), b.sub(floor, 1), floor);
}

// The kernel saturates out-of-range values.
Results import_cast(N n, Builder& b) {
  const DType to = n.get_output_dtype();
  const bool may_overflow = is_float(n[0]->dtype) && is_integer(to) && get_element_size(to) <= 2;
  return b.cast(may_overflow
                    ? b.clamp(n[0], static_cast<float>(get_lowest_value(to)), static_cast<float>(get_highest_value(to)))
                    : n[0],
                to);
}

// Scope dequantizes 8-bit and 16-bit operands and quantizes the result, so only a cast remains.
Results import_quantize_or_dequantize(N n, Builder& b) { return b.cast(n.get_float_input(0, b), DType::f32); }

// The range is nudged so that zero is exactly representable.
Results import_fake_quant(N n, Builder& b) {
  const auto& o = n.get_options<FakeQuantOptions>();
  require(o.num_bits() >= 2 && o.num_bits() <= 16 && o.min() < o.max(), kInvalidAttribute,
          "FAKE_QUANT has num_bits = {} and the range [{}, {}]; expected 2 to 16 bits and min < max", o.num_bits(),
          o.min(), o.max());
  const float quant_min = o.narrow_range() ? 1 : 0;
  const auto quant_max = static_cast<float>((1 << o.num_bits()) - 1);
  const float scale = (o.max() - o.min()) / (quant_max - quant_min);
  const float zero = std::round(std::clamp(quant_min - o.min() / scale, quant_min, quant_max));
  const float first = (quant_min - zero) * scale;
  Value* steps = b.mul(b.sub(b.clamp(n[0], first, (quant_max - zero) * scale), first), 1 / scale);
  return b.add(b.mul(b.unary(Unary::kFloor, b.add(steps, 0.5)), scale), first);
}

Value* build_square(Value* x, Builder& b) { return b.mul(x, x); }

Results import_rfft(N n, Builder& b) {
  const Ints lengths = n[1]->get_constant_ints("fft_length");
  require(lengths.size() == 2, kInvalidOperand, "fft_length has {} elements; expected 2", lengths.size());
  const Complex rows = build_dft(b, {n[0]}, -1, lengths[1], lengths[1] / 2 + 1);
  const Complex spectrum =
      lengths[0] == 1 && n[0]->dim(-2) == 1 ? rows : build_dft(b, rows, -2, lengths[0], lengths[0]);
  return b.stack({spectrum.real, spectrum.imaginary}, -1);
}

Results import_magnitude(N n, Builder& b) {
  return b.unary(Unary::kSqrt, b.reduce(Reduce::kSum, build_square(n[0], b), {-1}, false));
}

}  // namespace

Importers get_math_importers() {
  Importers importers{
      {OpCode::GELU,
       [](N n, Builder& b) {
         return b.unary(n.get_options<GeluOptions>().approximate() ? Unary::kGeluTanh : Unary::kGelu, n[0]);
       }},
      {OpCode::LEAKY_RELU,
       [](N n, Builder& b) { return b.binary(Binary::kPrelu, n[0], n.get_options<LeakyReluOptions>().alpha()); }},
      {OpCode::RELU_0_TO_1, [](N n, Builder& b) { return b.clamp(n[0], 0, 1); }},
      {OpCode::SQUARE, [](N n, Builder& b) { return build_square(n[0], b); }},
      {OpCode::BUCKETIZE,
       [](N n, Builder& b) {
         return build_bucketize(b, n[0], to_vector<double>(n.get_options<BucketizeOptions>().boundaries()));
       }},

      {OpCode::CAST, import_cast},
      {OpCode::BITCAST, [](N n, Builder& b) { return build_bitcast(b, n[0], n.get_output_dtype()); }},
      {OpCode::QUANTIZE, import_quantize_or_dequantize},
      {OpCode::DEQUANTIZE, import_quantize_or_dequantize},
      {OpCode::FAKE_QUANT, import_fake_quant},

      {OpCode::ADD, make_fused_binary_importer<AddOptions>(Binary::kAdd)},
      {OpCode::SUB, make_fused_binary_importer<SubOptions>(Binary::kSub)},
      {OpCode::MUL, make_fused_binary_importer<MulOptions>(Binary::kMul)},
      {OpCode::DIV, make_fused_binary_importer<DivOptions>(Binary::kDiv)},
      {OpCode::ADD_N, [](N n, Builder& b) { return build_sum(b, n.get_all_inputs()); }},
      {OpCode::SQUARED_DIFFERENCE, [](N n, Builder& b) { return build_square(b.sub(n[0], n[1]), b); }},
      {OpCode::GREATER, [](N n, Builder& b) { return b.less(n[1], n[0]); }},
      {OpCode::GREATER_EQUAL, [](N n, Builder& b) { return b.less_equal(n[1], n[0]); }},
      {OpCode::NOT_EQUAL, [](N n, Builder& b) { return b.negate(b.equal(n[0], n[1])); }},
      {OpCode::BITWISE_XOR, [](N n, Builder& b) { return build_bitwise(b, BitwiseKind::kXor, n[0], n[1]); }},
      {OpCode::RIGHT_SHIFT,
       [](N n, Builder& b) {
         return build_shift_right(b, n[0], b.min(b.max(n[1], 0), 8 * get_element_size(n[0]->dtype) - 1));
       }},
      {OpCode::SELECT, [](N n, Builder& b) { return build_row_select(b, n[0], n[1], n[2]); }},
      {OpCode::SELECT_V2, [](N n, Builder& b) { return b.select(n[0], n[1], n[2]); }},
      {OpCode::REDUCE_ALL, make_reduce_importer(Reduce::kMin)},
      {OpCode::REDUCE_ANY, make_reduce_importer(Reduce::kMax)},
      {OpCode::ARG_MAX, make_arg_reduce_importer(ArgReduce::kMax)},
      {OpCode::ARG_MIN, make_arg_reduce_importer(ArgReduce::kMin)},
      {OpCode::CUMSUM, import_cumsum},
      {OpCode::BATCH_MATMUL,
       [](N n, Builder& b) {
         return build_matmul(b, n[0], n[1], n.get_options<BatchMatMulOptions>().adj_x(),
                             n.get_options<BatchMatMulOptions>().adj_y());
       }},

      {OpCode::RFFT2D, import_rfft},
      {OpCode::REAL, [](N n, Builder& b) { return b.select_index(n[0], -1, 0); }},
      {OpCode::IMAG, [](N n, Builder& b) { return b.select_index(n[0], -1, 1); }},
      {OpCode::COMPLEX_ABS, import_magnitude},
  };
  importers[OpCode::FLOOR_DIV] = import_floor_div;
  for (const auto& op : kUnaryOps)
    importers.try_emplace(op.first, [op](N n, Builder& b) { return b.unary(op.second, n[0]); });
  for (const auto& op : kBinaryOps)
    importers.try_emplace(op.first, [op](N n, Builder& b) { return b.binary(op.second, n[0], n[1]); });
  for (const Relu& relu : kRelus)
    importers[relu.code] = [relu](N n, Builder& b) { return apply_activation(n[0], relu.fused, b); };
  for (size_t kind = 0; kind < kReduceOps.size(); ++kind)
    importers[kReduceOps[kind]] = make_reduce_importer(static_cast<Reduce::Kind>(kind));
  return importers;
}

}  // namespace tensorferry::tflite
