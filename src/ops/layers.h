// Layers that are not decomposed, because some runtimes have fused kernels. Frontends create them with build_* helpers.
#pragma once

#include "ir/op.h"

namespace tensorferry {

// x, scale, bias. Normalizes over the axes from `first_axis` on; `scale` and `bias` have the shape of those axes.
struct LayerNorm {
  static constexpr std::string_view kName = "layer_norm";
  int64_t first_axis = 0;
  float epsilon = 0;

  void visit_attributes(AttributeVisitor& f) { f("first_axis", first_axis)("epsilon", epsilon); }
  ValueInfos infer_types(const InferContext& c) const;
  Tensors evaluate(const EvalContext& c) const;
};

// x[time, batch, inputs], weights[gates * units, inputs], recurrent weights[gates * units, units], their two biases,
// and the initial state[batch, units], of which an LSTM has two. Returns the output sequence and the final state.
struct Recurrent {
  static constexpr std::string_view kName = "recurrent";
  enum Kind { kRnn, kGru, kLstm };
  Kind kind = kRnn;
  bool reverse = false;      // iterates from the last time step; the outputs stay in input order
  bool reset_after = false;  // a GRU applies the reset gate after the recurrent matmul

  // One letter per weight block: update, reset and hidden for a GRU; input, output, forget and cell for an LSTM.
  std::string_view get_gate_order() const { return kind == kRnn ? "h" : (kind == kGru ? "zrh" : "iofc"); }
  void visit_attributes(AttributeVisitor& f) {
    f("kind", kind, "rnn gru lstm")("reverse", reverse)("reset_after", reset_after);
  }
  ValueInfos infer_types(const InferContext& c) const;
  Tensors evaluate(const EvalContext& c) const;
};

}  // namespace tensorferry
