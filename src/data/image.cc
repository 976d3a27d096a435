#include "data/image.h"

#include <libexif/exif-data.h>
#include <png.h>
#include <turbojpeg.h>

#include <algorithm>
#include <array>
#include <utility>

#include "support/error.h"
#include "support/strided.h"

namespace tensorferry {
namespace {

constexpr int64_t kMaxPixelCount = int64_t{1} << 27;

bool is_jpeg(std::string_view bytes) { return bytes.starts_with("\xff\xd8\xff"); }
const unsigned char* get_data_pointer(Bytes file) { return reinterpret_cast<const unsigned char*>(file.data()); }

Tensor allocate_image(int64_t height, int64_t width, int64_t channels) {
  if (height < 1 || width < 1 || height * width > kMaxPixelCount)
    fail(kLimitExceeded, "the image size is {}x{}; expected 1 to {} pixels", width, height, kMaxPixelCount);
  return Tensor::allocate(DType::u8, {height, width, channels});
}

// Returns the EXIF orientation code, from 1 to 8.
int read_exif_orientation(Bytes file) {
  const std::shared_ptr<ExifData> exif(exif_data_new_from_data(get_data_pointer(file), file.size()), exif_data_unref);
  const ExifEntry* entry = exif ? exif_content_get_entry(exif->ifd[EXIF_IFD_0], EXIF_TAG_ORIENTATION) : nullptr;
  const int code = entry && entry->size >= 2 ? exif_get_short(entry->data, exif_data_get_byte_order(exif.get())) : 1;
  return code >= 1 && code <= 8 ? code : 1;
}

Tensor apply_orientation(Tensor image, int orientation) {
  const auto flip_axis = [&](int64_t axis) {
    Ints indices = iota(image.dim(axis));
    std::ranges::reverse(indices);
    return gather_tensor(image, axis, indices);
  };
  if (orientation > 4) image = transpose_tensor(image, {1, 0, 2});
  if (orientation % 4 >= 2) image = flip_axis(1);
  if (orientation % 4 == 3 || orientation % 4 == 0) image = flip_axis(0);
  return image;
}

// JPEG stores CMYK inverted, so each RGB component is the stored component times the stored K.
Tensor convert_cmyk_to_rgb(const Tensor& cmyk) {
  Tensor image = allocate_image(cmyk.dim(0), cmyk.dim(1), 3);
  for (int64_t i = 0; i < image.size(); ++i) {
    const uint8_t* pixel = cmyk.data<uint8_t>() + i / 3 * 4;
    image.mutable_data<uint8_t>()[i] = static_cast<uint8_t>((pixel[i % 3] * pixel[3] + 127) / 255);
  }
  return image;
}

Tensor decode_jpeg(Bytes file, int64_t min_side) {
  const std::shared_ptr<void> decoder(tjInitDecompress(), tjDestroy);
  const auto check_status = [&](int status) {
    if (status == 0) return;
    // Warnings are common for valid files, so only truncation, which leaves gray pixels, is an error. TurboJPEG has no
    // code for it.
    const std::string message = tjGetErrorStr2(decoder.get());
    if (tjGetErrorCode(decoder.get()) == TJERR_FATAL || message.find("remature end") != std::string::npos)
      fail(kMalformedFile, "{}", message);
  };
  int width = 0;
  int height = 0;
  int sampling = 0;
  int color_space = 0;
  check_status(tjDecompressHeader3(decoder.get(), get_data_pointer(file), file.size(), &width, &height, &sampling,
                                   &color_space));
  for (int halvings = 0; halvings < 3 && std::min(width, height) / 2 >= min_side; ++halvings) {
    width = (width + 1) / 2;
    height = (height + 1) / 2;
  }
  const bool is_cmyk = color_space == TJCS_CMYK || color_space == TJCS_YCCK;
  Tensor image = allocate_image(height, width, is_cmyk ? 4 : 3);
  std::fill_n(image.mutable_data<uint8_t>(), image.size(), 0);
  check_status(tjDecompress2(decoder.get(), get_data_pointer(file), file.size(), image.mutable_data<uint8_t>(), width,
                             0, height, is_cmyk ? TJPF_CMYK : TJPF_RGB, TJFLAG_LIMITSCANS));
  return apply_orientation(is_cmyk ? convert_cmyk_to_rgb(image) : image, read_exif_orientation(file));
}

// libpng's simplified API applies gamma, and Pillow and OpenCV do not, so this uses the classic one.
class PngDecoder {
 public:
  explicit PngDecoder(Bytes file) : unread_(file) {}
  PngDecoder(const PngDecoder&) = delete;
  PngDecoder& operator=(const PngDecoder&) = delete;
  ~PngDecoder() { png_destroy_read_struct(&png_, &info_, nullptr); }

  // libpng reports an error with longjmp, so no local variable here may have a destructor.
  Tensor decode() {
    if (!info_) throw std::bad_alloc();
    if (setjmp(png_jmpbuf(png_))) fail(kMalformedFile, "{}", error_message_.data());
    png_set_read_fn(png_, this, read_bytes);
    png_read_info(png_, info_);
    png_set_expand(png_);
    png_set_strip_16(png_);
    png_set_strip_alpha(png_);
    png_set_gray_to_rgb(png_);
    const int pass_count = png_set_interlace_handling(png_);
    png_read_update_info(png_, info_);
    image_ = allocate_image(png_get_image_height(png_, info_), png_get_image_width(png_, info_), 3);
    const int64_t row_size = image_.dim(1) * 3;
    require(std::cmp_equal(png_get_rowbytes(png_, info_), row_size), kUnsupportedFormat,
            "its pixel format is not supported");
    for (int64_t row = 0; row < pass_count * image_.dim(0); ++row)
      png_read_row(png_, image_.mutable_data<uint8_t>() + row % image_.dim(0) * row_size, nullptr);
    return image_;
  }

 private:
  static void read_bytes(png_structp png, png_bytep destination, size_t size) {
    Bytes& unread = static_cast<PngDecoder*>(png_get_io_ptr(png))->unread_;
    if (size > unread.size()) png_error(png, "the file is truncated");
    std::copy_n(get_data_pointer(unread), size, destination);
    unread = unread.subspan(size);
  }
  static void handle_error(png_structp png, png_const_charp message) {
    auto& buffer = static_cast<PngDecoder*>(png_get_error_ptr(png))->error_message_;
    std::string_view(message).copy(buffer.data(), buffer.size() - 1);
    png_longjmp(png, 1);
  }
  static void ignore_warning(png_structp /*png*/, png_const_charp /*message*/) {}

  Bytes unread_;
  Tensor image_;
  std::array<char, 256> error_message_{};
  png_structp png_ = png_create_read_struct(PNG_LIBPNG_VER_STRING, this, handle_error, ignore_warning);
  png_infop info_ = png_create_info_struct(png_);
};

}  // namespace

bool is_image(std::string_view bytes) { return is_jpeg(bytes) || bytes.starts_with("\x89PNG\r\n"); }

Tensor decode_image(Bytes file, int64_t min_side) {
  return is_jpeg(as_text(file)) ? decode_jpeg(file, min_side) : PngDecoder(file).decode();
}

}  // namespace tensorferry
