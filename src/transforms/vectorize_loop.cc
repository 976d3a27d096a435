// Each loop-variant value becomes one tensor, with the iterations stacked along a new axis 0.
#include <algorithm>

#include "ops/ops.h"
#include "transforms/passes.h"

namespace tensorferry {
namespace {

class Vectorizer {
 public:
  Vectorizer(const Region& body, Dim trip_count, Builder& b) : body_(body), trip_count_(std::move(trip_count)), b_(b) {}

  bool vectorize_node(const Node& node) {
    if (std::ranges::any_of(node.results, [](const Value* result) { return depends_on_data(result->shape); }))
      return false;
    b_.source = node.source;
    const bool is_variant =
        std::ranges::any_of(node.operands(), [&](Value* operand) { return this->is_loop_variant(operand); });
    Values operands = node.operands();
    for (Value*& operand : operands) operand = get_invariant_value(operand);
    const Values results = !node.op.is_pure() ? Values()
                           : is_variant       ? build_batched_op(node)
                                              : b_.apply_all(node.op, operands);
    for (size_t i = 0; i < results.size(); ++i) (is_variant ? stacked_ : invariant_)[node.results[i]] = results[i];
    return !results.empty();
  }

  Value* get_stacked_value(Value* value) {
    if (value == body_.parameters[0]) return b_.iota(trip_count_);
    return is_loop_variant(value)
               ? stacked_.at(value)
               : b_.broadcast(get_invariant_value(value), concat_vectors({trip_count_}, value->shape));
  }

 private:
  bool is_loop_variant(Value* value) const { return value == body_.parameters[0] || stacked_.contains(value); }
  Value* get_invariant_value(Value* value) const { return invariant_.contains(value) ? invariant_.at(value) : value; }

  Values build_batched_op(const Node& node) {
    const Shape shape = concat_vectors({trip_count_}, node.result()->shape);
    Values operands = node.operands();
    if (const auto* gather = node.as<Gather>(); gather && !is_loop_variant(operands[0])) {
      Value* rows = b_.apply(*gather, {get_invariant_value(operands[0]), get_stacked_value(operands[1])});
      return {b_.transpose(rows, make_move_axis_permutation(rows->rank(), gather->axis, 0))};
    }
    for (int64_t i = 0; i < std::ssize(operands); ++i) {
      Value*& operand = operands[i];
      if (!is_loop_variant(operand) && node.op.axis_trait() != AxisTrait::kAllAlongAxes) {
        operand = get_invariant_value(operand);
      } else if (!node.op.is_data(i)) {
        return {};
      } else if (operand->rank() == 0 && node.op.axis_trait() == AxisTrait::kElementwise) {
        operand = b_.reshape_to_axis(get_stacked_value(operand), 0, std::ssize(shape));
      } else {
        operand = get_stacked_value(operand);
      }
    }
    if (node.op.axis_trait() != AxisTrait::kOpaque || node.as<Gather>() || node.as<Dense>()) {
      return b_.apply_all(node.op.with_axes(add_offset(node.op.axes(), 1)), operands);
    }
    if (const auto* transpose = node.as<Transpose>())
      return {b_.transpose(operands[0], concat_vectors({0}, add_offset(transpose->permutation, 1)))};
    if (node.as<Reshape>()) return {b_.reshape(operands[0], shape)};
    if (!node.as<Conv>() && !node.as<ConvTranspose>() && !node.as<Pool>()) return {};
    operands[0] = b_.reshape(operands[0], concat_vectors({trip_count_ * shape[1]}, drop_front(operands[0]->shape, 2)));
    return {b_.reshape(b_.apply(node.op, operands), shape)};
  }

  const Region& body_;
  Dim trip_count_;
  Builder& b_;
  std::unordered_map<Value*, Value*> stacked_;
  std::unordered_map<Value*, Value*> invariant_;
};

// Whether the carried value is a list whose row i is written by iteration i, and which has no other use.
bool is_written_per_iteration(const Region& body, int64_t index, const Dim& trip_count) {
  const Value* list = body.parameters[index];
  const auto write = match_single_use_producer<Scatter>(body.results()[index]);
  if (!write || write->kind != Scatter::kReplace || write[0] != list || list->uses.size() != 1) return false;
  return list->shape[0] == trip_count &&
         write[1]->get_symbolic_elements() == body.parameters[0]->get_symbolic_elements();
}

}  // namespace

RewriteResult vectorize_loop(Match<While> loop, Builder& b) {
  const Region& body = *loop.node().regions[0];
  const Dim trip_count = loop[0]->get_symbolic_elements()[0];
  if (trip_count.depends_on_data()) return no_match();
  for (int64_t i = 1; i < std::ssize(body.parameters); ++i) {
    if (!is_written_per_iteration(body, i, trip_count))
      return notify_match_failure("the loop has a loop-carried dependency");
  }
  Vectorizer vectorizer(body, trip_count, b);
  for (const Node* node : body.nodes()) {
    const bool writes_result = node->as<Scatter>() && std::ranges::contains(body.parameters, node->operand(0));
    if (!writes_result && !vectorizer.vectorize_node(*node))
      return notify_match_failure("an op in the body has no batched form");
  }
  Values results;
  for (const Value* list : drop_front(body.results(), 1))
    results.push_back(b.squeeze(vectorizer.get_stacked_value(list->producer->operand(2)), {1}));
  return results;
}

}  // namespace tensorferry
