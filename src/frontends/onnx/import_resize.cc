// Nearest and linear resizing with the common coordinate modes map to one Resize op. All other forms are decomposed
// into one resampling per axis.
#include <algorithm>
#include <bit>

#include "decompositions/sampling.h"
#include "formats/onnx/op_mapping.h"
#include "frontends/onnx/node.h"
#include "support/error.h"

namespace tensorferry::onnx {
namespace {

enum Mode { kNearest, kLinear, kCubic };
// Extends the coordinate modes of the Resize op.
enum CoordinateMode { kPytorch = Resize::kHalfPixelForNearest + 1, kSymmetric, kCrop };

// The resize parameters of one axis.
struct AxisResize {
  int64_t index;  // into the node's sizes or scales
  int64_t axis;
  Value* size;             // a vector of one element
  Value* scale = nullptr;  // a float32 scalar; null means output size / input size
};
using AxisResizes = std::vector<AxisResize>;

bool is_legacy_resize(N n) { return n.get_op_type() == "Upsample" || n.opset < 11; }
int get_mode(N n) {
  return n.get_enum_attribute("mode", "nearest", {"nearest", "linear", "cubic", "", "bilinear"}) % 3;
}

int get_coordinate_mode(N n) {
  return n.get_enum_attribute("coordinate_transformation_mode", is_legacy_resize(n) ? "asymmetric" : "half_pixel",
                              {kCoordinateModes[0], kCoordinateModes[1], kCoordinateModes[2], kCoordinateModes[3],
                               "pytorch_half_pixel", "half_pixel_symmetric", "tf_crop_and_resize"});
}

// Before opset 11, ONNX Runtime rounds up when it downsamples.
Resize::Rounding get_rounding(N n, const AxisResize& axis_resize) {
  if (is_legacy_resize(n))
    return axis_resize.scale->constant && axis_resize.scale->constant.to_double() < 1 ? Resize::kCeil : Resize::kFloor;
  return static_cast<Resize::Rounding>(n.get_enum_attribute("nearest_mode", "round_prefer_floor", kNearestModes));
}

Value* get_float_input_size(Value* x, int64_t axis, Builder& b) {
  return b.cast(b.materialize_axis_dim(x, axis), DType::f32);
}
Value* get_float_output_size(const AxisResize& axis_resize, Builder& b) {
  return b.cast(b.reshape(axis_resize.size, {}), DType::f32);
}

Value* get_scale(Value* x, const AxisResize& axis_resize, Builder& b) {
  return axis_resize.scale ? axis_resize.scale
                           : b.div(get_float_output_size(axis_resize, b), get_float_input_size(x, axis_resize.axis, b));
}

// Looks through Concat, because exporters concatenate constant scales with computed ones.
Value* extract_element(Value* vector, int64_t index, Builder& b) {
  for (Value* part : vector->get_defining_op<Concat>() ? vector->producer->operands() : Values()) {
    if (index < part->size().value()) return extract_element(part, index, b);
    index -= part->size().value();
  }
  return b.select_index(vector, 0, index);
}

Value* build_scaled_size(Value* x, int64_t axis, Value* scale, Builder& b) {
  Value* length = b.materialize_shape({x->shape[axis]}, {x});
  if (scale->constant) {
    const double factor = scale->constant.to_double();
    require(factor > 0 && factor < 0x1p24, kInvalidOperand, "the scale of axis {} is {}; expected a value in (0, 2^24)",
            axis, factor);
    if (factor == std::floor(factor)) return b.mul(length, factor);
    const double divisor = 1 / factor;
    if (divisor < 0x1p24 && divisor == std::floor(divisor) && std::has_single_bit(static_cast<uint32_t>(divisor)))
      return b.div(length, divisor);
  }
  return b.cast(b.mul(b.cast(length, DType::f32), scale), DType::i32);
}

void keep_aspect_ratio(Value* x, Binary::Kind reduce_kind, AxisResizes& axis_resizes, Builder& b) {
  Value* scale = nullptr;
  for (const AxisResize& axis_resize : axis_resizes)
    scale = scale ? b.binary(reduce_kind, scale, get_scale(x, axis_resize, b)) : get_scale(x, axis_resize, b);
  for (AxisResize& axis_resize : axis_resizes) {
    axis_resize.size =
        b.flatten(b.cast(b.add(b.mul(get_float_input_size(x, axis_resize.axis, b), scale), 0.5), DType::i32));
    axis_resize.scale = scale;
  }
}

AxisResizes get_axis_resizes(N n, Builder& b) {
  Value* x = n[0];
  const Ints axes = normalize_axes(n.get_ints_attribute("axes", iota(x->rank())), x->rank());
  const bool has_sizes = !is_legacy_resize(n) && n.get_optional_input(3) && n[3]->size() != 0;
  Value* sizes_or_scales = n.has_attribute("scales")
                               ? b.constant(Tensor::from_doubles(n.get_floats_attribute("scales")))
                               : n[has_sizes ? 3 : (is_legacy_resize(n) ? 1 : 2)];
  if (sizes_or_scales->shape != Shape{std::ssize(axes)})
    fail(kInvalidOperand, "'{}' has shape {}; expected [{}]", has_sizes ? "sizes" : "scales",
         to_string(sizes_or_scales->shape), axes.size());
  AxisResizes axis_resizes;
  for (int64_t i = 0; i < std::ssize(axes); ++i) {
    Value* scale = has_sizes ? nullptr : b.cast(extract_element(sizes_or_scales, i, b), DType::f32);
    axis_resizes.push_back(
        {i, axes[i], scale ? build_scaled_size(x, axes[i], scale, b) : b.slice(sizes_or_scales, 0, i, i + 1), scale});
  }
  const int policy =
      n.get_enum_attribute("keep_aspect_ratio_policy", "stretch", {"stretch", "not_larger", "not_smaller"});
  if (policy != 0 && has_sizes) keep_aspect_ratio(x, policy == 1 ? Binary::kMin : Binary::kMax, axis_resizes, b);
  std::erase_if(axis_resizes, [&](const AxisResize& axis_resize) {
    const bool is_unchanged = axis_resize.scale
                                  ? axis_resize.scale->get_splat_value() == 1
                                  : get_symbolic_elements(axis_resize.size)[0] == x->shape[axis_resize.axis];
    if (!is_unchanged || get_coordinate_mode(n) != kCrop) return is_unchanged;
    return b.select_index(n[1], 0, axis_resize.index)->get_splat_value() == 0 &&
           b.select_index(n[1], 0, axis_resize.index + std::ssize(axes))->get_splat_value() == 1;
  });
  return axis_resizes;
}

// pytorch_half_pixel equals half_pixel, except that an output dimension of 1 reads index 0. If that is only known at
// run time, the gather then fills the axis with its first element, and is otherwise the identity.
Value* replicate_first_if_single(Value* x, const AxisResize& axis_resize, Builder& b) {
  const Dim size = get_symbolic_elements(axis_resize.size)[0];
  const Dim& input_size = x->shape[axis_resize.axis];
  const bool upsamples =
      is_provably_at_least(size, input_size) || (axis_resize.scale && axis_resize.scale->get_splat_value() >= 1);
  if (upsamples || is_provably_at_least(size, 2)) return x;
  Value* step = b.min(b.sub(b.cast(axis_resize.size, DType::i32), 1), 1);
  return b.gather(x, b.mul(b.iota(input_size, {x}), step), axis_resize.axis);
}

Value* build_resize_op(N n, Value* x, const AxisResizes& axis_resizes, Builder& b) {
  const int coordinate_mode = get_coordinate_mode(n);
  Resize op{static_cast<Resize::Kind>(get_mode(n))};
  op.coordinate_mode =
      coordinate_mode == kPytorch ? Resize::kHalfPixel : static_cast<Resize::CoordinateMode>(coordinate_mode);
  if (op.kind == Resize::kNearest) op.rounding = get_rounding(n, axis_resizes[0]);
  op.divides_by_scale = true;
  Values sizes;
  bool is_exact = true;
  for (const AxisResize& axis_resize : axis_resizes) {
    if (coordinate_mode == kPytorch && get_symbolic_elements(axis_resize.size)[0] == 1) {
      x = b.slice(x, axis_resize.axis, 0, 1);
      continue;
    }
    if (coordinate_mode == kPytorch) x = replicate_first_if_single(x, axis_resize, b);
    op.axes.push_back(axis_resize.axis);
    sizes.push_back(axis_resize.size);
    if (!axis_resize.scale) continue;
    const auto scale = static_cast<float>(axis_resize.scale->constant.to_double());
    op.scales.push_back(scale);
    is_exact &= scale == std::floor(scale) ||
                get_scale(x, {0, axis_resize.axis, axis_resize.size}, b)->get_splat_value() == scale;
  }
  if (is_exact || op.coordinate_mode == Resize::kAlignCorners) op.scales.clear();
  return sizes.empty() ? x : b.apply(op, {x, b.concat(sizes, 0)});
}

// Returns the input coordinate of each output pixel along `axis_resize.axis`.
Value* build_source_coordinates(N n, Value* x, const AxisResize& axis_resize, Builder& b) {
  Value* pixels = b.cast(b.apply(Iota{}, {b.cast(b.reshape(axis_resize.size, {}), DType::i32)}), DType::f32);
  Value* input_size = get_float_input_size(x, axis_resize.axis, b);
  Value* output_size = get_float_output_size(axis_resize, b);
  Value* scale = get_scale(x, axis_resize, b);
  Value* last = b.sub(input_size, 1);
  Value* intervals = b.max(b.sub(output_size, 1), 1);
  Value* centers = b.div(b.add(pixels, 0.5), scale);
  switch (get_coordinate_mode(n)) {
    case Resize::kAsymmetric: return b.div(pixels, scale);
    case Resize::kAlignCorners: return b.div(b.mul(pixels, last), intervals);
    case Resize::kHalfPixel: return b.sub(centers, 0.5);
    case Resize::kHalfPixelForNearest: return centers;
    case kPytorch: return b.select(b.less(1, output_size), b.sub(centers, 0.5), 0);
    case kSymmetric: return b.sub(b.add(centers, b.mul(b.sub(input_size, b.div(output_size, scale)), 0.5)), 0.5);
    default: break;
  }
  Value* begin = b.cast(b.select_index(n[1], 0, axis_resize.index), DType::f32);
  Value* end = b.cast(b.select_index(n[1], 0, axis_resize.index + n[1]->size().value() / 2), DType::f32);
  Value* crop_coordinates = b.add(b.mul(begin, last), b.div(b.mul(b.mul(pixels, b.sub(end, begin)), last), intervals));
  return b.select(b.less(1, output_size), crop_coordinates, b.mul(b.mul(b.add(begin, end), 0.5), last));
}

Value* round_coordinates(Value* coordinates, Resize::Rounding rounding, Builder& b) {
  if (rounding == Resize::kHalfDown) return b.unary(Unary::kCeil, b.sub(coordinates, 0.5));
  if (rounding == Resize::kHalfUp) return b.unary(Unary::kFloor, b.add(coordinates, 0.5));
  return b.unary(rounding == Resize::kCeil ? Unary::kCeil : Unary::kFloor, coordinates);
}

Value* build_separable_resize(N n, Value* x, const AxisResizes& axis_resizes, Builder& b) {
  ResampleFilter filter{get_mode(n) == kCubic ? ResampleFilter::kCubic : ResampleFilter::kLinear,
                        n.get_float_attribute("cubic_coeff_a", -0.75)};
  filter.excludes_outside = n.get_bool_attribute("exclude_outside");
  Value* is_outside = b.scalar(DType::boolean, 0);
  for (const AxisResize& axis_resize : axis_resizes) {
    Value* coordinates = build_source_coordinates(n, x, axis_resize, b);
    Value* last = b.sub(get_float_input_size(x, axis_resize.axis, b), 1);
    is_outside = b.logical_or(
        b.reshape_to_axis(b.logical_or(b.less(coordinates, 0), b.less(last, coordinates)), axis_resize.axis, x->rank()),
        is_outside);
    if (get_mode(n) == kNearest) {
      Value* pixels = b.min(b.max(round_coordinates(coordinates, get_rounding(n, axis_resize), b), 0), last);
      x = b.gather(x, b.cast(pixels, DType::i32), axis_resize.axis);
      continue;
    }
    if (n.get_bool_attribute("antialias")) {
      const auto scale = get_scale(x, axis_resize, b)->get_splat_value();
      if (!scale) n.fail_non_constant("the scales of Resize with antialias", get_scale(x, axis_resize, b));
      filter.support_scale = std::max(1 / *scale, 1.0);
    }
    x = build_resample(b, x, axis_resize.axis, coordinates, filter);
  }
  return get_coordinate_mode(n) == kCrop ? b.select(is_outside, n.get_float_attribute("extrapolation_value", 0), x) : x;
}

Results import_resize(N n, Builder& b) {
  const AxisResizes axis_resizes = get_axis_resizes(n, b);
  if (axis_resizes.empty()) return n[0];
  const bool has_native_mode = get_mode(n) != kCubic && get_coordinate_mode(n) <= kPytorch &&
                               !n.get_bool_attribute("antialias") &&
                               n.get_string_attribute("keep_aspect_ratio_policy", "stretch") == "stretch";
  const bool has_uniform_rounding = std::ranges::all_of(axis_resizes, [&](const AxisResize& axis_resize) {
    const bool is_known = axis_resize.scale ? static_cast<bool>(axis_resize.scale->constant)
                                            : get_coordinate_mode(n) != kPytorch ||
                                                  !depends_on_data(get_symbolic_elements(axis_resize.size));
    return is_known && get_rounding(n, axis_resize) == get_rounding(n, axis_resizes[0]);
  });
  Value* x = get_mode(n) != kNearest && !is_float(n[0]->dtype) ? b.cast(n[0], DType::f32) : n[0];
  if (has_native_mode && has_uniform_rounding) return b.cast(build_resize_op(n, x, axis_resizes, b), n[0]->dtype);
  Value* y = build_separable_resize(n, x, axis_resizes, b);
  if (y->dtype == n[0]->dtype) return y;
  const auto bound = [](double number) { return static_cast<float>(number); };
  return b.cast(
      b.clamp(b.unary(Unary::kRound, y), bound(get_lowest_value(n[0]->dtype)), bound(get_highest_value(n[0]->dtype))),
      n[0]->dtype);
}

}  // namespace

Importers get_resize_importers() { return {{"Resize", import_resize}, {"Upsample", import_resize}}; }

}  // namespace tensorferry::onnx
