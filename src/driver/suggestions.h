// Workarounds for errors. Each has passed a dry run.
#pragma once

#include "driver/request.h"
#include "frontends/model.h"

namespace tensorferry {

struct Workaround {
  std::string text;
  Request request;
};

// Gives shapes to unranked inputs, moves a misplaced channel axis, or makes dynamic dimensions static.
std::optional<Workaround> find_shape_workaround(const Model& model, const Request& request, const Diagnostics& errors);

// That, or else another target and the largest subgraph that converts. For `inspect`, they are commands to convert.
std::vector<api::Suggestion> find_workarounds(const Model& model, Request request, const Diagnostics& errors);

}  // namespace tensorferry
