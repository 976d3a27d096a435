// Importers for the shape and indexing ops that Keras records for calls of tf and keras.ops functions.
#include <algorithm>
#include <map>

#include "decompositions/arrays.h"
#include "decompositions/math.h"
#include "decompositions/numpy.h"
#include "frontends/keras/call.h"
#include "support/error.h"
#include "support/strings.h"

namespace tensorferry::keras {
namespace {

Value* get_operand(const LayerCall& n, Builder& b) {
  return n.get_argument(0, "x input tensor value a params indices variable").to_tensor(b);
}

// Returns the tensors of the first argument, promoted to a common dtype.
Values get_operand_list(const LayerCall& n, Builder& b) {
  const ConfigValue& list = n.get_argument(0, "values xs x inputs");
  Values values;
  for (const ConfigValue& item : list.items) values.push_back(item.to_tensor(b, list.infer_dtype()));
  require(!values.empty(), kInvalidOperand, "argument 0 of {} must be a non-empty list of tensors", n.layer.kind);
  return values;
}

DType parse_dtype(const ConfigValue& name, DType fallback) {
  const DType dtype = name ? to_dtype(name.get_string()) : fallback;
  if (dtype == DType::none) fail(kUnsupportedType, "dtype '{}' is not supported", name.text);
  return dtype;
}

Value* to_shape_tensor(const ConfigValue& item, Builder& b) { return b.flatten(item.to_tensor(b, DType::i32)); }

// Imports Python's subscript operator, x[key].
Results import_get_item(LayerCall& n, Builder& b) {
  Value* x = get_operand(n, b);
  const ConfigValue& key = n.get_argument(1, "slice_spec key");
  if (key.value && key.value->rank() > 0) {
    require(n.version >= kKeras3 && is_integer(key.value->dtype), kUnsupportedFeature,
            "indexing by a tensor of type {} is not supported; expected integer indices in Keras 3",
            get_dtype_name(key.value->dtype));
    return b.apply(Gather{0, true}, {x, key.value});
  }
  SliceMasks masks;
  Values begins;
  Values ends;
  Ints steps;
  const auto to_bound = [&](const ConfigValue& item) {
    if (item.value) return b.reshape(b.cast(item.value, DType::i32), {1});
    return b.ints({std::clamp(item.get_int(0), -Slice::kMaxBound, Slice::kMaxBound)});
  };
  for (const ConfigValue& entry : key.kind == ConfigValue::kList ? std::span(key.items) : std::span(&key, 1)) {
    require(steps.size() < 31 && entry.kind != ConfigValue::kList, kUnsupportedFeature,
            "subscripts with a list or more than 31 entries are not supported");
    const int64_t bit = int64_t{1} << steps.size();
    const bool is_slice = entry.kind == ConfigValue::kDict;
    const bool is_scalar_index = entry && !is_slice && entry.kind != ConfigValue::kEllipsis;
    if (!entry) masks.new_axis |= bit;
    if (entry.kind == ConfigValue::kEllipsis) masks.ellipsis |= bit;
    if (is_scalar_index) masks.shrink |= bit;
    if (is_slice && !entry["start"]) masks.begin |= bit;
    if (is_slice && !entry["stop"]) masks.end |= bit;
    begins.push_back(to_bound(is_scalar_index ? entry : entry["start"]));
    ends.push_back(to_bound(entry["stop"]));
    steps.push_back(entry["step"].get_int(1));
  }
  return steps.empty() ? x : build_strided_slice(b, x, b.concat(begins, 0), b.concat(ends, 0), steps, masks);
}

Results import_transpose(LayerCall& n, Builder& b) {
  Value* x = get_operand(n, b);
  return b.transpose(
      x, n["axes perm"] ? normalize_axes(n["axes perm"].get_ints(), x->rank()) : make_reverse_permutation(x->rank()));
}

Results import_swap_axes(LayerCall& n, Builder& b) {
  Value* x = get_operand(n, b);
  return b.transpose(x, make_swap_permutation(x->rank(), n["axis1"].get_int(), n["axis2"].get_int()));
}

Results import_move_axis(LayerCall& n, Builder& b) {
  Value* x = get_operand(n, b);
  return b.transpose(x, make_moveaxis_permutation(x->rank(), n["source"].get_ints(), n["destination"].get_ints()));
}

// A list argument holds section lengths for tf.split, but split indices for keras.ops.split.
Results import_split(LayerCall& n, Builder& b) {
  Value* x = get_operand(n, b);
  const int64_t axis = n["axis"].get_int(0);
  const ConfigValue& sections = n["num_or_size_splits indices_or_sections"];
  if (sections.kind != ConfigValue::kList) return build_even_split(b, x, axis, sections.get_int());
  const Ints split_values = sections.get_ints();
  if (n.version >= kKeras3) {
    const Ints boundaries = concat_vectors(concat_vectors({0}, split_values), {Slice::kMaxBound});
    Values results;
    for (size_t i = 1; i < boundaries.size(); ++i)
      results.push_back(b.slice(x, axis, boundaries[i - 1], boundaries[i]));
    return results;
  }
  return build_split_by_lengths(b, x, axis, to_shape(split_values), nullptr);
}

Results import_unstack(LayerCall& n, Builder& b) {
  Value* x = get_operand(n, b);
  const int64_t axis = n["axis"].get_int(0);
  return build_unstack(b, x, axis, n["num"] ? n["num"].get_int() : x->dim(axis).value());
}

Results import_repeat(LayerCall& n, Builder& b) {
  Value* x = n["axis"] ? get_operand(n, b) : b.flatten(get_operand(n, b));
  Value* repeats = to_shape_tensor(n["repeats"], b);
  require(repeats->size() == 1, kUnsupportedFeature,
          "per-element 'repeats' are not supported; expected a single count");
  return build_repeat_interleave(b, x, n["axis"].get_int(0), repeats);
}

Results import_pad(LayerCall& n, Builder& b) {
  static const std::map<std::string, Pad::Mode> modes{
      {"constant", Pad::kConstant}, {"reflect", Pad::kReflect}, {"symmetric", Pad::kSymmetric}};
  Value* x = get_operand(n, b);
  const std::string mode = to_lower(n["mode"].get_string("constant"));
  if (!modes.contains(mode))
    fail(kUnsupportedFeature, "padding mode '{}' is not supported; expected constant, reflect or symmetric", mode);
  const ConfigValue& value = n.get_argument(1, "constant_values");
  Value* pads = b.broadcast(n["pad_width paddings"].to_tensor(b, DType::i32), {x->rank(), 2});
  return build_pad_from_pairs(b, x, pads, modes.at(mode), value ? value.to_tensor(b, x->dtype) : nullptr);
}

Results import_flip(LayerCall& n, Builder& b) {
  Value* x = get_operand(n, b);
  return build_flip(b, x, n["axis"] ? n["axis"].get_ints() : iota(x->rank()));
}

Results import_roll(LayerCall& n, Builder& b) {
  Value* x = get_operand(n, b);
  const Ints axes = n["axis"].get_ints();
  const Ints shifts = n["shift"].get_ints(std::ssize(axes));
  for (size_t i = 0; i < axes.size(); ++i) x = build_roll(b, x, b.ints({shifts[i]}), axes[i]);
  return x;
}

Value* to_index_tensor(const ConfigValue& item, Builder& b) {
  return item.to_tensor(b, item.get_tensor_dtype() == DType::i64 ? DType::i64 : DType::i32);
}

Results import_take(LayerCall& n, Builder& b) {
  Value* x = n["axis"] ? get_operand(n, b) : b.flatten(get_operand(n, b));
  const int64_t axis = normalize_axis(n["axis"].get_int(0), x->rank());
  Value* indices = to_index_tensor(n.get_argument(1, "indices"), b);
  if (n.layer.kind == "keras.ops.Take") return b.apply(Gather{axis, true}, {x, indices});
  Shape shape = x->shape;
  shape[axis] = indices->dim(axis);
  indices = b.wrap_negative_indices(indices, b.cast(b.materialize_axis_dim(x, axis), indices->dtype));
  return b.take_along_axis(x, b.broadcast(indices, shape, {x}), axis);
}

Results import_gather(LayerCall& n, Builder& b) {
  const int64_t batch_dims = n["batch_dims"].get_int(0);
  return build_batched_gather(b, get_operand(n, b), to_index_tensor(n["indices"], b), n["axis"].get_int(batch_dims),
                              batch_dims);
}

Results import_one_hot(LayerCall& n, Builder& b) {
  const ConfigValue on_off_values = ConfigValue::make_list({n["on_value"], n["off_value"]});
  const DType dtype =
      parse_dtype(n["dtype"], on_off_values[0] || on_off_values[1] ? on_off_values.infer_dtype() : DType::f32);
  const auto to_tensor = [&](const ConfigValue& item, double default_value) {
    return item ? item.to_tensor(b, dtype) : b.scalar(dtype, default_value);
  };
  return build_one_hot(b, to_index_tensor(n.get_argument(0, "x indices"), b),
                       n["num_classes depth"].to_tensor(b, DType::i32), to_tensor(on_off_values[0], 1),
                       to_tensor(on_off_values[1], 0), n["axis"].get_int(-1));
}

Importer make_fill_like_importer(double fill_value) {
  return [fill_value](LayerCall& n, Builder& b) {
    n.mark_ignored("optimize");
    Value* x = get_operand(n, b);
    return b.fill(parse_dtype(n["dtype"], x->dtype), x->shape, fill_value, {x});
  };
}

Importer make_fill_importer(double fill_value) {
  return [fill_value](LayerCall& n, Builder& b) {
    return b.apply(Broadcast{}, {b.scalar(parse_dtype(n["dtype"], DType::f32), fill_value),
                                 to_shape_tensor(n.get_argument(0, "shape"), b)});
  };
}

Results import_range(LayerCall& n, Builder& b) {
  const ConfigValue range_arguments = ConfigValue::make_list({n.get_argument(0, "start"), n["limit"], n["delta"]});
  const DType dtype = parse_dtype(n["dtype"], range_arguments.infer_dtype());
  Value* start = range_arguments[0].to_tensor(b, dtype);
  Value* step = range_arguments[2] ? range_arguments[2].to_tensor(b, dtype) : b.scalar(dtype, 1);
  return range_arguments[1] ? b.range(start, range_arguments[1].to_tensor(b, dtype), step)
                            : b.range(b.scalar(dtype, 0), start, step);
}

Results import_cast(LayerCall& n, Builder& b) {
  Value* x = get_operand(n, b);
  return b.cast(x, parse_dtype(n["dtype"], x->dtype));
}

}  // namespace

LayerTypes get_array_ops() {
  using B = Builder&;
  return {
      {"Cast ConvertToTensor Array Copy StopGradient cast convert_to_tensor identity stop_gradient", import_cast},
      {"GetItem __operators__.getitem", import_get_item},
      {"shape compat.v1.shape",
       [](LayerCall& n, B b) { return b.shape_of(get_operand(n, b), parse_dtype(n["out_type"], DType::i32)); }},
      {"Reshape reshape",
       [](LayerCall& n, B b) {
         return b.apply(Reshape{}, {get_operand(n, b), to_shape_tensor(n["newshape shape"], b)});
       }},
      {"Ravel", [](LayerCall& n, B b) { return b.flatten(get_operand(n, b)); }},
      {"ExpandDims expand_dims",
       [](LayerCall& n, B b) { return b.unsqueeze(get_operand(n, b), n["axis"].get_ints()); }},
      {"Squeeze squeeze compat.v1.squeeze",
       [](LayerCall& n, B b) {
         return build_squeeze(b, get_operand(n, b), n["axis"] ? n["axis"].get_ints() : Ints());
       }},
      {"Transpose transpose compat.v1.transpose", import_transpose},
      {"Swapaxes", import_swap_axes},
      {"Moveaxis", import_move_axis},
      {"BroadcastTo broadcast_to",
       [](LayerCall& n, B b) { return b.apply(Broadcast{}, {get_operand(n, b), to_shape_tensor(n["shape"], b)}); }},
      {"Concatenate concat", [](LayerCall& n, B b) { return b.concat(get_operand_list(n, b), n["axis"].get_int()); }},
      {"Stack stack", [](LayerCall& n, B b) { return b.stack(get_operand_list(n, b), n["axis"].get_int(0)); }},
      {"math.add_n", [](LayerCall& n, B b) { return build_sum(b, get_operand_list(n, b)); }},
      {"Split split", import_split},
      {"Unstack unstack", import_unstack},
      {"slice",
       [](LayerCall& n, B b) {
         return build_slice_by_size(b, get_operand(n, b), to_shape_tensor(n["begin"], b),
                                    to_shape_tensor(n["size"], b));
       }},
      {"Tile tile",
       [](LayerCall& n, B b) { return build_tile(b, get_operand(n, b), to_shape_tensor(n["repeats multiples"], b)); }},
      {"Repeat repeat", import_repeat},
      {"Pad pad compat.v1.pad", import_pad},
      {"Flip reverse", import_flip},
      {"Roll roll", import_roll},
      {"Take TakeAlongAxis", import_take},
      {"gather compat.v1.gather", import_gather},
      {"OneHot one_hot", import_one_hot},
      {"ZerosLike zeros_like", make_fill_like_importer(0)},
      {"OnesLike ones_like", make_fill_like_importer(1)},
      {"zeros", make_fill_importer(0)},
      {"ones", make_fill_importer(1)},
      {"range", import_range},
  };
}

}  // namespace tensorferry::keras
