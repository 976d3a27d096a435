#include <bit>

#include "decompositions/arrays.h"
#include "decompositions/math.h"
#include "formats/onnx/op_mapping.h"
#include "frontends/common/torch_decompositions.h"
#include "frontends/onnx/node.h"
#include "support/error.h"

namespace tensorferry::onnx {
namespace {

constexpr int64_t kMaxUniqueSliceSize = 256;

// Normalizes negative coordinates. The last axis of `indices` indexes the axes of `x` from `first` on.
Value* wrap_coordinates(Value* indices, Value* x, int64_t first, Builder& b) {
  const int64_t end = checked_add(first, indices->dim(-1).value());
  if (first < 0 || end > x->rank())
    fail(kInvalidOperand, "indices of type {} cannot index {} from axis {}", format_type(*indices), format_type(*x),
         first);
  return b.wrap_negative_indices(indices, b.materialize_shape(slice_vector(x->shape, first, end), {x}));
}

Results import_gather_nd(N n, Builder& b) {
  const int64_t batch_axes = n.get_int_attribute("batch_dims", 0);
  return b.gather_nd(n[0], wrap_coordinates(n[1], n[0], batch_axes, b), batch_axes);
}

// `scatter` takes the data and the updates. The mean reduction includes the original element.
Value* build_scatter_with_reduction(N n, const std::function<Value*(Scatter::Kind, Value*, Value*)>& scatter,
                                    Builder& b) {
  if (n.get_string_attribute("reduction") != "mean")
    return scatter(static_cast<Scatter::Kind>(n.get_enum_attribute("reduction", "none", kScatterReductions)), n[0],
                   n[2]);
  const DType dtype = n[0]->dtype;
  const DType compute_dtype = is_float(dtype) ? (dtype == DType::f64 ? dtype : DType::f32) : DType::i64;
  const auto ones = [&](Value* like) { return b.fill(compute_dtype, like->shape, 1, {like}); };
  Value* sums = scatter(Scatter::kAdd, b.cast(n[0], compute_dtype), b.cast(n[2], compute_dtype));
  Value* counts = scatter(Scatter::kAdd, ones(n[0]), ones(n[2]));
  return b.cast(b.binary(is_float(compute_dtype) ? Binary::kDiv : Binary::kFloorDiv, sums, counts), dtype);
}

Results import_scatter_elements(N n, Builder& b) {
  const int64_t axis = n.get_axis_attribute(0);
  Value* indices = b.wrap_negative_indices(n[1], b.materialize_axis_dim(n[0], axis));
  return build_scatter_with_reduction(
      n,
      [&](Scatter::Kind kind, Value* x, Value* updates) {
        return build_scatter_elements(b, kind, x, indices, updates, axis);
      },
      b);
}

Results import_scatter_nd(N n, Builder& b) {
  const auto scatter = [&](Scatter::Kind kind, Value* x, Value* updates) {
    if (n[1]->dim(-1) != 0) return build_scatter_nd(b, kind, x, wrap_coordinates(n[1], x, 0, b), updates);
    // Empty index tuples address the entire tensor.
    Value* zeros = b.fill(DType::i32, concat_vectors(slice_vector(n[1]->shape, 0, n[1]->rank() - 1), {1}), 0, {n[1]});
    return b.squeeze(build_scatter_nd(b, kind, b.unsqueeze(x, {0}), zeros, updates), {0});
  };
  return build_scatter_with_reduction(n, scatter, b);
}

Results import_tensor_scatter(N n, Builder& b) {
  Value* starts = n.get_optional_input(2) ? n[2] : b.fill(DType::i32, {n[0]->dim(0)}, 0, {n[0]});
  return update_cache(n[0], n[1], starts, n.get_axis_attribute(-2),
                      n.get_enum_attribute("mode", "linear", {"linear", "circular"}) == 1, b);
}

Results import_one_hot(N n, Builder& b) {
  Value* indices = is_index(n[0]->dtype) ? n[0] : b.cast(n[0], DType::i32);
  Value* depth = b.reshape(n[1], {});
  const Values values = b.split(b.flatten(n[2]), 0, {1, 1});
  return build_one_hot(b, b.wrap_negative_indices(indices, depth), depth, values[1], values[0],
                       n.get_int_attribute("axis", -1));
}

Results import_compress(N n, Builder& b) {
  return b.gather(n.has_attribute("axis") ? n[0] : b.flatten(n[0]), b.apply(NonZero{}, {n[1]}),
                  n.get_int_attribute("axis", 0));
}

Results import_top_k(N n, Builder& b) {
  Value* k = n.has_attribute("k") ? b.materialize_dim(n.get_int_attribute("k")) : b.reshape(n[1], {});
  const Values top = build_top_k(b, n[0], k, n.get_axis_attribute(-1), n.get_bool_attribute("largest", true));
  return Values{top[0], b.cast(top[1], DType::i64)};
}

// Stable, in ascending order.
Value* build_argsort(Value* keys, Builder& b) {
  if (keys->dtype == DType::boolean) keys = b.cast(keys, DType::i32);
  return build_top_k(b, keys, b.materialize_axis_dim(keys, 0), 0, false)[1];
}

// Sorts the rows lexicographically, last column first, and finds the start of each run of equal rows.
Results import_unique(N n, Builder& b) {
  Value* x = n.has_attribute("axis") ? n[0] : b.flatten(n[0]);
  const int64_t axis = n.has_attribute("axis") ? n.get_axis_attribute(0) : 0;
  const Dim count = x->shape[axis];
  const int64_t width = product(select_elements(x->shape, get_complement_axes({axis}, x->rank()))).value();
  if (width > kMaxUniqueSliceSize)
    fail(kLimitExceeded, "Unique of slices with {} elements is not supported; the maximum is {}", width,
         kMaxUniqueSliceSize);
  Value* rows = b.reshape(b.transpose(x, make_move_axis_permutation(x->rank(), axis, 0)), {count, width});
  Value* permutation = b.iota(count, {x});
  for (int64_t column = width - 1; column >= 0; --column)
    permutation = b.gather(permutation, build_argsort(b.gather(b.select_index(rows, 1, column), permutation), b));

  Value* row_indices = b.iota(count, {x});
  Value* previous = b.gather(rows, b.gather(permutation, b.max(b.sub(row_indices, 1), 0)));
  Value* equals_previous = b.reduce(Reduce::kMin, b.equal(b.gather(rows, permutation), previous), {1}, false);
  Value* is_start = b.logical_or(b.negate(equals_previous), b.equal(row_indices, 0));
  Value* starts = b.apply(NonZero{}, {is_start});
  Value* first_indices = b.gather(permutation, starts);
  Value* inverse_indices =
      b.gather(b.sub(b.apply(CumSum{0}, {b.cast(is_start, DType::i32)}), 1), build_argsort(permutation, b));
  Value* bounds = b.concat({starts, b.materialize_shape({count}, {x})}, 0);
  Value* counts = b.sub(b.gather(bounds, b.add(b.iota(starts->dim(0), {starts}), 1)), starts);
  if (!n.get_bool_attribute("sorted", true)) {
    Value* occurrence_order = build_argsort(first_indices, b);
    first_indices = b.gather(first_indices, occurrence_order);
    counts = b.gather(counts, occurrence_order);
    inverse_indices = b.gather(build_argsort(occurrence_order, b), inverse_indices);
  }
  return Values{b.gather(x, first_indices, axis), b.cast(first_indices, DType::i64),
                b.cast(inverse_indices, DType::i64), b.cast(counts, DType::i64)};
}

// Each group of codes is one base-`radix` number, and the groups form a bit stream in words. Both are least significant
// first.
class BitPacker {
 public:
  BitPacker(N n, DType words, Builder& b) : b_(b), word_bits_(8 * get_element_size(words)) {
    const int64_t bits = n.get_int_attribute("bits", 1);
    require(bits >= 1 && bits <= 8 && word_bits_ <= 32, kInvalidAttribute,
            "attribute 'bits' is {} and the packed type has {} bits; expected 1 to 8, and at most 32", bits,
            word_bits_);
    radix_ = n.get_int_attribute("radix", int64_t{1} << bits);
    group_ = n.get_int_attribute("group_size", 1);
    require(radix_ >= 2 && group_ >= 1, kInvalidAttribute,
            "attributes 'radix' and 'group_size' are {} and {}; expected at least 2 and 1", radix_, group_);
    const int64_t max_group_value = checked_mul(compute_powers(radix_, group_).back(), radix_) - 1;
    group_bits_ = static_cast<int64_t>(std::bit_width(static_cast<uint64_t>(max_group_value)));
    dtype_ = std::max(group_bits_, word_bits_) < 32 ? DType::i32 : DType::i64;
  }

  Value* pack_codes(Value* codes) {
    return combine_digits(
        merge_last_axes(build_unpack_bits(b_, combine_digits(b_.cast(codes, dtype_), radix_, group_), group_bits_)), 2,
        word_bits_);
  }
  Value* unpack_codes(Value* words, const Dim& count) {
    Value* groups =
        combine_digits(merge_last_axes(build_unpack_bits(b_, b_.cast(words, dtype_), word_bits_)), 2, group_bits_);
    Value* shifted = b_.div(b_.unsqueeze(groups, {-1}), b_.ints(compute_powers(radix_, group_), dtype_));
    return b_.slice(merge_last_axes(b_.binary(Binary::kFloorMod, shifted, radix_)), -1, 0, count);
  }

 private:
  static Ints compute_powers(int64_t base, int64_t count) {
    Ints result{1};
    while (std::ssize(result) < count) result.push_back(checked_mul(result.back(), base));
    return result;
  }
  Value* merge_last_axes(Value* x) {
    return b_.reshape(x, concat_vectors(slice_vector(x->shape, 0, x->rank() - 2), {x->dim(-2) * x->dim(-1)}));
  }
  Value* combine_digits(Value* x, int64_t base, int64_t count) {
    const Dim groups = ceil_div(x->dim(-1), count);
    x = b_.reshape(b_.pad(x, {-1}, {0}, {groups * count - x->dim(-1)}),
                   concat_vectors(slice_vector(x->shape, 0, x->rank() - 1), {groups, count}));
    return b_.reduce(Reduce::kSum, b_.mul(x, b_.ints(compute_powers(base, count), dtype_)), {-1}, false);
  }

  Builder& b_;
  int64_t word_bits_, radix_, group_, group_bits_;
  DType dtype_;
};

Results import_pack_or_unpack(N n, Builder& b) {
  const Ints permutation = make_move_axis_permutation(n[0]->rank(), n.get_axis_attribute(-1), -1);
  Value* x = b.transpose(n[0], permutation);
  const DType result = n.get_dtype_attribute("output_type", DType::u8);
  Value* y = n.get_op_type() == "Pack"
                 ? BitPacker(n, result, b).pack_codes(x)
                 : BitPacker(n, x->dtype, b).unpack_codes(x, n.get_constant_input(1, "count").to_int());
  return b.transpose(b.cast(y, result), invert_permutation(permutation));
}

}  // namespace

Value* update_cache(Value* cache, Value* update, Value* starts, int64_t axis, bool is_circular, Builder& b) {
  require(axis > 0 && cache->rank() == update->rank(), kInvalidOperand,
          "the cache has rank {}, the update has rank {} and the axis is {}; expected equal ranks and an axis above 0",
          cache->rank(), update->rank(), axis);
  Value* source_indices =
      b.sub(b.iota(cache->shape[axis], {cache}), b.reshape_to_axis(b.cast(starts, DType::i32), 0, 2));
  if (is_circular) source_indices = b.binary(Binary::kFloorMod, source_indices, b.materialize_axis_dim(cache, axis));
  Value* is_new =
      b.logical_and(b.less_equal(0, source_indices), b.less(source_indices, b.materialize_axis_dim(update, axis)));
  Value* gathered = build_batched_gather(b, update, b.select(is_new, source_indices, 0), axis, 1);
  return b.select(b.unsqueeze(is_new, get_complement_axes({0, axis}, cache->rank())), gathered, cache);
}

Importers get_indexing_importers() {
  return {
      {"Gather", [](N n, Builder& b) { return b.apply(Gather{n.get_axis_attribute(0), true}, {n[0], n[1]}); }},
      {"GatherElements",
       [](N n, Builder& b) {
         return b.take_along_axis(n[0],
                                  b.wrap_negative_indices(n[1], b.materialize_axis_dim(n[0], n.get_axis_attribute(0))),
                                  n.get_axis_attribute(0));
       }},
      {"GatherND", import_gather_nd},
      {"Scatter", import_scatter_elements},
      {"ScatterElements", import_scatter_elements},
      {"ScatterND", import_scatter_nd},
      {"TensorScatter", import_tensor_scatter},
      {"OneHot", import_one_hot},
      {"ReverseSequence",
       [](N n, Builder& b) {
         return build_reverse_sequence(b, n[0], n[1], n.get_int_attribute("time_axis", 0),
                                       n.get_int_attribute("batch_axis", 1));
       }},
      {"Compress", import_compress},
      {"NonZero",
       [](N n, Builder& b) {
         return b.cast(b.stack(b.nonzero(n[0]->rank() == 0 ? b.flatten(n[0]) : n[0]), 0), DType::i64);
       }},
      {"TopK", import_top_k},
      {"Unique", import_unique},
      {"Pack", import_pack_or_unpack},
      {"Unpack", import_pack_or_unpack},
  };
}

}  // namespace tensorferry::onnx
