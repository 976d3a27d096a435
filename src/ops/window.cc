#include "ops/window.h"

#include <algorithm>

#include "support/error.h"

namespace tensorferry {
namespace {

constexpr int64_t kMaxAttributeValue = 1 << 24;

void check_conv_operands(const Conv& conv, const InferContext& c) {
  c.expect_floats(0);
  c.expect_same_dtype(0, 1);
  c.expect_same_dtype(0, 2);
  c.expect_rank(1, conv.window.get_spatial_rank() + 2);
  conv.window.check_attributes(c[0], conv.get_kernel_shape(c[1]));
  const int64_t channel = conv.window.get_channel_axis();
  if (conv.groups < 1 || is_provably_unequal(c[0].shape[channel], c[1].shape[channel] * conv.groups) ||
      c[1].shape[0].value() % conv.groups != 0) {
    fail(kInvalidOperand, "the input {} has {} channels, but the weights {} with {} groups are for {}",
         format_type(c[0]), to_string(c[0].shape[channel]), format_type(c[1]), conv.groups,
         to_string(c[1].shape[channel] * conv.groups));
  }
  if (c[2].shape != Shape{c[1].shape[0]})
    fail(kInvalidOperand, "the bias {} does not match the weights {}", format_type(c[2]), format_type(c[1]));
}

}  // namespace

Window Window::make_default(int64_t rank, bool channels_last) {
  require(rank >= 1, kInvalidOperand, "the input has spatial rank {}; expected at least 1", rank);
  return {channels_last, Ints(rank, 1), Ints(rank, 1), kExplicit, Ints(rank), Ints(rank)};
}

Ints Window::get_layout_permutation() const {
  return make_move_axis_permutation(get_spatial_rank() + 2, get_channel_axis(), channels_last ? 1 : -1);
}

Window::Pads Window::compute_pads(const Shape& shape, const Ints& kernel) const {
  if (padding == kExplicit) return {to_shape(before), to_shape(after)};
  Pads pads;
  for (int64_t i = 0; i < get_spatial_rank(); ++i) {
    const Dim& size = shape[get_spatial_axes()[i]];
    const Dim total = max((ceil_div(size, strides[i]) - 1) * strides[i] + get_kernel_extent(kernel, i) - size, 0);
    pads.before.push_back(padding == kSame ? floor_div(total, 2) : ceil_div(total, 2));
    pads.after.push_back(total - pads.before.back());
  }
  return pads;
}

std::optional<Window> Window::to_explicit_padding(const Shape& shape, const Ints& kernel) const {
  const Pads pads = compute_pads(shape, kernel);
  if (!is_static(pads.before) || !is_static(pads.after)) return std::nullopt;
  return Window{channels_last, strides, dilations, kExplicit, to_ints(pads.before), to_ints(pads.after)};
}

Window Window::remove_padding() const {
  return {channels_last, strides, dilations, kExplicit, Ints(get_spatial_rank()), Ints(get_spatial_rank())};
}

void Window::check_attributes(const ValueInfo& x, const Ints& kernel) const {
  if (x.rank() != get_spatial_rank() + 2)
    fail(kInvalidOperand, "the input is {}; expected rank {}", format_type(x), get_spatial_rank() + 2);
  const auto check_attribute = [&](std::string_view name, const Ints& values, int64_t min_value) {
    if (values.empty() || std::ssize(values) != get_spatial_rank())
      fail(kInvalidAttribute, "attribute '{}' has {} elements; expected {}, the spatial rank of {}", name,
           values.size(), get_spatial_rank(), format_type(x));
    if (std::ranges::min(values) < min_value || std::ranges::max(values) > kMaxAttributeValue)
      fail(kInvalidAttribute, "attribute '{}' is {}; expected values from {} to {}", name, to_string(values), min_value,
           kMaxAttributeValue);
  };
  check_attribute("kernel_shape", kernel, 1);
  check_attribute("strides", strides, 1);
  check_attribute("dilations", dilations, 1);
  for (const Ints* pads : {&before, &after}) check_attribute("pads", *pads, -kMaxAttributeValue);
}

Shape Window::infer_result_shape(const ValueInfo& x, const Ints& kernel) const {
  check_attributes(x, kernel);
  if (std::ranges::min(concat_vectors(before, after)) < 0)
    fail(kInvalidAttribute, "the padding is negative: {} before, {} after", to_string(before), to_string(after));
  Shape shape = x.shape;
  for (int64_t i = 0; i < get_spatial_rank(); ++i) {
    Dim& size = shape[get_spatial_axes()[i]];
    size = ceil_div(padding == kExplicit ? size + before[i] + after[i] - get_kernel_extent(kernel, i) + 1 : size,
                    strides[i]);
    if (size.is_static() && size.value() < 1)
      fail(kInvalidOperand, "the input {} is smaller than the window {}", format_type(x), to_string(kernel));
  }
  return shape;
}

ValueInfos Conv::infer_types(const InferContext& c) const {
  check_conv_operands(*this, c);
  Shape shape = window.infer_result_shape(c[0], get_kernel_shape(c[1]));
  shape[window.get_channel_axis()] = c[1].shape[0];
  return {{c[0].dtype, shape}};
}

ValueInfos ConvTranspose::infer_types(const InferContext& c) const {
  check_conv_operands(*this, c);
  Shape shape = c[0].shape;
  shape[window.get_channel_axis()] = c[1].shape[0];
  for (int64_t i = 0; i < window.get_spatial_rank(); ++i) {
    Dim& size = shape[window.get_spatial_axes()[i]];
    size = (size - 1) * window.strides[i] + window.get_kernel_extent(get_kernel_shape(c[1]), i) - window.before[i] -
           window.after[i];
  }
  return {{c[0].dtype, shape}};
}

}  // namespace tensorferry
