// Samples from image files, resized to the input's height and width.
#include <algorithm>

#include "data/image.h"
#include "data/sources.h"
#include "ops/elementwise.h"
#include "ops/resize.h"
#include "ops/slicing.h"
#include "ops/window.h"
#include "support/error.h"
#include "support/strided.h"

namespace tensorferry {
namespace {

// A dynamic height or width follows the image, limited to kMaxDynamicSide and rounded down to a multiple of
// kCommonStride.
constexpr int64_t kMaxDynamicSide = 512;
constexpr int64_t kCommonStride = 32;
constexpr double kLuma[]{0.299, 0.587, 0.114};

// Average pooling comes first, so that downsampling does not alias.
Tensor resize_image(Tensor image, const Ints& size) {
  Pool blocks{Pool::kAverage, {}, Window::make_default(2, true)};
  for (const int64_t i : {0, 1}) blocks.kernel_shape.push_back(std::max<int64_t>(image.dim(i + 1) / size[i], 1));
  blocks.window.strides = blocks.kernel_shape;
  if (!all_equal(blocks.kernel_shape, 1)) image = run_op(blocks, {image})[0];
  if (slice_vector(image.dims(), 1, 3) == size) return image;
  return run_op(Resize{Resize::kLinear, {1, 2}, Resize::kHalfPixel}, {image, Tensor::from_ints(size)})[0];
}

// Converts images to the layout, size, range and type of a graph input.
class ImageInput {
 public:
  ImageInput(const InputSpec& input, const SampleOptions& options) : type_(input.type), bgr_(options.bgr) {
    if (!find_axes()) {
      fail(kInvalidSamples, "images do not suit the input {}, which is {}; give a .npy or .npz file", input.name,
           format_type(type_));
    }
    if (!is_float(type_.dtype) && (options.scales_images() || get_highest_value(type_.dtype) < 127)) {
      fail<UsageError>(kInvalidOption, "the input {} is {}, so it takes no scaled pixels", input.name,
                       format_type(type_));
    }
    const double scale = options.get_scale().value_or(is_float(type_.dtype) ? 1.0 / 255 : 1);
    for (int64_t c = 0; c < channels_; ++c) {
      const double deviation = get_channel_value(options.deviation, c, 1, "<option:image-std>");
      if (deviation == 0) fail<UsageError>(kInvalidOption, "<option:image-std> cannot be 0");
      gains_.push_back(scale / deviation);
      offsets_.push_back(
          type_.dtype == DType::i8 ? -128 : -get_channel_value(options.mean, c, 0, "<option:image-mean>") / deviation);
    }
  }

  int64_t get_batch_size() const { return batch_size_; }

  std::string format_range() const {
    std::vector<double> bounds = offsets_;
    for (int64_t c = 0; c < channels_; ++c) bounds.push_back(offsets_[c] + 255 * gains_[c]);
    return fmt::format("[{:.4g}, {:.4g}]", std::ranges::min(bounds) + 0.0, std::ranges::max(bounds));
  }

  Tensor read_batch(const std::vector<Path>& files) const {
    Tensors images;
    Ints size;
    for (const Path& path : files) {
      const Tensor pixels = decode_file(path);
      if (size.empty()) size = choose_size(pixels);
      images.push_back(
          normalize_pixels(resize_image(pixels.cast(DType::f32).reshape(concat_vectors({1}, pixels.dims())), size)));
    }
    Tensor batch = run_op(Concat{0}, images)[0];
    if (!channels_last_) batch = transpose_tensor(batch, {0, 3, 1, 2});
    if (!is_float(type_.dtype)) batch = run_op(Unary{Unary::kRound}, {batch})[0];
    Ints dims = batch.dims();
    if (!has_channels_) dims.pop_back();
    return batch.cast(type_.dtype).reshape(drop_front(dims, std::ssize(dims) - type_.rank()));
  }

 private:
  // The input has a height and a width, an optional batch axis, and optionally 1 or 3 channels, first or last.
  bool find_axes() {
    const Shape& shape = type_.shape;
    const int64_t rank = type_.rank();
    if (rank < 2 || rank > 4) return false;
    const auto is_channels = [](const Dim& dim) { return dim == 1 || dim == 3; };
    channels_last_ = rank == 2 || is_channels(shape.back()) || !(shape[rank - 3] == 3 || (rank == 4 && shape[1] == 1));
    has_channels_ = rank == 4 || (rank == 3 && (!channels_last_ || is_channels(shape.back())));
    const Dim channels = has_channels_ ? shape[channels_last_ ? rank - 1 : rank - 3] : 1;
    if (channels.is_static() && !is_channels(channels)) return false;
    channels_ = channels.is_static() ? channels.value() : 3;
    const int64_t first_side = has_channels_ && channels_last_ ? rank - 3 : rank - 2;
    sides_ = slice_vector(shape, first_side, first_side + 2);
    if (rank == (has_channels_ ? 4 : 3) && shape[0].is_static()) batch_size_ = shape[0].value();
    return batch_size_ > 0 && std::ranges::all_of(sides_, [](const Dim& side) { return side != 0 && side != 1; });
  }

  double get_channel_value(const std::vector<double>& values, int64_t c, double fallback,
                           std::string_view option) const {
    if (values.size() > 1 && std::ssize(values) != channels_) {
      fail<UsageError>(kInvalidOption, "{} has {} numbers, and the input has {} channel{}", option, values.size(),
                       channels_, channels_ == 1 ? "" : "s");
    }
    return values.empty() ? fallback : values[c % values.size()];
  }

  Tensor decode_file(const Path& path) const {
    const int64_t longest = is_static(sides_) ? std::ranges::max(to_ints(sides_)) : kMaxDynamicSide;
    try {
      return decode_image(MappedFile(path).bytes(), 2 * longest);
    } catch (const Error& error) {
      fail(error.code(), "the image {} cannot be read: {}", path.string(), error.what());
    }
  }

  Ints choose_size(const Tensor& pixels) const {
    const int64_t longest = std::max({pixels.dim(0), pixels.dim(1), kMaxDynamicSide});
    Ints size;
    for (const int64_t i : {0, 1}) {
      const int64_t scaled_side = pixels.dim(sides_[0] == sides_[1] ? 0 : i) * kMaxDynamicSide / longest;
      size.push_back(sides_[i].is_static() ? sides_[i].value()
                                           : std::max(scaled_side - scaled_side % kCommonStride, kCommonStride));
    }
    return size;
  }

  Tensor normalize_pixels(const Tensor& image) const {
    Tensor result = Tensor::allocate(DType::f32, {1, image.dim(1), image.dim(2), channels_});
    auto* out = result.mutable_data<float>();
    for (const float* rgb = image.data<float>(); rgb < image.data<float>() + image.size(); rgb += 3) {
      for (int64_t c = 0; c < channels_; ++c) {
        const double value =
            channels_ == 1 ? kLuma[0] * rgb[0] + kLuma[1] * rgb[1] + kLuma[2] * rgb[2] : rgb[bgr_ ? 2 - c : c];
        *out++ = static_cast<float>(value * gains_[c] + offsets_[c]);
      }
    }
    return result;
  }

  ValueInfo type_;
  bool bgr_;
  bool has_channels_ = true;
  bool channels_last_ = true;
  int64_t batch_size_ = 1;
  int64_t channels_ = 3;
  Shape sides_;
  std::vector<double> gains_, offsets_;
};

}  // namespace

SampleSource make_image_source(const std::vector<Path>& files, const std::vector<InputSpec>& inputs,
                               const SampleOptions& options) {
  if (inputs.size() > 1) {
    fail(kInvalidSamples,
         "the model has {} inputs, and images feed one; fix the others with <option:set>, or give a .npz file",
         inputs.size());
  }
  const ImageInput input(inputs[0], options);
  const auto shared_files = std::make_shared<const std::vector<Path>>(files);
  // The last batch repeats its own images, so that no image is both in a held-out and in a calibration sample.
  const auto read = [input, shared_files](int64_t index) {
    const int64_t first = index * input.get_batch_size();
    Ints indices = iota(input.get_batch_size());
    for (int64_t& i : indices) i = first + i % (std::ssize(*shared_files) - first);
    return Tensors{input.read_batch(select_elements(*shared_files, indices))};
  };
  return {ceil_div(std::ssize(files), input.get_batch_size()), read,
          fmt::format("{} image{} scaled to {}", files.size(), files.size() == 1 ? "" : "s", input.format_range())};
}

}  // namespace tensorferry
