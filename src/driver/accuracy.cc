#include "driver/accuracy.h"

#include <fmt/core.h>

#include <cmath>

namespace tensorferry {
namespace {

// `max_error` holds on the calibration samples, and the error on a few others varies around it.
constexpr double kMaxErrorMargin = 2;

std::string_view get_remedy(const QuantizationOptions& quantization) {
  if (quantization.mode == QuantizationOptions::kNone) return "convert the float model instead";
  if (quantization.mode == QuantizationOptions::kFloat16)
    return "give samples with <option:calibrate>, or omit <option:quantize>";
  if (quantization.mode == QuantizationOptions::kDynamic) return "use <option:quantize=fp16>";
  if (quantization.io_type != DType::f32)
    return "omit <option:io-type>, which gives all channels of a tensor one scale, or select separate tensors with "
           "<option:output>";
  return quantization.max_error
             ? "lower <option:max-error>, or add calibration samples"
             : "keep the sensitive layers float with <option:max-error=0.05>, or use <option:quantize=fp16>";
}

}  // namespace

void apply_accuracy_requirements(VerificationResult& result, const QuantizationOptions& quantization,
                                 bool has_samples) {
  bool has_violation = false;
  for (VerificationResult::OutputComparison& output : result.outputs) {
    if (!output.accuracy) continue;
    AccuracyMetrics& accuracy = *output.accuracy;
    const double error = std::pow(10, -accuracy.sqnr_db.value_or(INFINITY) / 20);
    if (!accuracy.is_unacceptable && quantization.max_error && error > kMaxErrorMargin * *quantization.max_error) {
      accuracy.is_unacceptable = true;
      accuracy.violation =
          fmt::format("the error is {:.2g}, and <option:max-error> is {}", error, *quantization.max_error);
    }
    has_violation |= accuracy.is_unacceptable;
  }
  if (!has_violation) return;
  result.verdict = VerificationResult::kFailed;
  result.cause = fmt::format(
      "quantization loses too much accuracy; {}. <option:tolerance=X> or <option:no-verify> accepts the loss",
      get_remedy(quantization));
  if (!has_samples) result.cause += ". The inputs were synthetic, so first measure real ones with <option:data>";
}

}  // namespace tensorferry
