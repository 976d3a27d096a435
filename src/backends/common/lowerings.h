// Lowerings that several backends share.
#pragma once

#include "ops/ops.h"
#include "rewrite/pattern.h"

namespace tensorferry {

// lower_elementwise.cc
// The element type of a node's data, which for a select is not that of its condition.
DType get_data_dtype(const Node& node);
// Returns a predicate for nodes that compute in one of `dtypes`. Data movement and casts do not match.
std::function<bool(Node&)> match_compute_dtypes(const std::vector<DType>& dtypes);
// Whether the operand holds dimensions, slice bounds or indices.
bool is_shape_or_index_operand(const Node& node, int64_t operand);
// Casts the data operands to `dtype`, and casts the results back.
RewriteResult compute_in_dtype(Node& node, Builder& b, DType dtype);
// Slice bounds are clamped before the cast, since they may be as large as INT64_MAX.
RewriteResult cast_shape_operands_to_int32(Node& node, Builder& b);
RewriteResult decompose_unary(Match<Unary> op, Builder& b);
RewriteResult decompose_binary(Match<Binary> op, Builder& b);
RewriteResult lower_clamp_to_min_max(Match<Clamp> clamp, Builder& b);
RewriteResult lower_select_to_logical_ops(Match<Select> select, Builder& b);
RewriteResult lower_cast_to_comparison(Match<Cast> cast, Builder& b);

// lower_division.cc
// Whether both operands are absolute values or non-negative constants, for which kFloorMod equals fmod.
bool has_non_negative_operands(Match<Binary> op);
Value* decompose_floor_div(Match<Binary> op, Builder& b);
// Reduces a float remainder to one of non-negative operands, and emulates that one.
Value* decompose_floor_mod(Match<Binary> op, Builder& b);

// lower_integers.cc
RewriteResult lower_pow_by_squaring(Match<Binary> power, Builder& b);
RewriteResult lower_matmul_to_reduce(Match<MatMul> op, Builder& b);
RewriteResult lower_arg_reduce_to_mask(Match<ArgReduce> arg, Builder& b);
// LiteRT has no int64 kernels for division, pow, argmin and argmax.
bool lacks_int64_kernel(Node& node);
RewriteResult emulate_int64_kernel(Node& node, Builder& b);

// lower_quantized.cc
RewriteResult lower_quantize_to_arithmetic(Match<Quantize> op, Builder& b);
RewriteResult lower_dequantize_to_arithmetic(Match<Dequantize> op, Builder& b);

// lower_layers.cc
RewriteResult decompose_layer_norm(Match<LayerNorm> norm, Builder& b);
RewriteResult decompose_recurrent(Match<Recurrent> layer, Builder& b);

// lower_axes.cc
RewriteResult move_axis_last(Node& node, Builder& b);
// Reduces the rank by merging adjacent axes that the op does not distinguish.
RewriteResult merge_axes(Node& node, Builder& b);
// Whether the `axes` attribute of a Slice, Pad or Tile lists every axis in order.
bool has_all_axes(const Node& node);
RewriteResult extend_to_all_axes(Node& node, Builder& b);
RewriteResult lower_to_reshape_transpose(Node& node, Builder& b);

// lower_indexing.cc
RewriteResult lower_pad_to_concat_or_gather(Match<Pad> pad, Builder& b);
RewriteResult normalize_negative_indices(Match<Gather> gather, Builder& b);
RewriteResult lower_scatter_to_select(Match<Scatter> scatter, Builder& b);
RewriteResult lower_cumsum_to_shifts(Match<CumSum> sum, Builder& b);
RewriteResult broadcast_to_result_shape(Match<Broadcast> broadcast, Builder& b);
// Emits a sequence of TopK ops with k at most `max_k`.
RewriteResult split_top_k(Match<TopK> top, Builder& b, int64_t max_k);

// lower_windows.cc, for convolutions and pooling
const Window* get_window(const Node& node);
Ints get_kernel_shape(const Node& node);
// Converts between channels first and channels last. Also accepts SpaceToDepth.
RewriteResult convert_layout(Node& node, Builder& b);
RewriteResult add_spatial_axis(Node& node, Builder& b);
RewriteResult make_padding_explicit(Node& node, Builder& b);
RewriteResult convert_to_same_padding(Node& node, Builder& b);
RewriteResult lower_padding_to_pad(Node& node, Builder& b);
RewriteResult lower_padding_to_crop(Match<ConvTranspose> conv, Builder& b);
RewriteResult lower_conv_transpose_to_conv(Match<ConvTranspose> conv, Builder& b);
RewriteResult lower_pool_to_slices(Match<Pool> pool, Builder& b);

// lower_resize.cc
// Reshapes the input to rank 4, so that the resized axes are `first_axis` and `first_axis + 1`.
RewriteResult lower_resize_to_2d(Match<Resize> resize, Builder& b, int64_t first_axis);
// A mode is a Resize without axes. Non-empty `scales` in a mode mean that it requires explicit scales.
bool has_resize_mode(const Resize& resize, const std::vector<Resize>& modes);
// Uses the first of `modes` that provably gives the same result, and falls back to gathers.
RewriteResult convert_resize_mode(Match<Resize> resize, Builder& b, const std::vector<Resize>& modes);
RewriteResult lower_resize_to_gathers(Match<Resize> resize, Builder& b);

// lower_nms.cc
RewriteResult lower_nms_to_padded_nms(Match<Nms> nms, Builder& b);
RewriteResult lower_padded_nms_to_nms(Match<PaddedNms> nms, Builder& b);
RewriteResult lower_padded_nms_to_loop(Match<PaddedNms> nms, Builder& b);
// Runs one NMS per image and class, on distinct scores.
RewriteResult split_padded_nms_by_class(Match<PaddedNms> nms, Builder& b);

}  // namespace tensorferry
