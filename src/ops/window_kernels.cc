// Convolution and pooling, mostly computed channels-last.
#include <algorithm>
#include <array>
#include <cmath>

#include "ops/matmul.h"
#include "ops/window.h"
#include "support/strided.h"
#include "support/target_clones.h"

namespace tensorferry {
namespace {

constexpr int64_t kPatchFloats = 1 << 17;

Tensor to_channels_last(const Tensor& x, const Window& window) {
  return (window.channels_last ? x : transpose_tensor(x, window.get_layout_permutation())).cast(DType::f32);
}

Tensor from_channels_last(const Tensor& y, const Window& window, DType dtype) {
  return (window.channels_last ? y : transpose_tensor(y, invert_permutation(window.get_layout_permutation())))
      .cast(dtype);
}

Ints get_channels_last_dims(const Ints& dims, const Window& window) {
  return window.channels_last ? dims : select_elements(dims, window.get_layout_permutation());
}

// Maps each window to the input pixels that it covers. A pixel index is flat over the batch and spatial axes.
class WindowIndexer {
 public:
  WindowIndexer(const Window& window, const Ints& kernel, const Ints& image, const Ints& windows)
      : image_(select_elements(image, window.get_spatial_axes())),
        windows_(select_elements(windows, window.get_spatial_axes())),
        kernel_(kernel),
        strides_(window.strides),
        dilations_(window.dilations),
        before_(to_ints(window.compute_pads(to_shape(image), kernel).before)),
        tap_count_(product(kernel)),
        window_count_(image[0] * product(windows_)) {}

  int64_t get_tap_count() const { return tap_count_; }
  int64_t get_window_count() const { return window_count_; }
  int64_t get_last_stride() const { return strides_.back(); }
  bool is_identity() const {
    return tap_count_ == 1 && image_ == windows_ && all_equal(strides_, 1) && all_equal(before_, 0);
  }

  // Calls `visit(window, pixels)` for windows [begin, end), with the pixel index of each tap, or -1 in the padding.
  template <class Visit>
  void for_each_window(int64_t begin, int64_t end, Visit visit) const {
    const int64_t stride = strides_.back();
    const int64_t last_start = image_.back() - 1 - (kernel_.back() - 1) * dilations_.back();
    Ints pixels;
    for (int64_t window = begin, column = 0; window < end; ++window, ++column) {
      const int64_t start = column * stride - before_.back();
      // In the interior of a row, a window is the previous one shifted by the stride.
      if (column > 0 && column < windows_.back() && start >= stride && start <= last_start) {
        for (int64_t& pixel : pixels) pixel += pixel >= 0 ? stride : 0;
      } else {
        locate_pixels(window, pixels);
        column = window % windows_.back();
      }
      visit(window, pixels);
    }
  }

 private:
  void locate_pixels(int64_t window, Ints& pixels) const {
    pixels.resize(tap_count_);
    pixels[0] = 0;
    int64_t filled = 1;
    int64_t stride = 1;
    for (int64_t axis = std::ssize(image_) - 1; axis >= 0; --axis) {
      const int64_t start = window % windows_[axis] * strides_[axis] - before_[axis];
      for (int64_t k = kernel_[axis] - 1; k >= 0; --k) {
        const int64_t position = start + k * dilations_[axis];
        const bool is_in_bounds = position >= 0 && position < image_[axis];
        for (int64_t i = 0; i < filled; ++i)
          pixels[k * filled + i] = is_in_bounds && pixels[i] >= 0 ? pixels[i] + position * stride : -1;
      }
      filled *= kernel_[axis];
      stride *= image_[axis];
      window /= windows_[axis];
    }
    for (int64_t& pixel : pixels) pixel += pixel >= 0 ? window * stride : 0;
  }

  Ints image_, windows_, kernel_, strides_, dilations_, before_;
  int64_t tap_count_, window_count_;
};

Tensor broadcast_bias(const Ints& dims, const Tensor& bias) {
  Tensor y = Tensor::allocate(DType::f32, dims);
  auto* out = y.mutable_data<float>();
  std::copy_n(bias.cast(DType::f32).data<float>(), std::min(bias.size(), y.size()), out);
  for (int64_t filled_count = bias.size(); filled_count < y.size(); filled_count *= 2)
    std::copy_n(out, std::min(filled_count, y.size() - filled_count), out + filled_count);
  return y;
}

// Reduces each window into its pixel of `y` with `combine(sum, element, tap * channels + channel)`.
template <class Combine>
TENSORFERRY_WIDE_VECTORS void reduce_windows(const WindowIndexer& indexer, int64_t begin, int64_t end, const Tensor& x,
                                             Tensor& y, Combine combine) {
  const int64_t channels = x.dim(-1);
  indexer.for_each_window(begin, end, [&, in = x.data<float>()](int64_t window, const Ints& pixels) {
    float* out = y.mutable_data<float>() + window * channels;
    int64_t c = 0;
    // The sums of a fixed number of channels stay in registers.
    const auto reduce_channel_blocks = [&]<int64_t kWidth>(std::integral_constant<int64_t, kWidth>) {
      for (; c + kWidth <= channels; c += kWidth) {
        std::array<float, kWidth> sums;
        for (int64_t k = 0; k < kWidth; ++k) sums[k] = out[c + k];
        for (int64_t tap = 0; tap < std::ssize(pixels); ++tap) {
          if (pixels[tap] < 0) continue;
#pragma omp simd
          for (int64_t k = 0; k < kWidth; ++k)
            sums[k] = combine(sums[k], in[pixels[tap] * channels + c + k], tap * channels + c + k);
        }
        for (int64_t k = 0; k < kWidth; ++k) out[c + k] = sums[k];
      }
    };
    reduce_channel_blocks(std::integral_constant<int64_t, 32>());
    reduce_channel_blocks(std::integral_constant<int64_t, 8>());
    reduce_channel_blocks(std::integral_constant<int64_t, 1>());
  });
}

template <class Combine>
void reduce_windows(const WindowIndexer& indexer, const Tensor& x, Tensor& y, Combine combine) {
  parallel_for(indexer.get_window_count(), indexer.get_tap_count() * x.dim(-1),
               [&](int64_t begin, int64_t end) { reduce_windows(indexer, begin, end, x, y, combine); });
}

void run_depthwise_conv(const WindowIndexer& indexer, const Tensor& x, const Tensor& weights, Tensor& y) {
  const Tensor by_tap = transpose_tensor(weights.reshape({x.dim(-1), indexer.get_tap_count()}), {1, 0});
  reduce_windows(indexer, x, y, [w = by_tap.data<float>()](float sum, float in, int64_t weight_index) {
    return sum + in * w[weight_index];
  });
}

// Consecutive windows whose pixels for one tap are evenly spaced.
struct PixelRun {
  int64_t window, pixel, length;
};

std::vector<std::vector<PixelRun>> find_pixel_runs(const WindowIndexer& indexer, int64_t begin, int64_t end) {
  std::vector<std::vector<PixelRun>> runs(indexer.get_tap_count());
  indexer.for_each_window(begin, end, [&](int64_t window, const Ints& pixels) {
    for (int64_t tap = 0; tap < indexer.get_tap_count(); ++tap) {
      PixelRun* last = runs[tap].empty() ? nullptr : &runs[tap].back();
      if (last && last->window + last->length == window - begin &&
          last->pixel + last->length * indexer.get_last_stride() == pixels[tap]) {
        ++last->length;
      } else if (pixels[tap] >= 0) {
        runs[tap].push_back({window - begin, pixels[tap], 1});
      }
    }
  });
  return runs;
}

// im2col for windows [begin, end): one row per channel and tap, and one column per window.
std::vector<float> compute_im2col(const WindowIndexer& indexer, int64_t begin, int64_t end, const Tensor& planes) {
  const std::vector<std::vector<PixelRun>> runs = find_pixel_runs(indexer, begin, end);
  const int64_t stride = indexer.get_last_stride();
  std::vector<float> columns(planes.dim(0) * indexer.get_tap_count() * (end - begin));
  float* row = columns.data();
  for (const float* plane = planes.data<float>(); row < columns.data() + columns.size(); plane += planes.dim(1)) {
    for (const std::vector<PixelRun>& tap_runs : runs) {
      for (const PixelRun& run : tap_runs) {
        if (stride == 1) std::copy_n(plane + run.pixel, run.length, row + run.window);
        for (int64_t i = 0; stride > 1 && i < run.length; ++i) row[run.window + i] = plane[run.pixel + i * stride];
      }
      row += end - begin;
    }
  }
  return columns;
}

// Convolves a single channels-first image without transposes.
Tensor run_channels_first_conv(const WindowIndexer& indexer, const Tensor& x, const Tensor& weights,
                               const Tensor& bias) {
  const Gemm gemm{weights.dim(0), indexer.get_window_count(), x.dim(1) * indexer.get_tap_count(), false};
  const Tensor planes = x.reshape({x.dim(1), product(drop_front(x.dims(), 2))});
  Tensor y = Tensor::allocate(DType::f32, {gemm.m, gemm.n});
  auto* out = y.mutable_data<float>();
  for (int64_t o = 0; o < gemm.m; ++o) std::fill_n(out + o * gemm.n, gemm.n, bias.data<float>()[o]);
  if (indexer.is_identity()) {
    gemm.accumulate_into(out, gemm.n, weights.data<float>(), gemm.k, planes.data<float>());
    return y;
  }
  const int64_t block = std::max<int64_t>(kPatchFloats / std::max<int64_t>(gemm.k, 1), 256);
  parallel_for(ceil_div(gemm.n, block), kPatchFloats, [&](int64_t begin, int64_t end) {
    for (int64_t first = begin * block; first < end * block; first += block) {
      const Gemm p{gemm.m, std::min(block, gemm.n - first), gemm.k, false};
      p.accumulate_into(out + first, gemm.n, weights.data<float>(), p.k,
                        compute_im2col(indexer, first, first + p.n, planes).data());
    }
  });
  return y;
}

// Copies the windows into rows, one block at a time, and multiplies the rows by the weights.
void run_channels_last_conv(const WindowIndexer& indexer, int64_t groups, const Tensor& x, const Tensor& weights,
                            Tensor& y) {
  const int64_t depth = weights.dim(-1);
  const int64_t patch = indexer.get_tap_count() * depth;
  const int64_t outputs = weights.dim(0) / groups;
  const int64_t block = std::max<int64_t>(kPatchFloats / std::max<int64_t>(patch, 1), 128);
  parallel_for(ceil_div(indexer.get_window_count(), block), kPatchFloats, [&](int64_t begin, int64_t end) {
    std::vector<float> rows(std::min(block, indexer.get_window_count()) * patch);
    for (int64_t task = begin * groups; task < end * groups; ++task) {
      const int64_t first = task / groups * block;
      const int64_t group = task % groups;
      const Gemm p{std::min(block, indexer.get_window_count() - first), outputs, patch, true};
      float* out = rows.data();
      indexer.for_each_window(first, first + p.m, [&](int64_t /*window*/, const Ints& pixels) {
        for (int64_t tap = 0, run = 1; tap < indexer.get_tap_count(); tap += run) {
          const int64_t pixel = pixels[tap];
          // Adjacent pixels are copied together.
          for (run = 1;
               groups == 1 && pixel >= 0 && tap + run < indexer.get_tap_count() && pixels[tap + run] == pixel + run;)
            ++run;
          out = pixel < 0 ? std::fill_n(out, depth, 0.F)
                          : std::copy_n(x.data<float>() + (pixel * groups + group) * depth, run * depth, out);
        }
      });
      p.accumulate_into(y.mutable_data<float>() + (first * groups + group) * outputs, groups * outputs, rows.data(),
                        patch, weights.data<float>() + group * outputs * patch);
    }
  });
}

}  // namespace

Tensors Conv::evaluate(const EvalContext& c) const {
  const WindowIndexer indexer(window, get_kernel_shape(ValueInfo::from_constant(c[1])), c[0].dims(),
                              c.get_result_dims());
  if (!window.channels_last && groups == 1 && c[0].dim(0) == 1) {
    const Tensor y =
        run_channels_first_conv(indexer, c[0].cast(DType::f32), c[1].cast(DType::f32), c[2].cast(DType::f32));
    return {y.reshape(c.get_result_dims()).cast(c[0].dtype())};
  }
  const Tensor x = to_channels_last(c[0], window);
  const Tensor weights = to_channels_last(c[1], window);
  Tensor y = broadcast_bias(get_channels_last_dims(c.get_result_dims(), window), c[2]);
  if (groups == 1 && indexer.is_identity()) {
    const Gemm p{indexer.get_window_count(), y.dim(-1), x.dim(-1), true};
    p.accumulate_into(y.mutable_data<float>(), p.n, x.data<float>(), p.k, weights.data<float>());
  } else if (groups == x.dim(-1) && groups == y.dim(-1)) {
    run_depthwise_conv(indexer, x, weights, y);
  } else {
    run_channels_last_conv(indexer, groups, x, weights, y);
  }
  return {from_channels_last(y, window, c[0].dtype())};
}

Tensors ConvTranspose::evaluate(const EvalContext& c) const {
  const WindowIndexer indexer(window, get_kernel_shape(ValueInfo::from_constant(c[1])), c.get_result_dims(),
                              c[0].dims());
  const Tensor x = to_channels_last(c[0], window);
  Tensor y = broadcast_bias(get_channels_last_dims(c.get_result_dims(), window), c[2]);
  const int64_t depth = x.dim(-1) / groups;
  const int64_t outputs = y.dim(-1) / groups;
  const Tensor weights = transpose_tensor(
      to_channels_last(c[1], window).reshape({groups, outputs, indexer.get_tap_count(), depth}), {0, 2, 1, 3});
  const int64_t row_size = indexer.get_tap_count() * outputs;
  const int64_t block = std::max<int64_t>(kPatchFloats / std::max<int64_t>(row_size, 1), 128);
  for (int64_t first = 0; first < indexer.get_window_count(); first += block) {
    const Gemm p{std::min(block, indexer.get_window_count() - first), row_size, depth, true};
    for (int64_t group = 0; group < groups; ++group) {
      std::vector<float> rows(p.m * row_size);
      p.accumulate_into(rows.data(), row_size, x.data<float>() + (first * groups + group) * depth, groups * depth,
                        weights.data<float>() + group * row_size * depth);
      indexer.for_each_window(first, first + p.m, [&](int64_t position, const Ints& pixels) {
        const float* row = rows.data() + (position - first) * row_size;
        for (int64_t tap = 0; tap < indexer.get_tap_count(); ++tap) {
          if (pixels[tap] < 0) continue;
          float* out = y.mutable_data<float>() + (pixels[tap] * groups + group) * outputs;
          std::transform(out, out + outputs, row + tap * outputs, out, std::plus<>());
        }
      });
    }
  }
  return {from_channels_last(y, window, c[0].dtype())};
}

Tensors Pool::evaluate(const EvalContext& c) const {
  const WindowIndexer indexer(window, kernel_shape, c[0].dims(), c.get_result_dims());
  const Tensor x = to_channels_last(c[0], window);
  const int64_t channels = x.dim(-1);
  Tensor y =
      Tensor::make_splat(DType::f32, get_channels_last_dims(c.get_result_dims(), window), kind == kMax ? -INFINITY : 0);
  if (kind == kMax) {
    reduce_windows(indexer, x, y,
                   [](float maximum, float in, int64_t /*weight_index*/) { return maximum < in ? in : maximum; });
  } else {
    reduce_windows(indexer, x, y, [](float sum, float in, int64_t /*weight_index*/) { return sum + in; });
    indexer.for_each_window(0, indexer.get_window_count(), [&](int64_t position, const Ints& pixels) {
      const auto count = static_cast<float>(indexer.get_tap_count() - std::ranges::count(pixels, -1));
      for (float& sum : std::span(y.mutable_data<float>() + position * channels, channels)) sum /= count;
    });
  }
  return {from_channels_last(y, window, c[0].dtype())};
}

}  // namespace tensorferry
