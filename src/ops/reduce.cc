#include "ops/reduce.h"

#include <algorithm>
#include <cmath>
#include <limits>

#include "ops/kernel.h"
#include "support/error.h"
#include "support/strided.h"

namespace tensorferry {
namespace {

Shape get_reduced_shape(const InferContext& c, const Ints& axes) {
  c.expect_axes(axes);
  Shape shape = c[0].shape;
  for (const int64_t axis : axes) shape[axis] = 1;
  return shape;
}

// Accumulates in 64 bits, so that a long sum is more accurate than in any runtime.
template <class T, class Accumulator, class F>
Tensor reduce_elements(const Tensor& x, const Ints& dims, Accumulator initial_value, F f) {
  Tensor result = Tensor::allocate(kDTypeOf<Accumulator>, dims);
  std::fill_n(result.mutable_data<Accumulator>(), result.size(), initial_value);
  const RowIterator walk(x.dims(), {compute_row_major_strides(x.dims()), compute_broadcast_strides(dims, x.rank())});
  const auto process_row = [&, length = walk.row_length(), reduces = walk.get_stride(1) == 0](const int64_t* offsets) {
    const T* in = x.data<T>() + offsets[0];
    Accumulator* out = result.mutable_data<Accumulator>() + offsets[1];
    if (reduces) {
      Accumulator total = *out;
      for (int64_t i = 0; i < length; ++i) total = f(total, in[i]);
      *out = total;
    } else {
      for (int64_t i = 0; i < length; ++i) out[i] = f(out[i], in[i]);
    }
  };
  walk.run(process_row, /*in_parallel=*/false);
  return result;
}

// Calls `visit(lane, offset)` for each 1-D lane along the middle axis of `dims`.
template <class F>
void for_each_lane(const AxisSplit& dims, F visit) {
  parallel_for(dims.outer * dims.inner, 2 * dims.length, [&](int64_t begin, int64_t end) {
    for (int64_t lane = begin; lane < end; ++lane)
      visit(lane, lane / dims.inner * dims.length * dims.inner + lane % dims.inner);
  });
}

}  // namespace

double Reduce::get_identity(DType dtype) const {
  if (kind == kMin) return get_highest_value(dtype);
  if (kind == kMax) return get_lowest_value(dtype);
  return kind == kProduct ? 1 : 0;
}

ValueInfos Reduce::infer_types(const InferContext& c) const {
  require(c[0].dtype != DType::boolean || is_one_of(kind, kMin, kMax), kInvalidOperand,
          "a sum, mean or product reduction requires a numeric operand, not booleans");
  return {{c[0].dtype, get_reduced_shape(c, axes)}};
}

Tensors Reduce::evaluate(const EvalContext& c) const {
  const DType dtype = c[0].dtype();
  return {dispatch_compute_type(dtype, [&]<class T>(T) {
    using Accumulator = std::conditional_t<std::is_integral_v<T>, int64_t, double>;
    const bool overflows_accumulator = std::is_integral_v<T> && get_identity(dtype) >= 0x1p63;
    const Accumulator initial_value =
        overflows_accumulator ? std::numeric_limits<Accumulator>::max() : static_cast<Accumulator>(get_identity(dtype));
    const auto run = [&](auto f) {
      return reduce_elements<T>(c[0].cast(kDTypeOf<T>), c.get_result_dims(), initial_value, f);
    };
    if (kind == kMin) return run([](Accumulator a, Accumulator b) { return std::min(a, b); }).cast(dtype);
    if (kind == kMax) return run([](Accumulator a, Accumulator b) { return std::max(a, b); }).cast(dtype);
    if (kind == kProduct) return run([](Accumulator a, Accumulator b) { return a * b; }).cast(dtype);
    Tensor sum = run([](Accumulator a, Accumulator b) { return a + b; });
    const auto count = static_cast<Accumulator>(product(select_elements(c[0].dims(), axes)));
    if (kind == kMean && (count != 0 || is_float(dtype))) {
      std::for_each_n(sum.mutable_data<Accumulator>(), sum.size(), [&](Accumulator& total) { total /= count; });
    }
    return sum.cast(dtype);
  })};
}

ValueInfos ArgReduce::infer_types(const InferContext& c) const {
  const Shape shape = get_reduced_shape(c, {axis});
  require(c[0].shape[axis] != 0, kInvalidOperand, "argmax or argmin reduces axis {}, which is empty", axis);
  return {{index, shape}};
}

Tensors ArgReduce::evaluate(const EvalContext& c) const {
  const AxisSplit dims(c[0].dims(), axis);
  Tensor result = Tensor::allocate(DType::i32, c.get_result_dims());
  dispatch_compute_type(c[0].dtype(), [&]<class T>(T) {
    const Tensor x = c[0].cast(kDTypeOf<T>);
    for_each_lane(dims, [&](int64_t lane, int64_t offset) {
      const T* in = x.data<T>() + offset;
      T extremum = in[0];
      int32_t extremum_index = 0;
      for (int32_t i = 1; i < dims.length; ++i) {
        const T value = in[i * dims.inner];
        if (kind == kMax ? value > extremum : value < extremum)
          std::tie(extremum, extremum_index) = std::pair(value, i);
      }
      result.mutable_data<int32_t>()[lane] = extremum_index;
    });
  });
  return {result.cast(index)};
}

ValueInfos CumSum::infer_types(const InferContext& c) const {
  c.expect_axes({axis});
  return {{c[0].dtype, c[0].shape}};
}

Tensors CumSum::evaluate(const EvalContext& c) const {
  const AxisSplit dims(c[0].dims(), axis);
  return {dispatch_compute_type(c[0].dtype(), [&]<class T>(T) {
    const Tensor x = c[0].cast(kDTypeOf<T>);
    Tensor result = Tensor::allocate(x.dtype(), x.dims());
    for_each_lane(dims, [&](int64_t /*lane*/, int64_t offset) {
      T total = 0;
      for (int64_t i = 0; i < dims.length; ++i) {
        const int64_t element_offset = offset + (reverse ? dims.length - 1 - i : i) * dims.inner;
        result.mutable_data<T>()[element_offset] = exclusive ? total : total + x.data<T>()[element_offset];
        total += x.data<T>()[element_offset];
      }
    });
    return result.cast(c[0].dtype());
  })};
}

ValueInfos Softmax::infer_types(const InferContext& c) const {
  c.expect_floats(0);
  c.expect_axes({axis});
  return {{c[0].dtype, c[0].shape}};
}

Tensors Softmax::evaluate(const EvalContext& c) const {
  const AxisSplit dims(c[0].dims(), axis);
  const Tensor x = c[0].cast(DType::f32);
  Tensor result = Tensor::allocate(DType::f32, x.dims());
  for_each_lane(dims, [&](int64_t /*lane*/, int64_t offset) {
    const float* in = x.data<float>() + offset;
    float* out = result.mutable_data<float>() + offset;
    const int64_t end = dims.length * dims.inner;
    float maximum = -INFINITY;
    double total = 0;
    for (int64_t i = 0; i < end; i += dims.inner) maximum = std::max(maximum, in[i]);
    for (int64_t i = 0; i < end; i += dims.inner) total += out[i] = std::exp(in[i] - maximum);
    const auto norm = static_cast<float>(log ? std::log(total) : total);
    for (int64_t i = 0; i < end; i += dims.inner) out[i] = log ? in[i] - maximum - norm : out[i] / norm;
  });
  return {result.cast(c[0].dtype())};
}

}  // namespace tensorferry
