// Readers of samples from images and from arrays.
#pragma once

#include "data/samples.h"

namespace tensorferry {

struct InputSpec {
  std::string name;
  ValueInfo type;
};

struct SampleSource {
  int64_t count = 0;
  std::function<Tensors(int64_t)> read;
  std::string description;
};

SampleSource make_image_source(const std::vector<Path>& files, const std::vector<InputSpec>& inputs,
                               const SampleOptions& options);
SampleSource make_array_source(const std::vector<Path>& files, const std::vector<NamedArrays>& arrays,
                               const std::vector<InputSpec>& inputs);

}  // namespace tensorferry
