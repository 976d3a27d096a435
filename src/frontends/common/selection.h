// The part of a model to convert, from the options input, output, set, signature and tag.
#pragma once

#include <string>

#include "ir/dim.h"
#include "support/tensor.h"

namespace tensorferry {

struct InputRequest {
  std::string name;
  std::optional<Shape> shape;  // -1 is an unnamed dynamic dimension

  // Parses `NAME` or `NAME=1,height,?,3`. Throws a UsageError.
  static InputRequest parse(std::string_view text);
};

struct ConstantRequest {
  std::string name;
  Tensor value;

  // Parses `NAME=JSON`. Throws a UsageError.
  static ConstantRequest parse(std::string_view text);
};

// An empty field is inferred from the model.
struct Selection {
  std::vector<InputRequest> inputs;
  std::vector<std::string> outputs;
  std::vector<ConstantRequest> constants;
  std::string signature;
  std::vector<std::string> tags;  // select a MetaGraph of a SavedModel
};

}  // namespace tensorferry
