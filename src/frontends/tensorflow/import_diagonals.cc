// Importers for matrix diagonal ops, all decomposed into a gather with computed indices.
#include "decompositions/arrays.h"
#include "frontends/tensorflow/node.h"
#include "support/error.h"

namespace tensorferry::tf {
namespace {

// The diagonals `low` to `high`, stored as rows in descending order. Short diagonals are padded according to `align`.
class DiagonalBand {
 public:
  // The V1 ops have no `k` operand and use only the main diagonal.
  DiagonalBand(N n, int64_t operand)
      : align_(n.get_string_attribute("align", n.op().ends_with("V3") ? "RIGHT_LEFT" : "LEFT_LEFT")) {
    const Ints offsets =
        operand < std::ssize(n.inputs) ? n[operand]->get_constant_ints("the diagonal offsets") : Ints{0};
    require(!offsets.empty() && offsets.front() <= offsets.back(), kInvalidOperand,
            "operand 'k' is {}; expected k[0] <= k[1]", to_string(offsets));
    low = offsets.front();
    high = offsets.back();
  }

  int64_t low = 0;
  int64_t high = 0;

  // The number of trailing axes that the stored diagonals occupy.
  int64_t rank() const { return low == high ? 1 : 2; }

  // Returns `base` with the band replaced by the diagonals in `stored`.
  Value* write_diagonals(Value* stored, Value* base, const Dim& rows, const Dim& columns, Builder& b) const {
    const Values shape_sources{stored, base};
    Value* row = b.unsqueeze(b.iota(rows, shape_sources), {1});
    Value* column = b.iota(columns, shape_sources);
    Value* diagonal = b.sub(column, row);
    Value* start =
        b.add(b.mul(b.sub(high, diagonal), b.materialize_axis_dim(stored, -1)),
              emit_left_padding(diagonal, b.materialize_axis_dim(stored, -1), b.materialize_dim(rows, shape_sources),
                                b.materialize_dim(columns, shape_sources), b));
    Value* in_bounds = b.logical_and(b.less_equal(low, diagonal), b.less_equal(diagonal, high));
    return gather_masked(stored, rank(), b.add(start, b.min(row, column)), in_bounds, base, b);
  }

  Value* read_diagonals(Value* x, Value* padding_value, Builder& b) const {
    const Dim max_length = min(x->dim(-2) + std::min<int64_t>(high, 0), x->dim(-1) - std::max<int64_t>(low, 0));
    Value* rows = b.materialize_axis_dim(x, -2);
    Value* columns = b.materialize_axis_dim(x, -1);
    Value* diagonal = low == high ? b.materialize_dim(high) : b.unsqueeze(b.sub(high, b.iota(high - low + 1)), {1});
    Value* index = b.sub(b.iota(max_length, {x}),
                         emit_left_padding(diagonal, b.materialize_dim(max_length, {x}), rows, columns, b));
    Value* row = b.sub(index, b.min(diagonal, 0));
    Value* column = b.add(row, diagonal);
    Value* in_bounds = b.logical_and(b.less_equal(0, index), b.logical_and(b.less(row, rows), b.less(column, columns)));
    return gather_masked(x, 2, b.add(b.mul(row, columns), column), in_bounds, padding_value, b);
  }

 private:
  // Returns the number of padding elements before each diagonal.
  Value* emit_left_padding(Value* diagonal, Value* max_length, Value* rows, Value* columns, Builder& b) const {
    Value* padding = b.sub(max_length, b.min(b.add(rows, b.min(diagonal, 0)), b.sub(columns, b.max(diagonal, 0))));
    const bool upper = align_.starts_with("RIGHT");
    const bool lower = align_.ends_with("RIGHT");
    return b.select(b.less(diagonal, 0), b.mul(padding, lower ? 1 : 0), b.mul(padding, upper ? 1 : 0));
  }

  // Gathers flat `indices` from the last `axes` axes of `x` where `in_bounds` is true, and `fallback` elsewhere.
  static Value* gather_masked(Value* x, int64_t axes, Value* indices, Value* in_bounds, Value* fallback, Builder& b) {
    const int64_t batch = normalize_axis(-axes, x->rank());
    Value* flat =
        b.reshape(x, concat_vectors(slice_vector(x->shape, 0, batch), {product(drop_front(x->shape, batch))}));
    return b.select(in_bounds, b.gather(flat, b.select(in_bounds, indices, 0), -1), fallback);
  }

  std::string align_;
};

Value* get_padding_value(N n, int64_t operand, Builder& b) {
  return operand < std::ssize(n.inputs) ? n[operand] : b.scalar(n[0]->dtype, 0);
}

Results import_matrix_diag(N n, Builder& b) {
  const DiagonalBand band(n, 1);
  const auto get_dim_operand = [&](int64_t i) {
    return i < std::ssize(n.inputs) ? get_symbolic_elements(b.flatten(n[i])).at(0) : Dim(-1);
  };
  Dim rows = n[0]->dim(-1) - std::min<int64_t>(band.high, 0);
  Dim columns = n[0]->dim(-1) + std::max<int64_t>(band.low, 0);
  if (get_dim_operand(2) == -1 && get_dim_operand(3) == -1) rows = columns = max(rows, columns);
  return band.write_diagonals(n[0], get_padding_value(n, 4, b), get_dim_operand(2) == -1 ? rows : get_dim_operand(2),
                              get_dim_operand(3) == -1 ? columns : get_dim_operand(3), b);
}

Results import_matrix_set_diag(N n, Builder& b) {
  return DiagonalBand(n, 2).write_diagonals(n[1], n[0], n[0]->dim(-2), n[0]->dim(-1), b);
}

Results import_matrix_diag_part(N n, Builder& b) {
  return DiagonalBand(n, 1).read_diagonals(n[0], get_padding_value(n, 2, b), b);
}

Results import_diag(N n, Builder& b) {
  Value* matrix =
      DiagonalBand(n, 1).write_diagonals(b.flatten(n[0]), get_padding_value(n, 1, b), n[0]->size(), n[0]->size(), b);
  return b.reshape(matrix, concat_vectors(n[0]->shape, n[0]->shape), {n[0]});
}

Results import_diag_part(N n, Builder& b) {
  const Shape half_shape = slice_vector(n[0]->shape, 0, n[0]->rank() / 2);
  return b.reshape(
      DiagonalBand(n, 1).read_diagonals(b.reshape(n[0], Shape(2, product(half_shape))), get_padding_value(n, 1, b), b),
      half_shape, {n[0]});
}

// A negative num_lower or num_upper keeps the entire triangle.
Results import_band_part(N n, Builder& b) {
  const auto to_band_limit = [&](Value* count) { return b.select(b.less(count, 0), Slice::kMaxBound, count); };
  return build_band_part(b, n[0], b.negate(to_band_limit(n[1])), to_band_limit(n[2]));
}

}  // namespace

Importers get_diagonal_importers() {
  return {
      {"Diag", import_diag},
      {"DiagPart", import_diag_part},
      {"MatrixBandPart", import_band_part},
      {"MatrixDiag", import_matrix_diag},
      {"MatrixDiagV2", import_matrix_diag},
      {"MatrixDiagV3", import_matrix_diag},
      {"MatrixDiagPart", import_matrix_diag_part},
      {"MatrixDiagPartV2", import_matrix_diag_part},
      {"MatrixDiagPartV3", import_matrix_diag_part},
      {"MatrixSetDiag", import_matrix_set_diag},
      {"MatrixSetDiagV2", import_matrix_set_diag},
      {"MatrixSetDiagV3", import_matrix_set_diag},
  };
}

}  // namespace tensorferry::tf
