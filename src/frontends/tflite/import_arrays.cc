#include <algorithm>

#include "decompositions/arrays.h"
#include "frontends/tflite/node.h"

namespace tensorferry::tflite {
namespace {

Results import_reshape(N n, Builder& b) {
  Ints new_shape = to_ints(n.get_options<ReshapeOptions>().new_shape());
  if (new_shape == Ints{0}) new_shape.clear();  // legacy encoding of a scalar shape
  Value* shape = n.get_optional_input(1) && n[1]->rank() == 1 ? n[1] : b.ints(new_shape);
  return b.apply(Reshape{}, {n[0], n.scope.context.replace_batch_size(shape, n[0], b)});
}

Results import_concat(N n, Builder& b) {
  const auto& options = n.get_options<ConcatenationOptions>();
  return apply_activation(b.concat(n.get_all_inputs(), options.axis()), options.fused_activation_function(), b);
}

Results import_strided_slice(N n, Builder& b) {
  const auto& options = n.get_options<StridedSliceOptions>();
  return build_strided_slice(b, n[0], n[1], options.offset() ? b.add(n[1], n[2]) : n[2],
                             n[3]->get_constant_ints("the strides"),
                             {options.begin_mask(), options.end_mask(), options.ellipsis_mask(),
                              options.new_axis_mask(), options.shrink_axis_mask()});
}

Results import_pad(N n, Builder& b) {
  return build_pad_from_pairs(b, n[0], n[1], Pad::kConstant, n.get_optional_input(2));
}

Results import_mirror_pad(N n, Builder& b) {
  return build_pad_from_pairs(
      b, n[0], n[1],
      n.get_options<MirrorPadOptions>().mode() == MirrorPadMode::REFLECT ? Pad::kReflect : Pad::kSymmetric, nullptr);
}

Results import_reverse(N n, Builder& b) {
  Value* x = n[0];
  for (const int64_t axis : n[1]->get_constant_ints("the axes")) x = b.reverse(x, axis);
  return x;
}

// Inserts dilation - 1 padding values after each element but the last.
Results import_dilate(N n, Builder& b) {
  const Ints dilations = n[1]->get_constant_ints("the dilations");
  if (std::ssize(dilations) != n[0]->rank() || std::ranges::any_of(dilations, [](int64_t d) { return d <= 0; }))
    fail(kInvalidOperand, "the dilations are {}; expected {} positive values", to_string(dilations), n[0]->rank());
  Value* x = n[0];
  for (int64_t axis = 0; axis < x->rank(); ++axis) {
    if (dilations[axis] == 1) continue;
    Shape dilated_shape = x->shape;
    dilated_shape[axis] = dilated_shape[axis] * dilations[axis];
    x = b.pad(b.unsqueeze(x, {axis + 1}), {axis + 1}, {0}, {dilations[axis] - 1}, b.reshape(n[2], {}));
    x = b.slice(b.reshape(x, dilated_shape), axis, 0, 1 - dilations[axis]);
  }
  return x;
}

}  // namespace

Importers get_array_importers() {
  return {
      {OpCode::SHAPE, [](N n, Builder& b) { return b.shape_of(n[0], n.get_output_dtype()); }},
      {OpCode::RANK, [](N n, Builder& b) { return b.materialize_dim(n[0]->rank()); }},
      {OpCode::BROADCAST_ARGS, [](N n, Builder& b) { return build_broadcast_shape(b, n[0], n[1]); }},
      {OpCode::DENSIFY, [](N n, Builder&) { return n[0]; }},
      {OpCode::ZEROS_LIKE, [](N n, Builder& b) { return b.fill(n[0]->dtype, n[0]->shape, 0, {n[0]}); }},
      {OpCode::RESHAPE, import_reshape},
      {OpCode::SQUEEZE,
       [](N n, Builder& b) { return build_squeeze(b, n[0], to_ints(n.get_options<SqueezeOptions>().squeeze_dims())); }},
      {OpCode::EXPAND_DIMS, [](N n, Builder& b) { return b.unsqueeze(n[0], {n.get_int_input(1)}); }},
      {OpCode::TRANSPOSE,
       [](N n, Builder& b) {
         return b.transpose(n[0], normalize_axes(n[1]->get_constant_ints("the permutation"), n[0]->rank()));
       }},
      {OpCode::BROADCAST_TO, [](N n, Builder& b) { return b.apply(Broadcast{}, {n[0], n[1]}); }},
      {OpCode::FILL, [](N n, Builder& b) { return b.apply(Broadcast{}, {n[1], n[0]}); }},
      {OpCode::RANGE, [](N n, Builder& b) { return b.range(n[0], n[1], n[2]); }},

      {OpCode::CONCATENATION, import_concat},
      {OpCode::PACK, [](N n, Builder& b) { return b.stack(n.get_all_inputs(), n.get_options<PackOptions>().axis()); }},
      {OpCode::UNPACK,
       [](N n, Builder& b) {
         return build_unstack(b, n[0], n.get_options<UnpackOptions>().axis(), n.get_output_count());
       }},
      {OpCode::SPLIT,
       [](N n, Builder& b) { return build_even_split(b, n[1], n.get_int_input(0), n.get_output_count()); }},
      {OpCode::SPLIT_V,
       [](N n, Builder& b) {
         return build_split_by_lengths(b, n[0], n.get_int_input(2), get_symbolic_elements(n[1]), n[1]);
       }},
      {OpCode::REVERSE_V2, import_reverse},
      {OpCode::SLICE, [](N n, Builder& b) { return build_slice_by_size(b, n[0], n[1], n[2]); }},
      {OpCode::STRIDED_SLICE, import_strided_slice},
      {OpCode::TILE, [](N n, Builder& b) { return b.apply(Tile{iota(n[0]->rank())}, {n[0], n[1]}); }},
      {OpCode::PAD, import_pad},
      {OpCode::PADV2, import_pad},
      {OpCode::MIRROR_PAD, import_mirror_pad},
      {OpCode::DILATE, import_dilate},
      {OpCode::SPACE_TO_BATCH_ND,
       [](N n, Builder& b) { return build_space_to_batch(b, n[0], n[1]->get_constant_ints("the block shape"), n[2]); }},
      {OpCode::BATCH_TO_SPACE_ND,
       [](N n, Builder& b) { return build_batch_to_space(b, n[0], n[1]->get_constant_ints("the block shape"), n[2]); }},
  };
}

}  // namespace tensorferry::tflite
