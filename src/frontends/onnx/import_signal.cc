#include <algorithm>
#include <numbers>

#include "decompositions/signal.h"
#include "frontends/onnx/node.h"
#include "support/error.h"

namespace tensorferry::onnx {
namespace {

constexpr int64_t kMaxMelMatrixSize = 1 << 24;

// Generalized cosine window: the sum of terms[k] * cos(k * angle), for angles from 0 to 2 pi.
Value* build_cosine_window(N n, const std::vector<double>& terms, Builder& b) {
  Value* size = b.cast(b.reshape(n[0], {}), DType::i32);
  Value* period = b.cast(n.get_bool_attribute("periodic", true) ? size : b.sub(size, 1), DType::f32);
  Value* angles = b.mul(b.cast(b.apply(Iota{}, {size}), DType::f32), b.div(2 * std::numbers::pi, period));
  Value* sum = b.scalar(DType::f32, terms[0]);
  for (int k = 1; k < std::ssize(terms); ++k) sum = b.add(b.mul(b.unary(Unary::kCos, b.mul(angles, k)), terms[k]), sum);
  return b.cast(sum, n.get_dtype_attribute("output_datatype", DType::f32));
}

Results import_hamming_window(N n, Builder& b) {
  if (n.opset < 29) return build_cosine_window(n, {25.0 / 46, -21.0 / 46}, b);
  return build_cosine_window(n, {n.get_float_attribute("alpha", 0.54), -n.get_float_attribute("beta", 0.46)}, b);
}

// The last axis holds the real part and, optionally, the imaginary part.
Complex to_complex(Value* x, Builder& b) {
  if (x->dim(-1) != 1 && x->dim(-1) != 2)
    fail(kInvalidOperand, "the signal is {}; expected a last dimension of 1 (real) or 2 (complex)", format_type(*x));
  return {b.select_index(x, -1, 0), x->dim(-1) == 2 ? b.select_index(x, -1, 1) : nullptr};
}

Value* build_onnx_dft(Value* x, int64_t axis, int64_t length, bool one_sided, bool inverse, Builder& b) {
  if (one_sided && inverse) return b.unsqueeze(build_inverse_real_dft(b, to_complex(x, b), axis, length), {-1});
  const Complex y = build_dft(b, to_complex(x, b), axis, length, one_sided ? length / 2 + 1 : length, inverse);
  return b.stack({y.real, y.imaginary}, -1);
}

Results import_dft(N n, Builder& b) {
  const int64_t raw_axis = n.get_optional_input(2) ? n.get_constant_input(2, "axis").to_int()
                                                   : n.get_int_attribute("axis", n.opset < 20 ? 1 : -2);
  const int64_t axis = normalize_axis(raw_axis, n[0]->rank());
  require(axis + 1 < n[0]->rank(), kInvalidAttribute,
          "'axis' of DFT is {}, which is the axis of the real and imaginary parts", raw_axis);
  const Dim& input_length = n[0]->shape[axis];
  const int64_t length = n.get_optional_input(1) ? n.get_constant_input(1, "dft_length").to_int()
                                                 : (n.get_bool_attribute("onesided") && n.get_bool_attribute("inverse")
                                                        ? (input_length - 1) * 2
                                                        : input_length)
                                                       .value();
  return build_onnx_dft(n[0], axis, length, n.get_bool_attribute("onesided"), n.get_bool_attribute("inverse"), b);
}

// PyTorch omits the last axis of a real signal.
Results import_stft(N n, Builder& b) {
  Value* x = n[0]->rank() == 2 ? b.unsqueeze(n[0], {-1}) : n[0];
  const int64_t length = n.get_optional_input(3) ? n.get_constant_input(3, "frame_length").to_int()
                                                 : (n.get_optional_input(2) ? n[2]->size() : x->dim(1)).value();
  x = build_frames(b, x, 1, length, n.get_constant_input(1, "frame_step").to_int());
  if (n.get_optional_input(2)) x = b.mul(x, b.reshape_to_axis(n[2], 0, 2));
  return build_onnx_dft(x, 2, length, n.get_bool_attribute("onesided", true), false, b);
}

// Triangular filters whose edges are evenly spaced on the mel scale, log(1 + hertz / 700).
Results import_mel_matrix(N n, Builder& b) {
  const int64_t bands = n.get_constant_input(0, "num_mel_bins").to_int();
  const int64_t length = n.get_constant_input(1, "dft_length").to_int();
  const double rate = n.get_constant_input(2, "sample_rate").to_double();
  const double low = std::log1p(n.get_constant_input(3, "lower_edge_hertz").to_double() / 700);
  const double high = std::log1p(n.get_constant_input(4, "upper_edge_hertz").to_double() / 700);
  const int64_t bins = length / 2 + 1;
  require(bands >= 1 && length >= 1 && checked_mul(bands, bins) <= kMaxMelMatrixSize, kInvalidOperand,
          "'num_mel_bins' is {} and 'dft_length' is {}; expected positive values and at most {} matrix elements", bands,
          length, kMaxMelMatrixSize);
  std::vector<double> edges;
  for (int64_t i = 0; i < bands + 2; ++i) {
    const double hertz = 700 * std::expm1(low + (high - low) * static_cast<double>(i) / static_cast<double>(bands + 2));
    edges.push_back(std::floor(static_cast<double>(length + 1) * hertz / rate));
  }
  std::vector<double> matrix;
  for (int64_t i = 0; i < bins * bands; ++i) {
    const int64_t row = i / bands;
    const auto bin = static_cast<double>(row);
    const double peak = edges[i % bands + 1];
    const double edge = edges[i % bands + (bin < peak ? 0 : 2)];
    matrix.push_back(bin == peak ? 1 : (edge == peak ? 0 : std::max((bin - edge) / (peak - edge), 0.0)));
  }
  return b.constant(
      Tensor::from_doubles(matrix, n.get_dtype_attribute("output_datatype", DType::f32)).reshape({bins, bands}));
}

}  // namespace

Importers get_signal_importers() {
  return {
      {"HannWindow", [](N n, Builder& b) { return build_cosine_window(n, {0.5, -0.5}, b); }},
      {"BlackmanWindow", [](N n, Builder& b) { return build_cosine_window(n, {0.42, -0.5, 0.08}, b); }},
      {"HammingWindow", import_hamming_window},
      {"DFT", import_dft},
      {"STFT", import_stft},
      {"MelWeightMatrix", import_mel_matrix},
  };
}

}  // namespace tensorferry::onnx
