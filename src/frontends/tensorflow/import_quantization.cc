// Importers for quantization ops. TensorFlow specifies a float range, and the IR a scale and a zero point.
#include <cfloat>

#include "decompositions/math.h"
#include "frontends/tensorflow/node.h"
#include "ops/quantize.h"
#include "support/error.h"

namespace tensorferry::tf {
namespace {

struct FloatRange {
  Value* low;
  Value* high;
};

// The range of the quantized integers, [qmin, qmax].
struct QuantizedRange {
  QuantizedRange(DType dtype, bool narrow)
      : low(get_lowest_value(dtype) + (narrow ? 1 : 0)), high(get_highest_value(dtype)) {}
  QuantizedRange(int64_t bits, bool is_signed, bool narrow) {
    require(bits >= 1 && bits <= 16, kUnsupportedFeature, "num_bits is {}; expected 1 to 16", bits);
    const double count = std::ldexp(1, static_cast<int>(bits));
    low = (is_signed ? -count / 2 : 0) + (narrow ? 1 : 0);
    high = (is_signed ? count / 2 : count) - 1;
  }

  DType dtype() const {
    return high <= 127 ? DType::i8 : (high <= 255 ? DType::u8 : (low < 0 ? DType::i16 : DType::u16));
  }
  Value* compute_scale(const FloatRange& range, Builder& b) const {
    return b.div(b.sub(range.high, range.low), high - low);
  }

  double low;
  double high;
};

Value* round_half_away_from_zero(Value* x, Builder& b) {
  return build_trunc(b, b.add(x, b.select(b.less(x, 0), b.scalar(x->dtype, -0.5), 0.5)));
}

// Returns operands 1 and 2, reshaped to broadcast along the attribute `axis`.
FloatRange get_float_range(N n, Builder& b) {
  const int64_t axis = n.get_int_attribute("axis", -1);
  const auto align_to_axis = [&](Value* x) {
    return axis < 0 ? b.reshape(x, {}) : b.reshape_to_axis(x, axis, n[0]->rank());
  };
  return {align_to_axis(n[1]), align_to_axis(n[2])};
}

// Quantize saturates to its dtype, so an explicit clamp is needed only for a narrower range.
Value* emit_quantize_dequantize(Value* x, Value* scale, Value* zero_point, const QuantizedRange& int_range,
                                Builder& b) {
  const DType dtype = int_range.dtype();
  if (int_range.low > get_lowest_value(dtype)) x = b.max(x, b.mul(b.sub(int_range.low, zero_point), scale));
  if (int_range.high < get_highest_value(dtype)) x = b.min(x, b.mul(b.sub(int_range.high, zero_point), scale));
  zero_point = b.cast(zero_point, dtype);
  return b.apply(Dequantize{x->dtype}, {b.apply(Quantize{dtype}, {x, scale, zero_point}), scale, zero_point});
}

// The range is nudged so that 0 is exactly representable. An empty range produces zeros.
Results import_fake_quant(N n, Builder& b) {
  const FloatRange range = n.inputs.size() > 1 ? FloatRange{n[1], n[2]}
                                               : FloatRange{b.scalar(DType::f32, n.get_float_attribute("min", -6)),
                                                            b.scalar(DType::f32, n.get_float_attribute("max", 6))};
  const QuantizedRange unsigned_range(n.get_int_attribute("num_bits", 8), false, n.get_bool_attribute("narrow_range"));
  const QuantizedRange int_range(n.get_int_attribute("num_bits", 8), true, n.get_bool_attribute("narrow_range"));
  Value* scale = int_range.compute_scale(range, b);
  Value* is_empty = b.equal(scale, 0);
  scale = b.select(is_empty, 1, scale);
  Value* zero_point =
      b.min(b.max(b.sub(unsigned_range.low, b.div(range.low, scale)), unsigned_range.low), unsigned_range.high);
  zero_point = b.add(round_half_away_from_zero(zero_point, b), int_range.low - unsigned_range.low);
  return emit_quantize_dequantize(is_empty->get_splat_value() == 0 ? n[0] : b.select(is_empty, 0, n[0]), scale,
                                  zero_point, int_range, b);
}

// Returns the smallest scale that covers `range` with a zero point of 0.
Value* compute_symmetric_scale(const FloatRange& range, const QuantizedRange& int_range, Builder& b) {
  Value* scale = b.div(range.high, int_range.high);
  return b.max(int_range.low < 0 ? b.max(scale, b.div(range.low, int_range.low)) : scale, FLT_MIN);
}

Results import_quantize_and_dequantize(N n, Builder& b) {
  const bool is_signed = n.get_bool_attribute("signed_input", true);
  const int64_t bits = n.inputs.size() > 3 ? n.get_constant_int(3, "num_bits") : n.get_int_attribute("num_bits", 8);
  const QuantizedRange int_range(bits, is_signed, is_signed && n.get_bool_attribute("narrow_range"));
  const int64_t axis = n.get_int_attribute("axis", -1);
  const Ints reduced_axes = get_complement_axes(axis < 0 ? Ints{} : Ints{axis}, n[0]->rank());
  const FloatRange range =
      n.get_bool_attribute("range_given", n.op().ends_with("V3"))
          ? get_float_range(n, b)
          : FloatRange{b.reduce(Reduce::kMin, n[0], reduced_axes), b.reduce(Reduce::kMax, n[0], reduced_axes)};
  Value* scale = compute_symmetric_scale(range, int_range, b);
  if (scale->constant && n.get_string_attribute("round_mode") != "HALF_UP")
    return emit_quantize_dequantize(n[0], scale, b.fill(scale->dtype, scale->shape, 0), int_range, b);
  Value* quantized = b.clamp(b.div(n[0], scale), static_cast<float>(int_range.low), static_cast<float>(int_range.high));
  return b.mul(n.get_string_attribute("round_mode") == "HALF_UP" ? b.unary(Unary::kFloor, b.add(quantized, 0.5))
                                                                 : b.unary(Unary::kRound, quantized),
               scale);
}

Results import_quantize(N n, Builder& b) {
  const DType dtype = n.get_dtype_attribute("T");
  const std::string mode = n.get_string_attribute("mode", "MIN_COMBINED");
  const QuantizedRange int_range(dtype, mode == "SCALED" && n.get_bool_attribute("narrow_range"));
  FloatRange range = get_float_range(n, b);
  Value* magnitude = b.max(b.max(b.unary(Unary::kAbs, range.low), b.unary(Unary::kAbs, range.high)), 1);
  range.low = b.min(range.low, 0);
  range.high = b.max(
      b.max(range.high, b.add(range.low, b.mul(magnitude, n.get_float_attribute("ensure_minimum_range", 0.01)))), 0);
  Value* scale = mode == "SCALED" ? compute_symmetric_scale(range, int_range, b) : int_range.compute_scale(range, b);
  Value* quantized = b.div(n[0], scale);
  if (mode == "SCALED") {
    range = {b.mul(scale, int_range.low), b.mul(scale, int_range.high)};
  } else if (mode == "MIN_FIRST") {
    quantized =
        b.add(b.sub(round_half_away_from_zero(quantized, b), round_half_away_from_zero(b.div(range.low, scale), b)),
              int_range.low);
  } else {
    quantized = b.add(b.sub(quantized, b.div(range.low, scale)), int_range.low);
  }
  quantized = b.clamp(quantized, static_cast<float>(int_range.low), static_cast<float>(int_range.high));
  quantized = n.get_string_attribute("round_mode") == "HALF_TO_EVEN" ? b.unary(Unary::kRound, quantized)
                                                                     : round_half_away_from_zero(quantized, b);
  return Values{b.cast(quantized, dtype), b.reshape(range.low, n[1]->shape), b.reshape(range.high, n[2]->shape)};
}

Results import_dequantize(N n, Builder& b) {
  const std::string mode = n.get_string_attribute("mode", "MIN_COMBINED");
  const QuantizedRange int_range(n[0]->dtype, mode == "SCALED" && n.get_bool_attribute("narrow_range"));
  const FloatRange range = get_float_range(n, b);
  if (mode == "SCALED") {
    Value* scale = compute_symmetric_scale(range, int_range, b);
    return b.apply(Dequantize{n.get_dtype_attribute("dtype")}, {n[0], scale, b.fill(n[0]->dtype, scale->shape, 0)});
  }
  // The other modes map qmin to the range minimum, so their zero point may be fractional or out of range.
  Value* scale = int_range.compute_scale(range, b);
  Value* start = range.low;
  if (mode == "MIN_FIRST")
    start = b.select(b.equal(scale, 0), start, b.mul(round_half_away_from_zero(b.div(start, scale), b), scale));
  return b.cast(b.add(b.mul(b.sub(b.cast(n[0], DType::f32), int_range.low), scale), start),
                n.get_dtype_attribute("dtype"));
}

}  // namespace

Importers get_quantization_importers() {
  return {
      {"FakeQuantWithMinMaxArgs", import_fake_quant},
      {"FakeQuantWithMinMaxVars", import_fake_quant},
      {"FakeQuantWithMinMaxVarsPerChannel", import_fake_quant},
      {"QuantizeAndDequantizeV2", import_quantize_and_dequantize},
      {"QuantizeAndDequantizeV3", import_quantize_and_dequantize},
      {"QuantizeAndDequantizeV4", import_quantize_and_dequantize},
      {"QuantizeV2", import_quantize},
      {"Dequantize", import_dequantize},
  };
}

}  // namespace tensorferry::tf
