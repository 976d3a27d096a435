#include "data/samples.h"

#include <algorithm>
#include <set>

#include "data/image.h"
#include "data/npy.h"
#include "data/sources.h"
#include "support/error.h"
#include "support/strings.h"

namespace tensorferry {
namespace {

constexpr int64_t kHeldOutDivisor = 8;
constexpr int64_t kMaxHeldOutCount = 64;
// Fewer held-out samples give an unreliable SQNR, so up to a quarter of a small set is held out to reach this count.
constexpr int64_t kPreferredHeldOutCount = 8;

// A file with one of these extensions is meant as a sample, so it is an error if it cannot be read.
constexpr std::string_view kSampleExtensions[]{".jpg",  ".jpeg", ".png",  ".npy",  ".npz",  ".bmp",  ".gif",
                                               ".webp", ".tif",  ".tiff", ".heic", ".heif", ".avif", ".jxl",
                                               ".jp2",  ".ppm",  ".pgm",  ".pnm",  ".tga",  ".exr",  ".dcm"};

// Follows symbolic links, and visits each directory once.
std::vector<Path> list_files(const Path& directory) {
  namespace fs = std::filesystem;
  std::vector<Path> files;
  std::error_code error;
  std::error_code ignored;
  std::set<Path> visited{fs::canonical(directory, ignored)};
  for (fs::recursive_directory_iterator entry(directory, fs::directory_options::follow_directory_symlink, error), end;
       !error && entry != end; entry.increment(error)) {
    if (!entry->is_directory(ignored)) {
      files.push_back(entry->path());
    } else if (!visited.insert(fs::canonical(entry->path(), ignored)).second) {
      entry.disable_recursion_pending();
    }
  }
  if (error) fail(kIoError, "cannot list {}: {}", directory.string(), error.message());
  std::ranges::sort(files);
  return files;
}

struct SampleFiles {
  std::vector<Path> images;
  std::vector<Path> arrays;
  int64_t skipped_count = 0;
};

SampleFiles find_sample_files(const Path& root) {
  std::error_code ignored;
  const bool is_directory = std::filesystem::is_directory(root, ignored);
  SampleFiles found;
  for (const Path& path : is_directory ? list_files(root) : std::vector{root}) {
    std::optional<MappedFile> file;
    if (!is_directory || std::filesystem::is_regular_file(path, ignored)) file.emplace(path);
    const std::string_view bytes = file ? as_text(file->bytes()) : "";
    const std::string extension = to_lower(path.extension().string());
    if (is_image(bytes)) {
      found.images.push_back(path);
    } else if (is_npy(bytes) || (is_zip(bytes) && extension == ".npz")) {  // many documents are zip archives too
      found.arrays.push_back(path);
    } else if (std::ranges::contains(kSampleExtensions, extension) && !path.filename().string().starts_with('.')) {
      fail(kUnsupportedFormat, "{} is not a readable JPEG, PNG, .npy or .npz file; convert it to one, or remove it",
           path.string());
    } else {
      ++found.skipped_count;
    }
  }
  if (found.images.empty() && found.arrays.empty())
    fail(kInvalidSamples, "{} {} JPEG or PNG image and no .npy or .npz file", root.string(),
         is_directory ? "holds no" : "is no");
  if (!found.images.empty() && !found.arrays.empty()) {
    fail(kInvalidSamples,
         "{} holds both images ({}, such as {}) and arrays ({}, such as {}); give a directory with one kind",
         root.string(), found.images.size(), found.images[0].string(), found.arrays.size(), found.arrays[0].string());
  }
  return found;
}

}  // namespace

std::optional<double> ImageNormalization::get_scale() const {
  if (scale) return scale;
  const double max_mean = std::ranges::max(concat_vectors(mean, {0.0}));
  const double max_deviation = deviation.empty() ? 1 : std::ranges::max(deviation);
  if (std::max(max_mean, max_deviation) >= 16) return 1;
  if (max_mean < 1 && max_deviation <= 1 && (max_mean > 0 || max_deviation < 1)) return 1.0 / 255;
  return std::nullopt;
}

bool contains_images(const Path& path) { return !path.empty() && !find_sample_files(path).images.empty(); }

Samples::Samples(const SampleOptions& options, const Graph& graph) {
  std::vector<InputSpec> inputs;
  for (size_t i = 0; i < graph.inputs().size(); ++i) inputs.push_back({graph.input_names[i], *graph.inputs()[i]});
  require(!inputs.empty(), kInvalidSamples, "samples were given, but the model has no inputs");

  const auto [images, arrays, skipped_count] = options.arrays.empty() ? find_sample_files(options.path) : SampleFiles();
  const std::string origin = options.arrays.empty() ? options.path.string() : "the given data";
  if (images.empty() && (options.scales_images() || options.bgr)) {
    fail<UsageError>(kInvalidOption,
                     "<option:image-scale>, <option:image-mean>, <option:image-std> and <option:image-bgr> apply only "
                     "to images; the arrays in {} are used unchanged",
                     origin);
  }

  SampleSource source =
      images.empty() ? make_array_source(arrays, options.arrays, inputs) : make_image_source(images, inputs, options);
  if (source.count == 0) fail(kInvalidSamples, "{} holds no samples", origin);
  read_ = std::move(source.read);
  indices_ = iota(source.count);
  description_ = source.description;
  if (skipped_count > 0)
    description_ += fmt::format("; {} other {} skipped", skipped_count, skipped_count == 1 ? "file was" : "files were");
}

Samples Samples::select_evenly(int64_t count) const {
  if (count >= size()) return *this;
  Samples subset = *this;
  subset.indices_.clear();
  for (int64_t i = 0; i < count; ++i) subset.indices_.push_back(indices_[(2 * i + 1) * size() / (2 * count)]);
  return subset;
}

Samples Samples::select_held_out() const {
  const int64_t count = std::max(size() / kHeldOutDivisor, std::min(size() / 4, kPreferredHeldOutCount));
  return select_evenly(std::clamp<int64_t>(count, 1, kMaxHeldOutCount));
}

Samples Samples::select_calibration() const {
  Samples subset = *this;
  const Ints held_out_indices = select_held_out().indices_;
  if (size() > 1) std::erase_if(subset.indices_, [&](int64_t index) { return contains(held_out_indices, index); });
  return subset;
}

}  // namespace tensorferry
