// Importers for gather, scatter, segment, search and histogram ops.

#include "decompositions/arrays.h"
#include "decompositions/math.h"
#include "frontends/tensorflow/node.h"
#include "support/error.h"

namespace tensorferry::tf {
namespace {

constexpr int64_t kMaxPartitions = 1 << 16;

Value* count_true(Value* x, int64_t axis, Builder& b) {
  return b.reduce(Reduce::kSum, b.cast(x, DType::i32), {axis}, false);
}

Value* infer_segment_count(Value* ids, Builder& b) {
  return b.max(b.add(b.reduce(Reduce::kMax, b.cast(b.flatten(ids), DType::i32), {0}), 1), 0);
}

Results import_gather(N n, Builder& b) {
  return build_batched_gather(b, n[0], n[1], n.op() == "Gather" ? 0 : n.get_constant_axis(2),
                              n.get_int_attribute("batch_dims", 0));
}

Values emit_last_axis_top_k(Value* x, Value* k, Builder& b) {
  return b.apply_all(TopK{normalize_axis(-1, x->rank())}, {x, k});
}

Results import_top_k(N n, Builder& b) {
  const Values top_k = emit_last_axis_top_k(n[0], n[1], b);
  return Values{top_k[0], b.cast(top_k[1], n.get_dtype_attribute("index_type", DType::i32))};
}

Results import_nth_element(N n, Builder& b) {
  const auto negate_if_ascending = [&](Value* x) { return n.get_bool_attribute("reverse") ? x : b.negate(x); };
  return negate_if_ascending(
      b.select_index(emit_last_axis_top_k(negate_if_ascending(n[0]), b.add(n[1], 1), b)[0], -1, -1));
}

Results import_in_top_k(N n, Builder& b) {
  Value* is_target = b.equal(b.unsqueeze(b.cast(n[1], DType::i32), {1}), b.iota(n[0]->dim(1), {n[0]}));
  Value* greater_count = count_true(b.less(b.reduce(Reduce::kSum, b.select(is_target, n[0], 0), {1}), n[0]), 1, b);
  Value* is_valid = b.logical_and(b.reduce(Reduce::kMax, is_target, {1}, false),
                                  b.reduce(Reduce::kMin, build_is_finite(b, n[0]), {1}, false));
  return b.logical_and(is_valid,
                       b.less(greater_count, n.inputs.size() > 2 ? b.cast(n[2], DType::i32)
                                                                 : b.materialize_dim(n.get_int_attribute("k", 0))));
}

Results import_unravel(N n, Builder& b) {
  require(n[1]->is_small(), kStaticShapeRequired, "operand 'dims' must be a short integer vector of static length");
  Values coordinates(n[1]->size().value());
  Value* quotient = n[0];
  for (int64_t axis = std::ssize(coordinates) - 1; axis >= 0; --axis) {
    coordinates[axis] = build_truncated_mod(b, quotient, b.select_index(n[1], 0, axis));
    quotient = b.div(quotient, b.select_index(n[1], 0, axis));
  }
  return b.stack(coordinates, 0);
}

Importer make_scatter_importer(Scatter::Kind kind, bool negated = false) {
  return [=](N n, Builder& b) { return build_scatter_nd(b, kind, n[0], n[1], negated ? b.negate(n[2]) : n[2]); };
}

Results import_scatter_nd(N n, Builder& b) {
  return build_scatter_nd(b, Scatter::kAdd, b.apply(Broadcast{}, {b.scalar(n[1]->dtype, 0), n[2]}), n[0], n[1]);
}

Results import_invert_permutation(N n, Builder& b) {
  return b.write_rows(n[0], n[0], b.cast(b.iota(n[0]->dim(0), {n[0]}), n[0]->dtype));
}

Results import_partition(N n, Builder& b) {
  const int64_t count = n.get_int_attribute("num_partitions", 1);
  require(count <= kMaxPartitions, kLimitExceeded, "attribute 'num_partitions' is {}; expected at most {}", count,
          kMaxPartitions);
  Value* rows = b.reshape(n[0], concat_vectors({n[1]->size()}, drop_front(n[0]->shape, n[1]->rank())), {n[1]});
  Values partitions;
  for (int64_t i = 0; i < count; ++i) partitions.push_back(b.gather(rows, b.nonzero(b.flatten(b.equal(n[1], i)))[0]));
  return partitions;
}

Results import_stitch(N n, Builder& b) {
  const int64_t count = std::ssize(n.inputs) / 2;
  Values indices;
  Values rows;
  for (int64_t i = 0; i < count; ++i) {
    indices.push_back(b.flatten(n[i]));
    rows.push_back(
        b.reshape(n[count + i], concat_vectors({n[i]->size()}, drop_front(n[count + i]->shape, n[i]->rank())), {n[i]}));
  }
  Value* all_indices = b.concat(indices, 0);
  return build_segment_reduce(b, Scatter::kReplace, b.concat(rows, 0), all_indices,
                              infer_segment_count(all_indices, b));
}

// Without a num_segments operand, the segment count is the maximum segment id plus 1.
Value* emit_segment_reduce(N n, Scatter::Kind kind, Value* x, int64_t ids, Builder& b) {
  const bool has_segment_count = std::ssize(n.inputs) > ids + 1;
  return build_segment_reduce(b, kind, x, n[ids], has_segment_count ? n[ids + 1] : infer_segment_count(n[ids], b));
}

// Returns the row count of each segment, shaped to broadcast against `reduced`.
Value* emit_segment_sizes(N n, int64_t ids, Value* reduced, Builder& b) {
  Value* ones = b.fill(reduced->dtype, n[ids]->shape, 1, {n[ids]});
  return b.reshape_to_axis(emit_segment_reduce(n, Scatter::kAdd, ones, ids, b), 0, reduced->rank());
}

Importer make_segment_importer(Scatter::Kind kind) {
  return [kind](N n, Builder& b) {
    Value* reduced = emit_segment_reduce(n, kind, n[0], 1, b);
    const bool empty_is_zero = n.op() == "SegmentMin" || n.op() == "SegmentMax";
    return empty_is_zero ? b.select(b.equal(emit_segment_sizes(n, 1, reduced, b), 0), 0, reduced) : reduced;
  };
}

// The SparseSegment ops first gather the rows that operand 1 indexes.
Results import_segment_sum(N n, Builder& b) {
  const int64_t ids = n.op().starts_with("Sparse") ? 2 : 1;
  Value* sum = emit_segment_reduce(n, Scatter::kAdd, ids == 2 ? b.gather(n[0], n[1]) : n[0], ids, b);
  if (n.op().contains("Sum")) return sum;
  Value* sizes = b.max(emit_segment_sizes(n, ids, sum, b), 1);
  return b.div(sum, n.op().contains("Mean") ? sizes : b.unary(Unary::kSqrt, sizes));
}

// For a rank-2 input, DenseBincount counts each row separately.
Results import_bincount(N n, Builder& b) {
  const bool is_batched = n.op() == "DenseBincount" && n[0]->rank() == 2;
  const bool is_weighted = n[2]->size() != 0 && !n.get_bool_attribute("binary_output");
  Value* values = b.cast(n[0], DType::i32);
  Value* size = b.cast(b.reshape(n[1], {}), DType::i32);
  Value* rows = is_batched ? b.materialize_axis_dim(values, 0) : b.materialize_dim(1);
  Value* bins =
      is_batched ? b.add(values, b.mul(b.reshape_to_axis(b.iota(values->dim(0), {values}), 0, 2), size)) : values;
  Value* counts =
      build_segment_reduce(b, Scatter::kAdd, is_weighted ? n[2] : b.fill(n[2]->dtype, values->shape, 1, {values}),
                           b.select(b.less(values, size), bins, -1), b.mul(rows, size));
  if (n.get_bool_attribute("binary_output")) counts = b.min(counts, 1);
  return is_batched ? b.apply(Reshape{}, {counts, b.stack({rows, size}, 0)}) : counts;
}

Results import_histogram(N n, Builder& b) {
  const Values range = b.split(b.cast(n[1], DType::f32), 0, {1, 1});
  Value* count = b.cast(n[2], DType::f32);
  Value* bins = b.div(b.sub(b.cast(b.flatten(n[0]), DType::f32), range[0]), b.div(b.sub(range[1], range[0]), count));
  return build_segment_reduce(b, Scatter::kAdd,
                              b.fill(n.get_dtype_attribute("dtype", DType::i32), bins->shape, 1, {bins}),
                              b.min(b.max(bins, 0), b.sub(count, 1)), n[2]);
}

Importer make_search_sorted_importer(Binary::Kind comparison) {
  return [comparison](N n, Builder& b) {
    Value* count = count_true(b.binary(comparison, b.unsqueeze(n[0], {1}), b.unsqueeze(n[1], {2})), 2, b);
    return b.cast(count, n.get_dtype_attribute("out_type", DType::i32));
  };
}

Results import_unique(N n, Builder& b) {
  const DType index = n.get_dtype_attribute("out_idx", DType::i32);
  const Values results = build_unique(b, n[0]);
  return Values{results[0], b.cast(results[1], index), b.cast(results[2], index)};
}

Results import_list_diff(N n, Builder& b) {
  Value* kept_indices = b.nonzero(b.equal(count_true(b.equal(b.unsqueeze(n[0], {1}), n[1]), 1, b), 0))[0];
  return Values{b.gather(n[0], kept_indices), b.cast(kept_indices, n.get_dtype_attribute("out_idx", DType::i32))};
}

}  // namespace

Importers get_indexing_importers() {
  return {
      {"Gather", import_gather},
      {"GatherV2", import_gather},
      {"GatherNd", [](N n, Builder& b) { return b.gather_nd(n[0], n[1]); }},
      {"Where", [](N n, Builder& b) { return b.cast(b.stack(b.nonzero(n[0]), 1), DType::i64); }},
      {"OneHot",
       [](N n, Builder& b) { return build_one_hot(b, n[0], n[1], n[2], n[3], n.get_int_attribute("axis", -1)); }},
      {"UnravelIndex", import_unravel},
      {"TopKV2", import_top_k},
      {"NthElement", import_nth_element},
      {"InTopK", import_in_top_k},
      {"InTopKV2", import_in_top_k},

      {"ScatterNd", import_scatter_nd},
      {"TensorScatterUpdate", make_scatter_importer(Scatter::kReplace)},
      {"TensorScatterAdd", make_scatter_importer(Scatter::kAdd)},
      {"TensorScatterSub", make_scatter_importer(Scatter::kAdd, true)},
      {"TensorScatterMin", make_scatter_importer(Scatter::kMin)},
      {"TensorScatterMax", make_scatter_importer(Scatter::kMax)},
      {"SparseToDense", [](N n, Builder& b) { return build_sparse_to_dense(b, n[0], n[1], n[2], n[3]); }},
      {"InvertPermutation", import_invert_permutation},
      {"DynamicPartition", import_partition},
      {"DynamicStitch", import_stitch},
      {"ParallelDynamicStitch", import_stitch},

      {"SegmentSum", import_segment_sum},
      {"SegmentMean", import_segment_sum},
      {"SegmentProd", make_segment_importer(Scatter::kMul)},
      {"SegmentMin", make_segment_importer(Scatter::kMin)},
      {"SegmentMax", make_segment_importer(Scatter::kMax)},
      {"UnsortedSegmentSum", import_segment_sum},
      {"UnsortedSegmentProd", make_segment_importer(Scatter::kMul)},
      {"UnsortedSegmentMin", make_segment_importer(Scatter::kMin)},
      {"UnsortedSegmentMax", make_segment_importer(Scatter::kMax)},
      {"SparseSegmentSum", import_segment_sum},
      {"SparseSegmentSumWithNumSegments", import_segment_sum},
      {"SparseSegmentMean", import_segment_sum},
      {"SparseSegmentMeanWithNumSegments", import_segment_sum},
      {"SparseSegmentSqrtN", import_segment_sum},
      {"SparseSegmentSqrtNWithNumSegments", import_segment_sum},

      {"Bincount", import_bincount},
      {"DenseBincount", import_bincount},
      {"HistogramFixedWidth", import_histogram},
      {"Bucketize", [](N n, Builder& b) { return build_bucketize(b, n[0], n.get_floats_attribute("boundaries")); }},
      {"LowerBound", make_search_sorted_importer(Binary::kLess)},
      {"UpperBound", make_search_sorted_importer(Binary::kLessEqual)},
      {"Unique", import_unique},
      {"UniqueWithCounts", import_unique},
      {"ListDiff", import_list_diff},
  };
}

}  // namespace tensorferry::tf
