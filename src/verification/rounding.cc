#include "verification/rounding.h"

#include <algorithm>

#include "ir/lazy_op.h"
#include "ops/ops.h"
#include "verification/distance.h"
#include "verification/model_under_test.h"
#include "verification/synthetic_inputs.h"

namespace tensorferry {
namespace {

constexpr int64_t kElementsPerFlip = 200;

bool is_accumulating_op(const Node& node) {
  return node.op.traits().is_contraction || node.as<Reduce>() || node.as<LayerNorm>() || node.as<Recurrent>();
}

bool is_half(DType dtype) { return dtype == DType::f16 || dtype == DType::bf16; }
double get_half_unit_roundoff(DType dtype) { return dtype == DType::f16 ? 0x1p-11 : 0x1p-8; }

bool is_upcast(const Tensor& weights) {
  const LazyOp* lazy_op = LazyOp::from_tensor(weights);
  return lazy_op && is_float(weights.dtype()) &&
         (get_element_size(lazy_op->operands[0].dtype()) < get_element_size(DType::f32) ||
          is_upcast(lazy_op->operands[0]));
}

template <class Transform>
Tensor transform_elements(const Tensor& x, Transform transform) {
  Tensor copy = Tensor::allocate(DType::f32, x.dims());
  const Tensor floats = x.materialize().cast(DType::f32);
  std::copy_n(floats.data<float>(), x.size(), copy.mutable_data<float>());
  transform(std::span(copy.mutable_data<float>(), copy.size()));
  return copy.cast(x.dtype());
}

// Integral values are counts or sizes, which are exact in any summation order.
Tensor perturb_floats(const Tensor& x, RandomGenerator& random) {
  const double step = is_half(x.dtype()) ? 2 * get_half_unit_roundoff(x.dtype()) : 0x1p-20;
  return transform_elements(x, [&](std::span<float> elements) {
    for (float& element : elements) {
      if (element != std::floor(element))
        element = static_cast<float>(element * (1 + step * (2 * random.generate_uniform() - 1)));
    }
  });
}

Tensor perturb_quantized(const Tensor& x, RandomGenerator& random) {
  return transform_elements(x, [&](std::span<float> elements) {
    for (int64_t flips = ceil_div(x.size(), kElementsPerFlip); flips > 0; --flips) {
      float& element = elements[random.generate_index(x.size())];
      const bool increments = element == get_lowest_value(x.dtype()) ||
                              (element < get_highest_value(x.dtype()) && random.generate_uniform() < 0.5);
      element += increments ? 1 : -1;
    }
  });
}

}  // namespace

Observer make_rounding_noise_observer(uint64_t seed) {
  return [random = RandomGenerator(seed)](const Node& node, Tensors& results) mutable {
    Tensor& x = results[0];
    if (node.as<Quantize>() && get_element_size(x.dtype()) <= 2) x = perturb_quantized(x, random);
    if (is_half(x.dtype()) ? !node.op.traits().is_data_movement : x.dtype() == DType::f32 && is_accumulating_op(node))
      x = perturb_floats(x, random);
  };
}

Observer make_cancellation_noise_observer() {
  return [random = RandomGenerator()](const Node& node, Tensors& results) mutable {
    Tensor& x = results[0];
    if (x.dtype() != DType::f32 || !(is_accumulating_op(node) || node.as<Binary>())) return;
    const double amplitude = 0x1p-21 * compute_magnitude(x);
    x = transform_elements(x, [&](std::span<float> elements) {
      for (float& element : elements) {
        if (element != std::floor(element))
          element += static_cast<float>(amplitude * (2 * random.generate_uniform() - 1));
      }
    });
  };
}

bool is_low_precision_op(const Node& node) {
  return node.as<Quantize>() || (!node.results.empty() && is_half(node.result()->dtype));
}

double get_rounding_error_bound(const Node& node) {
  return node.as<Quantize>() ? 1 : (is_low_precision_op(node) ? get_half_unit_roundoff(node.result()->dtype) : 0);
}

bool is_full_precision(const Graph& graph) {
  return !has_node(graph, [](const Node& node) {
    return is_low_precision_op(node) ||
           std::ranges::any_of(node.operands(), [](const Value* x) { return is_upcast(x->constant); });
  });
}

bool is_discontinuous_op(const Node& node) {
  if (node.results.empty() || !node.regions.empty() || node.as<ShapeOf>()) return false;
  if (const auto* unary = node.as<Unary>())
    return is_one_of(unary->kind, Unary::kFloor, Unary::kCeil, Unary::kRound, Unary::kSign);
  const auto is_float_value = [](const Value* value) { return is_float(value->dtype); };
  return std::ranges::any_of(node.operands(), is_float_value) && !std::ranges::all_of(node.results, is_float_value);
}

}  // namespace tensorferry
