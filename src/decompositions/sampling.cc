#include "decompositions/sampling.h"

#include <array>
#include <numbers>

#include "ops/shape.h"
#include "support/error.h"

namespace tensorferry {
namespace {

constexpr double kMaxFilterRadius = 1 << 16;

// A pixel index along one axis, stored as an in-bounds float, and its interpolation weight.
struct Tap {
  Value* index;
  Value* weight;
};
using Taps = std::vector<Tap>;

Value* build_last_index(Builder& b, Value* x, int64_t axis) {
  return b.cast(b.sub(b.materialize_axis_dim(x, axis), 1), DType::f32);
}
Value* clamp_coordinate(Builder& b, Value* x, Value* last_index) { return b.min(b.max(x, 0), last_index); }
Value* build_is_in_range(Builder& b, Value* x, Operand low, Value* high) {
  return b.logical_and(b.less_equal(low, x), b.less_equal(x, high));
}
Value* build_float_iota(Builder& b, const Dim& count) { return b.cast(b.iota(count), DType::f32); }

Value* build_polynomial(Builder& b, Value* x, const std::vector<double>& coefficients) {
  Value* sum = b.mul(x, coefficients[0]);
  for (size_t i = 1; i + 1 < coefficients.size(); ++i) sum = b.mul(b.add(sum, coefficients[i]), x);
  return b.add(sum, coefficients.back());
}

double get_filter_radius(ResampleFilter::Kind kind) { return std::array{0.5, 1.0, 2.0, 2.0, 1.5, 3.0, 5.0}[kind]; }

Value* build_filter_weight(Builder& b, Value* distance, const ResampleFilter& filter) {
  const double radius = get_filter_radius(filter.kind);
  const double a = filter.cubic_coefficient;
  const auto build_piecewise = [&](const std::vector<double>& inner_coefficients,
                                   const std::vector<double>& outer_coefficients) {
    Value* inner = build_polynomial(b, distance, inner_coefficients);
    return b.select(b.less(distance, 1), inner, build_polynomial(b, distance, outer_coefficients));
  };
  Value* weight = nullptr;
  switch (filter.kind) {
    case ResampleFilter::kBox: return b.mul(b.add(b.unary(Unary::kSign, b.sub(radius, distance)), 1), 0.5);
    case ResampleFilter::kLinear: return b.max(b.sub(1, distance), 0);
    case ResampleFilter::kCubic: weight = build_piecewise({a + 2, -a - 3, 0, 1}, {a, -5 * a, 8 * a, -4 * a}); break;
    case ResampleFilter::kMitchell:
      weight = build_piecewise({7.0 / 6, -2, 0, 8.0 / 9}, {-7.0 / 18, 2, -10.0 / 3, 16.0 / 9});
      break;
    case ResampleFilter::kGaussian: weight = b.unary(Unary::kExp, b.mul(b.mul(distance, distance), -2)); break;
    default: {
      Value* angle = b.mul(b.max(distance, 1e-4), std::numbers::pi);
      Value* wave = b.mul(b.unary(Unary::kSin, angle), radius);
      wave = b.mul(wave, b.unary(Unary::kSin, b.div(angle, radius)));
      weight = b.div(wave, b.mul(angle, angle));
    }
  }
  return b.select(b.less(distance, radius), weight, 0);
}

// Returns the taps for `coordinate`. Their indices may be out of bounds.
Taps build_taps(Builder& b, Value* coordinate, GridSampleOptions::Mode mode) {
  if (mode == GridSampleOptions::kNearest) return {{b.unary(Unary::kRound, coordinate), b.scalar(DType::f32, 1)}};
  Value* below = b.unary(Unary::kFloor, coordinate);
  Value* fraction = b.sub(coordinate, below);
  if (mode == GridSampleOptions::kLinear) return {{below, b.sub(1, fraction)}, {b.add(below, 1), fraction}};
  Taps taps;
  for (const int k : {-1, 0, 1, 2})
    taps.push_back(
        {b.add(below, k), build_filter_weight(b, b.unary(Unary::kAbs, b.sub(fraction, k)), {ResampleFilter::kCubic})});
  return taps;
}

Value* apply_padding_mode(Builder& b, Value* coordinate, Value* last_index, const GridSampleOptions& options) {
  if (options.padding_mode != GridSampleOptions::kReflection) return clamp_coordinate(b, coordinate, last_index);
  const double margin = options.align_corners ? 0 : 0.5;
  Value* span = b.max(b.add(last_index, 2 * margin), 1e-6);
  Value* phase = b.binary(Binary::kFloorMod, b.add(coordinate, margin), b.mul(span, 2));
  return clamp_coordinate(b, b.sub(b.sub(span, b.unary(Unary::kAbs, b.sub(phase, span))), margin), last_index);
}

// Gathers x[batch, spatial..., channels] at the Cartesian product of the axes' taps, and combines the weighted pixels.
Value* build_weighted_gather(Builder& b, Value* x, Value* batch_indices, const std::vector<Taps>& axes,
                             Binary::Kind combine = Binary::kAdd) {
  Taps corners{{b.cast(batch_indices, DType::i32), nullptr}};
  for (int64_t i = 0; i < std::ssize(axes); ++i) {
    Taps extended_corners;
    for (const Tap& corner : corners) {
      Value* first = b.mul(corner.index, b.materialize_axis_dim(x, i + 1));
      for (const Tap& tap : axes[i]) {
        extended_corners.push_back({b.add(first, b.cast(tap.index, DType::i32)),
                                    corner.weight ? b.mul(corner.weight, tap.weight) : tap.weight});
      }
    }
    corners = extended_corners;
  }
  Value* rows = b.reshape(x, {product(slice_vector(x->shape, 0, x->rank() - 1)), x->dim(-1)});
  Value* result = nullptr;
  for (const Tap& corner : corners) {
    Value* pixels = b.gather(rows, corner.index);
    Value* term = b.mul(pixels, b.cast(b.unsqueeze(corner.weight, {-1}), x->dtype));
    result = result ? b.binary(combine, result, term) : term;
  }
  return result;
}

// Returns the linear taps for `coordinate` after clamping it to [0, last_index].
Taps build_clamped_taps(Builder& b, Value* coordinate, Value* last_index) {
  Taps taps = build_taps(b, clamp_coordinate(b, coordinate, last_index), GridSampleOptions::kLinear);
  taps[1].index = b.min(taps[1].index, last_index);
  return taps;
}

}  // namespace

Value* build_pixel_sample(Builder& b, Value* x, const Values& coordinates, const GridSampleOptions& options) {
  require(x->rank() == std::ssize(coordinates) + 2 && x->rank() > 2 && x->rank() < 6, kInvalidOperand,
          "the image has rank {} and there are {} coordinates; expected 1 to 3, one per spatial axis", x->rank(),
          coordinates.size());
  std::vector<Taps> axes;
  for (Value* coordinate : coordinates) {
    Value* last_index = build_last_index(b, x, std::ssize(axes) + 1);
    coordinate = b.cast(coordinate, DType::f32);
    const bool pads_coordinate =
        options.padding_mode != GridSampleOptions::kZeros && options.mode != GridSampleOptions::kCubic;
    Taps& taps = axes.emplace_back(build_taps(
        b, pads_coordinate ? apply_padding_mode(b, coordinate, last_index, options) : coordinate, options.mode));
    for (Tap& tap : taps) {
      if (options.padding_mode == GridSampleOptions::kZeros) {
        Value* is_in_bounds = build_is_in_range(b, tap.index, 0, last_index);
        tap = {b.select(is_in_bounds, tap.index, 0), b.select(is_in_bounds, tap.weight, 0)};
      } else {
        tap.index = pads_coordinate ? b.min(tap.index, last_index)
                                    : b.add(apply_padding_mode(b, tap.index, last_index, options), 0.25);
      }
    }
  }
  return build_weighted_gather(b, x, b.reshape_to_axis(b.iota(x->dim(0), {x}), 0, coordinates[0]->rank()), axes);
}

Value* build_grid_sample(Builder& b, Value* x, Value* grid, const GridSampleOptions& options) {
  require(grid->dim(-1) == x->rank() - 2, kInvalidOperand,
          "the last dimension of the grid must be {}, the spatial rank of the image", x->rank() - 2);
  Values coordinates;
  for (int64_t axis = 2; axis < x->rank(); ++axis) {
    Value* doubled = b.add(b.cast(b.select_index(grid, -1, x->rank() - 1 - axis), DType::f32), 1);
    Value* last_index = build_last_index(b, x, axis);
    coordinates.push_back(options.align_corners ? b.mul(doubled, b.mul(last_index, 0.5))
                                                : b.sub(b.mul(doubled, b.mul(b.add(last_index, 1), 0.5)), 0.5));
  }
  Value* sampled =
      build_pixel_sample(b, b.transpose(x, make_move_axis_permutation(x->rank(), 1, -1)), coordinates, options);
  return b.transpose(sampled, make_move_axis_permutation(sampled->rank(), -1, 1));
}

Value* build_crop_and_resize(Builder& b, Value* x, Value* boxes, Value* batch_indices, const Ints& size, bool nearest,
                             float extrapolation_value) {
  require(x->rank() == 4 && size.size() == 2, kInvalidOperand,
          "the image has rank {} and the crop size has {} elements; expected 4 and 2", x->rank(), size.size());
  std::vector<Taps> axes;
  Value* is_in_bounds = nullptr;
  for (const int spatial_axis : {0, 1}) {
    Value* last_index = build_last_index(b, x, spatial_axis + 1);
    Value* low = b.reshape_to_axis(b.select_index(boxes, 1, spatial_axis), 0, 3);
    Value* high = b.reshape_to_axis(b.select_index(boxes, 1, spatial_axis + 2), 0, 3);
    Value* coordinate = b.mul(b.mul(b.add(low, high), 0.5), last_index);
    if (size[spatial_axis] > 1) {
      Value* step = b.div(b.mul(b.sub(high, low), last_index), size[spatial_axis] - 1);
      coordinate = b.add(b.mul(step, b.reshape_to_axis(build_float_iota(b, size[spatial_axis]), spatial_axis + 1, 3)),
                         b.mul(low, last_index));
    }
    Value* is_axis_in_bounds = build_is_in_range(b, coordinate, 0, last_index);
    is_in_bounds = is_in_bounds ? b.logical_and(is_in_bounds, is_axis_in_bounds) : is_axis_in_bounds;
    coordinate = b.select(is_axis_in_bounds, coordinate, 0);
    axes.push_back(nearest ? Taps{{b.add(coordinate, 0.5), b.scalar(DType::f32, 1)}}
                           : build_clamped_taps(b, coordinate, last_index));
  }
  return b.select(b.unsqueeze(is_in_bounds, {-1}),
                  build_weighted_gather(b, b.cast(x, DType::f32), b.reshape_to_axis(batch_indices, 0, 3), axes),
                  extrapolation_value);
}

// Each box has a sampling grid [n, rows * samples, columns * samples]. Padding samples have a weight of 0.
Value* build_roi_align(Builder& b, Value* x, Value* boxes, Value* batch_indices, const RoiAlignOptions& options) {
  require(x->rank() == 4 && options.size.size() == 2 && options.sampling_ratio >= 0, kInvalidOperand,
          "RoiAlign has input rank {}, {} output dimensions and sampling ratio {}; expected 4, 2 and at least 0",
          x->rank(), options.size.size(), options.sampling_ratio);
  boxes = b.sub(b.mul(b.cast(boxes, DType::f32), options.scale), options.half_pixel ? 0.5 : 0);
  std::vector<Taps> axes;
  Values sample_ranges;
  for (const int spatial_axis : {0, 1}) {
    Value* low = b.reshape_to_axis(b.select_index(boxes, 1, 1 - spatial_axis), 0, 3);
    Value* extent = b.sub(b.reshape_to_axis(b.select_index(boxes, 1, 3 - spatial_axis), 0, 3), low);
    Value* bin = b.div(options.half_pixel ? extent : b.max(extent, 1), options.size[spatial_axis]);
    Value* count = options.sampling_ratio > 0 ? b.scalar(DType::f32, static_cast<double>(options.sampling_ratio))
                                              : b.unary(Unary::kCeil, bin);
    Value* max_count = b.reduce(Reduce::kMax, b.concat({b.flatten(count), b.fill(DType::f32, {1}, 1)}, 0), {0}, false);
    Value* sample_indices =
        sample_ranges.emplace_back(b.cast(b.apply(Iota{}, {b.cast(max_count, DType::i32)}), DType::f32));
    Value* is_valid_sample = b.less(sample_indices, count);
    count = b.max(count, 1);
    // Padding samples repeat the last sample, so they do not affect the maximum.
    Value* offset = b.div(b.mul(b.add(b.min(sample_indices, b.sub(count, 1)), 0.5), bin), count);
    Value* coordinate =
        b.add(b.add(low, b.mul(b.reshape_to_axis(build_float_iota(b, options.size[spatial_axis]), 1, 3), bin)), offset);
    Value* last_index = build_last_index(b, x, spatial_axis + 2);
    Value* fraction = b.cast(build_is_in_range(b, coordinate, -1, b.add(last_index, 1)), DType::f32);
    if (!options.is_max_mode) fraction = b.mul(fraction, b.div(b.cast(is_valid_sample, DType::f32), count));
    Shape shape{coordinate->dim(0), 1, 1};
    shape[spatial_axis + 1] = coordinate->dim(1) * coordinate->dim(2);
    for (Tap& tap : axes.emplace_back(build_clamped_taps(b, coordinate, last_index))) {
      tap = {b.reshape(tap.index, shape), b.reshape(b.mul(tap.weight, fraction), shape, {tap.index})};
    }
  }
  Value* grid = build_weighted_gather(b, b.transpose(x, {0, 2, 3, 1}), b.reshape_to_axis(batch_indices, 0, 3), axes,
                                      options.is_max_mode ? Binary::kMax : Binary::kAdd);
  const Shape bins{grid->dim(0),    options.size[0],          sample_ranges[0]->dim(0),
                   options.size[1], sample_ranges[1]->dim(0), grid->dim(3)};
  Value* pooled =
      b.reduce(options.is_max_mode ? Reduce::kMax : Reduce::kSum, b.reshape(grid, bins, sample_ranges), {2, 4}, false);
  return b.transpose(pooled, {0, 3, 1, 2});
}

Value* build_resample(Builder& b, Value* x, int64_t axis, Value* coordinates, const ResampleFilter& filter) {
  axis = normalize_axis(axis, x->rank());
  // Lowering cannot merge data-dependent dimensions, so they are merged here to stay within every target's rank limit.
  if (x->rank() > 3 && depends_on_data(concat_vectors(x->shape, coordinates->shape))) {
    Shape shape = x->shape;
    Value* rows =
        b.reshape(x, {product(slice_vector(shape, 0, axis)), shape[axis], product(drop_front(shape, axis + 1))});
    shape[axis] = coordinates->dim(0);
    return b.reshape(build_resample(b, rows, 1, coordinates, filter), shape, {x, coordinates});
  }
  const double radius = std::ceil(get_filter_radius(filter.kind) * filter.support_scale);
  require(filter.support_scale > 0 && radius < kMaxFilterRadius, kLimitExceeded,
          "the resize filter has a radius of {} pixels; expected more than 0 and less than {}", radius,
          kMaxFilterRadius);
  Value* centers = b.unsqueeze(coordinates, {1});
  Value* pixels =
      b.add(b.unary(Unary::kFloor, centers), b.sub(build_float_iota(b, static_cast<int64_t>(2 * radius)), radius - 1));
  Value* weights =
      build_filter_weight(b, b.div(b.unary(Unary::kAbs, b.sub(pixels, centers)), filter.support_scale), filter);
  Value* last_index = build_last_index(b, x, axis);
  if (filter.excludes_outside) weights = b.select(build_is_in_range(b, pixels, 0, last_index), weights, 0);
  Value* total = b.reduce(Reduce::kSum, weights, {1});
  weights = b.cast(b.div(weights, b.select(b.equal(total, 0), 1, total)), x->dtype);
  Value* taps = b.gather(x, b.cast(clamp_coordinate(b, pixels, last_index), DType::i32), axis);
  return b.reduce(Reduce::kSum, b.mul(taps, b.unsqueeze(weights, iota(2, x->rank() - axis + 1))), {axis + 1}, false);
}

}  // namespace tensorferry
