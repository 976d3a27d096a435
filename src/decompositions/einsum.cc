#include "decompositions/einsum.h"

#include <algorithm>
#include <cmath>

#include "ops/matmul.h"
#include "support/error.h"

namespace tensorferry {
namespace {

// A label is a character code. The axes of an ellipsis are -1, -2 and so on, from the last.
using Labels = Ints;

struct LabeledOperand {
  Value* value;
  Labels labels;

  int64_t find_axis(int64_t label) const { return std::ranges::find(labels, label) - labels.begin(); }
  Shape get_dims(const Labels& requested) const {
    Shape shape;
    for (const int64_t label : requested)
      shape.push_back(contains(labels, label) ? value->shape[find_axis(label)] : Dim(1));
    return shape;
  }
  // Transposes to the label order `requested`, and inserts a dimension of 1 for each missing label.
  Value* align_to_labels(const Labels& requested, Builder& b) const {
    Ints permutation;
    for (const int64_t label : requested) {
      if (contains(labels, label)) permutation.push_back(find_axis(label));
    }
    return b.reshape(b.transpose(value, permutation), get_dims(requested));
  }
};

Labels parse_term(std::string_view term, int64_t ellipsis_rank) {
  Labels labels;
  for (size_t i = 0; i < term.size(); ++i) {
    if (term.substr(i, 3) == "...") {
      labels.append_range(iota(-ellipsis_rank, 0));
      i += 2;
    } else {
      require(std::isalpha(static_cast<unsigned char>(term[i])) != 0, kInvalidAttribute,
              "the einsum term '{}' has a character that is not a letter", term);
      labels.push_back(term[i]);
    }
  }
  return labels;
}

Labels filter_labels(Labels labels, const Labels& others, bool shared) {
  std::erase_if(labels, [&](int64_t label) { return contains(others, label) != shared; });
  return labels;
}

LabeledOperand extract_diagonals(LabeledOperand f, Builder& b) {
  for (int64_t axis = 0; axis < std::ssize(f.labels); ++axis) {
    const int64_t first = f.find_axis(f.labels[axis]);
    if (first == axis) continue;
    const Ints remaining_axes = get_complement_axes({first, axis}, f.value->rank());
    Value* indices = b.iota(f.value->shape[axis], {f.value});
    Value* diagonal = b.gather_nd(b.transpose(f.value, concat_vectors({first, axis}, remaining_axes)),
                                  b.stack({indices, indices}, 1));
    return extract_diagonals({diagonal, select_elements(f.labels, concat_vectors({first}, remaining_axes))}, b);
  }
  return f;
}

LabeledOperand sum_unused_labels(const LabeledOperand& f, const Labels& kept, Builder& b) {
  Ints axes;
  for (const int64_t label : filter_labels(f.labels, kept, false)) axes.push_back(f.find_axis(label));
  return {b.reduce(Reduce::kSum, f.value, axes, false), filter_labels(f.labels, kept, true)};
}

LabeledOperand contract_operands(LabeledOperand x, LabeledOperand y, const Labels& kept, Builder& b) {
  // A label that broadcasts in one operand is summed over the other operand alone.
  Labels shared = filter_labels(x.labels, y.labels, true);
  std::erase_if(shared, [&](int64_t label) { return (x.get_dims({label})[0] == 1) != (y.get_dims({label})[0] == 1); });
  x = sum_unused_labels(x, concat_vectors(kept, shared), b);
  y = sum_unused_labels(y, concat_vectors(kept, shared), b);
  const Labels inner = filter_labels(shared, kept, false);
  const Labels batch = filter_labels(filter_labels(x.labels, y.labels, true), kept, true);
  const Labels rows = filter_labels(x.labels, y.labels, false);
  const Labels columns = filter_labels(y.labels, x.labels, false);
  const Labels labels = concat_vectors(concat_vectors(batch, rows), columns);
  if (inner.empty()) return {b.mul(x.align_to_labels(labels, b), y.align_to_labels(labels, b)), labels};
  const auto to_matrices = [&](const LabeledOperand& f, const Labels& first, const Labels& second) {
    return b.reshape(f.align_to_labels(concat_vectors(concat_vectors(batch, first), second), b),
                     concat_vectors(f.get_dims(batch), {product(f.get_dims(first)), product(f.get_dims(second))}));
  };
  Value* left = to_matrices(x, rows, inner);
  Value* result = b.apply(MatMul{}, {left, to_matrices(y, inner, columns)});
  const Shape shape = concat_vectors(
      concat_vectors(slice_vector(result->shape, 0, std::ssize(batch)), x.get_dims(rows)), y.get_dims(columns));
  return {b.reshape(result, shape, {x.value, y.value}), labels};
}

Value* repeat_kv_heads(Builder& b, Value* x, const Value* queries) {
  if (x->rank() < 3 || queries->rank() < 3 || x->dim(-3) == 1 || !is_provably_unequal(x->dim(-3), queries->dim(-3)))
    return x;
  Shape expanded_shape = x->shape;
  expanded_shape.insert(expanded_shape.end() - 2, floor_div(queries->dim(-3), x->dim(-3)));
  Shape shape = x->shape;
  shape[x->rank() - 3] = queries->dim(-3);
  return b.reshape(b.broadcast(b.unsqueeze(x, {-3}), expanded_shape), shape);
}

}  // namespace

Value* build_einsum(Builder& b, std::string_view equation, const Values& operands) {
  std::string text(equation);
  std::erase(text, ' ');
  const size_t arrow = text.find("->");
  std::string_view terms = std::string_view(text).substr(0, arrow);
  require(std::ranges::count(terms, ',') + 1 == std::ssize(operands), kInvalidAttribute,
          "the einsum equation '{}' does not have {} input terms", equation, operands.size());
  std::vector<LabeledOperand> labeled_operands;
  Labels input_labels;
  for (Value* operand : operands) {
    const std::string_view term = terms.substr(0, terms.find(','));
    terms.remove_prefix(std::min(term.size() + 1, terms.size()));
    const Labels labels = parse_term(term, std::max<int64_t>(operand->rank() - std::ssize(parse_term(term, 0)), 0));
    if (std::ssize(labels) != operand->rank())
      fail(kInvalidOperand, "the einsum term '{}' does not match {}", term, format_type(*operand));
    labeled_operands.push_back(extract_diagonals({operand, labels}, b));
    input_labels.append_range(labels);
  }
  const int64_t ellipsis_rank = -std::ranges::min(concat_vectors(input_labels, {0}));
  Labels output = sort_values(input_labels);
  std::erase_if(output, [&](int64_t label) { return label < 0 || std::ranges::count(input_labels, label) > 1; });
  output = arrow == std::string::npos ? concat_vectors(iota(-ellipsis_rank, 0), output)
                                      : parse_term(std::string_view(text).substr(arrow + 2), ellipsis_rank);
  require(filter_labels(output, input_labels, false).empty(), kInvalidAttribute,
          "the einsum equation '{}' has an output label that no input has", equation);

  LabeledOperand result = labeled_operands[0];
  for (int64_t i = 1; i < std::ssize(labeled_operands); ++i) {
    Labels kept = output;
    for (const LabeledOperand& later : drop_front(labeled_operands, i + 1)) kept.append_range(later.labels);
    result = contract_operands(result, labeled_operands[i], kept, b);
  }
  return sum_unused_labels(result, output, b).align_to_labels(output, b);
}

Value* build_attention(Builder& b, Value* queries, Value* keys, Value* values, const AttentionOptions& options) {
  keys = repeat_kv_heads(b, keys, queries);
  const double scale = options.scale ? *options.scale : 1 / std::sqrt(static_cast<double>(queries->dim(-1).value()));
  Value* scores =
      b.apply(MatMul{}, {b.mul(queries, scale), b.transpose(keys, make_move_axis_permutation(keys->rank(), -1, -2))});
  if (options.transform_scores) scores = options.transform_scores(scores);
  const auto to_bias = [&](Value* mask) {
    return mask->dtype == DType::boolean ? b.select(mask, b.scalar(scores->dtype, 0), -INFINITY)
                                         : b.cast(mask, scores->dtype);
  };
  Value* bias = options.mask ? to_bias(options.mask) : nullptr;
  if (options.causal) {
    Value* causal_bias = to_bias(
        b.less_equal(b.iota(scores->dim(-1), {scores}), b.reshape_to_axis(b.iota(scores->dim(-2), {scores}), 0, 2)));
    bias = bias ? b.add(bias, causal_bias) : causal_bias;
  }
  Value* weights = b.apply(Softmax{scores->rank() - 1}, {bias ? b.add(scores, bias) : scores});
  if (options.transform_weights) weights = options.transform_weights(weights);
  Value* result = b.apply(MatMul{}, {weights, repeat_kv_heads(b, values, queries)});
  if (!options.mask || !options.zero_if_fully_masked) return result;
  return b.select(
      b.less(-INFINITY, b.reduce(Reduce::kMax, b.expand_rank(bias, std::max<int64_t>(bias->rank(), 1)), {-1})), result,
      0);
}

}  // namespace tensorferry
