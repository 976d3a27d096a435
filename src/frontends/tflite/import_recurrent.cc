// The fused recurrent ops. Their state is held in variable tensors, which are zero at the start of a run.
#include <algorithm>

#include "decompositions/recurrent.h"
#include "eval/quantized.h"
#include "frontends/tflite/node.h"

namespace tensorferry::tflite {
namespace {

constexpr int64_t kAbsent = INT32_MAX;

// The index of the first input in each operand group of one direction.
struct InputIndices {
  int64_t weights, state;
  int64_t aux_weights = kAbsent;  // for the auxiliary input of a bidirectional op
  int64_t norm_scales = kAbsent;
};

// Unlike other kernels, the recurrent ones also support a fused tanh.
Value* apply_rnn_activation(Value* x, Activation activation, Builder& b) {
  return activation == Activation::TANH ? b.unary(Unary::kTanh, x) : apply_activation(x, activation, b);
}

RecurrentLayer::Activation make_rnn_activation(Activation activation) {
  if (activation == Activation::TANH) return {};
  return [activation](Builder& b, Value* x) { return apply_activation(x, activation, b); };
}

// Concatenates matrices along axis 0. Quantized matrices stay quantized, with per-row scales.
Value* concat_gate_weights(const Values& blocks, Builder& b) {
  std::array<Values, 3> parts;
  for (const Value* block : blocks) {
    const auto form = block->constant && block->rank() == 2 ? match_quantized_tensor(block->constant) : std::nullopt;
    if (!form || form->scale.size() != 1 || form->integers.dtype() != DType::i8) return b.concat(blocks, 0);
    parts[0].push_back(b.constant(form->integers));
    parts[1].push_back(b.broadcast(b.constant(form->scale), {block->shape[0], 1}));
    parts[2].push_back(b.broadcast(b.constant(form->zero_point), {block->shape[0], 1}));
  }
  return b.apply(Dequantize{}, {b.concat(parts[0], 0), b.concat(parts[1], 0), b.concat(parts[2], 0)});
}

// TFLite's gate order is input, forget, cell, output. If the input gate is omitted (CIFG), the forget gate substitutes
// for it.
Values get_gate_inputs(N n, int64_t first, Builder& b) {
  Values blocks;
  for (const int64_t gate : {n.get_optional_input(first) ? 0 : 1, 3, 1, 2})
    blocks.push_back(n.get_float_input(first + gate, b));
  return blocks;
}

Value* get_nonzero_state(Value* state) { return state->get_splat_value() == 0 ? nullptr : state; }

RecurrentLayer make_rnn_layer(N n, const InputIndices& indices, Activation activation, Builder& b) {
  RecurrentLayer layer{{Recurrent::kRnn},
                       nullptr,
                       n[indices.weights],
                       n[indices.weights + 1],
                       n.get_float_input(indices.weights + 2, b)};
  if (n.get_optional_input(indices.aux_weights)) layer.weights = b.concat({layer.weights, n[indices.aux_weights]}, 1);
  layer.initial_hidden = get_nonzero_state(n[indices.state]);
  layer.candidate = make_rnn_activation(activation);
  return layer;
}

template <class Options>
RecurrentLayer make_lstm_layer(N n, const InputIndices& indices, const Options& options, Builder& b) {
  RecurrentLayer layer{{Recurrent::kLstm}, nullptr, concat_gate_weights(get_gate_inputs(n, indices.weights, b), b)};
  if (n.get_optional_input(indices.aux_weights + 1))
    layer.weights = b.concat({layer.weights, concat_gate_weights(get_gate_inputs(n, indices.aux_weights, b), b)}, 1);
  Values recurrent = get_gate_inputs(n, indices.weights + 4, b);
  for (Value*& block : recurrent) {
    if (block->rank() == 1) block = build_diagonal_matrices(block, b);
  }
  layer.recurrent_weights = concat_gate_weights(recurrent, b);
  if (const int64_t first = indices.weights + 8; n.get_optional_input(first + 1))
    layer.peepholes = b.concat({n[n.get_optional_input(first) ? first : first + 1], n[first + 2], n[first + 1]}, 0);
  layer.bias = b.concat(get_gate_inputs(n, indices.weights + 11, b), 0);
  layer.projection = n.get_optional_input(indices.weights + 15);
  if (n.get_optional_input(indices.weights + 16)) layer.projection_bias = n.get_float_input(indices.weights + 16, b);
  if (n.get_optional_input(indices.norm_scales + 1))
    layer.norm_scales = b.concat(get_gate_inputs(n, indices.norm_scales, b), 0);
  if (!n.get_optional_input(indices.weights)) layer.coupling = RecurrentLayer::kInputFromForget;
  layer.initial_hidden = get_nonzero_state(n[indices.state]);
  layer.initial_cell = get_nonzero_state(n[indices.state + 1]);
  layer.candidate = layer.output = make_rnn_activation(options.fused_activation_function());
  layer.cell_clip = options.cell_clip();
  layer.projection_clip = options.proj_clip();
  return layer;
}

// With tanh, the cell state grows by less than 1 per time step.
bool may_reach_clip(const RecurrentLayer& layer) {
  const Dim& steps = layer.x->dim(0);
  return layer.candidate || layer.initial_cell || !steps.is_static() ||
         static_cast<float>(steps.value()) > layer.cell_clip;
}

// `x` is time-major, batch-major, or a single time step of rank 2.
Value* build_direction(N n, RecurrentLayer layer, const InputIndices& indices, Value* x, bool time_major, Builder& b) {
  require(x->rank() == 2 || x->rank() == 3, kInvalidOperand, "the input of a recurrent op has rank {}; expected 2 or 3",
          x->rank());
  const Ints permutation = time_major ? iota(3) : Ints{1, 0, 2};
  layer.x = x->rank() == 2 ? b.unsqueeze(x, {0}) : b.transpose(x, permutation);
  if (!may_reach_clip(layer)) layer.cell_clip = 0;
  const Values results = build_recurrent(b, layer);
  for (int64_t i = 1; i < std::ssize(results); ++i) n.update_variable(indices.state + i - 1, results[i], b);
  return x->rank() == 2 ? b.squeeze(results[0], {0}) : b.transpose(results[0], permutation);
}

// An auxiliary input that has weights is concatenated to input 0. Without weights, it is the backward direction's
// input.
template <class Options>
Results build_bidirectional(N n, const std::array<InputIndices, 2>& indices_by_direction, int64_t aux_input_index,
                            const Options& options, Builder& b,
                            const std::function<RecurrentLayer(const InputIndices&)>& make_layer) {
  Value* aux_input = n.get_optional_input(aux_input_index);
  const bool has_weights = aux_input && n.get_optional_input(indices_by_direction[0].aux_weights + 1);
  Values outputs;
  for (const bool reverse : {false, true}) {
    RecurrentLayer layer = make_layer(indices_by_direction[reverse]);
    layer.op.reverse = reverse;
    Value* x = has_weights ? b.concat({n[0], aux_input}, -1) : (aux_input && reverse ? aux_input : n[0]);
    outputs.push_back(build_direction(n, layer, indices_by_direction[reverse], x, options.time_major(), b));
  }
  return options.merge_outputs() ? Values{b.concat(outputs, -1)} : outputs;
}

constexpr InputIndices kRnnInputs{1, 4};
constexpr InputIndices kLstmInputs{1, 18, kAbsent, 20};

Results import_rnn(N n, Builder& b) {
  return build_direction(n, make_rnn_layer(n, kRnnInputs, n.get_options<RNNOptions>().fused_activation_function(), b),
                         kRnnInputs, n[0], true, b);
}

Results import_sequence_rnn(N n, Builder& b) {
  const auto& o = n.get_options<SequenceRNNOptions>();
  return build_direction(n, make_rnn_layer(n, kRnnInputs, o.fused_activation_function(), b), kRnnInputs, n[0],
                         o.time_major(), b);
}

Results import_bidirectional_rnn(N n, Builder& b) {
  const auto& o = n.get_options<BidirectionalSequenceRNNOptions>();
  // In batch-major layout, the kernel ignores an auxiliary input that has no weights.
  const int64_t aux_input_index = o.time_major() || n.get_optional_input(11) ? 9 : kAbsent;
  return build_bidirectional(n, {{{1, 4, 10}, {5, 8, 11}}}, aux_input_index, o, b, [&](const InputIndices& indices) {
    return make_rnn_layer(n, indices, o.fused_activation_function(), b);
  });
}

// The inputs are x, hidden state, weights, bias and cell state. The last two outputs are the concatenated input and the
// gate pre-activations.
Results import_basic_lstm(N n, Builder& b) {
  Value* concatenated = b.concat({n[0], n[1]}, -1);
  Value* preactivations = b.apply(Dense{}, {concatenated, n[2], n.get_float_input(3, b)});
  const Values gates = b.split(preactivations, -1, Shape(4, n[4]->dim(-1)));
  const auto gate = [&](int k) { return b.unary(Unary::kSigmoid, gates[k]); };
  Value* retained_state = b.mul(gate(2), n[4]);
  Value* cell = b.add(retained_state, b.mul(gate(0), b.unary(Unary::kTanh, gates[1])));
  Value* output_gate = gate(3);
  return Values{b.mul(output_gate, b.unary(Unary::kTanh, cell)), cell, concatenated, preactivations};
}

Results import_lstm(N n, Builder& b) {
  const auto& o = n.get_options<LSTMOptions>();
  if (o.kernel_type() == LSTMKernelType::BASIC) return import_basic_lstm(n, b);
  return build_direction(n, make_lstm_layer(n, kLstmInputs, o, b), kLstmInputs, n[0], true, b);
}

Results import_sequence_lstm(N n, Builder& b) {
  const auto& o = n.get_options<UnidirectionalSequenceLSTMOptions>();
  return build_direction(n, make_lstm_layer(n, kLstmInputs, o, b), kLstmInputs, n[0], o.time_major(), b);
}

Results import_bidirectional_lstm(N n, Builder& b) {
  const auto& o = n.get_options<BidirectionalSequenceLSTMOptions>();
  return build_bidirectional(n, {{{1, 35, 40}, {18, 37, 44}}}, 39, o, b,
                             [&](const InputIndices& indices) { return make_lstm_layer(n, indices, o, b); });
}

// Each filter applies time weights to the history of its activations, and `rank` filters are summed per unit.
Results import_svdf(N n, Builder& b) {
  const auto& o = n.get_options<SVDFOptions>();
  require(o.rank() > 0, kInvalidAttribute, "option 'rank' of SVDF is {}; expected at least 1", o.rank());
  const Dim batch = n[0]->dim(0);
  const Dim filters = n[2]->dim(0);
  const Dim memory = n[2]->dim(1);
  Value* activations = b.apply(Dense{}, {n[0], n[1], b.fill(DType::f32, {filters}, 0)});
  Value* previous = b.slice(b.reshape(n[4], {batch, filters, memory}), 2, 1, memory);
  Value* history = b.concat({previous, b.unsqueeze(activations, {2})}, 2);
  n.update_variable(4, b.reshape(history, n[4]->shape), b);
  Value* terms = b.reshape(b.mul(history, n[2]), {batch, floor_div(filters, o.rank()), memory * o.rank()});
  Value* preactivations = b.reduce(Reduce::kSum, terms, {2}, false);
  return apply_rnn_activation(n.get_optional_input(3) ? b.add(preactivations, n.get_float_input(3, b)) : preactivations,
                              o.fused_activation_function(), b);
}

}  // namespace

Importers get_recurrent_importers() {
  return {
      {OpCode::RNN, import_rnn},
      {OpCode::UNIDIRECTIONAL_SEQUENCE_RNN, import_sequence_rnn},
      {OpCode::BIDIRECTIONAL_SEQUENCE_RNN, import_bidirectional_rnn},
      {OpCode::LSTM, import_lstm},
      {OpCode::UNIDIRECTIONAL_SEQUENCE_LSTM, import_sequence_lstm},
      {OpCode::BIDIRECTIONAL_SEQUENCE_LSTM, import_bidirectional_lstm},
      {OpCode::SVDF, import_svdf},
  };
}

}  // namespace tensorferry::tflite
