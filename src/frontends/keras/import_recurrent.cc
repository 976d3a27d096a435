#include "decompositions/arrays.h"
#include "decompositions/numpy.h"
#include "decompositions/recurrent.h"
#include "frontends/keras/call.h"
#include "support/error.h"

namespace tensorferry::keras {
namespace {

// Emits one direction of an RNN over x[time, batch, ...]. Outputs keep the time order of the input.
struct RnnEmitter {
  const LayerCall& n;
  Builder& b;
  Value* x;
  Value* mask;  // [time, batch], or null
  bool backwards;
  bool zeroes_masked;
  Values initial_states;  // not yet consumed by a cell
  Values final_states;

  Value* take_initial_state() {
    if (initial_states.empty()) return nullptr;
    Value* state = b.cast(initial_states[0], x->dtype);
    initial_states.erase(initial_states.begin());
    return state;
  }

  // Returns null for the default activation, so that a standard layer remains a single op.
  RecurrentLayer::Activation make_activation(const Layer& cell, std::string_view key,
                                             std::string_view default_name) const {
    if (cell.config[key].text == default_name) return nullptr;
    return [this, &cell, key](Builder& builder, Value* preactivation) {
      return n.apply_activation(builder, preactivation, cell, key);
    };
  }

  // `cell` may also be an RNN layer such as LSTM, which holds the config and weights of its cell.
  void emit_cell(const Layer& cell) {
    if (!cell.type) fail(kUnsupportedOp, "RNN cell {} is custom or not supported; {}", cell.kind, kPythonApiHint);
    if (cell.kind == "RNN") return emit_cell(cell.get_sublayer("cell"));
    if (cell.kind == "StackedRNNCells") {
      require(!cell.sublayers.empty() && !cell.config["reverse_state_order"].get_bool(), kUnsupportedFeature,
              "StackedRNNCells with no cells or with 'reverse_state_order' is not supported");
      for (const Layer& stacked_cell : cell.sublayers) emit_cell(stacked_cell);
      return;
    }
    const Values results =
        cell.kind.starts_with("ConvLSTM") ? emit_conv_lstm(cell) : build_recurrent(b, make_recurrent_layer(cell));
    x = results[0];
    final_states = concat_vectors(final_states, drop_front(results, 1));
  }

  RecurrentLayer make_recurrent_layer(const Layer& cell) {
    const bool is_lstm = cell.kind.starts_with("LSTM");
    const bool is_gru = cell.kind.starts_with("GRU");
    if (!is_lstm && !is_gru && !cell.kind.starts_with("SimpleRNN"))
      fail(kInvalidAttribute, "{} is not a recurrent layer", cell.kind);
    RecurrentLayer layer{{is_lstm ? Recurrent::kLstm : (is_gru ? Recurrent::kGru : Recurrent::kRnn), backwards,
                          cell.config["reset_after"].get_bool()},
                         x};
    const auto to_ir_gate_order = [&](Value* blocks) {
      return is_lstm ? reorder_gates(b, blocks, "ifco", layer.op) : blocks;
    };
    layer.weights = to_ir_gate_order(b.transpose(n.get_weight(cell, 0), {1, 0}));
    layer.recurrent_weights = to_ir_gate_order(b.transpose(n.get_weight(cell, 1), {1, 0}));
    if (cell.config["use_bias"].get_bool(true)) {
      Value* bias = n.get_weight(cell, 2);
      layer.bias = layer.op.reset_after ? b.select_index(bias, 0, 0) : to_ir_gate_order(bias);
      if (layer.op.reset_after) layer.recurrent_bias = b.select_index(bias, 0, 1);
    }
    layer.initial_hidden = take_initial_state();
    if (is_lstm) layer.initial_cell = take_initial_state();
    layer.mask = mask;
    layer.repeats_masked_outputs = !zeroes_masked;
    if (is_lstm || is_gru) layer.gate = make_activation(cell, "recurrent_activation", "sigmoid");
    layer.candidate = layer.output = make_activation(cell, "activation", "tanh");
    return layer;
  }

  // Returns the next output, hidden state and cell state of a ConvLSTM, given the convolved input of one step.
  Values emit_conv_lstm_step(Builder& builder, const Layer& cell, Window window, Value* preactivations,
                             const Values& previous_state) const {
    window = Window::make_default(window.get_spatial_rank(), window.channels_last);
    window.padding = Window::kSame;
    preactivations =
        builder.add(preactivations, emit_conv(builder, previous_state[1], n.get_weight(cell, 1), nullptr, window));
    const Values blocks = build_even_split(builder, preactivations, window.get_channel_axis(), 4);
    const auto apply_gate = [&](int k) { return n.apply_activation(builder, blocks[k], cell, "recurrent_activation"); };
    Value* retained = builder.mul(apply_gate(1), previous_state[2]);
    Value* cell_state =
        builder.add(retained, builder.mul(apply_gate(0), n.apply_activation(builder, blocks[2], cell, "activation")));
    Value* hidden = builder.mul(apply_gate(3), n.apply_activation(builder, cell_state, cell, "activation"));
    return {hidden, hidden, cell_state};
  }

  Values emit_conv_lstm(const Layer& cell) {
    require(!mask, kUnsupportedFeature, "ConvLSTM with a mask is not supported");
    const Window window = get_window_attributes(LayerCall(cell, {}, n.context, b), x->rank() - 1);
    Value* bias = cell.config["use_bias"].get_bool(true) ? n.get_weight(cell, 2) : nullptr;
    Value* preactivations = apply_over_batch_axes(
        b, x, 2, [&](Value* batch) { return emit_conv(b, batch, n.get_weight(cell, 0), bias, window); });
    Shape shape = drop_front(preactivations->shape, 1);
    shape[window.get_channel_axis()] = n.get_weight(cell, 1)->dim(-2);
    Values initial_values{b.fill(x->dtype, concat_vectors({x->dim(0)}, shape), 0, {preactivations})};
    while (initial_values.size() < 3)
      initial_values.push_back(initial_states.empty() ? b.fill(x->dtype, shape, 0, {preactivations})
                                                      : take_initial_state());
    Value* true_value = b.scalar(DType::boolean, 1);
    Value* step_count = b.materialize_axis_dim(x, 0);
    return b.loop(step_count, true_value, initial_values, [&](Builder& builder, const Values& carried) {
      Value* step = backwards ? builder.sub(builder.sub(step_count, 1), carried[0]) : carried[0];
      Values next_state =
          emit_conv_lstm_step(builder, cell, window, builder.gather(preactivations, step), drop_front(carried, 1));
      next_state[0] = builder.write_rows(carried[1], builder.flatten(step), builder.unsqueeze(next_state[0], {0}));
      return concat_vectors({true_value}, next_state);
    });
  }
};

Value* swap_batch_and_time(Builder& b, Value* x) { return b.transpose(x, make_move_axis_permutation(x->rank(), 0, 1)); }

Values get_initial_states(const LayerCall& n) {
  Values states = drop_front(n.get_inputs(), 1);
  for (const ConfigValue* state : n.get_argument(1, "initial_state").find_all(ConfigValue::kTensor))
    states.push_back(state->value);
  return states;
}

// Returns the output and final states. Keras orders sequences by iteration; `reverse_output` reverses that order.
Values emit_rnn(const LayerCall& n, Builder& b, const Layer& layer, bool backwards, bool reverse_output,
                Values initial_states) {
  const ConfigValue& config = layer.config;
  if (config["stateful"].get_bool()) n.add_note(kStateReset, "a stateful layer starts from zero on every run");
  const bool time_major = config["time_major"].get_bool();
  const bool returns_sequences = config["return_sequences"].get_bool();
  const auto to_time_major = [&](Value* x) { return time_major || !x ? x : swap_batch_and_time(b, x); };
  const bool zeroes_masked = &layer == &n.layer ? config["zero_output_for_mask"].get_bool() : returns_sequences;
  RnnEmitter emitter{n,
                     b,
                     to_time_major(b.cast(n.get_inputs()[0], n.dtype)),
                     to_time_major(n.get_input_mask()),
                     backwards,
                     zeroes_masked,
                     std::move(initial_states)};
  emitter.emit_cell(layer);
  require(emitter.initial_states.empty(), kInvalidOperand,
          "'initial_state' has {} more tensors than the layer has states", emitter.initial_states.size());
  Value* output = returns_sequences ? to_time_major(backwards != reverse_output ? b.reverse(emitter.x, 0) : emitter.x)
                                    : b.select_index(emitter.x, 0, backwards ? 0 : -1);
  return concat_vectors({output}, config["return_state"].get_bool() ? emitter.final_states : Values());
}

Results import_recurrent(LayerCall& n, Builder& b) {
  if (n.get_required_config("return_sequences").get_bool())
    n.masks = {compute_sequence_output_mask(n, n.get_input_mask())};
  return emit_rnn(n, b, n.layer, n["go_backwards"].get_bool(), false, get_initial_states(n));
}

Results import_bidirectional(LayerCall& n, Builder& b) {
  const Layer& forward = n.layer.get_sublayer("forward_layer");
  const Layer& backward = n.layer.get_sublayer("backward_layer");
  const Values states = get_initial_states(n);
  const int64_t half = std::ssize(states) / 2;
  // Without an explicit backward_layer, Keras runs a copy of the forward layer in the opposite direction.
  const bool backwards = backward.config["go_backwards"].get_bool() == static_cast<bool>(n["backward_layer"]);
  const Values forward_results =
      emit_rnn(n, b, forward, forward.config["go_backwards"].get_bool(), false, slice_vector(states, 0, half));
  const Values backward_results = emit_rnn(n, b, backward, backwards, true, drop_front(states, half));

  const std::string mode = n["merge_mode"].get_string("");
  Values outputs{forward_results[0], backward_results[0]};
  if (mode == "concat") outputs = {b.concat(outputs, -1)};
  if (mode == "sum" || mode == "ave")
    outputs = {b.mul(b.add(forward_results[0], backward_results[0]), mode == "ave" ? 0.5 : 1)};
  if (mode == "mul") outputs = {b.mul(forward_results[0], backward_results[0])};
  if (forward.config["return_sequences"].get_bool())
    n.masks = Values(outputs.size(), compute_sequence_output_mask(n, n.get_input_mask()));
  return concat_vectors(concat_vectors(outputs, drop_front(forward_results, 1)), drop_front(backward_results, 1));
}

// A cell that is called directly computes a single time step.
Results import_cell(LayerCall& n, Builder& b) {
  Values states;
  for (const ConfigValue* state : n.get_argument(1, "states").find_all(ConfigValue::kTensor))
    states.push_back(state->value);
  RnnEmitter emitter{n, b, b.unsqueeze(n.get_float_input(), {0}), nullptr, false, false, states};
  emitter.emit_cell(n.layer);
  return concat_vectors({b.squeeze(emitter.x, {0})}, emitter.final_states);
}

}  // namespace

Value* compute_sequence_output_mask(const LayerCall& n, Value* mask) {
  if (!mask || n.version < Version{3, 16}) return mask;
  n.add_note(kAssumption,
             "the mask is not propagated past this layer, as in Keras 3.16 and unlike in earlier releases");
  return nullptr;
}

LayerTypes get_recurrent_layers() {
  using enum LayerType::MaskPolicy;
  return {
      {"SimpleRNN GRU LSTM ConvLSTM1D ConvLSTM2D ConvLSTM3D", import_recurrent, kDropsMask,
       [](const ConfigValue& config) { return make_kernel_bias_specs(config, 2, "cell"); }},
      {"RNN", import_recurrent},
      {"Bidirectional", import_bidirectional},
      {"SimpleRNNCell GRUCell LSTMCell", import_cell, kDropsMask,
       [](const ConfigValue& config) { return make_kernel_bias_specs(config, 2); }},
      {"StackedRNNCells", import_cell},
  };
}

}  // namespace tensorferry::keras
