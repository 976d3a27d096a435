// Exports each IR op to TFLite. Legalization has already lowered the ops that have no TFLite equivalent.
#include <algorithm>
#include <cfloat>

#include "eval/fold.h"
#include "formats/common/exporters.h"
#include "formats/tflite/emitter.h"

namespace tensorferry::tflite {
namespace {

void export_unary(Match<Unary> op, Emitter& e) {
  if (op->is_gelu())
    return e.emit_result(OpCode::GELU, {e[op[0]]}, CreateGeluOptions(e.builder, op->kind == Unary::kGeluTanh));
  e.emit_result(find_key(kUnaryOps, op->kind), {e[op[0]]});
}

void export_binary(Match<Binary> op, Emitter& e) {
  if (const auto slope = op->kind == Binary::kPrelu ? op[1]->get_splat_value() : std::nullopt) {
    return e.emit_result(OpCode::LEAKY_RELU, {e[op[0]]}, CreateLeakyReluOptions(e.builder, static_cast<float>(*slope)));
  }
  Options options;
  if (op->kind == Binary::kAdd) options = CreateAddOptions(e.builder, e.fuse_activation());
  if (op->kind == Binary::kSub) options = CreateSubOptions(e.builder, e.fuse_activation());
  if (op->kind == Binary::kMul) options = CreateMulOptions(e.builder, e.fuse_activation());
  if (op->kind == Binary::kDiv) options = CreateDivOptions(e.builder, e.fuse_activation());
  e.emit_result(find_key(kBinaryOps, op->kind), e[op.operands()], options);
}

void export_clamp(Match<Clamp> clamp, Emitter& e) { e.emit_result(find_relu(*clamp).code, {e[clamp[0]]}); }

void export_broadcast(Match<Broadcast> op, Emitter& e) {
  if (is_fill(*op[0]) && !e.plan.result) return e.emit_result(OpCode::FILL, {e[op[1]], e[op[0]]});
  e.emit_result(OpCode::BROADCAST_TO, e[op.operands()]);
}

// RANGE rejects a limit below its start, so the count is clamped to 0.
void export_iota(Match<Iota> iota, Emitter& e) {
  const int32_t zero = e.add_scalar(DType::i32, 0);
  const int32_t count = e.emit_intermediate(OpCode::MAXIMUM, {e.emit_reshape(iota[0], {}), zero}, {DType::i32, {}});
  e.emit_result(OpCode::RANGE, {zero, count, e.add_scalar(DType::i32, 1)});
}

// More delegates support SLICE than STRIDED_SLICE, and the GPU delegate does not clamp bounds.
void export_slice(Match<Slice> slice, Emitter& e) {
  Ints begin;
  Ints size;
  Ints end;
  for (int64_t axis = 0; slice[1]->constant && slice[2]->constant && axis < slice[0]->rank(); ++axis) {
    const Dim& input_dim = slice[0]->shape[axis];
    const int64_t step = slice->steps[axis];
    const Slice::Extent span = Slice::compute_extent(input_dim, slice[1]->constant.to_int_vector()[axis],
                                                     slice[2]->constant.to_int_vector()[axis], 1);
    if (step < 1 || !(input_dim.is_static() || span.length == input_dim)) break;
    begin.push_back(input_dim.is_static() ? span.first.value() : 0);
    size.push_back(input_dim.is_static() ? span.length.value() : -1);
    end.push_back(input_dim.is_static() ? begin.back() + size.back() : Slice::kMaxBound);
  }
  const bool is_resolved = std::ssize(begin) == slice[0]->rank();
  if (is_resolved && all_equal(slice->steps, 1))
    return e.emit_result(OpCode::SLICE, {e[slice[0]], e.add_int32_constant(begin), e.add_int32_constant(size)});
  const Indices inputs =
      is_resolved ? Indices{e[slice[0]], e.add_int32_constant(begin), e.add_int32_constant(end)} : e[slice.operands()];
  e.emit_result(OpCode::STRIDED_SLICE, concat_vectors(inputs, {e.add_int32_constant(slice->steps)}),
                CreateStridedSliceOptions(e.builder));
}

int32_t emit_paddings(const Value* before, const Value* after, Emitter& e) {
  const int64_t rank = before->size().value();
  if (!before->constant || !after->constant) {
    return e.emit_intermediate(OpCode::PACK, {e[before], e[after]}, {DType::i32, {rank, 2}},
                               CreatePackOptions(e.builder, 2, 1));
  }
  const auto paddings =
      tensorferry::Tensor::from_ints(concat_vectors(before->constant.to_int_vector(), after->constant.to_int_vector()));
  return e.add_constant(fold_transpose(paddings.reshape({2, rank}), {1, 0}));
}

void export_pad(Match<Pad> pad, Emitter& e) {
  const Indices inputs{e[pad[0]], emit_paddings(pad[1], pad[2], e)};
  if (pad->mode != Pad::kConstant) {
    const auto mode = pad->mode == Pad::kReflect ? MirrorPadMode::REFLECT : MirrorPadMode::SYMMETRIC;
    return e.emit_result(OpCode::MIRROR_PAD, inputs, CreateMirrorPadOptions(e.builder, mode));
  }
  if (pad[3]->get_splat_value() == 0) return e.emit_result(OpCode::PAD, inputs);
  e.emit_result(OpCode::PADV2, concat_vectors(inputs, {e[pad[3]]}));
}

void export_space_to_depth(Match<SpaceToDepth> op, Emitter& e) {
  if (op->inverse)
    return e.emit_result(OpCode::DEPTH_TO_SPACE, {e[op[0]]},
                         CreateDepthToSpaceOptions(e.builder, narrow_to_int(op->block)));
  e.emit_result(OpCode::SPACE_TO_DEPTH, {e[op[0]]}, CreateSpaceToDepthOptions(e.builder, narrow_to_int(op->block)));
}

// Reduces the updates for each index with a segment op, then combines the result with the input.
void export_scatter_reduce(Match<Scatter> scatter, Emitter& e) {
  constexpr std::pair<std::pair<OpCode, OpCode>, Scatter::Kind> kReductions[]{
      {{OpCode::UNSORTED_SEGMENT_SUM, OpCode::ADD}, Scatter::kAdd},
      {{OpCode::UNSORTED_SEGMENT_PROD, OpCode::MUL}, Scatter::kMul},
      {{OpCode::UNSORTED_SEGMENT_MIN, OpCode::MINIMUM}, Scatter::kMin},
      {{OpCode::UNSORTED_SEGMENT_MAX, OpCode::MAXIMUM}, Scatter::kMax}};
  const auto [segments, combine] = find_key(kReductions, scatter->kind);
  const Dim& count = scatter[0]->shape[0];
  const auto emit_row_count = [&] {
    const int32_t shape = e.emit_intermediate(OpCode::SHAPE, {e[scatter[0]]}, {DType::i32, {scatter[0]->rank()}},
                                              CreateShapeOptions(e.builder, TensorType::INT32));
    return e.emit_intermediate(OpCode::SLICE, {shape, e.add_int32_constant({0}), e.add_int32_constant({1})},
                               {DType::i32, {1}});
  };
  const int32_t length = count.is_static() ? e.add_int32_constant({count.value()}) : emit_row_count();
  e.emit_result(combine, {e[scatter[0]],
                          e.emit_intermediate(segments, {e[scatter[2]], e[scatter[1]], length}, *scatter.result())});
}

void export_scatter(Match<Scatter> scatter, Emitter& e) {
  if (scatter->kind != Scatter::kReplace) return export_scatter_reduce(scatter, e);
  const int64_t rank = scatter[0]->rank();
  const int32_t zeros_after = e.add_constant(tensorferry::Tensor::from_ints({0, rank - 1}).reshape({1, 2}));
  const int32_t start = e.emit_intermediate(OpCode::PAD, {e[scatter[1]], zeros_after}, {DType::i32, {rank}});
  e.emit_result(OpCode::DYNAMIC_UPDATE_SLICE, {e[scatter[0]], e[scatter[2]], start});
}

void export_nonzero(Match<NonZero> op, Emitter& e) {
  const Dim& count = op.result()->shape[0];
  const int32_t rows = e.emit_intermediate(OpCode::WHERE, {e[op[0]]}, {DType::i64, {count, 1}});
  e.emit_result(OpCode::RESHAPE,
                {e.emit_intermediate(OpCode::CAST, {rows}, {DType::i32, {count, 1}}), e.add_int32_constant({-1})});
}

// LiteRT also suppresses a box whose IoU equals the threshold.
void export_nms(Match<PaddedNms> nms, Emitter& e) {
  const Dim& count = nms[1]->shape[2];
  const float iou_threshold = std::max(std::nextafter(nms->thresholds.iou_threshold, INFINITY), FLT_MIN);
  const Indices selected{e.add_temporary({DType::i32, {nms->max_output_boxes}}), e.add_temporary({DType::i32, {}})};
  e.add_operator(OpCode::NON_MAX_SUPPRESSION_V4,
                 {e.emit_reshape(nms[0], {count, 4}), e.emit_reshape(nms[1], {count}),
                  e.add_scalar(DType::i32, static_cast<double>(nms->max_output_boxes)),
                  e.add_scalar(DType::f32, iou_threshold), e.add_scalar(DType::f32, nms->thresholds.score_threshold)},
                 selected);
  for (const int i : {0, 1})
    e.add_operator(OpCode::RESHAPE, {selected[i], e.add_int32_constant(to_ints(nms.result(i)->shape))},
                   {e[nms.result(i)]});
}

void export_reduce(Match<Reduce> reduce, Emitter& e) {
  const OpCode logical = reduce->kind == Reduce::kMin ? OpCode::REDUCE_ALL : OpCode::REDUCE_ANY;
  e.emit_result(reduce[0]->dtype == DType::boolean ? logical : kReduceOps[reduce->kind],
                {e[reduce[0]], e.add_int32_constant(reduce->axes)}, CreateReducerOptions(e.builder, true));
}

// ARG_MAX and ARG_MIN drop the reduced axis. It is restored unless all users are reshapes.
void export_arg_reduce(Match<ArgReduce> arg, Emitter& e) {
  const auto qparams = e.find_quantization(arg[0]);
  const int32_t x = qparams && qparams->is_8_bit() ? e.get_any_tensor(arg[0]) : e[arg[0]];
  const int32_t axis = e.add_int32_constant({arg->axis});
  const ValueInfo squeezed{arg->index,
                           select_elements(arg[0]->shape, get_complement_axes({arg->axis}, arg[0]->rank()))};
  const int32_t indices = arg->kind == ArgReduce::kMax
                              ? e.emit_intermediate(OpCode::ARG_MAX, {x, axis}, squeezed,
                                                    CreateArgMaxOptions(e.builder, to_tensor_type(arg->index)))
                              : e.emit_intermediate(OpCode::ARG_MIN, {x, axis}, squeezed,
                                                    CreateArgMinOptions(e.builder, to_tensor_type(arg->index)));
  const auto is_reshape_input = [](const Use& use) { return use.node->as<Reshape>() && use.operand == 0; };
  if (std::ranges::all_of(arg.result()->uses, is_reshape_input)) return e.bind_tensor(arg.result(), indices);
  e.emit_result(OpCode::EXPAND_DIMS, {indices, axis});
}

void export_softmax(Match<Softmax> softmax, Emitter& e) {
  if (softmax->log) return e.emit_result(OpCode::LOG_SOFTMAX, {e[softmax[0]]});
  e.emit_result(OpCode::SOFTMAX, {e[softmax[0]]}, CreateSoftmaxOptions(e.builder, 1));
}

void export_pool(Match<Pool> pool, Emitter& e) {
  const Ints& strides = pool->window.strides;
  e.emit_result(pool->kind == Pool::kMax ? OpCode::MAX_POOL_2D : OpCode::AVERAGE_POOL_2D, {e[pool[0]]},
                CreatePool2DOptions(e.builder, get_padding(pool->window), narrow_to_int(strides[1]),
                                    narrow_to_int(strides[0]), narrow_to_int(pool->kernel_shape[1]),
                                    narrow_to_int(pool->kernel_shape[0]), e.fuse_activation()));
}

void export_resize(Match<Resize> resize, Emitter& e) {
  const bool corners = resize->coordinate_mode == Resize::kAlignCorners;
  const bool half_pixel = is_one_of(resize->coordinate_mode, Resize::kHalfPixel, Resize::kHalfPixelForNearest);
  if (resize->kind == Resize::kLinear) {
    return e.emit_result(OpCode::RESIZE_BILINEAR, e[resize.operands()],
                         {CreateResizeBilinearOptions(e.builder, corners, half_pixel), half_pixel ? 3 : 1});
  }
  e.emit_result(OpCode::RESIZE_NEAREST_NEIGHBOR, e[resize.operands()],
                {CreateResizeNearestNeighborOptions(e.builder, corners, half_pixel), half_pixel || corners ? 3 : 1});
}

template <class T, OpCode kCode>
void export_without_options(Match<T> op, Emitter& e) {
  e.emit_result(kCode, e[op.operands()]);
}

ExporterRegistry<Emitter> make_exporters() {
  ExporterRegistry<Emitter> table;
  table.add(export_unary, export_binary, export_clamp, export_broadcast, export_iota, export_slice, export_pad,
            export_space_to_depth, export_scatter, export_nonzero, export_nms, export_reduce, export_arg_reduce,
            export_softmax, export_dense, export_conv, export_conv_transpose, export_pool, export_resize, export_if,
            export_while, export_quantize, export_dequantize);
  table.add(&export_without_options<Select, OpCode::SELECT_V2>, &export_without_options<Cast, OpCode::CAST>,
            &export_without_options<Reshape, OpCode::RESHAPE>, &export_without_options<Tile, OpCode::TILE>,
            &export_without_options<TopK, OpCode::TOPK_V2>);
  table.add(
      +[](Match<ShapeOf> op, Emitter& e) {
        e.emit_result(OpCode::SHAPE, {e.get_any_tensor(op[0])},
                      CreateShapeOptions(e.builder, to_tensor_type(op->index)));
      },
      +[](Match<Transpose> op, Emitter& e) {
        e.emit_result(OpCode::TRANSPOSE, {e[op[0]], e.add_int32_constant(op->permutation)});
      },
      +[](Match<Concat> op, Emitter& e) {
        e.emit_result(OpCode::CONCATENATION, e[op.operands()],
                      CreateConcatenationOptions(e.builder, narrow_to_int(op->axis)));
      },
      +[](Match<Gather> op, Emitter& e) {
        e.emit_result(OpCode::GATHER, e[op.operands()], CreateGatherOptions(e.builder, narrow_to_int(op->axis)));
      },
      +[](Match<MatMul> op, Emitter& e) {
        e.emit_result(OpCode::BATCH_MATMUL, e[op.operands()], CreateBatchMatMulOptions(e.builder));
      },
      +[](Match<CumSum> op, Emitter& e) {
        e.emit_result(OpCode::CUMSUM, {e[op[0]], e.add_scalar(DType::i32, static_cast<double>(op->axis))},
                      CreateCumsumOptions(e.builder, op->exclusive, op->reverse));
      });
  return table;
}

}  // namespace

void export_node(Node& node, Emitter& e) {
  static const ExporterRegistry<Emitter> kExporters = make_exporters();
  kExporters.export_node(node, e);
}

}  // namespace tensorferry::tflite
