#include <algorithm>

#include "decompositions/arrays.h"
#include "formats/onnx/op_mapping.h"
#include "frontends/common/torch_decompositions.h"
#include "frontends/onnx/node.h"
#include "support/error.h"

namespace tensorferry::onnx {
namespace {

Results import_constant(N n, Builder& b) {
  if (n.has_attribute("value_int")) return b.reshape(b.ints({n.get_int_attribute("value_int")}, DType::i64), {});
  if (n.has_attribute("value_ints")) return b.ints(n.get_ints_attribute("value_ints"), DType::i64);
  if (n.has_attribute("value_float")) return b.scalar(DType::f32, n.get_float_attribute("value_float", 0));
  if (n.has_attribute("value_floats")) return b.constant(Tensor::from_doubles(n.get_floats_attribute("value_floats")));
  require(!n.has_attribute("value_string") && !n.has_attribute("value_strings"), kUnsupportedType,
          "the ONNX element type string is not supported");
  return b.constant(n.get_tensor_attribute(n.has_attribute("sparse_value") ? "sparse_value" : "value"));
}

Results import_constant_of_shape(N n, Builder& b) {
  Value* element =
      n.has_attribute("value") ? b.constant(n.get_tensor_attribute("value").reshape({})) : b.scalar(DType::f32, 0);
  return b.apply(Broadcast{}, {element, n[0]});
}

// A 0 in the shape copies the input's dimension, unless `allowzero` is set.
Results import_reshape(N n, Builder& b) {
  Value* shape = b.flatten(n.context.replace_batch_size(n[1], n[0], b));
  const Shape sizes = shape->get_symbolic_elements();
  const int64_t common_rank = std::min(std::ssize(sizes), n[0]->rank());
  const bool may_copy = std::ranges::any_of(iota(common_rank), [&](int64_t axis) {
    return sizes[axis] == 0 || (sizes[axis].depends_on_data() && sizes[axis] != n[0]->shape[axis]);
  });
  if (may_copy && !n.get_bool_attribute("allowzero")) {
    const Shape input_shape =
        concat_vectors(slice_vector(n[0]->shape, 0, common_rank), Shape(sizes.size() - common_rank));
    shape = b.select(b.equal(shape, 0), b.cast(b.materialize_shape(input_shape, {n[0]}), shape->dtype), shape);
  }
  return b.apply(Reshape{}, {n[0], shape});
}

Results import_flatten(N n, Builder& b) {
  const int64_t raw_axis = n.get_int_attribute("axis", 1);
  const int64_t axis = raw_axis == n[0]->rank() ? raw_axis : normalize_axis(raw_axis, n[0]->rank());
  return b.reshape(n[0], {product(slice_vector(n[0]->shape, 0, axis)), product(drop_front(n[0]->shape, axis))});
}

Results import_transpose(N n, Builder& b) {
  Ints reversed = iota(n[0]->rank());
  std::ranges::reverse(reversed);
  return b.transpose(n[0], n.get_ints_attribute("perm", reversed));
}

Results import_split(N n, Builder& b) {
  const int64_t axis = n.get_int_attribute("axis", 0);
  Shape lengths = n.get_optional_input(1) ? get_symbolic_elements(n[1]) : to_shape(n.get_ints_attribute("split"));
  if (lengths.empty()) {
    lengths.assign(n.get_output_count(), ceil_div(n[0]->dim(axis), n.get_output_count()));
    lengths.back() = n[0]->dim(axis) - lengths[0] * (n.get_output_count() - 1);
  }
  return b.split(n[0], axis, lengths, n.get_optional_input(1));
}

Results import_slice(N n, Builder& b) {
  Value* begin = n.has_attribute("starts") ? b.ints(n.get_ints_attribute("starts"), DType::i64) : b.flatten(n[1]);
  Value* end = n.has_attribute("ends") ? b.ints(n.get_ints_attribute("ends"), DType::i64) : b.flatten(n[2]);
  const int64_t count = begin->size().value();
  const Slice slice{normalize_axes(n.get_ints_attribute_or_input("axes", 3, iota(count)), n[0]->rank()),
                    n.get_ints_attribute_or_input("steps", 4, Ints(count, 1))};
  require(std::ssize(slice.axes) == count && std::ssize(slice.steps) == count, kInvalidOperand,
          "'axes' has {} elements and 'steps' has {}; expected {}, the length of 'starts'", slice.axes.size(),
          slice.steps.size(), count);
  // With a negative step, ONNX clamps a start below -dimension to index 0, so the first element is still selected.
  Shape min_starts;
  for (int64_t i = 0; i < count; ++i)
    min_starts.push_back(slice.steps[i] < 0 ? -n[0]->shape[slice.axes[i]] : Dim(-Slice::kMaxBound));
  const bool needs_clamp = std::ranges::any_of(iota(count), [&](int64_t i) {
    return slice.steps[i] < 0 && !is_provably_at_least(get_symbolic_elements(begin)[i], -1);
  });
  if (needs_clamp) begin = b.max(begin, b.cast(b.materialize_shape(min_starts, {n[0]}), begin->dtype));
  return b.apply(slice, {n[0], begin, end});
}

Results import_pad(N n, Builder& b) {
  const Ints axes = normalize_axes(n.get_ints_attribute_or_input("axes", 3, iota(n[0]->rank())), n[0]->rank());
  const int64_t count = std::ssize(axes);
  Value* pads = n.has_attribute("pads") ? b.ints(n.get_ints_attribute("pads")) : n[1];
  const Values pads_by_side = b.split(b.flatten(pads), 0, {count, count});
  Value* value = n.get_optional_input(2) && n[2]->size() != 0
                     ? b.reshape(n[2], {})
                     : b.scalar(n[0]->dtype, n.get_float_attribute("value", 0));
  const Pad pad{axes, static_cast<Pad::Mode>(n.get_enum_attribute("mode", "constant", kPadModes))};
  return build_pad_or_crop(b, pad, n[0], pads_by_side[0], pads_by_side[1], value);
}

Results import_center_crop_pad(N n, Builder& b) {
  const Ints axes = normalize_axes(n.get_ints_attribute("axes", iota(n[0]->rank())), n[0]->rank());
  Value* target_shape = b.cast(n[1], DType::i32);
  Value* input_shape = b.materialize_shape(select_elements(n[0]->shape, axes), {n[0]});
  Value* total_padding = b.max(b.sub(target_shape, input_shape), 0);
  Value* before = b.div(total_padding, 2);
  Value* padded = b.apply(Pad{axes}, {n[0], before, b.sub(total_padding, before), b.scalar(n[0]->dtype, 0)});
  Value* begin = b.div(b.max(b.sub(input_shape, target_shape), 0), 2);
  return b.apply(Slice{axes, Ints(axes.size(), 1)}, {padded, begin, b.add(begin, target_shape)});
}

Results import_range(N n, Builder& b) {
  const DType dtype = n[0]->dtype;
  const DType compute_dtype = is_float(dtype) && dtype != DType::f64 ? DType::f32 : dtype;
  return b.cast(b.range(b.cast(n[0], compute_dtype), b.cast(n[1], compute_dtype), b.cast(n[2], compute_dtype)), dtype);
}

Results import_eye_like(N n, Builder& b) {
  require(n[0]->rank() == 2, kInvalidOperand, "input 0 of EyeLike has rank {}; expected 2", n[0]->rank());
  Value* diagonals = build_diagonal_offsets(b, n[0]->dim(0), n[0]->dim(1), {n[0]});
  return b.cast(b.equal(diagonals, n.get_int_attribute("k", 0)), n.get_dtype_attribute("dtype", n[0]->dtype));
}

Results import_trilu(N n, Builder& b) {
  Value* k = n.get_optional_input(1) ? b.max(b.min(n[1], Slice::kMaxBound), -Slice::kMaxBound) : b.materialize_dim(0);
  return n.get_bool_attribute("upper", true) ? build_band_part(b, n[0], k, nullptr)
                                             : build_band_part(b, n[0], nullptr, k);
}

}  // namespace

Importers get_array_importers() {
  return {
      {"Constant", import_constant},
      {"ConstantOfShape", import_constant_of_shape},
      {"Identity", [](N n, Builder&) { return n.get_tensor_or_sequence_input(0); }},
      {"Range", import_range},
      {"EyeLike", import_eye_like},

      {"Shape",
       [](N n, Builder& b) {
         return b.slice(b.shape_of(n[0], DType::i64), 0, n.get_int_attribute("start", 0),
                        n.get_int_attribute("end", Slice::kMaxBound));
       }},
      {"Size", [](N n, Builder& b) { return b.cast(b.materialize_dim(n[0]->size(), {n[0]}), DType::i64); }},
      {"Reshape", import_reshape},
      {"Flatten", import_flatten},
      {"Squeeze", [](N n, Builder& b) { return build_squeeze(b, n[0], n.get_ints_attribute_or_input("axes", 1)); }},
      {"Unsqueeze", [](N n, Builder& b) { return b.unsqueeze(n[0], n.get_ints_attribute_or_input("axes", 1)); }},
      {"Transpose", import_transpose},
      {"Expand", [](N n, Builder& b) { return b.apply(Broadcast{}, {n[0], n[1]}); }},

      {"Concat", [](N n, Builder& b) { return b.concat(n.get_tensor_inputs(), n.get_int_attribute("axis", 1)); }},
      {"Split", import_split},
      {"Slice", import_slice},
      {"DynamicSlice", import_slice},
      {"Pad", import_pad},
      {"Tile", [](N n, Builder& b) { return b.apply(Tile{iota(n[0]->rank())}, {n[0], n[1]}); }},
      {"CenterCropPad", import_center_crop_pad},
      {"Trilu", import_trilu},
  };
}

}  // namespace tensorferry::onnx
