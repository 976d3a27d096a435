#include <algorithm>

#include "backends/onnxruntime/passes.h"
#include "ops/quantize.h"
#include "transforms/patterns.h"

namespace tensorferry::onnxruntime {
namespace {

constexpr int64_t kMinRowCount = 512;

// ONNX Runtime broadcasts a scalar row by row, even where a row has one element.
RewriteResult flatten_scalar_broadcast(Match<Binary> op, Builder& b) {
  const Value* result = op.result();
  const bool has_scalar = op[0]->rank() == 0 || op[1]->rank() == 0;
  if (!has_scalar || result->rank() < 2 || result->dim(-1) != 1 || !result->is_static() ||
      result->size().value() < kMinRowCount)
    return no_match();
  Values operands = op.operands();
  for (Value*& x : operands) x = x->rank() == 0 ? x : b.flatten(x);
  return b.reshape(b.apply(*op, operands), result->shape);
}

// ONNX Runtime's PRelu is not vectorized, and is slower than several of its other kernels together.
RewriteResult decompose_prelu(Match<Binary> op, Builder& b) {
  if (op->kind != Binary::kPrelu || op[0]->dtype != DType::f32 || !op[1]->constant ||
      op[1]->constant.get_lazy_tensor() || op[1]->get_splat_value() || op[0]->get_defining_op<Dequantize>())
    return no_match();
  const auto is_in_unit_interval = [](double slope) { return slope > 0 && slope <= 1; };
  if (std::ranges::all_of(op[1]->constant.to_double_vector(), is_in_unit_interval))
    return b.max(op[0], b.mul(op[0], op[1]));
  return b.add(b.clamp(op[0], 0, INFINITY), b.mul(b.clamp(op[0], -INFINITY, 0), op[1]));
}

}  // namespace

RewritePatterns get_optimization_patterns() {
  return concat_vectors(get_instance_norm_patterns(), {PATTERN(flatten_scalar_broadcast), PATTERN(decompose_prelu)});
}

}  // namespace tensorferry::onnxruntime
