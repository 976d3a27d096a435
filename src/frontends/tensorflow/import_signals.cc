// Importers for FFT, spectrogram and MFCC ops.
#include <algorithm>
#include <bit>
#include <numbers>

#include "decompositions/signal.h"
#include "frontends/tensorflow/complex.h"
#include "support/error.h"

namespace tensorferry::tf {
namespace {

constexpr int64_t kMaxMelBands = 1024;
constexpr double kMinEnergy = 1e-12;

// Applies the DFT over the last `rank` axes.
Complex emit_dft_nd(Complex x, int64_t rank, bool inverse, Builder& b) {
  for (int64_t axis = -rank; axis < 0; ++axis) {
    const int64_t length = x.real->dim(axis).value();
    x = build_dft(b, x, axis, length, length, inverse);
  }
  return x;
}

Importer make_fft_importer(int64_t rank, bool inverse) {
  return [=](N n, Builder& b) { return pack_complex(emit_dft_nd(unpack_complex(n[0], b), rank, inverse, b), b); };
}

// RFFT and IRFFT transform one axis per fft_length element. Only the last axis is one-sided.
Ints get_fft_lengths(N n) {
  Ints lengths = n[1]->get_constant_ints("fft_length");
  require(!lengths.empty(), kInvalidOperand, "operand 'fft_length' is empty");
  return lengths;
}

Complex transform_outer_axes(Complex x, const Ints& lengths, bool inverse, Builder& b) {
  for (int64_t i = 0; i + 1 < std::ssize(lengths); ++i)
    x = build_dft(b, x, i - std::ssize(lengths), lengths[i], lengths[i], inverse);
  return x;
}

Results import_rfft(N n, Builder& b) {
  const Ints lengths = get_fft_lengths(n);
  return pack_complex(
      transform_outer_axes(build_dft(b, {n[0]}, -1, lengths.back(), lengths.back() / 2 + 1), lengths, false, b), b);
}

Results import_irfft(N n, Builder& b) {
  const Ints lengths = get_fft_lengths(n);
  return build_inverse_real_dft(b, transform_outer_axes(unpack_complex(n[0], b), lengths, true, b), -1, lengths.back());
}

Results import_spectrogram(N n, Builder& b) {
  const int64_t size = n.get_int_attribute("window_size", 0);
  require(size >= 2 && size <= kMaxDftLength, kInvalidAttribute, "attribute 'window_size' is {}; expected 2 to {}",
          size, kMaxDftLength);
  std::vector<double> hann;
  for (int64_t i = 0; i < size; ++i)
    hann.push_back(0.5 - 0.5 * std::cos(2 * std::numbers::pi * static_cast<double>(i) / static_cast<double>(size)));
  Value* signal_frames = build_frames(b, b.transpose(n[0], {1, 0}), 1, size, n.get_int_attribute("stride", 0));
  const auto length = static_cast<int64_t>(std::bit_ceil(static_cast<uint64_t>(size)));
  Value* power = emit_squared_magnitude(
      build_dft(b, {b.mul(signal_frames, b.constant(Tensor::from_doubles(hann)))}, 2, length, length / 2 + 1), b);
  return n.get_bool_attribute("magnitude_squared") ? power : b.unary(Unary::kSqrt, power);
}

// Returns [bins, bands] triangular filters, evenly spaced on the mel scale.
Tensor make_mel_filterbank(N n, int64_t bins, int64_t bands) {
  const double sample_rate = get_constant_scalar(n[1], "the sample rate, which <option:set> can specify,");
  const double min_frequency = n.get_float_attribute("lower_frequency_limit", 20);
  const double max_frequency = n.get_float_attribute("upper_frequency_limit", 4000);
  const double bin_width = sample_rate / 2 / static_cast<double>(bins - 1);
  require(bins > 1 && sample_rate > 0 && min_frequency >= 0 && min_frequency < max_frequency &&
              max_frequency / bin_width < static_cast<double>(bins),
          kInvalidAttribute, "frequency limits [{}, {}] are invalid for sample rate {} and {} bins", min_frequency,
          max_frequency, sample_rate, bins);
  const auto to_mel = [](double frequency) { return 1127 * std::log1p(frequency / 700); };
  const double spacing = (to_mel(max_frequency) - to_mel(min_frequency)) / static_cast<double>(bands + 1);
  std::vector<double> weights(checked_mul(bins, bands));
  const auto last = static_cast<int64_t>(max_frequency / bin_width);
  for (auto bin = static_cast<int64_t>(1.5 + min_frequency / bin_width); bin <= last; ++bin) {
    const double band_coordinate = (to_mel(static_cast<double>(bin) * bin_width) - to_mel(min_frequency)) / spacing - 1;
    for (int64_t band = 0; band < bands; ++band)
      weights[bin * bands + band] = std::max(0.0, 1 - std::abs(band_coordinate - static_cast<double>(band)));
  }
  return Tensor::from_doubles(weights).reshape({bins, bands});
}

Tensor make_dct_matrix(int64_t inputs, int64_t outputs) {
  const auto count = static_cast<double>(inputs);
  std::vector<double> weights;
  for (int64_t i = 0; i < inputs; ++i) {
    const double angle = std::numbers::pi * (static_cast<double>(i) + 0.5) / count;
    for (int64_t k = 0; k < outputs; ++k)
      weights.push_back(std::sqrt(2 / count) * std::cos(angle * static_cast<double>(k)));
  }
  return Tensor::from_doubles(weights).reshape({inputs, outputs});
}

Results import_mfcc(N n, Builder& b) {
  const int64_t bands = n.get_int_attribute("filterbank_channel_count", 40);
  const int64_t coefficients = n.get_int_attribute("dct_coefficient_count", 13);
  const int64_t bins = n[0]->dim(-1).value();
  require(coefficients >= 1 && coefficients <= bands && bands <= kMaxMelBands && bins <= kMaxDftLength,
          kInvalidAttribute,
          "Mfcc has {} coefficients, {} bands and {} bins; expected 1 <= coefficients <= bands <= {} and bins <= {}",
          coefficients, bands, bins, kMaxMelBands, kMaxDftLength);
  Value* energies = build_matmul(b, b.unary(Unary::kSqrt, n[0]), b.constant(make_mel_filterbank(n, bins, bands)));
  return build_matmul(b, b.unary(Unary::kLog, b.max(energies, kMinEnergy)),
                      b.constant(make_dct_matrix(bands, coefficients)));
}

}  // namespace

Importers get_signal_importers() {
  return {
      {"FFT", make_fft_importer(1, false)},
      {"FFT2D", make_fft_importer(2, false)},
      {"FFT3D", make_fft_importer(3, false)},
      {"IFFT", make_fft_importer(1, true)},
      {"IFFT2D", make_fft_importer(2, true)},
      {"IFFT3D", make_fft_importer(3, true)},
      {"RFFT", import_rfft},
      {"RFFT2D", import_rfft},
      {"RFFT3D", import_rfft},
      {"IRFFT", import_irfft},
      {"IRFFT2D", import_irfft},
      {"IRFFT3D", import_irfft},
      {"AudioSpectrogram", import_spectrogram},
      {"Mfcc", import_mfcc},
  };
}

}  // namespace tensorferry::tf
