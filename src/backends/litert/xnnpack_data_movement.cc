#include <algorithm>

#include "backends/common/lowerings.h"
#include "backends/common/upsampling.h"
#include "backends/litert/xnnpack.h"

namespace tensorferry {
namespace {

constexpr int64_t kMaxUpsampleFactor = 8;
constexpr int64_t kMaxMirrorPadding = 48;
// For shorter rows, the per-row overhead of a concat exceeds the cost of the copy.
constexpr int64_t kMinConcatRowLength = 16;

bool has_static_float_data(const Node& node) {
  const Value* x = node.operand(0);
  return x->dtype == DType::f32 && x->is_static() && node.result()->is_static() && node.result()->size() != 0 &&
         !x->get_defining_op<Dequantize>();
}

Value* repeat_elements(Value* x, int64_t axis, int64_t repeats, Builder& b) {
  if (repeats == 1) return x;
  Shape shape = x->shape;
  const Dim rows = product(slice_vector(shape, 0, axis + 1));
  const Dim width = product(drop_front(shape, axis + 1));
  shape[axis] = shape[axis] * repeats;
  if (width.value() >= kMinConcatRowLength)
    return b.reshape(b.concat(Values(repeats, b.reshape(x, {rows, width})), 1), shape);
  return b.reshape(b.transpose(b.concat(Values(repeats, b.reshape(x, {1, rows, width})), 0), {1, 0, 2}), shape);
}

RewriteResult upsample_by_copying(Match<Resize> resize, Builder& b) {
  const Ints repeats = get_upsample_factors(resize);
  if (repeats.empty() || std::ranges::max(repeats) > kMaxUpsampleFactor || !has_static_float_data(resize.node()))
    return no_match();
  // Copying works in any layout, so a pair of transposes around the resize is canceled.
  const auto before = match_producer<Transpose>(resize[0]);
  const Ints permutation =
      before && Match<Transpose>(resize.result()->get_single_user()) ? before->permutation : iota(resize[0]->rank());
  Value* x = b.transpose(resize[0], invert_permutation(permutation));
  for (int64_t axis = x->rank() - 1; axis >= 0; --axis)
    x = repeat_elements(x, axis, repeats[invert_permutation(permutation)[axis]], b);
  return b.transpose(x, permutation);
}

RewriteResult lower_pad_to_concat(Match<Pad> pad, Builder& b) {
  if (!has_static_float_data(pad.node()) || !pad[1]->constant || !pad[2]->constant) return no_match();
  if (pad->mode == Pad::kConstant)
    return pad[3]->get_splat_value().value_or(0) == 0 ? no_match() : lower_pad_to_concat_or_gather(pad, b);
  const Ints before = pad[1]->constant.to_int_vector();
  const Ints after = pad[2]->constant.to_int_vector();
  if (std::ranges::max(concat_vectors(before, after)) > kMaxMirrorPadding) return no_match();
  Value* x = pad[0];
  for (size_t i = before.size(); i-- > 0;) {
    const int64_t axis = pad->axes[i];
    const int64_t length = x->shape[axis].value();
    const Ints sources = pad->compute_source_indices(length, before[i], after[i]);
    Values parts;
    for (const int64_t index :
         concat_vectors(slice_vector(sources, 0, before[i]), drop_front(sources, before[i] + length)))
      parts.push_back(b.slice(x, axis, index, index + 1));
    parts.insert(parts.begin() + before[i], x);
    x = b.concat(parts, axis);
  }
  return x;
}

// A slice with step n is one column of the axis reshaped to rows of n elements.
RewriteResult lower_strided_slice_to_reshape(Match<Slice> slice, Builder& b) {
  if (all_equal(slice->steps, 1) || std::ranges::min(slice->steps) < 1 || !has_static_float_data(slice.node()) ||
      !slice[1]->constant)
    return no_match();
  Value* x = slice[0];
  for (size_t i = 0; i < slice->axes.size(); ++i) {
    const int64_t axis = slice->axes[i];
    const int64_t length = slice.result()->shape[axis].value();
    const int64_t step = length == 1 ? 1 : slice->steps[i];
    const int64_t first =
        Slice::compute_extent(x->shape[axis], slice[1]->constant.to_int_vector()[i], 0, 1).first.value();
    const int64_t start = std::min(first, x->shape[axis].value() - length * step);
    const Dim inner = product(drop_front(x->shape, axis + 1));
    if (start < 0 || (step > 1 && inner == 1)) return no_match();
    x = b.slice(x, axis, start, start + length * step);
    if (step == 1) continue;
    Shape result_shape = x->shape;
    result_shape[axis] = length;
    x = b.reshape(x, {product(slice_vector(result_shape, 0, axis + 1)), inner * step});
    x = b.reshape(b.slice(x, 1, inner * (first - start), inner * (first - start + 1)), result_shape);
  }
  return x;
}

}  // namespace

RewritePatterns get_xnnpack_data_movement_patterns() {
  return {PATTERN(upsample_by_copying), PATTERN(lower_pad_to_concat), PATTERN(lower_strided_slice_to_reshape)};
}

}  // namespace tensorferry
