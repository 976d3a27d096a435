#include "backends/common/onnx_backend.h"

#include "backends/common/half_precision.h"
#include "ops/reduce.h"
#include "support/error.h"

namespace tensorferry {

void OnnxBackend::validate_options() const {
  constexpr int64_t kMinOpset = 11;
  if (get_opset() < kMinOpset || get_opset() > opsets_.max_opset) {
    fail<UsageError>(kInvalidOption, "the opset for {} must be from {} to {}, not {}", get_name(), kMinOpset,
                     opsets_.max_opset, get_opset());
  }
  Backend::validate_options();
}

QuantizationScheme OnnxBackend::get_quantization_scheme() const {
  QuantizationScheme scheme{.convert_to_float16 = convert_to_float16};
  if (get_opset() < 13) scheme.per_channel_weights_error = "per-channel weight scales need <option:opset=13> or later";
  return scheme;
}

bool OnnxBackend::is_pinned_by_opset(const Node& node, int64_t opset) { return node.as<Softmax>() && opset < 13; }

}  // namespace tensorferry
