// Image resizing, sampling and pixel shuffling, and torchvision's detection ops.
#include "decompositions/numpy.h"
#include "decompositions/sampling.h"
#include "frontends/common/torch_decompositions.h"
#include "frontends/pt2/node.h"
#include "support/error.h"

namespace tensorferry::pt2 {
namespace {

enum class Mode { kNearest, kNearestExact, kLinear, kCubic, kLanczos };

bool is_nearest(Mode mode) { return is_one_of(mode, Mode::kNearest, Mode::kNearestExact); }

// One axis of F.interpolate.
struct ResizeAxis {
  int64_t axis;
  Dim input_size, output_size;
  double scale = 0;  // if nonzero, determines the coordinates instead of the rounded output size

  // Input pixels per output pixel, computed in float32 to match PyTorch.
  Value* build_step(bool aligns_corners, Value* x, Builder& b) const {
    const auto to_float = [&](const Dim& dim) { return b.cast(b.materialize_dim(dim, {x}), DType::f32); };
    if (aligns_corners)
      return output_size == 1 ? b.scalar(DType::f32, 0)
                              : b.div(to_float(input_size - 1), to_float(max(output_size - 1, 1)));
    return scale > 0 ? b.scalar(DType::f32, 1 / scale) : b.div(to_float(input_size), to_float(output_size));
  }

  bool is_scale_implied_by_sizes() const {
    if (scale == 0 || (scale == std::floor(scale) && output_size == input_size * static_cast<int64_t>(scale)))
      return true;
    return input_size.is_static() && output_size.is_static() &&
           static_cast<float>(1 / scale) ==
               static_cast<float>(input_size.value()) / static_cast<float>(output_size.value());
  }
};

// floor(size * scale). A dynamic dimension requires a scale that is exact in binary, such as 1.5 but not 1.1.
Dim scale_dimension(const Dim& size, double scale) {
  if (size.is_static()) return static_cast<int64_t>(std::min(static_cast<double>(size.value()) * scale, 0x1p62));
  constexpr int64_t kDenominator = 1024;
  const double numerator = scale * kDenominator;
  if (numerator != std::floor(numerator))
    fail(kStaticShapeRequired,
         "PyTorch's rounding of a dynamic dimension times {} cannot be reproduced; give the inputs static shapes",
         scale);
  return floor_div(size * static_cast<int64_t>(numerator), kDenominator);
}

std::vector<ResizeAxis> get_resize_axes(N n) {
  const int64_t rank = n[0]->rank() - 2;
  const Shape sizes = n.has_argument("output_size") ? n.get_dims("output_size") : Shape();
  Values scales = n.has_argument("scale_factors") ? n.get_input_list("scale_factors") : Values();
  if (scales.empty() && rank > 0 && rank <= 3)
    scales = rank == 1 ? Values{n.get_optional_input("scales")}
                       : drop_front(Values{n.get_optional_input("scales_d"), n.get_optional_input("scales_h"),
                                           n.get_optional_input("scales_w")},
                                    3 - rank);
  require(std::ssize(scales) == rank && (sizes.empty() || std::ssize(sizes) == rank), kInvalidAttribute,
          "'output_size' or 'scale_factors' must have {} elements, the spatial rank", rank);
  std::vector<ResizeAxis> resize_axes;
  for (int64_t i = 0; i < rank; ++i) {
    const double scale = scales[i] ? get_constant_scalar(scales[i], "a scale") : 0;
    require((scale > 0 || (scale == 0 && !sizes.empty())) && scale < Slice::kMaxBound, kInvalidAttribute,
            "the scale factor {} is out of range", scale);
    const Dim& input_size = n[0]->dim(i + 2);
    resize_axes.push_back({i + 2, input_size, sizes.empty() ? scale_dimension(input_size, scale) : sizes[i], scale});
  }
  return resize_axes;
}

// Handles what the Resize op cannot: other filters, and coordinates that are not determined by the sizes.
Value* build_filtered_resize(Builder& b, Value* x, const ResizeAxis& resize_axis, Mode mode, bool aligns_corners,
                             bool antialiases) {
  Value* step = resize_axis.build_step(aligns_corners, x, b);
  Value* output_indices = b.cast(b.iota(resize_axis.output_size, {x}), DType::f32);
  const bool uses_half_pixel = mode != Mode::kNearest && (antialiases || !aligns_corners);
  Value* coordinates = b.mul(uses_half_pixel ? b.add(output_indices, 0.5) : output_indices, step);
  if (is_nearest(mode))
    return b.gather(x, b.min(b.cast(coordinates, DType::i32), b.materialize_dim(resize_axis.input_size - 1, {x})),
                    resize_axis.axis);
  ResampleFilter filter{mode == Mode::kLinear
                            ? ResampleFilter::kLinear
                            : (mode == Mode::kCubic ? ResampleFilter::kCubic : ResampleFilter::kLanczos3)};
  if (antialiases) {
    require(static_cast<bool>(step->constant), kStaticShapeRequired,
            "antialiased resizing requires a constant scale; give the inputs static shapes");
    filter = {filter.kind, -0.5, std::max(step->constant.to_double(), 1.0), true};
  }
  return build_resample(b, x, resize_axis.axis, uses_half_pixel ? b.sub(coordinates, 0.5) : coordinates, filter);
}

Importer make_interpolate_importer(Mode mode, bool antialiases = false) {
  return [=](N n, Builder& b) {
    const bool aligns_corners = n.get_bool_attribute("align_corners");
    require(is_nearest(mode) || is_float(n[0]->dtype), kUnsupportedFeature,
            "interpolating {} is not supported; cast it to float first", get_dtype_name(n[0]->dtype));
    Resize resize{is_nearest(mode) ? Resize::kNearest : Resize::kLinear};
    if (mode == Mode::kNearestExact) resize.coordinate_mode = Resize::kHalfPixelForNearest;
    if (!is_nearest(mode)) resize.coordinate_mode = aligns_corners ? Resize::kAlignCorners : Resize::kHalfPixel;
    Values sizes;
    Value* x = n[0];
    for (const ResizeAxis& resize_axis : get_resize_axes(n)) {
      const bool uses_size_ratio = aligns_corners || resize_axis.is_scale_implied_by_sizes();
      if (resize_axis.output_size == resize_axis.input_size &&
          (uses_size_ratio || mode == Mode::kLinear || antialiases))
        continue;
      if (uses_size_ratio && (is_nearest(mode) || mode == Mode::kLinear) && !antialiases) {
        resize.axes.push_back(resize_axis.axis);
        sizes.push_back(n.has_argument("output_size") ? b.slice(n.get_index_vector("output_size", b), 0,
                                                                resize_axis.axis - 2, resize_axis.axis - 1)
                                                      : b.materialize_shape({resize_axis.output_size}, {x}));
      } else {
        x = build_filtered_resize(b, x, resize_axis, mode, aligns_corners, antialiases);
      }
    }
    return sizes.empty() ? x : b.apply(resize, {x, b.concat(sizes, 0)});
  };
}

Results import_grid_sampler(N n, Builder& b) {
  const int64_t mode = n.get_int_attribute("interpolation_mode");
  const int64_t padding_mode = n.get_int_attribute("padding_mode");
  require(mode >= 0 && mode < 3 && padding_mode >= 0 && padding_mode < 3, kUnsupportedFeature,
          "grid_sampler with interpolation_mode={} and padding_mode={} is not supported", mode, padding_mode);
  constexpr std::array kModes{GridSampleOptions::kLinear, GridSampleOptions::kNearest, GridSampleOptions::kCubic};
  return build_grid_sample(
      b, n[0], n[1],
      {kModes[mode], static_cast<GridSampleOptions::PaddingMode>(padding_mode), n.get_bool_attribute("align_corners")});
}

// Sums each column of `theta` times its normalized coordinate. Column 0 belongs to the last axis.
Results import_affine_grid(N n, Builder& b) {
  const Shape size = n.get_dims("size");
  const int64_t rank = std::ssize(size) - 2;
  require(rank > 0 && n[0]->rank() == 3, kInvalidOperand,
          "'theta' has rank {} and 'size' {} elements; expected 3 and at least 3", n[0]->rank(), size.size());
  const auto get_column = [&](int64_t i) { return b.unsqueeze(b.select_index(n[0], 2, i), iota(1, rank + 1)); };
  Value* grid = get_column(rank);
  for (int64_t i = 0; i < rank; ++i) {
    const Dim& length = size[rank + 1 - i];
    Value* doubled = b.cast(b.sub(b.mul(b.iota(length), 2), b.materialize_dim(length - 1)), n.get_result_dtype());
    Value* span = b.cast(b.materialize_dim(n.get_bool_attribute("align_corners") ? max(length - 1, 1) : length),
                         n.get_result_dtype());
    grid = b.add(grid, b.mul(get_column(i), b.reshape_to_axis(b.div(doubled, span), rank - i, rank + 2)));
  }
  return grid;
}

// All axes before the last three are batch axes.
Importer make_pixel_shuffle_importer(bool inverse) {
  return [=](N n, Builder& b) {
    return apply_over_batch_axes(b, n[0], n[0]->rank() - 3,
                                 [&](Value* x) { return build_pixel_shuffle(b, x, n.get_int_attribute(1), inverse); });
  };
}

Results import_channel_shuffle(N n, Builder& b) {
  Value* x = n[0];
  require(n.get_int_attribute(1) > 0, kInvalidAttribute, "'groups' is {}; expected at least 1", n.get_int_attribute(1));
  const Shape split = concat_vectors({x->dim(0), n.get_int_attribute(1), floor_div(x->dim(1), n.get_int_attribute(1))},
                                     drop_front(x->shape, 2));
  return b.reshape(b.transpose(b.reshape(x, split), make_move_axis_permutation(x->rank() + 1, 1, 2)), x->shape, {x});
}

Results import_nms(N n, Builder& b) {
  const Nms nms{{static_cast<float>(n.get_float_attribute(2))}};
  Value* boxes = b.expand_rank(n[0], 3);
  return b.apply_all(nms, {boxes, b.expand_rank(n[1], 3), b.materialize_axis_dim(n[0], 0)})[2];
}

Results import_roi_align(N n, Builder& b) {
  const RoiAlignOptions options{{n.get_int_attribute("pooled_height"), n.get_int_attribute("pooled_width")},
                                std::max<int64_t>(n.get_int_attribute("sampling_ratio"), 0),
                                static_cast<float>(n.get_float_attribute("spatial_scale")),
                                n.get_bool_attribute("aligned")};
  Value* boxes = b.slice(n[1], 1, 1, 5);
  return build_roi_align(b, n[0], boxes, b.cast(b.select_index(n[1], 1, 0), DType::i32), options);
}

}  // namespace

Importers get_image_importers() {
  return {
      {"upsample_nearest1d", make_interpolate_importer(Mode::kNearest)},
      {"upsample_nearest2d", make_interpolate_importer(Mode::kNearest)},
      {"upsample_nearest3d", make_interpolate_importer(Mode::kNearest)},
      {"_upsample_nearest_exact1d", make_interpolate_importer(Mode::kNearestExact)},
      {"_upsample_nearest_exact2d", make_interpolate_importer(Mode::kNearestExact)},
      {"_upsample_nearest_exact3d", make_interpolate_importer(Mode::kNearestExact)},
      {"upsample_linear1d", make_interpolate_importer(Mode::kLinear)},
      {"upsample_bilinear2d", make_interpolate_importer(Mode::kLinear)},
      {"upsample_trilinear3d", make_interpolate_importer(Mode::kLinear)},
      {"upsample_bicubic2d", make_interpolate_importer(Mode::kCubic)},
      {"_upsample_bilinear2d_aa", make_interpolate_importer(Mode::kLinear, true)},
      {"_upsample_bicubic2d_aa", make_interpolate_importer(Mode::kCubic, true)},
      {"_upsample_lanczos2d_aa", make_interpolate_importer(Mode::kLanczos, true)},

      {"grid_sampler", import_grid_sampler},
      {"grid_sampler_2d", import_grid_sampler},
      {"grid_sampler_3d", import_grid_sampler},
      {"affine_grid_generator", import_affine_grid},
      {"pixel_shuffle", make_pixel_shuffle_importer(false)},
      {"pixel_unshuffle", make_pixel_shuffle_importer(true)},
      {"channel_shuffle", import_channel_shuffle},

      {"torchvision.nms", import_nms},
      {"torchvision.roi_align", import_roi_align},
  };
}

}  // namespace tensorferry::pt2
