// Ops that create, concatenate, repeat and pad tensors, or query their shapes.
#include <algorithm>

#include "decompositions/arrays.h"
#include "decompositions/numpy.h"
#include "frontends/common/torch_decompositions.h"
#include "frontends/pt2/node.h"
#include "support/error.h"

namespace tensorferry::pt2 {
namespace {

// `fill_value` or `value` overrides `default_value`. With `is_like`, the shape is that of argument 0 instead of `size`.
Importer make_fill_importer(double default_value, bool is_like) {
  return [=](N n, Builder& b) {
    Value* value = b.scalar(n.get_result_dtype(), default_value);
    for (const char* key : {"fill_value", "value"}) value = n.has_argument(key) ? n.get_promoted_input(key, b) : value;
    if (is_like) return b.broadcast(value, n[0]->shape, {n[0]});
    return b.apply(Broadcast{}, {value, n.context.replace_batch_size(n.get_index_vector("size", b), nullptr, b)});
  };
}

// Integral bounds stay integers, so that a dynamic dimension among them remains symbolic.
Results import_arange(N n, Builder& b) {
  Values bounds{n.has_argument("start") ? n["start"] : b.materialize_dim(0), n["end"],
                n.has_argument("step") ? n["step"] : b.materialize_dim(1)};
  const bool is_integral = std::ranges::all_of(bounds, [](const Value* x) {
    return !is_float(x->dtype) || (x->constant && x->constant.to_double() == std::floor(x->constant.to_double()));
  });
  const bool is_constant = std::ranges::all_of(bounds, [](const Value* x) { return static_cast<bool>(x->constant); });
  const DType dtype = is_constant ? (is_integral ? DType::i64 : DType::f64) : (is_integral ? DType::i32 : DType::f32);
  for (Value*& bound : bounds) bound = b.cast(bound, dtype);
  return b.range(bounds[0], bounds[1], bounds[2]);
}

Results import_linspace(N n, Builder& b) {
  const DType dtype = n[0]->constant && n[1]->constant ? DType::f64 : DType::f32;
  const int64_t count = n.get_int_attribute("steps");
  Value* start = b.cast(n[0], dtype);
  Value* distance = b.mul(b.cast(b.iota(count), dtype), b.sub(b.cast(n[1], dtype), start));
  return b.add(b.div(distance, std::max<int64_t>(count - 1, 1)), start);
}

Results import_eye(N n, Builder& b) {
  Value* rows = b.reshape_to_axis(b.iota(n.get_dim("n")), 0, 2);
  return b.equal(rows, b.iota(n.get_dim(n.has_argument("m") ? "m" : "n")));
}

Values get_promoted_tensors(N n, Builder& b) {
  Values tensors = n.get_input_list(0);
  require(!tensors.empty(), kInvalidOperand, "the list of tensors to concatenate is empty");
  for (Value*& tensor : tensors) tensor = b.cast(tensor, n.get_result_dtype());
  return tensors;
}

// PyTorch skips tensors of shape [0], whatever the rank of the other operands.
Results import_cat(N n, Builder& b) {
  Values tensors = get_promoted_tensors(n, b);
  Value* first = tensors[0];
  std::erase_if(tensors, [](const Value* tensor) { return tensor->shape == Shape{0}; });
  return tensors.empty() ? first : b.concat(tensors, n.get_int_attribute("dim"));
}

Importer make_stack_importer(int64_t min_rank, int64_t axis) {
  return [=](N n, Builder& b) {
    Values tensors = get_promoted_tensors(n, b);
    for (Value*& tensor : tensors) tensor = b.expand_rank(tensor, std::max(tensor->rank(), min_rank));
    return b.concat(tensors, std::min(axis, tensors[0]->rank() - 1));
  };
}

Values build_broadcast_tensors(Values tensors, Builder& b) {
  require(!tensors.empty(), kInvalidOperand, "the list of tensors to broadcast is empty");
  for (const Value* tensor : Values(tensors)) tensors[0] = b.broadcast(tensors[0], tensor->shape, tensors);
  for (Value*& tensor : tensors) tensor = b.broadcast(tensor, tensors[0]->shape, tensors);
  return tensors;
}

Results import_meshgrid(N n, Builder& b) {
  Values tensors = n.get_input_list(0);
  const int64_t rank = std::ssize(tensors);
  const bool swaps_xy = n.get_string_attribute("indexing") == "xy" && rank > 1;
  for (int64_t i = 0; i < rank; ++i) tensors[i] = b.reshape_to_axis(tensors[i], swaps_xy && i < 2 ? 1 - i : i, rank);
  return build_broadcast_tensors(tensors, b);
}

Results import_repeat(N n, Builder& b) { return build_tile(b, n[0], n.get_index_vector(1, b)); }

// Output index i reads the first element whose cumulative count exceeds i.
Value* build_repeat_indices(N n, Builder& b, Value* counts) {
  counts = b.cast(counts, DType::i32);
  const bool has_output_size = n.has_argument("output_size") && !counts->constant;
  Value* total = has_output_size ? b.reshape(n.get_index_vector("output_size", b), {})
                                 : b.reduce(Reduce::kSum, counts, {0}, false);
  Value* ends = b.apply(CumSum{}, {counts});
  Value* is_past_end = b.less_equal(ends, b.unsqueeze(b.apply(Iota{}, {total}), {1}));
  return b.reduce(Reduce::kSum, b.cast(is_past_end, DType::i32), {1}, false);
}

Results import_repeat_interleave(N n, Builder& b) {
  if (!n.has_argument("self")) return build_repeat_indices(n, b, n[0]);
  Value* x = n.has_argument("dim") ? n[0] : b.flatten(n[0]);
  if (n[1]->size() == 1) return build_repeat_interleave(b, x, n.get_int_attribute("dim"), n.get_index_vector(1, b));
  return b.gather(x, build_repeat_indices(n, b, n[1]), n.get_int_attribute("dim"));
}

Results import_roll(N n, Builder& b) {
  const Ints axes = n.get_ints_attribute("dims", {0});
  const Values shifts = n.get_input_list("shifts");
  require(shifts.size() == axes.size(), kInvalidAttribute, "'shifts' has {} elements; expected {}, as in 'dims'",
          shifts.size(), axes.size());
  Value* x = n.has_argument("dims") ? n[0] : b.flatten(n[0]);
  for (size_t i = 0; i < axes.size(); ++i) x = build_roll(b, x, shifts[i], axes[i]);
  return b.reshape(x, n[0]->shape, {n[0]});
}

Value* get_diagonal_offset(N n, Builder& b) {
  return n.has_argument("diagonal") ? n["diagonal"] : b.materialize_dim(0);
}

Results import_diff(N n, Builder& b) {
  const int64_t axis = n.get_axis_attribute("dim", -1);
  Values tensors{n.get_promoted_input(0, b)};
  if (n.has_argument("prepend")) tensors.insert(tensors.begin(), n.get_promoted_input("prepend", b));
  if (n.has_argument("append")) tensors.push_back(n.get_promoted_input("append", b));
  Value* x = b.concat(tensors, axis);
  require(n.get_int_attribute("n", 1) < 1024, kLimitExceeded, "diff has n={}; expected less than 1024",
          n.get_int_attribute("n", 1));
  for (int64_t i = 0; i < n.get_int_attribute("n", 1); ++i) {
    Value* minuend = b.slice(x, axis, 1, Slice::kMaxBound);
    Value* subtrahend = b.slice(x, axis, 0, -1);
    x = x->dtype == DType::boolean ? b.negate(b.equal(minuend, subtrahend)) : b.sub(minuend, subtrahend);
  }
  return x;
}

// The pads are (before, after) pairs, starting at the last axis.
Value* build_pad(N n, Builder& b, Pad::Mode mode) {
  const int64_t count = std::ssize(n.get_input_list(1)) / 2;
  if (count == 0) return n[0];
  require(count <= n[0]->rank(), kInvalidAttribute, "'pad' covers {} axes, but the input has rank {}", count,
          n[0]->rank());
  Value* pairs = b.reverse(b.reshape(n.get_index_vector(1, b), {count, 2}), 0);
  Value* value = n.has_argument("value") ? n.get_promoted_input("value", b) : b.scalar(n.get_result_dtype(), 0);
  const auto is_negative = [](const Dim& amount) { return is_provably_at_least(-1, amount); };
  require(mode == Pad::kConstant || mode == Pad::kEdge || std::ranges::none_of(n.get_dims(1), is_negative),
          kUnsupportedFeature, "negative padding is not supported in reflect or circular mode");
  Value* before = b.select_index(pairs, 1, 0);
  return build_pad_or_crop(b, Pad{iota(n[0]->rank() - count, n[0]->rank()), mode}, n[0], before,
                           b.select_index(pairs, 1, 1), value);
}

Importer make_pad_importer(Pad::Mode mode) {
  return [=](N n, Builder& b) { return build_pad(n, b, mode); };
}

Results import_pad(N n, Builder& b) {
  const std::unordered_map<std::string, Pad::Mode> modes{
      {"constant", Pad::kConstant}, {"reflect", Pad::kReflect}, {"replicate", Pad::kEdge}, {"circular", Pad::kWrap}};
  const auto mode = modes.find(n.get_string_attribute("mode", "constant"));
  if (mode == modes.end())
    fail(kUnsupportedFeature, "the padding mode '{}' is not supported", n.get_string_attribute("mode"));
  return build_pad(n, b, mode->second);
}

Results import_one_hot(N n, Builder& b) {
  Value* depth =
      n.get_int_attribute("num_classes", -1) >= 0 ? n[1] : b.add(b.reduce(Reduce::kMax, b.flatten(n[0]), {0}), 1);
  return build_one_hot(b, n[0], depth, b.materialize_dim(1), b.materialize_dim(0), -1);
}

Results import_identity(N n, Builder& /*b*/) { return n[0]; }
Results import_item(N n, Builder& b) { return b.reshape(n[0], {}); }

}  // namespace

Importers get_array_importers() {
  return {
      {"zeros", make_fill_importer(0, false)},
      {"ones", make_fill_importer(1, false)},
      {"empty", make_fill_importer(0, false)},
      {"empty_strided", make_fill_importer(0, false)},
      {"empty_permuted", make_fill_importer(0, false)},
      {"full", make_fill_importer(0, false)},
      {"new_zeros", make_fill_importer(0, false)},
      {"new_ones", make_fill_importer(1, false)},
      {"new_empty", make_fill_importer(0, false)},
      {"new_full", make_fill_importer(0, false)},
      {"zeros_like", make_fill_importer(0, true)},
      {"ones_like", make_fill_importer(1, true)},
      {"empty_like", make_fill_importer(0, true)},
      {"full_like", make_fill_importer(0, true)},
      {"zero", make_fill_importer(0, true)},
      {"fill", make_fill_importer(0, true)},
      {"arange", import_arange},
      {"linspace", import_linspace},
      {"eye", import_eye},
      {"one_hot", import_one_hot},

      {"clone", import_identity},
      {"_to_copy", import_identity},
      {"lift_fresh_copy", import_identity},
      {"scalar_tensor", import_identity},
      {"copy", [](N n, Builder& b) { return b.broadcast(n.get_promoted_input(1, b), n[0]->shape, {n[0]}); }},
      {"item", import_item},
      {"_local_scalar_dense", import_item},
      {"sym_size", [](N n, Builder& b) { return b.materialize_axis_dim(n[0], n.get_axis_attribute("dim")); }},
      {"sym_numel", [](N n, Builder& b) { return b.materialize_dim(n[0]->size(), {n[0]}); }},

      {"cat", import_cat},
      {"concat", import_cat},
      {"concatenate", import_cat},
      {"stack", [](N n, Builder& b) { return b.stack(get_promoted_tensors(n, b), n.get_int_attribute("dim")); }},
      {"hstack", make_stack_importer(1, 1)},
      {"vstack", make_stack_importer(2, 0)},
      {"broadcast_tensors", [](N n, Builder& b) { return build_broadcast_tensors(n.get_input_list(0), b); }},
      {"meshgrid", import_meshgrid},
      {"repeat", import_repeat},
      {"tile", import_repeat},
      {"repeat_interleave", import_repeat_interleave},
      {"flip", [](N n, Builder& b) { return build_flip(b, n[0], n.get_ints_attribute("dims")); }},
      {"roll", import_roll},
      {"tril", [](N n, Builder& b) { return build_band_part(b, n[0], nullptr, get_diagonal_offset(n, b)); }},
      {"triu", [](N n, Builder& b) { return build_band_part(b, n[0], get_diagonal_offset(n, b), nullptr); }},
      {"diff", import_diff},

      {"pad", import_pad},
      {"constant_pad_nd", make_pad_importer(Pad::kConstant)},
      {"reflection_pad1d", make_pad_importer(Pad::kReflect)},
      {"reflection_pad2d", make_pad_importer(Pad::kReflect)},
      {"reflection_pad3d", make_pad_importer(Pad::kReflect)},
      {"replication_pad1d", make_pad_importer(Pad::kEdge)},
      {"replication_pad2d", make_pad_importer(Pad::kEdge)},
      {"replication_pad3d", make_pad_importer(Pad::kEdge)},
  };
}

}  // namespace tensorferry::pt2
