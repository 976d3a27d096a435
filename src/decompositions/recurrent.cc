#include "decompositions/recurrent.h"

#include "decompositions/arrays.h"
#include "decompositions/normalization.h"
#include "ops/matmul.h"
#include "support/error.h"

namespace tensorferry {
namespace {

// Short sequences are unrolled, because runtimes execute loops more slowly.
constexpr int64_t kMaxUnrolledSteps = 64;
constexpr float kGateNormEpsilon = 1e-8;

Value* build_clip(Builder& b, Value* x, float limit) { return limit > 0 ? b.clamp(x, -limit, limit) : x; }

Value* build_dense(Builder& b, Value* x, Value* weights, Value* bias = nullptr) {
  return b.apply(Dense{}, {x, weights, bias ? bias : b.fill(x->dtype, {weights->dim(0)}, 0)});
}

void fill_default_operands(Builder& b, RecurrentLayer& layer) {
  const Dim rows = layer.weights->dim(0);
  const auto broadcast_or_zero = [&](Value*& value, const Shape& shape) {
    value = value ? b.broadcast(value, shape, {layer.x}) : b.fill(layer.x->dtype, shape, 0, {layer.x});
  };
  broadcast_or_zero(layer.bias, {rows});
  broadcast_or_zero(layer.recurrent_bias, {rows});
  broadcast_or_zero(layer.initial_hidden, {layer.x->dim(1), layer.recurrent_weights->dim(1)});
  if (layer.op.kind == Recurrent::kLstm) broadcast_or_zero(layer.initial_cell, {layer.x->dim(1), floor_div(rows, 4)});
}

Values get_initial_state(const RecurrentLayer& layer) {
  return layer.op.kind == Recurrent::kLstm ? Values{layer.initial_hidden, layer.initial_cell}
                                           : Values{layer.initial_hidden};
}

// Builds one time step: the next state from the input projections and the current state.
struct CellBuilder {
  const RecurrentLayer& layer;
  Builder& b;

  Value* build_gate(Value* x) const {
    x = build_clip(b, x, layer.clip);
    return layer.gate ? layer.gate(b, x) : b.unary(Unary::kSigmoid, x);
  }
  Value* apply_activation(const RecurrentLayer::Activation& activation, Value* x) const {
    return activation ? activation(b, x) : b.unary(Unary::kTanh, x);
  }
  Value* build_candidate(Value* x) const { return apply_activation(layer.candidate, build_clip(b, x, layer.clip)); }

  Values build_next_state(Value* sums, const Values& state) const {
    if (layer.op.kind == Recurrent::kGru) return {build_gru_step(sums, state[0])};
    sums = b.add(sums, build_dense(b, state[0], layer.recurrent_weights, layer.recurrent_bias));
    return layer.op.kind == Recurrent::kRnn ? Values{build_candidate(sums)}
                                            : build_lstm_step(build_even_split(b, sums, 1, 4), state[1]);
  }

  Value* build_gru_step(Value* sums, Value* hidden) const {
    const Shape sizes{hidden->dim(1) * 2, hidden->dim(1)};
    const Values input_projections = b.split(sums, 1, sizes);
    const Values weights = b.split(layer.recurrent_weights, 0, sizes);
    const Values bias = b.split(layer.recurrent_bias, 0, sizes);
    const Values gates =
        build_even_split(b, build_gate(b.add(input_projections[0], build_dense(b, hidden, weights[0], bias[0]))), 1, 2);
    Value* recurrent_term = layer.op.reset_after ? b.mul(build_dense(b, hidden, weights[1], bias[1]), gates[1])
                                                 : build_dense(b, b.mul(hidden, gates[1]), weights[1], bias[1]);
    Value* new_gate = build_candidate(b.add(input_projections[1], recurrent_term));
    return b.add(new_gate, b.mul(gates[0], b.sub(hidden, new_gate)));
  }

  Values build_lstm_step(const Values& sums, Value* cell) const {
    const auto build_preactivation = [&](int k) {
      Value* x = layer.peepholes && k < 3 ? b.add(sums[k], b.mul(cell, build_even_split(b, layer.peepholes, 0, 3)[k]))
                                          : sums[k];
      if (!layer.norm_scales) return x;
      return b.add(
          b.mul(build_standardization(b, x, {1}, kGateNormEpsilon), build_even_split(b, layer.norm_scales, 0, 4)[k]),
          build_even_split(b, layer.bias, 0, 4)[k]);
    };
    Value* input = build_gate(build_preactivation(0));
    Value* forget =
        layer.coupling == RecurrentLayer::kForgetFromInput ? b.sub(1, input) : build_gate(build_preactivation(2));
    if (layer.coupling == RecurrentLayer::kInputFromForget) input = b.sub(1, forget);
    Value* retained_cell = b.mul(forget, cell);
    cell = build_clip(b, b.add(retained_cell, b.mul(input, build_candidate(build_preactivation(3)))), layer.cell_clip);
    Value* output_gate = build_gate(build_preactivation(1));
    Value* hidden = b.mul(output_gate, apply_activation(layer.output, cell));
    return {layer.projection
                ? build_clip(b, build_dense(b, hidden, layer.projection, layer.projection_bias), layer.projection_clip)
                : hidden,
            cell};
  }
};

}  // namespace

Values build_recurrent(Builder& b, const RecurrentLayer& layer) {
  const bool is_standard = !layer.mask && !layer.gate && !layer.candidate && !layer.output && layer.clip <= 0 &&
                           !layer.peepholes && layer.coupling == RecurrentLayer::kNone && layer.cell_clip <= 0 &&
                           !layer.norm_scales && !layer.projection;
  if (!is_standard) return build_recurrent_steps(b, layer);
  RecurrentLayer full = layer;
  fill_default_operands(b, full);
  return b.apply_all(full.op,
                     concat_vectors({full.x, full.weights, full.recurrent_weights, full.bias, full.recurrent_bias},
                                    get_initial_state(full)));
}

Values build_recurrent_steps(Builder& b, RecurrentLayer layer) {
  fill_default_operands(b, layer);
  Value* sums = build_dense(b, layer.x, layer.weights, layer.norm_scales ? nullptr : layer.bias);
  const Dim steps = layer.x->dim(0);
  // Maps the previous output and state to the next. `slice_step` extracts the current time step from a tensor.
  const auto build_step = [&](Builder& builder, const Values& before, const std::function<Value*(Value*)>& slice_step) {
    Values after = CellBuilder{layer, builder}.build_next_state(slice_step(sums), drop_front(before, 1));
    after.insert(after.begin(), after[0]);
    Value* step_mask = layer.mask ? builder.unsqueeze(slice_step(layer.mask), {1}) : nullptr;
    for (size_t i = 0; step_mask && i < after.size(); ++i) {
      after[i] =
          builder.select(step_mask, after[i], i > 0 || layer.repeats_masked_outputs ? Operand(before[i]) : Operand(0));
    }
    return after;
  };
  Values state = concat_vectors({b.fill(layer.x->dtype, layer.initial_hidden->shape, 0, {layer.initial_hidden})},
                                get_initial_state(layer));
  if (steps.is_static() && steps.value() >= 1 && steps.value() <= kMaxUnrolledSteps) {
    Values outputs(steps.value());
    for (int64_t i = 0; i < steps.value(); ++i) {
      const int64_t step = layer.op.reverse ? steps.value() - 1 - i : i;
      state = build_step(b, state, [&](Value* x) { return b.select_index(x, 0, step); });
      outputs[step] = state[0];
    }
    return concat_vectors({b.stack(outputs, 0)}, drop_front(state, 1));
  }
  Value* true_value = b.scalar(DType::boolean, 1);
  Value* count = b.materialize_axis_dim(layer.x, 0);
  Value* outputs = b.fill(layer.x->dtype, concat_vectors({steps}, state[0]->shape), 0, {layer.x, state[0]});
  const Values last =
      b.loop(count, true_value, concat_vectors({outputs}, state), [&](Builder& inner, const Values& carried) {
        Value* step = layer.op.reverse ? inner.sub(inner.sub(count, 1), carried[0]) : carried[0];
        const Values after = build_step(inner, drop_front(carried, 2), [&](Value* x) { return inner.gather(x, step); });
        return concat_vectors(
            {true_value, inner.write_rows(carried[1], inner.flatten(step), inner.unsqueeze(after[0], {0}))}, after);
      });
  return concat_vectors({last[0]}, drop_front(last, 2));
}

Value* reorder_gates(Builder& b, Value* blocks, std::string_view source_order, const Recurrent& op) {
  Ints permutation;
  for (const char gate : op.get_gate_order()) permutation.push_back(static_cast<int64_t>(source_order.find(gate)));
  return b.concat(select_elements(build_even_split(b, blocks, 0, std::ssize(permutation)), permutation), 0);
}

}  // namespace tensorferry
