// Dropout keeps each element with some probability and scales the kept ones by its inverse. Only a mask with that
// exact scale is removed; other uses of random numbers stay, and legalization rejects them.
#include <algorithm>

#include "ops/shape.h"
#include "transforms/passes.h"

namespace tensorferry {
namespace {

constexpr double kScaleTolerance = 1e-3;

// The probability of keeping an element: `value`, or 1 - `value`.
struct KeepProbability {
  Value* value;
  bool is_complement;
};

Value* skip_reshapes(Value* x) {
  while (x->get_defining_op<Reshape>()) x = x->producer->operand(0);
  return x;
}

bool is_random_uniform(Value* x) { return skip_reshapes(x)->get_defining_op<RandomUniform>() != nullptr; }

// Matches floor(keep + noise) and rate <= noise.
std::optional<KeepProbability> match_dropout_mask(Value* mask) {
  if (const auto cast = match_producer<Cast>(mask)) mask = cast[0];
  if (const auto comparison = match_producer(mask, Binary::kLessEqual); comparison && is_random_uniform(comparison[1]))
    return KeepProbability{comparison[0], true};
  const auto floor = match_producer<Unary>(mask);
  const auto sum =
      floor && floor->kind == Unary::kFloor ? match_producer(floor[0], Binary::kAdd) : Match<Binary>(nullptr);
  if (!sum || is_random_uniform(sum[0]) == is_random_uniform(sum[1])) return std::nullopt;
  return KeepProbability{sum[is_random_uniform(sum[0]) ? 1 : 0], false};
}

// Whether `x` equals the keep probability.
bool is_keep_probability(Value* x, const KeepProbability& probability) {
  if (x->get_splat_value() && probability.value->get_splat_value()) {
    const double keep =
        probability.is_complement ? 1 - *probability.value->get_splat_value() : *probability.value->get_splat_value();
    return std::abs(*x->get_splat_value() - keep) <= kScaleTolerance * keep;
  }
  const auto is_complement_of = [](Value* a, Value* b) {
    const auto difference = match_producer(a, Binary::kSub);
    return difference && difference[0]->get_splat_value() == 1 && difference[1] == b;
  };
  if (probability.is_complement)
    return is_complement_of(x, probability.value) || is_complement_of(probability.value, x);
  // TensorFlow 1.13 converts keep_prob to a rate and back.
  const auto difference = match_producer(x, Binary::kSub);
  return x == probability.value ||
         (difference && is_complement_of(x, difference[1]) && is_complement_of(difference[1], probability.value));
}

// Matches `scaled` = x / keep probability. Returns x, or null.
Value* match_unscaled_value(Value* scaled, const KeepProbability& probability, Builder& b) {
  if (probability.value->get_splat_value() == (probability.is_complement ? 0 : 1)) return scaled;
  if (const auto quotient = match_producer(scaled, Binary::kDiv);
      quotient && is_keep_probability(quotient[1], probability))
    return quotient[0];
  const auto product = match_producer(scaled, Binary::kMul);
  if (!product) return nullptr;
  const auto inverse = match_producer(product[1], Binary::kDiv);
  if (inverse && inverse[0]->get_splat_value() == 1 && is_keep_probability(inverse[1], probability)) return product[0];
  return product[1]->constant && is_keep_probability(b.div(1, product[1]), probability) ? product[0] : nullptr;
}

Value* bypass_dropout(const Node& node, Builder& b) {
  const auto* binary = node.as<Binary>();
  const bool is_select = node.as<Select>() && node.operand(2)->get_splat_value() == 0;
  if (!is_select && !(binary && binary->kind == Binary::kMul)) return nullptr;
  for (const int64_t side : {0, 1}) {
    const auto probability = match_dropout_mask(node.operand(side));
    Value* x = probability ? match_unscaled_value(node.operand(1 - side), *probability, b) : nullptr;
    if (x && x->rank() == node.result()->rank()) return x;
  }
  return nullptr;
}

}  // namespace

RewritePatterns get_dropout_patterns() {
  RewritePattern pattern = PATTERN(bypass_dropout);
  pattern.reason = "removed dropout, which only training uses";
  pattern.note = kTrainingOpRemoved;
  return {pattern};
}

void remove_dropout(Graph& graph, PassContext& context) {
  const std::vector<Node*> nodes = graph.body().collect_nodes_recursively();
  if (std::ranges::none_of(nodes, [](const Node* node) { return node->as<RandomUniform>(); })) return;
  apply_patterns(graph, get_arithmetic_patterns(), context);
  apply_patterns(graph, get_dropout_patterns(), context);
}

}  // namespace tensorferry
