// Matrix multiplication, attention and recurrent layers.
#include "decompositions/einsum.h"
#include "decompositions/recurrent.h"
#include "frontends/pt2/node.h"
#include "support/error.h"

namespace tensorferry::pt2 {
namespace {

Results import_matmul(N n, Builder& b) {
  Value* left = n.get_promoted_input(0, b);
  return build_matmul(b, left, n.get_promoted_input(1, b));
}

Results import_linear(N n, Builder& b) {
  Value* x = n.get_promoted_input(0, b);
  Value* y = build_matmul(b, x, n.get_promoted_input(1, b), false, true);
  return n.has_argument("bias") ? b.add(y, n.get_promoted_input("bias", b)) : y;
}

// beta * self + alpha * product. If beta is 0, `self` is ignored, so its NaNs do not propagate.
Results import_addmm(N n, Builder& b) {
  Value* left = n.get_promoted_input(1, b);
  Value* y = build_matmul(b, left, n.get_promoted_input(2, b));
  if (n.has_argument("alpha")) y = b.mul(y, n.get_promoted_input("alpha", b));
  if (!n.has_argument("beta")) return b.add(y, n.get_promoted_input(0, b));
  return n["beta"]->get_splat_value() == 0
             ? y
             : b.add(y, b.mul(n.get_promoted_input(0, b), n.get_promoted_input("beta", b)));
}

Results import_bilinear(N n, Builder& b) {
  Value* y = build_einsum(b, "...i,oij,...j->...o", {n[0], n[2], n[1]});
  return n.has_argument("bias") ? b.add(y, n["bias"]) : y;
}

Results import_einsum(N n, Builder& b) {
  Values operands = n.get_input_list("tensors");
  for (Value*& operand : operands) operand = b.cast(operand, n.get_result_dtype());
  return build_einsum(b, n.get_string_attribute("equation"), operands);
}

Results import_tensordot(N n, Builder& b) {
  Shape shape;
  const auto flatten_to_matrix = [&](Value* x, const Ints& axes) {
    const Ints contracted_axes = normalize_axes(axes, x->rank());
    const Ints free_axes = get_complement_axes(contracted_axes, x->rank());
    shape = concat_vectors(shape, select_elements(x->shape, free_axes));
    return b.reshape(
        b.transpose(x, concat_vectors(free_axes, contracted_axes)),
        {product(select_elements(x->shape, free_axes)), product(select_elements(x->shape, contracted_axes))});
  };
  Value* left = flatten_to_matrix(n[0], n.get_ints_attribute(2));
  Value* right = flatten_to_matrix(n[1], n.get_ints_attribute(3));
  return b.reshape(build_matmul(b, left, right, false, true), shape, {n[0], n[1]});
}

Results import_cross(N n, Builder& b) {
  const auto permute_components = [&](int operand, const Ints& permutation) {
    return b.gather(n[operand], b.ints(permutation), n.get_int_attribute("dim", -1));
  };
  Value* forward = b.mul(permute_components(0, {1, 2, 0}), permute_components(1, {2, 0, 1}));
  return b.sub(forward, b.mul(permute_components(0, {2, 0, 1}), permute_components(1, {1, 2, 0})));
}

Results import_attention(N n, Builder& b) {
  if (n.get_float_attribute("dropout_p") > 0)
    n.add_note(kTrainingOpRemoved, "removed the dropout of an attention layer");
  AttentionOptions options{.mask = n.get_optional_input("attn_mask"),
                           .causal = n.get_bool_attribute("is_causal"),
                           .zero_if_fully_masked = true};
  if (n.has_argument("scale")) options.scale = n.get_float_attribute("scale");
  Value* queries = n.get_promoted_input(0, b);
  Value* keys = n.get_promoted_input(1, b);
  return build_attention(b, queries, keys, n.get_promoted_input(2, b), options);
}

struct RnnCell {
  Recurrent::Kind kind;
  bool uses_relu = false;

  // `weights` holds w_ih, w_hh and optionally b_ih, b_hh. Returns the output sequence, then the final state.
  Values build_layer(Builder& b, Value* x, const Values& state, const Values& weights, Value* projection,
                     bool reverse) const {
    RecurrentLayer layer{{kind, reverse, kind == Recurrent::kGru}, x};
    const std::string_view gates = std::array{"h", "rzh", "ifco"}[kind];
    const std::array slots{&layer.weights, &layer.recurrent_weights, &layer.bias, &layer.recurrent_bias};
    for (size_t i = 0; i < weights.size(); ++i)
      *slots.at(i) = weights[i] ? reorder_gates(b, weights[i], gates, layer.op) : nullptr;
    require(state.size() == (kind == Recurrent::kLstm ? 2U : 1U), kInvalidOperand,
            "'hx' has {} tensors; expected 2 for an LSTM and 1 otherwise", state.size());
    layer.initial_hidden = state[0];
    if (kind == Recurrent::kLstm) layer.initial_cell = state[1];
    layer.projection = projection;
    if (uses_relu) layer.candidate = [](Builder& b, Value* sum) { return b.clamp(sum, 0, INFINITY); };
    return build_recurrent(b, layer);
  }
};

Importer make_rnn_cell_importer(RnnCell cell) {
  return [=](N n, Builder& b) {
    const Values weights{n["w_ih"], n["w_hh"], n.get_optional_input("b_ih"), n.get_optional_input("b_hh")};
    return drop_front(cell.build_layer(b, b.unsqueeze(n[0], {0}), n.get_input_list("hx"), weights, nullptr, false), 1);
  };
}

// The parameters and the initial states are ordered by layer, then by direction.
Importer make_rnn_importer(RnnCell cell) {
  return [=](N n, Builder& b) {
    require(!n.has_argument("batch_sizes"), kUnsupportedFeature, "PackedSequence inputs are not supported");
    if (n.get_bool_attribute("train") && n.get_float_attribute("dropout") > 0)
      n.add_note(kTrainingOpRemoved, "removed the dropout of a recurrent layer");
    const Values parameters = n.get_input_list("params");
    const Values initial_states = n.get_input_list("hx");
    const int64_t directions = n.get_bool_attribute("bidirectional") ? 2 : 1;
    const int64_t sublayer_count = checked_mul(n.get_int_attribute("num_layers"), directions);
    const int64_t weights = n.get_bool_attribute("has_biases") ? 4 : 2;
    const int64_t parameter_count = sublayer_count > 0 ? std::ssize(parameters) / sublayer_count : 0;
    require(parameter_count == weights || parameter_count == weights + 1, kInvalidOperand,
            "'params' has {} tensors per layer and direction; expected {} or {}", parameter_count, weights,
            weights + 1);
    const Ints permutation = n.get_bool_attribute("batch_first") ? Ints{1, 0, 2} : Ints{0, 1, 2};
    Value* x = b.transpose(n[0], permutation);
    std::vector<Values> final_states(initial_states.size());
    Values outputs;
    for (int64_t sublayer = 0; sublayer < sublayer_count; ++sublayer) {
      Values state;
      for (Value* initial_state : initial_states) state.push_back(b.select_index(initial_state, 0, sublayer));
      const Values layer_parameters =
          slice_vector(parameters, sublayer * parameter_count, (sublayer + 1) * parameter_count);
      const Values results =
          cell.build_layer(b, x, state, slice_vector(layer_parameters, 0, weights),
                           parameter_count > weights ? layer_parameters.back() : nullptr, sublayer % directions == 1);
      outputs.push_back(results[0]);
      for (size_t i = 0; i < final_states.size(); ++i) final_states[i].push_back(results[i + 1]);
      if (std::ssize(outputs) == directions) x = b.concat(std::exchange(outputs, {}), 2);
    }
    Values results{b.transpose(x, permutation)};
    for (const Values& states : final_states) results.push_back(b.stack(states, 0));
    return results;
  };
}

}  // namespace

Importers get_layer_importers() {
  return {
      {"linear", import_linear},
      {"matmul", import_matmul},
      {"mm", import_matmul},
      {"bmm", import_matmul},
      {"mv", import_matmul},
      {"dot", import_matmul},
      {"addmm", import_addmm},
      {"addmv", import_addmm},
      {"baddbmm", import_addmm},
      {"outer",
       [](N n, Builder& b) { return b.mul(b.unsqueeze(n.get_promoted_input(0, b), {1}), n.get_promoted_input(1, b)); }},
      {"bilinear", import_bilinear},
      {"einsum", import_einsum},
      {"tensordot", import_tensordot},
      {"linalg_cross", import_cross},
      {"scaled_dot_product_attention", import_attention},

      {"lstm", make_rnn_importer({Recurrent::kLstm})},
      {"gru", make_rnn_importer({Recurrent::kGru})},
      {"rnn_tanh", make_rnn_importer({Recurrent::kRnn})},
      {"rnn_relu", make_rnn_importer({Recurrent::kRnn, true})},
      {"lstm_cell", make_rnn_cell_importer({Recurrent::kLstm})},
      {"gru_cell", make_rnn_cell_importer({Recurrent::kGru})},
      {"rnn_tanh_cell", make_rnn_cell_importer({Recurrent::kRnn})},
      {"rnn_relu_cell", make_rnn_cell_importer({Recurrent::kRnn, true})},
  };
}

}  // namespace tensorferry::pt2
