// User-provided inputs for a graph, read one sample at a time.
#pragma once

#include <functional>
#include <map>

#include "data/npy.h"
#include "ir/graph.h"
#include "support/file.h"

namespace tensorferry {

// A float input gets (pixel * scale - mean) / deviation, with pixels from 0 to 255.
struct ImageNormalization {
  std::optional<double> scale;
  std::vector<double> mean;       // one number, or one for each channel in the model's order
  std::vector<double> deviation;  // likewise

  bool scales_images() const { return scale || !mean.empty() || !deviation.empty(); }
  // `scale`, or the one implied by the units of `mean` and `deviation`, as by 0.485 or by 127.5.
  std::optional<double> get_scale() const;
};

// The in-memory equivalent of a .npz file. The keys are input names, or arr_0, arr_1 and so on.
using NamedArrays = std::map<std::string, NpyArray>;

struct SampleOptions : ImageNormalization {
  Path path;  // an image, a .npy or .npz file, or a directory of one of these kinds
  bool bgr = false;
  std::vector<NamedArrays> arrays;  // if not empty, they are read instead of `path`

  bool has_samples() const { return !path.empty() || !arrays.empty(); }
  void set_normalization(const ImageNormalization& other) { ImageNormalization::operator=(other); }
};

// Whether the samples at `path` are images. Throws if there are none, or if any would be ignored.
bool contains_images(const Path& path);

class Samples {
 public:
  // Throws, naming the file and the input, if the data does not match the graph's inputs.
  Samples(const SampleOptions& options, const Graph& graph);
  explicit Samples(const std::vector<Tensors>& samples)
      : read_([samples](int64_t index) { return samples[index]; }), indices_(iota(std::ssize(samples))) {}

  int64_t size() const { return std::ssize(indices_); }
  // A tensor for each input. Several threads may call this at once.
  Tensors operator[](int64_t index) const { return read_(indices_.at(index)); }
  // A summary, as in `12 images scaled to [0, 1]; 2 other files were skipped`.
  const std::string& get_description() const { return description_; }

  // An evenly spaced validation split, and its complement. A single sample is in both, so accuracy cannot be measured
  // then.
  Samples select_held_out() const;
  Samples select_calibration() const;
  // At most `count` samples, evenly spaced.
  Samples select_evenly(int64_t count) const;

 private:
  std::function<Tensors(int64_t)> read_;
  Ints indices_;
  std::string description_;
};

}  // namespace tensorferry
