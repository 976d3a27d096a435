#pragma once

#include <map>
#include <string>
#include <vector>

#include "ir/dim.h"

namespace tensorferry {

// What the source model declares about its dynamic dimensions.
struct ShapeConstraints {
  // Inclusive bounds, by the name given to Dim::input. A dimension without an entry is any positive integer.
  std::map<std::string, Interval> ranges;
  // Expressions over the dynamic dimensions. The source accepts an input shape only if all of them are nonzero.
  std::vector<Dim> preconditions;
};

}  // namespace tensorferry
