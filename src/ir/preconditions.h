// Records, simplifies and solves the conditions in Graph::shape_constraints.
#pragma once

#include <set>

#include "ir/graph.h"

namespace tensorferry {

// Values of dynamic dimensions, by the name given to Dim::input.
using DimValues = std::map<std::string, int64_t>;

// 1 if the operands are equal, else 0.
inline Dim compare_equal(const Dim& a, const Dim& b) { return make_greater_equal(a, b) * make_greater_equal(b, a); }
// 1 if the operands differ, else 0. A sum has tighter bounds than the complement of a product.
inline Dim compare_not_equal(const Dim& a, const Dim& b) {
  return make_greater_equal(a, b + 1) + make_greater_equal(b, a + 1);
}

// The names of the symbols in `dim`.
std::set<std::string> get_symbol_names(const Dim& dim);
// `dim` with each symbol replaced by `get_replacement(name)`.
Dim substitute_symbols(const Dim& dim, const std::function<Dim(const std::string&)>& get_replacement);

// `condition` is 0 or 1. Throws a UsageError that quotes `description` if the input shapes make it 0. A data-dependent
// condition is not a property of the input shapes, and is ignored.
void add_precondition(Graph& graph, const Dim& condition, std::string_view description);

// Derives each dimension's range and modulus from the preconditions, and removes the preconditions that those imply or
// that name a dimension that no input has. Throws a UsageError if a range becomes empty.
void simplify_shape_constraints(Graph& graph);

// The range of a dynamic dimension, with INT32_MAX as the default upper bound.
Interval get_dim_range(const ShapeConstraints& constraints, const std::string& name);
// The number of violated bounds and preconditions.
Dim count_violations(const ShapeConstraints& constraints);
// Values near `requested` that satisfy `constraints`, if a bounded search finds any. `requested` names every dimension.
std::optional<DimValues> find_valid_dims(const ShapeConstraints& constraints, const DimValues& requested);

}  // namespace tensorferry
