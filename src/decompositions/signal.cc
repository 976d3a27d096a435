#include "decompositions/signal.h"

#include <cmath>
#include <numbers>

#include "ops/matmul.h"
#include "support/error.h"

namespace tensorferry {
namespace {

// Multiplies `axis` by the matrix gain(input) * cos(2 pi * (input * output / length + phase)); `phase` is in cycles.
Value* build_cosine_projection(Builder& b, Value* x, int64_t axis, int64_t length, int64_t outputs, double phase,
                               const std::function<double(int64_t)>& gain) {
  if (length < 1 || length > kMaxDftLength || outputs < 1 || outputs > length) {
    fail(kUnsupportedFeature,
         "a Fourier transform of length {} with {} outputs is not supported; the maximum length is {}", length, outputs,
         kMaxDftLength);
  }
  const int64_t inputs = x->dim(axis).value();
  std::vector<double> cosine_table;
  for (int64_t i = 0; i < length; ++i)
    cosine_table.push_back(
        std::cos(2 * std::numbers::pi * (static_cast<double>(i) / static_cast<double>(length) + phase)));
  std::vector<double> matrix;
  for (int64_t i = 0; i < outputs * inputs; ++i)
    matrix.push_back(gain(i % inputs) * cosine_table[i / inputs * (i % inputs) % length]);
  Value* weights = b.constant(Tensor::from_doubles(matrix, x->dtype).reshape({outputs, inputs}));
  const Ints permutation = make_move_axis_permutation(x->rank(), axis, -1);
  return b.transpose(b.apply(Dense{}, {b.transpose(x, permutation), weights, b.fill(x->dtype, {outputs}, 0)}),
                     invert_permutation(permutation));
}

// Truncates or zero-pads `axis` so that it is static and has at most `length` elements.
Value* truncate_or_pad(Builder& b, Value* x, int64_t axis, int64_t length) {
  if (x->dim(axis).is_static()) return b.slice(x, axis, 0, length);
  x = b.slice(b.pad(x, {axis}, {0}, {length}), axis, 0, length);
  Shape shape = x->shape;
  shape[normalize_axis(axis, x->rank())] = length;
  return b.reshape(x, shape);
}

}  // namespace

Value* build_frames(Builder& b, Value* x, int64_t axis, int64_t length, int64_t step) {
  require(length >= 1 && step >= 1, kInvalidAttribute,
          "the frame length is {} and the step is {}; both must be positive", length, step);
  Value* starts = b.mul(b.iota(max(floor_div(x->dim(axis) - length, step) + 1, 0), {x}), step);
  return b.gather(x, b.add(b.unsqueeze(starts, {1}), b.iota(length)), axis);
}

Complex build_dft(Builder& b, const Complex& x, int64_t axis, int64_t length, int64_t bins, bool inverse) {
  const double quarter_cycle = inverse ? -0.25 : 0.25;
  const auto transform_component = [&](Value* component, double phase) {
    return build_cosine_projection(b, truncate_or_pad(b, component, axis, length), axis, length, bins, phase,
                                   [&](int64_t) { return inverse ? 1 / static_cast<double>(length) : 1; });
  };
  const Complex real_spectrum{transform_component(x.real, 0), transform_component(x.real, quarter_cycle)};
  if (!x.imaginary) return real_spectrum;
  return {b.sub(real_spectrum.real, transform_component(x.imaginary, quarter_cycle)),
          b.add(real_spectrum.imaginary, transform_component(x.imaginary, 0))};
}

// By conjugate symmetry, every bin except DC and Nyquist counts twice.
Value* build_inverse_real_dft(Builder& b, const Complex& x, int64_t axis, int64_t length) {
  const auto transform_component = [&](Value* component, double phase) {
    return build_cosine_projection(
        b, truncate_or_pad(b, component, axis, length / 2 + 1), axis, length, length, phase,
        [&](int64_t bin) { return (bin == 0 || 2 * bin == length ? 1 : 2) / static_cast<double>(length); });
  };
  Value* signal = transform_component(x.real, 0);
  return x.imaginary ? b.add(signal, transform_component(x.imaginary, 0.25)) : signal;
}

}  // namespace tensorferry
