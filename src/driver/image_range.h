// The range of the pixel values that a float input expects. It is read from the model or given by the user.
#pragma once

#include "driver/request.h"
#include "frontends/model.h"

namespace tensorferry {

// Images are given for a quantized model, and neither it nor the options state their pixel range.
inline constexpr DiagnosticCode kUnknownImageRange{"unknown-image-range"};

// Whether images for the graph need a scale that `data` does not give.
bool needs_image_range(const SampleOptions& data, const Graph& graph);
std::string describe_unknown_image_range(const Graph& graph);

// The normalization that an unsimplified graph determines, by quantizing or normalizing its only input.
std::optional<ImageNormalization> infer_image_normalization(const Graph& source);

// The request with each common convention, the likeliest first. `graph` is run on `images` to rank them, and
// `interface` has its inputs with the element types of the source.
std::vector<api::Suggestion> suggest_image_normalizations(const Request& request, const api::SampleSource& images,
                                                          const Graph& graph, const Graph& interface);

// Synthetic images with pixels in [0, 255], if `graph` has one float input that suits those better than [-1, 1].
std::optional<Samples> make_pixel_range_samples(const Graph& graph);

// The error of a quantized model depends on the range, so `verify` does not assume one. Completes `data` from the
// models, or throws a FixitError.
void require_image_range_for_verification(const Request& request, const Model& source, const Model& converted,
                                          SampleOptions& data);

}  // namespace tensorferry
