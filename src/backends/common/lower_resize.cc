#include <algorithm>
#include <bit>
#include <ranges>

#include "backends/common/lowerings.h"

namespace tensorferry {
namespace {

// In pixels. Coordinates this close interpolate to the same values, within rounding error.
constexpr float kCoordinateTolerance = 2e-4;
// If the ratio of two dynamic dimensions is a power of two, one sample size decides whether two modes are equivalent.
constexpr int64_t kSampleSize = 12;

bool are_equivalent(const Resize& a, const Resize& b, int64_t k, int64_t input_size, int64_t output_size) {
  if (a.kind == Resize::kNearest)
    return a.compute_nearest_indices(k, input_size, output_size) ==
           b.compute_nearest_indices(k, input_size, output_size);
  const auto clamp_to_input = [&](float coordinate) {
    return std::clamp(coordinate, 0.F, static_cast<float>(input_size - 1));
  };
  return std::ranges::equal(a.compute_coordinates(k, input_size, output_size),
                            b.compute_coordinates(k, input_size, output_size), [&](float x, float y) {
                              return std::abs(clamp_to_input(x) - clamp_to_input(y)) <=
                                     kCoordinateTolerance + 3e-7F * x;
                            });
}

bool are_equivalent(const Resize& a, const Resize& b, int64_t k, const Dim& input_size, const Dim& output_size) {
  if (input_size.is_static() && output_size.is_static())
    return are_equivalent(a, b, k, input_size.value(), output_size.value());
  if (a.kind == Resize::kLinear && a.scales.empty() && b.scales.empty()) return a.coordinate_mode == b.coordinate_mode;
  const auto ratio = exact_div(output_size, input_size);
  if (!ratio || !ratio->is_static() || (a.coordinate_mode == Resize::kAlignCorners && ratio->value() != 1))
    return false;
  const bool exact = a.kind == Resize::kLinear || std::has_single_bit<uint64_t>(ratio->value());
  return exact && are_equivalent(a, b, k, kSampleSize, kSampleSize * ratio->value());
}

// Returns a scale for which floor(input_size * scale) is `output_size`.
std::optional<float> compute_scale(const Dim& input_size, const Dim& output_size) {
  if (const auto ratio = exact_div(output_size, input_size); ratio && ratio->is_static())
    return static_cast<float>(ratio->value());
  if (!input_size.is_static() || !output_size.is_static()) return std::nullopt;
  const double exact = static_cast<double>(output_size.value()) / static_cast<double>(input_size.value());
  const auto scale = static_cast<float>(exact);
  return scale < exact ? std::nextafter(scale, INFINITY) : scale;
}

// The run-time equivalent of Resize::compute_coordinates.
Value* build_coordinates(const Resize& op, int64_t k, Value* input_size, Value* output_size, Builder& b) {
  const int corner = op.coordinate_mode == Resize::kAlignCorners ? 1 : 0;
  Value* input = b.cast(b.sub(input_size, corner), DType::f32);
  Value* output = b.cast(b.max(b.sub(output_size, corner), 1), DType::f32);
  Value* coordinates = b.cast(b.apply(Iota{}, {output_size}), DType::f32);
  if (is_one_of(op.coordinate_mode, Resize::kHalfPixel, Resize::kHalfPixelForNearest))
    coordinates = b.add(coordinates, 0.5);
  if (!op.divides_by_scale) {
    coordinates = b.mul(coordinates, b.div(input, output));
  } else if (op.coordinate_mode == Resize::kAlignCorners) {
    coordinates = b.div(b.mul(coordinates, input), output);
  } else {
    coordinates = b.div(coordinates, op.scales.empty() ? b.div(output, input) : Operand(op.scales[k]));
  }
  return op.coordinate_mode == Resize::kHalfPixel ? b.sub(coordinates, 0.5) : coordinates;
}

Value* round_coordinate(Value* coordinate, Resize::Rounding rounding, Builder& b) {
  Value* floor = b.unary(Unary::kFloor, coordinate);
  if (rounding == Resize::kFloor) return floor;
  Value* fraction = b.sub(coordinate, floor);
  Value* rounds_up =
      rounding == Resize::kHalfUp ? b.less_equal(0.5, fraction) : b.less(rounding == Resize::kCeil ? 0 : 0.5, fraction);
  return b.select(rounds_up, b.add(floor, 1), floor);
}

}  // namespace

RewriteResult lower_resize_to_2d(Match<Resize> resize, Builder& b, int64_t first_axis) {
  Resize op = *resize;
  Value* x = resize[0];
  const Ints axes = op.axes;
  const Shape& shape = resize.result()->shape;
  if (axes.size() > 2 || !std::ranges::is_sorted(axes)) {
    return lower_resize_to_gathers(resize, b);
  }
  op.axes = {first_axis, first_axis + 1};
  Value* sizes = b.flatten(resize[1]);
  if (axes.size() == 1) {
    // Pair the axis with an adjacent one of scale 1: the other spatial axis at rank 4, and otherwise a new axis.
    const bool is_image = x->rank() == 4 && axes[0] > 0;
    if (!is_image) x = b.unsqueeze(x, {axes[0]});
    const bool is_partner_after = is_image && (axes[0] == 1 || axes[0] == first_axis);
    const int64_t first = is_partner_after || !is_image ? axes[0] : axes[0] - 1;
    Value* partner_size =
        b.cast(b.materialize_shape({x->shape[is_partner_after ? first + 1 : first]}, {x}), sizes->dtype);
    op.axes = {first, first + 1};
    if (!op.scales.empty()) op.scales.insert(is_partner_after ? op.scales.end() : op.scales.begin(), 1);
    Value* y =
        b.apply(op, {x, is_partner_after ? b.concat({sizes, partner_size}, 0) : b.concat({partner_size, sizes}, 0)});
    const auto pair = match_producer<Resize>(y);
    if (pair && (y->rank() != 4 || first != first_axis)) y = lower_resize_to_2d(pair, b, first_axis).values[0];
    return is_image ? y : b.squeeze(y, {first});
  }
  // Leading axes merge into the batch and the others into the channels. If no axis follows the resized ones, the
  // last leading axis becomes the channels.
  Ints other_axes = get_complement_axes(axes, x->rank());
  const int64_t batch = std::max<int64_t>(axes[1] + 1 == x->rank() ? axes[0] - 1 : axes[0], 0);
  const Ints channels = drop_front(other_axes, batch);
  const Ints permutation =
      concat_vectors(slice_vector(other_axes, 0, batch),
                     first_axis == 1 ? concat_vectors(axes, channels) : concat_vectors(channels, axes));
  Shape image{product(slice_vector(x->shape, 0, batch)), x->shape[axes[0]], x->shape[axes[1]]};
  image.insert(first_axis == 1 ? image.end() : image.begin() + 1, product(select_elements(x->shape, channels)));
  Value* y = b.apply(op, {b.reshape(b.transpose(x, permutation), image), sizes});
  return b.transpose(b.reshape(y, select_elements(shape, permutation), {x}), invert_permutation(permutation));
}

bool has_resize_mode(const Resize& resize, const std::vector<Resize>& modes) {
  return std::ranges::any_of(modes, [&](const Resize& mode) {
    return mode.kind == resize.kind && mode.coordinate_mode == resize.coordinate_mode &&
           mode.divides_by_scale == resize.divides_by_scale && mode.scales.empty() == resize.scales.empty() &&
           (mode.kind == Resize::kLinear || mode.rounding == resize.rounding);
  });
}

RewriteResult convert_resize_mode(Match<Resize> resize, Builder& b, const std::vector<Resize>& modes) {
  const Shape input_dims = select_elements(resize[0]->shape, resize->axes);
  const Shape output_dims = select_elements(resize.result()->shape, resize->axes);
  for (Resize mode : modes) {
    bool is_equivalent = mode.kind == resize->kind;
    const bool has_scales = !mode.scales.empty();
    mode.axes = resize->axes;
    mode.scales.clear();
    for (size_t k = 0; is_equivalent && has_scales && k < input_dims.size(); ++k) {
      const auto scale = compute_scale(input_dims[k], output_dims[k]);
      is_equivalent = scale.has_value();
      mode.scales.push_back(scale.value_or(1));
    }
    for (int64_t k = 0; is_equivalent && k < std::ssize(input_dims); ++k)
      is_equivalent = are_equivalent(*resize, mode, k, input_dims[k], output_dims[k]);
    if (is_equivalent) return b.apply(mode, resize.operands());
  }
  return lower_resize_to_gathers(resize, b);
}

RewriteResult lower_resize_to_gathers(Match<Resize> resize, Builder& b) {
  Value* x = resize[0];
  for (const auto [k, axis] : std::views::enumerate(resize->axes)) {
    Value* input_size = b.materialize_axis_dim(x, axis);
    Value* last = b.cast(b.sub(input_size, 1), DType::f32);
    Value* coordinate =
        build_coordinates(*resize, k, input_size, b.cast(b.select_index(b.flatten(resize[1]), 0, k), DType::i32), b);
    coordinate = b.min(b.max(coordinate, 0), last);
    const auto gather_pixels = [&](Value* indices) { return b.gather(x, b.cast(indices, DType::i32), axis); };
    if (resize->kind == Resize::kNearest) {
      x = gather_pixels(round_coordinate(coordinate, resize->rounding, b));
      continue;
    }
    Value* floor = b.unary(Unary::kFloor, coordinate);
    Value* weight = b.cast(b.reshape_to_axis(b.sub(coordinate, floor), axis, x->rank()), x->dtype);
    Value* low = gather_pixels(floor);
    x = b.add(low, b.mul(b.sub(gather_pixels(b.min(b.add(floor, 1), last)), low), weight));
  }
  return x;
}

}  // namespace tensorferry
