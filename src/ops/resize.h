#pragma once

#include "ir/op.h"

namespace tensorferry {

// x, sizes. Interpolates along each of `axes` in turn.
struct Resize {
  static constexpr std::string_view kName = "resize";
  static constexpr AxisTrait kAxisTrait = AxisTrait::kAlongAxes;
  enum Kind { kNearest, kLinear };
  // Maps output index i to an input coordinate, where s is input size / output size.
  enum CoordinateMode {
    kAsymmetric,           // i * s
    kAlignCorners,         // the first and last pixels are aligned
    kHalfPixel,            // (i + 0.5) * s - 0.5
    kHalfPixelForNearest,  // (i + 0.5) * s
  };
  enum Rounding { kFloor, kCeil, kHalfDown, kHalfUp };

  Kind kind = kNearest;
  Ints axes;
  CoordinateMode coordinate_mode = kAsymmetric;
  Rounding rounding = kFloor;
  // ONNX divides by output / input, whereas TensorFlow multiplies by input / output. In float32, the two can select
  // different pixels.
  bool divides_by_scale = false;
  // If set, these replace output / input, from which they differ by the rounding of the output size.
  std::vector<float> scales;

  // Returns the input coordinate of each output pixel along `axes[k]`.
  std::vector<float> compute_coordinates(int64_t k, int64_t input_size, int64_t output_size) const;
  Ints compute_nearest_indices(int64_t k, int64_t input_size, int64_t output_size) const;

  void visit_attributes(AttributeVisitor& f) {
    f("kind", kind, "nearest linear")("axes", axes)("coordinate_mode", coordinate_mode,
                                                    "asymmetric align_corners half_pixel half_pixel_for_nearest");
    f("rounding", rounding, "floor ceil half_down half_up")("divides_by_scale", divides_by_scale)("scales", scales);
  }
  ValueInfos infer_types(const InferContext& c) const;
  Tensors evaluate(const EvalContext& c) const;
};

}  // namespace tensorferry
