#include <algorithm>

#include "ops/shape.h"
#include "transforms/passes.h"

namespace tensorferry {
namespace {

constexpr int64_t kMaxUnrolledIterations = 256;
constexpr int64_t kMaxUnrolledNodes = 100'000;

Region& get_body(Match<While> loop) { return *loop.node().regions[0]; }

RewriteResult remove_zero_trip_loop(Match<While> loop, Builder& /*b*/) {
  const bool is_never_entered =
      loop[1]->get_splat_value() == 0 || (loop[0]->constant && loop[0]->constant.to_int() <= 0);
  return is_never_entered ? drop_front(loop.operands(), 2) : no_match();
}

// Loop-invariant code motion, for ops that cannot fail.
RewriteResult hoist_loop_invariants(Match<While> loop, Builder& b) {
  const Region& body = get_body(loop);
  bool moved = false;
  for (Node* node : body.nodes()) {
    const auto* binary = node->as<Binary>();
    const bool may_fail = binary && binary->may_fail(node->result()->dtype);
    const bool is_speculatable = (node->op.axis_trait() == AxisTrait::kElementwise && !may_fail) ||
                                 node->as<Transpose>() || node->as<ShapeOf>() ||
                                 (node->as<Reshape>() && node->operand(0)->is_static() && node->result()->is_static());
    if (!is_speculatable ||
        std::ranges::any_of(node->operands(), [&](const Value* operand) { return body.defines(operand); }))
      continue;
    b.graph().move(node, &loop.node());
    moved = true;
  }
  return moved ? notify_in_place_update(loop.node()) : no_match();
}

// Replaces a loop-carried value that is invariant, or has a constant step, by a function of the iteration index.
RewriteResult simplify_induction_variables(Match<While> loop, Builder& b) {
  const Region& body = get_body(loop);
  for (int64_t i = 1; i < std::ssize(body.parameters); ++i) {
    Value* parameter = body.parameters[i];
    Value* initial = loop[i + 1];
    const Value* next = body.results()[i];
    const auto sum = match_producer(next, Binary::kAdd);
    if ((next == parameter || next == initial) && !(parameter->uses.empty() && loop.result(i - 1)->uses.empty())) {
      b.graph().replace_uses(parameter, initial);
      b.graph().replace_uses(loop.result(i - 1), initial);
      return notify_in_place_update(loop.node());
    }
    if (sum && sum[0] == parameter && sum[1]->constant && is_index(parameter->dtype) && next->rank() == 0) {
      Builder inner(b.graph(), body.terminator()->next());
      b.graph().replace_uses(parameter,
                             inner.add(inner.mul(inner.cast(body.parameters[0], initial->dtype), sum[1]), initial));
      return notify_in_place_update(loop.node());
    }
  }
  return no_match();
}

// Matches x = iteration index + invariant offset. Returns the offset, built outside the loop, or null.
Value* match_iteration_offset(Value* x, const Region& body, Builder& b) {
  if (x == body.parameters[0]) return b.scalar(DType::i32, 0);
  if (!x->producer || x->rank() != 0 || !is_index(x->dtype)) return nullptr;
  const auto sum = match_producer(x, Binary::kAdd);
  if (!x->get_defining_op<Cast>() && !(sum && !body.defines(sum[1]))) return nullptr;
  Value* offset = match_iteration_offset(x->producer->operand(0), body, b);
  if (!offset) return nullptr;
  return sum ? b.add(offset, sum[1]) : b.cast(offset, x->dtype);
}

// Moves each conjunct `iteration + offset < bound` of `condition` into `limit`. Returns the remaining condition.
Value* move_bounds_to_limit(Value* condition, Value*& limit, const Region& body, Builder& b) {
  if (const auto conjunction = match_producer(condition, Binary::kAnd)) {
    Value* left = move_bounds_to_limit(conjunction[0], limit, body, b);
    Value* right = move_bounds_to_limit(conjunction[1], limit, body, b);
    return left == conjunction[0] && right == conjunction[1]
               ? condition
               : Builder(b.graph(), body.terminator()).logical_and(left, right);
  }
  const auto comparison = match_producer<Binary>(condition);
  if (!comparison || !is_one_of(comparison->kind, Binary::kLess, Binary::kLessEqual) || body.defines(comparison[1]))
    return condition;
  Value* offset = match_iteration_offset(comparison[0], body, b);
  if (!offset) return condition;
  Value* last_iteration = b.max(b.sub(comparison[1], b.sub(offset, comparison->kind == Binary::kLess ? 0 : 1)), 0);
  if (last_iteration->dtype != DType::i32 && last_iteration->elements.empty())
    last_iteration = b.min(last_iteration, While::kNoLimit - 1);
  Value* trip_count = b.add(b.cast(last_iteration, DType::i32), 1);
  if (last_iteration->get_splat_value() >= While::kNoLimit - 1) trip_count = limit;
  limit = limit->get_splat_value() == While::kNoLimit ? trip_count : b.min(limit, trip_count);
  return b.scalar(DType::boolean, 1);
}

RewriteResult infer_trip_count(Match<While> loop, Builder& b) {
  const Region& body = get_body(loop);
  Value* limit = loop[0];
  Value* condition = move_bounds_to_limit(body.results()[0], limit, body, b);
  const bool only_entry_is_tested = condition->get_splat_value() == 1 && !loop[1]->constant;
  if (condition == body.results()[0] && !only_entry_is_tested) return no_match();
  if (only_entry_is_tested) {
    limit = b.select(loop[1], limit, 0);
    b.graph().set_operand(&loop.node(), 1, condition);
  }
  b.graph().set_operand(&loop.node(), 0, limit);
  b.graph().set_operand(body.terminator(), 0, condition);
  return notify_in_place_update(loop.node());
}

// The indices of the body's results that the condition and the used results depend on.
Ints find_live_indices(Match<While> loop) {
  const Region& body = get_body(loop);
  Ints live{0};
  for (int64_t i = 1; i < std::ssize(body.parameters); ++i) {
    if (!loop.result(i - 1)->uses.empty()) live.push_back(i);
  }
  std::unordered_set<const Value*> visited;
  for (Values pending = select_elements(body.results(), live); !pending.empty();) {
    const Value* value = pending.back();
    pending.pop_back();
    if (value->region != &body || !visited.insert(value).second) continue;
    if (value->producer) {
      pending.append_range(value->producer->get_dependencies());
    } else if (const int64_t i = std::ranges::find(body.parameters, value) - body.parameters.begin();
               !contains(live, i)) {
      live.push_back(i);
      pending.push_back(body.results()[i]);
    }
  }
  return sort_values(live);
}

RewriteResult remove_dead_carried_values(Match<While> loop, Builder& b) {
  const Region& body = get_body(loop);
  const Ints live = find_live_indices(loop);
  if (live.size() == body.parameters.size()) return no_match();
  const Values live_results =
      b.loop(loop[0], loop[1], select_elements(loop.operands(), add_offset(drop_front(live, 1), 1)),
             [&](Builder& inner, const Values& parameters) {
               Values arguments = drop_front(loop.operands(), 1);
               for (size_t i = 0; i < live.size(); ++i) arguments[live[i]] = parameters[i];
               return select_elements(inner.clone_region(body, arguments), live);
             });
  Values results(loop.node().results.size());
  for (size_t i = 1; i < live.size(); ++i) results[live[i] - 1] = live_results[i - 1];
  return results;
}

RewriteResult vectorize_counted_loop(Match<While> loop, Builder& b) {
  return is_counted_loop(loop) && loop[0]->get_splat_value() != 1 ? vectorize_loop(loop, b) : no_match();
}

RewriteResult unroll_small_loop(Match<While> loop, Builder& b) {
  if (!is_counted_loop(loop) || !loop[0]->constant) return no_match();
  const int64_t trip_count = loop[0]->constant.to_int();
  if (trip_count > kMaxUnrolledIterations ||
      (trip_count > 1 && trip_count * std::ssize(get_body(loop).collect_nodes_recursively()) > kMaxUnrolledNodes)) {
    return notify_match_failure("the unrolled loop would exceed the iteration or node limit");
  }
  return unroll_loop(loop, b);
}

}  // namespace

bool is_counted_loop(Match<While> loop) {
  return loop[1]->get_splat_value() == 1 && get_body(loop).results()[0]->get_splat_value() == 1;
}

RewriteResult unroll_loop(Match<While> loop, Builder& b) {
  Values state = drop_front(loop.operands(), 1);
  for (int64_t iteration = 0; iteration < loop[0]->constant.to_int(); ++iteration) {
    state[0] = b.scalar(DType::i32, static_cast<double>(iteration));
    state = b.clone_region(get_body(loop), state);
  }
  return drop_front(state, 1);
}

RewritePatterns get_loop_patterns() {
  return {PATTERN(remove_zero_trip_loop), PATTERN(simplify_induction_variables), PATTERN(hoist_loop_invariants),
          PATTERN(infer_trip_count),      PATTERN(remove_dead_carried_values),   PATTERN(vectorize_counted_loop),
          PATTERN(unroll_small_loop)};
}

}  // namespace tensorferry
