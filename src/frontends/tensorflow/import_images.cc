#include <map>

#include "decompositions/sampling.h"
#include "frontends/tensorflow/node.h"
#include "support/error.h"

namespace tensorferry::tf {
namespace {

Importer make_resize_importer(Resize::Kind kind) {
  return [kind](N n, Builder& b) {
    Value* image = kind == Resize::kLinear ? b.cast(n[0], DType::f32) : n[0];
    return build_image_resize(b, image, n[1], kind, n.get_bool_attribute("align_corners"),
                              n.get_bool_attribute("half_pixel_centers"));
  };
}

// The coordinate mapping of one spatial axis. Operand 1 holds the output size.
struct ResizeAxis {
  ResizeAxis(N n, int64_t axis, Builder& b) : length(b.cast(b.materialize_axis_dim(n[0], axis), DType::f32)) {
    Value* size = b.select_index(n[1], 0, axis - 1);
    output_indices = b.cast(b.apply(Iota{}, {size}), DType::f32);
    Value* corner_offset =
        n.get_bool_attribute("align_corners") ? b.cast(b.less(1, size), DType::f32) : b.scalar(DType::f32, 0);
    step = b.div(b.sub(length, corner_offset), b.sub(b.cast(size, DType::f32), corner_offset));
  }

  Value* length;          // the input size
  Value* output_indices;  // 0, 1, ..., output size - 1
  Value* step;            // input pixels per output pixel
};

// TensorFlow reads bicubic coefficients from a lookup table, which quantizes the coordinates.
Results import_bicubic(N n, Builder& b) {
  constexpr int kTableSize = 1024;
  const bool half_pixel = n.get_bool_attribute("half_pixel_centers");
  const double offset = half_pixel ? 0.5 : 0;
  Value* x = b.cast(n[0], DType::f32);
  for (const int64_t axis : {1, 2}) {
    const ResizeAxis resize_axis(n, axis, b);
    Value* coordinates = b.sub(b.mul(b.add(resize_axis.output_indices, offset), resize_axis.step), offset);
    coordinates = b.div(b.unary(Unary::kRound, b.mul(coordinates, kTableSize)), kTableSize);
    x = build_resample(b, x, axis, coordinates, {ResampleFilter::kCubic, half_pixel ? -0.5 : -0.75, 1, half_pixel});
  }
  return x;
}

// Each input pixel is weighted by its overlap with the output pixel. The last input pixel extends to infinity.
Results import_area(N n, Builder& b) {
  Value* x = b.cast(n[0], DType::f32);
  for (const int64_t axis : {1, 2}) {
    const ResizeAxis resize_axis(n, axis, b);
    Value* starts = b.unsqueeze(b.cast(b.iota(x->dim(axis), {x}), DType::f32), {1});
    Value* ends = b.select(b.less(b.add(starts, 1), resize_axis.length), b.add(starts, 1), INFINITY);
    Value* overlap = b.sub(b.min(b.mul(b.add(resize_axis.output_indices, 1), resize_axis.step), ends),
                           b.max(b.mul(resize_axis.output_indices, resize_axis.step), starts));
    const Ints permutation = make_move_axis_permutation(4, axis, -1);
    x = b.transpose(build_matmul(b, b.transpose(x, permutation), b.div(b.max(overlap, 0), resize_axis.step)),
                    invert_permutation(permutation));
  }
  return x;
}

Results import_scale_and_translate(N n, Builder& b) {
  static const std::map<std::string, ResampleFilter::Kind> kKernels{
      {"box", ResampleFilter::kBox},           {"triangle", ResampleFilter::kLinear},
      {"keyscubic", ResampleFilter::kCubic},   {"mitchellcubic", ResampleFilter::kMitchell},
      {"gaussian", ResampleFilter::kGaussian}, {"lanczos3", ResampleFilter::kLanczos3},
      {"lanczos5", ResampleFilter::kLanczos5}};
  const auto kernel = kKernels.find(n.get_string_attribute("kernel_type", "lanczos3"));
  if (kernel == kKernels.end())
    fail(kUnsupportedFeature, "kernel_type '{}' is not supported", n.get_string_attribute("kernel_type"));
  Value* x = b.cast(n[0], DType::f32);
  for (const int64_t axis : {1, 2}) {
    const ResizeAxis resize_axis(n, axis, b);
    Value* step = b.div(1, b.select_index(n[2], 0, axis - 1));
    const double kernel_scale =
        n.get_bool_attribute("antialias", true) ? get_constant_scalar(step, "the scale of an antialiased resize") : 1;
    Value* centers =
        b.sub(b.mul(b.add(resize_axis.output_indices, 0.5), step), b.mul(b.select_index(n[3], 0, axis - 1), step));
    x = build_resample(b, x, axis, b.sub(centers, 0.5), {kernel->second, -0.5, std::max(kernel_scale, 1.0), true});
    Value* in_bounds = b.logical_and(b.less_equal(0, centers), b.less_equal(centers, resize_axis.length));
    x = b.select(b.reshape_to_axis(in_bounds, axis, 4), x, 0);
  }
  return x;
}

Results import_crop_and_resize(N n, Builder& b) {
  return build_crop_and_resize(b, n[0], n[1], n[2], n[3]->get_constant_ints("crop_size"),
                               n.get_string_attribute("method") == "nearest",
                               n.get_float_attribute("extrapolation_value", 0));
}

}  // namespace

Importers get_image_importers() {
  return {
      {"ResizeBilinear", make_resize_importer(Resize::kLinear)},
      {"ResizeNearestNeighbor", make_resize_importer(Resize::kNearest)},
      {"ResizeBicubic", import_bicubic},
      {"ResizeArea", import_area},
      {"ScaleAndTranslate", import_scale_and_translate},
      {"CropAndResize", import_crop_and_resize},
  };
}

}  // namespace tensorferry::tf
