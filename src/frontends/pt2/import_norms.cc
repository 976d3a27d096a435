// Normalization, and the quantization ops that torchao's PT2E flow inserts.
#include <cfloat>

#include "decompositions/normalization.h"
#include "frontends/pt2/node.h"
#include "ops/quantize.h"
#include "support/error.h"

namespace tensorferry::pt2 {
namespace {

float get_epsilon(N n, double fallback = 1e-5) { return static_cast<float>(n.get_float_attribute("eps", fallback)); }

Value* get_optional_parameter(N n, const char* key, Builder& b) {
  return n.has_argument(key) ? n.get_promoted_input(key, b) : nullptr;
}

Results import_batch_norm(N n, Builder& b) {
  Value* x = n[0];
  Value* scale = n.has_argument("weight") ? n["weight"] : b.fill(x->dtype, {x->dim(1)}, 1);
  Value* bias = n.has_argument("bias") ? n["bias"] : b.fill(x->dtype, {x->dim(1)}, 0);
  if (!n.get_bool_attribute("training"))
    return build_batch_norm(b, x, 1, scale, bias, n["running_mean"], n["running_var"], get_epsilon(n));
  if (n.has_argument("running_mean"))
    n.add_note(kBatchStatistics,
               "a batch norm uses the statistics of each batch; the model was exported without model.eval()");
  scale = b.reshape_to_axis(b.cast(scale, x->dtype), 1, x->rank());
  bias = b.reshape_to_axis(b.cast(bias, x->dtype), 1, x->rank());
  return build_layer_norm(b, x, get_complement_axes({1}, x->rank()), scale, bias, get_epsilon(n));
}

Results import_instance_norm(N n, Builder& b) {
  if (!n.get_bool_attribute("use_input_stats")) return import_batch_norm(n, b);
  return build_instance_norm(b, n[0], 1, get_optional_parameter(n, "weight", b), get_optional_parameter(n, "bias", b),
                             get_epsilon(n));
}

Results import_group_norm(N n, Builder& b) {
  const int64_t groups = n.get_int_attribute(n.has_argument("group") ? "group" : "num_groups");
  return build_group_norm(b, n.get_promoted_input(0, b), 1, groups, get_optional_parameter(n, "weight", b),
                          get_optional_parameter(n, "bias", b), get_epsilon(n));
}

Ints get_normalized_axes(N n) { return iota(-std::ssize(n.get_input_list("normalized_shape")), 0); }

Results import_layer_norm(N n, Builder& b) {
  return build_layer_norm(b, n.get_promoted_input(0, b), get_normalized_axes(n), get_optional_parameter(n, "weight", b),
                          get_optional_parameter(n, "bias", b), get_epsilon(n));
}

Results import_rms_norm(N n, Builder& b) {
  const float epsilon = get_epsilon(n, n.get_result_dtype() == DType::f64 ? DBL_EPSILON : FLT_EPSILON);
  return build_rms_norm(b, n.get_promoted_input(0, b), get_normalized_axes(n), get_optional_parameter(n, "weight", b),
                        epsilon);
}

// Arguments 1 and 2 are the scale and the zero point, per tensor or per channel along `axis`.
struct AffineQuantizer {
  AffineQuantizer(N n, DType storage_dtype, Builder& b)
      : storage_dtype(storage_dtype),
        quant_min(n.get_float_attribute("quant_min")),
        quant_max(n.get_float_attribute("quant_max")) {
    const auto reshape_parameter = [&](Value* x) {
      return n.has_argument("axis") ? b.reshape_to_axis(x, n.get_axis_attribute("axis"), n[0]->rank())
                                    : b.reshape(x, {});
    };
    scale = reshape_parameter(b.cast(n[1], DType::f32));
    zero_point = n.has_argument(2) ? reshape_parameter(b.cast(n[2], storage_dtype)) : b.scalar(storage_dtype, 0);
  }

  Value* build_quantize(Value* x, Builder& b) const {
    const auto dequantize_level = [&](double level) {
      return b.mul(b.sub(level, b.cast(zero_point, DType::f32)), scale);
    };
    x = b.cast(x, DType::f32);
    if (quant_min > get_lowest_value(storage_dtype)) x = b.max(x, dequantize_level(quant_min));
    if (quant_max < get_highest_value(storage_dtype)) x = b.min(x, dequantize_level(quant_max));
    return b.apply(Quantize{storage_dtype}, {x, scale, zero_point});
  }
  Value* build_dequantize(Value* q, Builder& b) const { return b.apply(Dequantize{}, {q, scale, zero_point}); }

  DType storage_dtype;
  double quant_min, quant_max;
  Value* scale;
  Value* zero_point;
};

Results import_quantize(N n, Builder& b) { return AffineQuantizer(n, n.get_result_dtype(), b).build_quantize(n[0], b); }
Results import_dequantize(N n, Builder& b) { return AffineQuantizer(n, n[0]->dtype, b).build_dequantize(n[0], b); }

Results import_fake_quantize(N n, Builder& b) {
  for (const DType storage_dtype : {DType::i8, DType::u8, DType::i16, DType::u16}) {
    if (n.get_float_attribute("quant_min") < get_lowest_value(storage_dtype) ||
        n.get_float_attribute("quant_max") > get_highest_value(storage_dtype))
      continue;
    const AffineQuantizer quantizer(n, storage_dtype, b);
    return quantizer.build_dequantize(quantizer.build_quantize(n[0], b), b);
  }
  fail(kUnsupportedFeature, "fake quantization to more than 16 bits is not supported");
}

}  // namespace

Importers get_norm_importers() {
  return {
      {"batch_norm", import_batch_norm},
      {"native_batch_norm", import_batch_norm},
      {"_native_batch_norm_legit", import_batch_norm},
      {"_native_batch_norm_legit_no_training", import_batch_norm},
      {"instance_norm", import_instance_norm},
      {"group_norm", import_group_norm},
      {"native_group_norm", import_group_norm},
      {"layer_norm", import_layer_norm},
      {"native_layer_norm", import_layer_norm},
      {"rms_norm", import_rms_norm},

      {"fake_quantize_per_tensor_affine", import_fake_quantize},
      {"fake_quantize_per_channel_affine", import_fake_quantize},
      {"quantized_decomposed.quantize_per_tensor", import_quantize},
      {"quantized_decomposed.quantize_per_channel", import_quantize},
      {"quantized_decomposed.dequantize_per_tensor", import_dequantize},
      {"quantized_decomposed.dequantize_per_channel", import_dequantize},
  };
}

}  // namespace tensorferry::pt2
