
#include "decompositions/arrays.h"
#include "frontends/tflite/node.h"

namespace tensorferry::tflite {
namespace {

Results import_gather(N n, Builder& b) {
  return build_batched_gather(b, n[0], n[1], n.get_options<GatherOptions>().axis(),
                              n.get_options<GatherOptions>().batch_dims());
}

// `start` is clamped so that `block` stays within the bounds of `x`.
Value* update_block(Value* x, Value* block, Value* start, int64_t axis, Builder& b) {
  while (axis < x->rank() && x->shape[axis] == block->dim(axis)) ++axis;
  if (axis >= x->rank()) return block;
  Value* last = b.materialize_dim(x->shape[axis] - block->shape[axis], {x, block});
  Value* first = b.max(b.min(b.cast(b.select_index(start, 0, axis), DType::i32), last), 0);
  Value* indices = b.add(b.iota(block->shape[axis], {block}), first);
  Value* rows = update_block(b.gather(x, indices, axis), block, start, axis + 1, b);
  const Ints permutation = make_move_axis_permutation(x->rank(), axis, 0);
  return b.transpose(b.write_rows(b.transpose(x, permutation), indices, b.transpose(rows, permutation)),
                     invert_permutation(permutation));
}

Results import_top_k(N n, Builder& b) {
  const Values top = b.apply_all(TopK{normalize_axis(-1, n[0]->rank())}, {n[0], n[1]});
  return Values{top[0], b.cast(top[1], n.get_output_dtype(1))};
}

Results import_scatter_nd(N n, Builder& b) {
  return build_scatter_nd(b, n[1]->dtype == DType::boolean ? Scatter::kMax : Scatter::kAdd,
                          b.apply(Broadcast{}, {b.scalar(n[1]->dtype, 0), n[2]}), n[0], n[1]);
}

Importer make_segment_importer(Scatter::Kind kind) {
  return [kind](N n, Builder& b) { return build_segment_reduce(b, kind, n[0], n[1], n[2]); };
}

Results import_unique(N n, Builder& b) {
  const Values found = build_unique(b, b.flatten(n[0]));
  return Values{found[0], b.cast(found[1], n.get_output_dtype(1))};
}

Results import_segment_sum(N n, Builder& b) {
  return build_segment_reduce(b, Scatter::kAdd, n[0], n[1], b.add(b.reduce(Reduce::kMax, n[1], {0}), 1));
}

Results import_reverse_sequence(N n, Builder& b) {
  const auto& options = n.get_options<ReverseSequenceOptions>();
  return build_reverse_sequence(b, n[0], n[1], options.seq_dim(), options.batch_dim());
}

Value* build_diagonal_mask(const Dim& rows, const Dim& columns, Value* like, Builder& b) {
  return b.equal(build_diagonal_offsets(b, rows, columns, {like}), 0);
}

Results import_set_diagonal(N n, Builder& b) {
  Value* padded_diagonal = b.pad(n[1], {-1}, {0}, {n[0]->dim(-2) - n[1]->dim(-1)});
  return b.select(build_diagonal_mask(n[0]->dim(-2), n[0]->dim(-1), n[0], b), b.unsqueeze(padded_diagonal, {-1}), n[0]);
}

}  // namespace

Value* build_diagonal_matrices(Value* diagonals, Builder& b) {
  return b.select(build_diagonal_mask(diagonals->dim(-1), diagonals->dim(-1), diagonals, b),
                  b.unsqueeze(diagonals, {-1}), 0);
}

Importers get_indexing_importers() {
  return {
      {OpCode::GATHER, import_gather},
      {OpCode::GATHER_ND, [](N n, Builder& b) { return b.gather_nd(n[0], n[1]); }},
      {OpCode::EMBEDDING_LOOKUP, [](N n, Builder& b) { return b.gather(n[1], n[0]); }},
      {OpCode::REVERSE_SEQUENCE, import_reverse_sequence},
      {OpCode::WHERE, [](N n, Builder& b) { return b.cast(b.stack(b.nonzero(n[0]), 1), DType::i64); }},
      {OpCode::TOPK_V2, import_top_k},
      {OpCode::UNIQUE, import_unique},

      {OpCode::DYNAMIC_UPDATE_SLICE, [](N n, Builder& b) { return update_block(n[0], n[1], n[2], 0, b); }},
      {OpCode::SCATTER_ND, import_scatter_nd},
      {OpCode::SPARSE_TO_DENSE, [](N n, Builder& b) { return build_sparse_to_dense(b, n[0], n[1], n[2], n[3]); }},
      {OpCode::ONE_HOT,
       [](N n, Builder& b) { return build_one_hot(b, n[0], n[1], n[2], n[3], n.get_options<OneHotOptions>().axis()); }},
      {OpCode::MATRIX_DIAG, [](N n, Builder& b) { return build_diagonal_matrices(n[0], b); }},
      {OpCode::MATRIX_SET_DIAG, import_set_diagonal},
      {OpCode::SEGMENT_SUM, import_segment_sum},
      {OpCode::UNSORTED_SEGMENT_SUM, make_segment_importer(Scatter::kAdd)},
      {OpCode::UNSORTED_SEGMENT_PROD, make_segment_importer(Scatter::kMul)},
      {OpCode::UNSORTED_SEGMENT_MIN, make_segment_importer(Scatter::kMin)},
      {OpCode::UNSORTED_SEGMENT_MAX, make_segment_importer(Scatter::kMax)},
  };
}

}  // namespace tensorferry::tflite
