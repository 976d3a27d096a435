// Importers for the fused LSTM and GRU ops.
#include "decompositions/arrays.h"
#include "frontends/tensorflow/node.h"
#include "support/error.h"

namespace tensorferry::tf {
namespace {

constexpr int64_t kLstmOutputCount = 7;
constexpr int64_t kCellOutput = 1;
constexpr int64_t kHiddenOutput = 6;

Values emit_gate_preactivations(Value* x, Value* hidden, Value* weights, Value* bias, int64_t count, Builder& b) {
  return build_even_split(b, b.add(build_matmul(b, b.concat({x, hidden}, 1), weights), bias), 1, count);
}

// The last five operands are the weights, three peephole weights and the bias. Returns i, cs, f, o, ci, co and h.
Values emit_lstm_step(N n, Value* x, Value* cell, Value* hidden, Builder& b) {
  const int64_t weights_index = std::ssize(n.inputs) - 5;
  const bool is_v2 = n.op() == "BlockLSTMV2";
  const Values preactivations = emit_gate_preactivations(x, hidden, n[weights_index], n[weights_index + 4], 4, b);
  const auto apply_gate = [&](Value* preactivation, int64_t peephole) {
    return b.unary(Unary::kSigmoid, n.get_bool_attribute("use_peephole")
                                        ? b.add(preactivation, b.mul(cell, n[weights_index + peephole]))
                                        : preactivation);
  };
  Value* input = apply_gate(preactivations[0], 1);
  Value* forget =
      apply_gate(b.add(preactivations[is_v2 ? 1 : 2], n.get_float_attribute("forget_bias", is_v2 ? 0 : 1)), 2);
  Value* candidate = b.unary(Unary::kTanh, preactivations[is_v2 ? 2 : 1]);
  cell = b.add(b.mul(candidate, input), b.mul(cell, forget));
  if (const float clip = n.get_float_attribute("cell_clip", is_v2 ? 0 : 3); clip > 0) cell = b.clamp(cell, -clip, clip);
  Value* output = apply_gate(preactivations[3], 3);
  Value* cell_tanh = b.unary(Unary::kTanh, cell);
  return {input, cell, forget, output, candidate, cell_tanh, b.mul(cell_tanh, output)};
}

// Outputs at time steps from seq_len_max onward are zero.
Results import_block_lstm(N n, Builder& b) {
  Value* zeros = b.fill(n[1]->dtype, concat_vectors({n[1]->dim(0)}, n[2]->shape), 0, n.inputs);
  const auto body = [&](Builder& inner, const Values& state) {
    const Values step = emit_lstm_step(n, inner.gather(n[1], state[0]), state[1], state[2], inner);
    Values next{inner.scalar(DType::boolean, 1), step[kCellOutput], step[kHiddenOutput]};
    for (int64_t i = 0; i < kLstmOutputCount; ++i)
      next.push_back(inner.write_rows(state[3 + i], inner.flatten(state[0]), inner.unsqueeze(step[i], {0})));
    return next;
  };
  return drop_front(
      b.loop(n[0], b.scalar(DType::boolean, 1), concat_vectors({n[2], n[3]}, Values(kLstmOutputCount, zeros)), body),
      2);
}

Results import_gru_cell(N n, Builder& b) {
  const Values preactivations = emit_gate_preactivations(n[0], n[1], n[2], n[4], 2, b);
  Value* reset = b.unary(Unary::kSigmoid, preactivations[0]);
  Value* update = b.unary(Unary::kSigmoid, preactivations[1]);
  Value* candidate = b.unary(Unary::kTanh, emit_gate_preactivations(n[0], b.mul(n[1], reset), n[3], n[5], 1, b)[0]);
  return Values{reset, update, candidate, b.add(b.mul(update, b.sub(n[1], candidate)), candidate)};
}

}  // namespace

Importers get_rnn_importers() {
  return {
      {"LSTMBlockCell", [](N n, Builder& b) { return emit_lstm_step(n, n[0], n[1], n[2], b); }},
      {"BlockLSTM", import_block_lstm},
      {"BlockLSTMV2", import_block_lstm},
      {"GRUBlockCell", import_gru_cell},
  };
}

}  // namespace tensorferry::tf
