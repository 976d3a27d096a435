// One direction of an RNN, GRU or LSTM layer. ops/layers.h documents the shapes and the gate order.
#pragma once

#include "ops/layers.h"
#include "rewrite/builder.h"

namespace tensorferry {

struct RecurrentLayer {
  using Activation = std::function<Value*(Builder&, Value*)>;

  Recurrent op;
  Value* x = nullptr;
  Value* weights = nullptr;
  Value* recurrent_weights = nullptr;
  // The remaining members are optional.
  Value* bias = nullptr;
  Value* recurrent_bias = nullptr;
  Value* initial_hidden = nullptr;
  Value* initial_cell = nullptr;

  // bool[time, batch]. Where it is false, the state is unchanged, and the output is zero or the previous output.
  Value* mask = nullptr;
  bool repeats_masked_outputs = false;
  Activation gate, candidate, output;  // sigmoid, tanh and tanh
  float clip = 0;                      // on the input of each gate and of the candidate

  // For an LSTM.
  Value* peepholes = nullptr;  // [3 * units], for the input, output and forget gates
  enum Coupling { kNone, kForgetFromInput, kInputFromForget } coupling = kNone;  // one gate is 1 - the other
  float cell_clip = 0;
  Value* norm_scales = nullptr;  // [4 * units]: layer norm scales, applied to each gate before its bias
  Value* projection = nullptr;   // [outputs, units]
  Value* projection_bias = nullptr;
  float projection_clip = 0;
};

// Returns the output sequence, the final hidden state and an LSTM's final cell state. A standard layer stays one op.
Values build_recurrent(Builder& b, const RecurrentLayer& layer);
// Like build_recurrent, but always decomposed into time steps.
Values build_recurrent_steps(Builder& b, RecurrentLayer layer);

// Permutes the gate blocks along axis 0 from `source_order`, such as "ifco" or "rzh", to the order of `op`.
Value* reorder_gates(Builder& b, Value* blocks, std::string_view source_order, const Recurrent& op);

}  // namespace tensorferry
