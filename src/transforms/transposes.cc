// Moves transposes across reshapes and into weights, so that they merge or cancel.
#include <algorithm>

#include "ops/ops.h"
#include "transforms/patterns.h"

namespace tensorferry {
namespace {

Ints get_non_unit_axes(const Shape& shape) {
  Ints axes = iota(std::ssize(shape));
  std::erase_if(axes, [&](int64_t axis) { return shape[axis] == 1; });
  return axes;
}

// Rewrites reshape(transpose(source, permutation), target) as a reshape and then a transpose, and returns the new
// permutation. Fails if the reshape merges axes that are not adjacent in `source`.
std::optional<Ints> compute_permutation_after_reshape(const Shape& source, const Ints& permutation,
                                                      const Shape& target) {
  if (depends_on_data(source) || depends_on_data(target) || product(source) == 0) return std::nullopt;
  const Ints source_axes = get_non_unit_axes(source);
  const Ints from = select_elements(permutation, get_non_unit_axes(select_elements(source, permutation)));
  const Ints to = get_non_unit_axes(target);
  Ints origins;  // for each axis in `to`, the first axis of `source` that contributes to it
  for (size_t next = 0; origins.size() < to.size();) {
    if (next == from.size()) return std::nullopt;
    auto last = std::ranges::find(source_axes, from[next++]);
    const int64_t origin = *last;
    for (Dim source_size = source[origin], target_size = 1; source_size != target_size;) {
      if (origins.size() < to.size() && exact_div(source_size, target_size * target[to[origins.size()]])) {
        target_size = target_size * target[to[origins.size()]];
        origins.push_back(origin);
      } else if (next < from.size() && ++last != source_axes.end() && *last == from[next++]) {
        source_size = source_size * source[*last];
      } else {
        return std::nullopt;
      }
    }
  }
  // The permutation moves only the non-unit axes.
  Ints by_origin = iota(std::ssize(to));
  std::ranges::stable_sort(by_origin, {}, [&](int64_t i) { return origins[i]; });
  Ints result = iota(std::ssize(target));
  for (size_t index = 0; index < to.size(); ++index) result[to[by_origin[index]]] = to[index];
  return result;
}

Value* hoist_reshape(Match<Transpose> transpose, const Shape& shape, Builder& b) {
  const auto permutation = compute_permutation_after_reshape(transpose[0]->shape, transpose->permutation, shape);
  return permutation ? b.transpose(b.reshape(transpose[0], select_elements(shape, invert_permutation(*permutation))),
                                   *permutation)
                     : nullptr;
}

RewriteResult merge_transposes(Match<Transpose> outer, Builder& b) {
  if (const auto inner = match_producer<Transpose>(outer[0]))
    return b.transpose(inner[0], select_elements(inner->permutation, outer->permutation));
  return outer->permutation == iota(outer[0]->rank()) ? outer[0] : no_match();
}

RewriteResult merge_reshapes_across_transpose(Match<Reshape> reshape, Builder& b) {
  const auto transpose = match_single_use_producer<Transpose>(reshape[0]);
  if (!transpose || !transpose[0]->get_defining_op<Reshape>() || reshape.result()->rank() > reshape[0]->rank())
    return no_match();
  return hoist_reshape(transpose, reshape.result()->shape, b);
}

RewriteResult merge_transposes_across_reshape(Match<Transpose> second, Builder& b) {
  const auto reshape = match_single_use_producer<Reshape>(second[0]);
  const auto first = reshape ? match_single_use_producer<Transpose>(reshape[0]) : Match<Transpose>(nullptr);
  if (!first) return no_match();
  if (Value* x = hoist_reshape(first, second[0]->shape, b)) return b.transpose(x, second->permutation);
  const auto back = compute_permutation_after_reshape(second.result()->shape, invert_permutation(second->permutation),
                                                      reshape[0]->shape);
  return back ? b.reshape(b.transpose(reshape[0], invert_permutation(*back)), second.result()->shape) : no_match();
}

// A transpose before a flatten permutes the input features, which is the same as permuting the weights' columns.
RewriteResult fold_transpose_into_dense(Match<Dense> dense, Builder& b) {
  const auto flatten = match_single_use_producer<Reshape>(dense[0]);
  const auto transpose = flatten ? match_single_use_producer<Transpose>(flatten[0]) : Match<Transpose>(nullptr);
  if (!transpose || !dense[1]->constant || transpose->permutation[0] != 0 || depends_on_data(dense[0]->shape))
    return no_match();
  const Shape features = drop_front(flatten[0]->shape, 1);
  if (product(features) != dense[1]->shape[1] || transpose->is_reshape(transpose[0]->shape)) return no_match();
  Value* weights = b.transpose(b.reshape(dense[1], concat_vectors({dense[1]->shape[0]}, features)),
                               invert_permutation(transpose->permutation));
  return b.apply(Dense{}, {b.reshape(transpose[0], dense[0]->shape), b.reshape(weights, dense[1]->shape), dense[2]});
}

RewriteResult convert_transpose_to_reshape(Match<Transpose> transpose, Builder& b) {
  const bool is_trivial = transpose->is_reshape(transpose[0]->shape) && !depends_on_data(transpose[0]->shape);
  return is_trivial ? b.reshape(transpose[0], transpose.result()->shape) : no_match();
}

}  // namespace

RewritePatterns get_trivial_transpose_patterns() { return {PATTERN(convert_transpose_to_reshape)}; }
RewritePatterns get_transpose_patterns() {
  return {PATTERN(merge_transposes), PATTERN(merge_reshapes_across_transpose)};
}
RewritePatterns get_transpose_sinking_patterns() {
  return {PATTERN(merge_transposes_across_reshape), PATTERN(fold_transpose_into_dense)};
}

}  // namespace tensorferry
