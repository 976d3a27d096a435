#include "frontends/common/torch_decompositions.h"

#include <algorithm>

#include "frontends/common/decompositions.h"
#include "support/error.h"

namespace tensorferry {

Ints compute_ceil_mode_padding(const Pool& pool, const Shape& shape) {
  const Window& window = pool.window;
  Ints extra_padding;
  for (int64_t i = 0; i < window.get_spatial_rank(); ++i) {
    const int64_t stride = window.strides[i];
    const int64_t overhang = window.get_kernel_extent(pool.kernel_shape, i) - 1 - window.after[i];
    extra_padding.push_back(std::clamp<int64_t>(overhang, 0, stride - 1));
    if (!shape[i + 2].is_static()) continue;
    const int64_t span = shape[i + 2].value() + window.before[i] - overhang - 1;
    extra_padding.back() = std::max<int64_t>(floor_div(span + extra_padding.back(), stride) * stride - span, 0);
  }
  return extra_padding;
}

Value* build_pool(Builder& b, Pool pool, Value* x, bool ceil_mode, bool count_include_pad) {
  Window& window = pool.window;
  window.check_attributes(*x, pool.kernel_shape);
  const Ints extra_padding = ceil_mode && window.padding == Window::kExplicit
                                 ? compute_ceil_mode_padding(pool, x->shape)
                                 : Ints(pool.kernel_shape.size());
  const DType dtype = x->dtype;
  if (!is_float(dtype)) x = b.cast(x, DType::f32);
  if (count_include_pad) {
    const Window::Pads pads = window.compute_pads(x->shape, pool.kernel_shape);
    x = b.pad(x, window.get_spatial_axes(), pads.before, pads.after);
    window = window.remove_padding();
  }
  std::ranges::transform(window.after, extra_padding, window.after.begin(), std::plus<>());
  return b.cast(b.apply(pool, {x}), dtype);
}

Value* build_pixel_shuffle(Builder& b, Value* x, int64_t block, bool inverse) {
  require(block > 0, kInvalidAttribute, "the block size is {}; expected at least 1", block);
  const int64_t block_area = checked_mul(block, block);
  if (inverse) x = b.apply(SpaceToDepth{block}, {x});
  Shape split{x->dim(0), floor_div(x->dim(1), block_area), block_area, x->dim(2), x->dim(3)};
  if (inverse) std::swap(split[1], split[2]);
  x = b.reshape(b.transpose(b.reshape(x, split), {0, 2, 1, 3, 4}), x->shape, {x});
  return inverse ? x : b.apply(SpaceToDepth{block, false, true}, {x});
}

Value* build_pad_or_crop(Builder& b, const Pad& pad, Value* x, Value* before, Value* after, Value* value) {
  const auto is_non_negative = [](const Dim& amount) { return is_provably_at_least(amount, 0); };
  if (std::ranges::all_of(concat_vectors(get_symbolic_elements(before), get_symbolic_elements(after)), is_non_negative))
    return b.apply(pad, {x, before, after, value});
  Value* end = b.select(b.less(after, 0), after, Slice::kMaxBound);
  const auto apply_crop = [&](Value* y) {
    return b.apply(Slice{pad.axes, Ints(pad.axes.size(), 1)}, {y, b.max(b.negate(before), 0), end});
  };
  const auto apply_pad = [&](Value* y) { return b.apply(pad, {y, b.max(before, 0), b.max(after, 0), value}); };
  return pad.mode == Pad::kConstant ? apply_crop(apply_pad(x)) : apply_pad(apply_crop(x));
}

Values build_top_k(Builder& b, Value* x, Value* k, int64_t axis, bool largest) {
  // For integers this is the bitwise complement, which reverses their order and cannot overflow.
  const auto reverse_order = [&](Value* y) {
    if (largest) return y;
    return is_float(y->dtype) ? b.negate(y) : b.sub(b.cast(b.materialize_dim(-1), y->dtype), y);
  };
  const Values top = b.apply_all(TopK{normalize_axis(axis, x->rank())}, {reverse_order(x), k});
  return {reverse_order(top[0]), top[1]};
}

}  // namespace tensorferry
