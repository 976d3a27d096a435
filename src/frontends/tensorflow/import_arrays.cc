#include <algorithm>

#include "decompositions/arrays.h"
#include "decompositions/math.h"
#include "frontends/tensorflow/library.h"
#include "frontends/tensorflow/node.h"
#include "ir/preconditions.h"
#include "support/error.h"

namespace tensorferry::tf {
namespace {

Results import_identity(N n, Builder& /*b*/) { return n[0]; }

Results import_ensure_shape(N n, Builder& b) {
  const auto declared = n.get_shape_attribute("shape");
  if (!declared || std::ssize(*declared) != n[0]->rank() || !b.is_at_top_level()) return n[0];
  const Shape expected =
      get_symbolic_elements(n.context.replace_batch_size(b.materialize_shape(*declared), nullptr, b));
  for (int64_t axis = 0; axis < std::ssize(expected); ++axis) {
    if (expected[axis] == -1) continue;
    add_precondition(b.graph(), compare_equal(n[0]->dim(axis), expected[axis]),
                     fmt::format("{} requires the shape {}", b.source, to_string(expected)));
  }
  return n[0];
}

Results import_strided_slice(N n, Builder& b) {
  const SliceMasks masks{n.get_int_attribute("begin_mask", 0), n.get_int_attribute("end_mask", 0),
                         n.get_int_attribute("ellipsis_mask", 0), n.get_int_attribute("new_axis_mask", 0),
                         n.get_int_attribute("shrink_axis_mask", 0)};
  return build_strided_slice(b, n[0], n[1], n[2], n[3]->get_constant_ints("the strides"), masks);
}

Results import_slice_update(N n, Builder& b) {
  Value* flat_indices = b.reshape(b.iota(n[0]->size(), {n[0]}), n[0]->shape, {n[0]});
  Value* indices = import_strided_slice(n.replace_inputs({flat_indices, n[1], n[2], n[3]}), b)[0];
  Value* updates = b.broadcast(n[4], indices->shape, {indices});
  return b.reshape(b.write_rows(b.flatten(n[0]), b.flatten(indices), b.flatten(updates)), n[0]->shape, {n[0]});
}

Results import_mirror_pad(N n, Builder& b) {
  return build_pad_from_pairs(b, n[0], n[1],
                              n.get_string_attribute("mode") == "REFLECT" ? Pad::kReflect : Pad::kSymmetric, nullptr);
}

// Reverse takes one boolean per axis; ReverseV2 takes a list of axes.
Results import_reverse(N n, Builder& b) {
  Value* x = n[0];
  const Ints axes = n[1]->get_constant_ints("the axes");
  for (int64_t i = 0; i < std::ssize(axes); ++i) {
    if (n.op() == "ReverseV2" || axes[i] != 0) x = b.reverse(x, n.op() == "ReverseV2" ? axes[i] : i);
  }
  return x;
}

Results import_reverse_sequence(N n, Builder& b) {
  return build_reverse_sequence(b, n[0], n[1], n.get_int_attribute("seq_dim", 0), n.get_int_attribute("batch_dim", 0));
}

Results import_roll(N n, Builder& b) {
  Value* x = n[0];
  const Ints axes = n[2]->get_constant_ints("the axes");
  for (int64_t i = 0; i < std::ssize(axes); ++i) x = build_roll(b, x, b.select_index(b.flatten(n[1]), 0, i), axes[i]);
  return x;
}

Results import_transpose(N n, Builder& b) {
  return b.transpose(n[0], normalize_axes(n[1]->get_constant_ints("the permutation"), n[0]->rank()));
}

Results import_shapes(N n, Builder& b) {
  Values shapes;
  for (Value* x : n.inputs) shapes.push_back(b.shape_of(x, n.get_dtype_attribute("out_type", DType::i32)));
  return shapes;
}

Results import_lin_space(N n, Builder& b) {
  Value* count = b.cast(n[2], DType::i32);
  Value* step = b.div(b.sub(n[1], n[0]), b.cast(b.max(b.sub(count, 1), 1), n[0]->dtype));
  return b.add(b.mul(b.cast(b.apply(Iota{}, {count}), n[0]->dtype), step), n[0]);
}

// Returns the index in `layout` of each axis label in `labels`.
Value* emit_layout_permutation(std::string labels, std::string layout, bool only_spatial, Builder& b) {
  for (std::string* format : {&labels, &layout})
    std::erase_if(*format, [&](char label) { return only_spatial && (label == 'N' || label == 'C'); });
  require(std::ranges::is_permutation(labels, layout), kInvalidAttribute,
          "data format '{}' is not a permutation of '{}'", labels, layout);
  Ints indices;
  for (const char label : labels) indices.push_back(static_cast<int64_t>(layout.find(label)));
  return b.ints(indices);
}

Results import_dim_map(N n, Builder& b) {
  Value* axes = emit_layout_permutation(n.get_string_attribute("src_format", "NHWC"),
                                        n.get_string_attribute("dst_format", "NCHW"), false, b);
  return b.apply(Gather{0, true}, {b.cast(axes, n[0]->dtype), n[0]});
}

Results import_vec_permute(N n, Builder& b) {
  const std::string from = n.get_string_attribute("src_format", "NHWC");
  return b.gather(n[0], emit_layout_permutation(n.get_string_attribute("dst_format", "NCHW"), from,
                                                n[0]->dim(0) != std::ssize(from), b));
}

Importer make_fill_like_importer(double fill_value) {
  return [fill_value](N n, Builder& b) { return b.fill(n[0]->dtype, n[0]->shape, fill_value, {n[0]}); };
}

}  // namespace

Importers get_array_importers() {
  return {
      {"Const", [](N n, Builder& b) { return b.constant(n.get_tensor_attribute("value")); }},
      {"Identity", import_identity},
      {"IdentityN", [](N n, Builder&) { return n.inputs; }},
      {"PlaceholderWithDefault", import_identity},
      {"StopGradient", import_identity},
      {"Snapshot", import_identity},
      {"PreventGradient", import_identity},
      {"DebugGradientIdentity", import_identity},
      {"DeepCopy", import_identity},
      {"GuaranteeConst", import_identity},
      {"Print", import_identity},
      {"Bitcast", [](N n, Builder& b) { return build_bitcast(b, n[0], n.get_dtype_attribute("type")); }},
      {"CheckNumerics", import_identity},
      {"EnsureShape", import_ensure_shape},

      {"Shape", import_shapes},
      {"ShapeN", import_shapes},
      {"BroadcastArgs", [](N n, Builder& b) { return build_broadcast_shape(b, n[0], n[1]); }},
      {"DataFormatDimMap", import_dim_map},
      {"DataFormatVecPermute", import_vec_permute},
      {"Size",
       [](N n, Builder& b) {
         return b.cast(b.materialize_dim(n[0]->size(), {n[0]}), n.get_dtype_attribute("out_type", DType::i32));
       }},
      {"Rank", [](N n, Builder& b) { return b.materialize_dim(n[0]->rank()); }},
      {"Reshape",
       [](N n, Builder& b) {
         return b.apply(Reshape{}, {n[0], b.flatten(n.context.replace_batch_size(n[1], n[0], b))});
       }},
      {"Squeeze", [](N n, Builder& b) { return build_squeeze(b, n[0], n.get_ints_attribute("squeeze_dims")); }},
      {"ExpandDims", [](N n, Builder& b) { return b.unsqueeze(n[0], {n.get_constant_axis(1)}); }},
      {"Transpose", import_transpose},
      {"ConjugateTranspose", import_transpose},
      {"BroadcastTo", [](N n, Builder& b) { return b.apply(Broadcast{}, {n[0], n[1]}); }},
      {"Fill",
       [](N n, Builder& b) {
         // TensorFlow also accepts a single-element vector.
         if (n[1]->rank() > 1 || is_provably_unequal(n[1]->size(), 1))
           fail(kInvalidOperand, "the value of Fill is {}; expected a scalar", format_type(*n[1]));
         return b.apply(Broadcast{}, {b.reshape(n[1], {}), n[0]});
       }},
      {"Empty",
       [](N n, Builder& b) { return b.apply(Broadcast{}, {b.scalar(n.get_dtype_attribute("dtype"), 0), n[0]}); }},
      {"ZerosLike", make_fill_like_importer(0)},
      {"OnesLike", make_fill_like_importer(1)},
      {"Range", [](N n, Builder& b) { return b.range(n[0], n[1], n[2]); }},
      {"LinSpace", import_lin_space},
      {"RandomUniform",
       [](N n, Builder& b) {
         require(
             !n.library.is_inference_code, kUnsupportedFeature,
             "the signature draws random numbers in inference, as Monte Carlo dropout does, and no target reproduces "
             "them; export the model with training=False");
         return b.apply(RandomUniform{n.get_dtype_attribute("dtype")},
                        {n.context.replace_batch_size(n[0], nullptr, b)});
       }},

      {"ConcatV2",
       [](N n, Builder& b) {
         return b.concat(slice_vector(n.inputs, 0, std::ssize(n.inputs) - 1),
                         n.get_constant_axis(std::ssize(n.inputs) - 1));
       }},
      {"Concat", [](N n, Builder& b) { return b.concat(drop_front(n.inputs, 1), n.get_constant_axis(0)); }},
      {"Pack", [](N n, Builder& b) { return b.stack(n.inputs, n.get_int_attribute("axis", 0)); }},
      {"Unpack",
       [](N n, Builder& b) {
         return build_unstack(b, n[0], n.get_int_attribute("axis", 0), n.get_int_attribute("num", 0));
       }},
      {"Split",
       [](N n, Builder& b) {
         return build_even_split(b, n[1], n.get_constant_axis(0), n.get_int_attribute("num_split", 1));
       }},
      {"SplitV",
       [](N n, Builder& b) {
         return build_split_by_lengths(b, n[0], n.get_constant_axis(2), get_symbolic_elements(n[1]), n[1]);
       }},
      {"Slice", [](N n, Builder& b) { return build_slice_by_size(b, n[0], n[1], n[2]); }},
      {"StridedSlice", import_strided_slice},
      {"TensorStridedSliceUpdate", import_slice_update},
      {"Reverse", import_reverse},
      {"ReverseV2", import_reverse},
      {"ReverseSequence", import_reverse_sequence},
      {"Roll", import_roll},
      {"Tile", [](N n, Builder& b) { return b.apply(Tile{iota(n[0]->rank())}, {n[0], n[1]}); }},
      {"Pad", [](N n, Builder& b) { return build_pad_from_pairs(b, n[0], n[1], Pad::kConstant, nullptr); }},
      {"PadV2", [](N n, Builder& b) { return build_pad_from_pairs(b, n[0], n[1], Pad::kConstant, n[2]); }},
      {"MirrorPad", import_mirror_pad},
  };
}

}  // namespace tensorferry::tf
