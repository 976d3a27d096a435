// Ops that slide a window over the spatial axes of [batch, spatial..., channels] or [batch, channels, spatial...].
#pragma once

#include "ir/op.h"

namespace tensorferry {

struct Window {
  // SAME padding makes the output dimension ceil(size / stride). An odd pad goes last, or first for kSameLower.
  enum Padding { kExplicit, kSame, kSameLower };
  bool channels_last = false;
  Ints strides;
  Ints dilations;
  Padding padding = kExplicit;
  Ints before;
  Ints after;

  // Unit strides and dilations, and no padding.
  static Window make_default(int64_t rank, bool channels_last);

  int64_t get_spatial_rank() const { return std::ssize(strides); }
  Ints get_spatial_axes() const { return add_offset(iota(get_spatial_rank()), channels_last ? 1 : 2); }
  int64_t get_channel_axis() const { return channels_last ? get_spatial_rank() + 1 : 1; }
  // Returns the permutation from this layout to the other one (NCHW to NHWC, or the reverse).
  Ints get_layout_permutation() const;
  bool is_padded() const { return padding != kExplicit || !all_equal(before, 0) || !all_equal(after, 0); }
  // Returns the dilated extent of `kernel` along spatial axis `i`.
  int64_t get_kernel_extent(const Ints& kernel, int64_t i) const {
    return checked_mul(kernel[i] - 1, dilations[i]) + 1;
  }

  struct Pads {
    Shape before, after;
    bool operator==(const Pads&) const = default;
  };
  // Returns the pads for an input of `shape`.
  Pads compute_pads(const Shape& shape, const Ints& kernel) const;
  // Returns the equivalent window with explicit padding, unless the pads depend on a dynamic dimension.
  std::optional<Window> to_explicit_padding(const Shape& shape, const Ints& kernel) const;
  Window remove_padding() const;

  void check_attributes(const ValueInfo& x, const Ints& kernel) const;
  Shape infer_result_shape(const ValueInfo& x, const Ints& kernel) const;
  void visit_attributes(AttributeVisitor& f) {
    f("channels_last", channels_last)("strides", strides)("dilations", dilations);
    f("padding", padding, "explicit same same_lower")("before", before)("after", after);
  }
};

// x, weights, bias. The weights have the layout of x, with the output channels as axis 0.
struct Conv {
  static constexpr std::string_view kName = "conv";
  static constexpr OpTraits kTraits{.is_contraction = true};
  Window window;
  int64_t groups = 1;

  Ints get_kernel_shape(const ValueInfo& weights) const {
    return to_ints(select_elements(weights.shape, window.get_spatial_axes()));
  }
  void visit_attributes(AttributeVisitor& f) {
    window.visit_attributes(f);
    f("groups", groups);
  }
  ValueInfos infer_types(const InferContext& c) const;
  Tensors evaluate(const EvalContext& c) const;
};

// The gradient of a convolution, with the operand layout of Conv. The padding is explicit and is cropped from the
// result. A negative pad adds pixels that contain only the bias.
struct ConvTranspose : Conv {
  static constexpr std::string_view kName = "conv_transpose";
  ValueInfos infer_types(const InferContext& c) const;
  Tensors evaluate(const EvalContext& c) const;
};

// Padding is excluded from the maximum and the average.
struct Pool {
  static constexpr std::string_view kName = "pool";
  enum Kind { kMax, kAverage };
  Kind kind = kMax;
  Ints kernel_shape;
  Window window;

  void visit_attributes(AttributeVisitor& f) {
    window.visit_attributes(f("kind", kind, "max average")("kernel_shape", kernel_shape));
  }
  ValueInfos infer_types(const InferContext& c) const {
    return {{c[0].dtype, window.infer_result_shape(c[0], kernel_shape)}};
  }
  Tensors evaluate(const EvalContext& c) const;
};

}  // namespace tensorferry
