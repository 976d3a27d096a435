#include <algorithm>

#include "decompositions/recurrent.h"
#include "frontends/onnx/node.h"
#include "support/error.h"
#include "support/strings.h"

namespace tensorferry::onnx {
namespace {

// Returns the activations of all directions; a default activation is an empty function. The alpha and beta lists are
// consumed in order by the activations that take parameters.
std::vector<Activation> get_activations(N n, const std::vector<std::string_view>& defaults, int64_t directions) {
  const std::vector<std::string> names = n.get_strings_attribute("activations");
  std::vector<Activation> activations(defaults.size() * directions);
  require(names.empty() || names.size() >= activations.size(), kInvalidAttribute,
          "attribute 'activations' has {} elements; expected {}", names.size(), activations.size());
  const std::array parameters{n.get_floats_attribute("activation_alpha"), n.get_floats_attribute("activation_beta")};
  std::array<size_t, 2> used{};
  const auto next = [&](int index, double fallback) {
    return used[index] < parameters[index].size() ? parameters[index][used[index]++] : fallback;
  };
  for (size_t i = 0; i < activations.size() && !names.empty(); ++i) {
    if (to_lower(names[i]) != defaults[i % defaults.size()]) activations[i] = make_activation(names[i], next);
  }
  return activations;
}

// Returns null if all `lengths` provably equal the time dimension, which exporters often state explicitly.
Value* build_sequence_mask(Value* lengths, Value* x, Builder& b) {
  if (!lengths) return nullptr;
  const Value* source = lengths;
  while (source->get_defining_op<Cast>() || source->get_defining_op<Broadcast>() || source->get_defining_op<Tile>())
    source = source->producer->operand(0);
  const Shape known_lengths =
      source->constant ? to_shape(source->constant.to_int_vector()) : source->get_symbolic_elements();
  if (!known_lengths.empty() && known_lengths == Shape(known_lengths.size(), x->dim(0))) return nullptr;
  return b.less(b.reshape_to_axis(b.iota(x->dim(0), {x}), 0, 2), b.cast(lengths, DType::i32));
}

Values build_direction(N n, RecurrentLayer layer, int64_t direction, Builder& b) {
  const auto get_direction_input = [&](int64_t input, int64_t axis) {
    return n.get_optional_input(input) ? b.select_index(n[input], axis, direction) : nullptr;
  };
  layer.weights = get_direction_input(1, 0);
  layer.recurrent_weights = get_direction_input(2, 0);
  if (Value* biases = get_direction_input(3, 0)) {
    const Values halves = b.split(biases, 0, Shape(2, layer.weights->dim(0)));
    layer.bias = halves[0];
    layer.recurrent_bias = halves[1];
  }
  layer.initial_hidden = get_direction_input(5, n.get_bool_attribute("layout") ? 1 : 0);
  layer.initial_cell = get_direction_input(6, n.get_bool_attribute("layout") ? 1 : 0);
  layer.peepholes = get_direction_input(7, 0);
  if (layer.peepholes && layer.peepholes->get_splat_value() == 0) layer.peepholes = nullptr;
  return build_recurrent(b, layer);
}

Importer make_rnn_importer(Recurrent::Kind kind, const std::vector<std::string_view>& defaults) {
  return [=](N n, Builder& b) {
    const int direction_mode = n.get_enum_attribute("direction", "forward", {"forward", "reverse", "bidirectional"});
    const int64_t directions = direction_mode == 2 ? 2 : 1;
    if (n[0]->rank() != 3 || n[1]->rank() != 3 || n[2]->rank() != 3 || n[1]->dim(0) != directions)
      fail(kInvalidOperand, "inputs X, W and R are {}, {} and {}; expected rank 3, and {} as dimension 0 of W",
           format_type(*n[0]), format_type(*n[1]), format_type(*n[2]), directions);
    const bool is_batch_first = n.get_bool_attribute("layout");
    const std::vector<Activation> activations = get_activations(n, defaults, directions);
    RecurrentLayer layer{{kind, false, kind == Recurrent::kGru && n.get_bool_attribute("linear_before_reset")}};
    layer.x = is_batch_first ? b.transpose(n[0], {1, 0, 2}) : n[0];
    layer.mask = build_sequence_mask(n.get_optional_input(4), layer.x, b);
    layer.clip = n.get_float_attribute("clip", 0);
    if (n.get_bool_attribute("input_forget")) layer.coupling = RecurrentLayer::kForgetFromInput;

    std::vector<Values> outputs(kind == Recurrent::kLstm ? 3 : 2);
    for (int64_t direction = 0; direction < directions; ++direction) {
      auto next = activations.begin() + direction * std::ssize(defaults);
      if (kind != Recurrent::kRnn) layer.gate = *next++;
      layer.candidate = *next++;
      if (kind == Recurrent::kLstm) layer.output = *next;
      layer.op.reverse = direction_mode == 1 || direction == 1;
      const Values results = build_direction(n, layer, direction, b);
      for (size_t i = 0; i < outputs.size(); ++i) outputs[i].push_back(results[i]);
    }
    Value* steps = b.stack(outputs[0], 1);
    Values results{is_batch_first ? b.transpose(steps, {2, 0, 1, 3}) : steps};
    for (const Values& states : drop_front(outputs, 1)) results.push_back(b.stack(states, is_batch_first ? 1 : 0));
    return results;
  };
}

}  // namespace

Importers get_recurrent_importers() {
  return {
      {"RNN", make_rnn_importer(Recurrent::kRnn, {"tanh"})},
      {"GRU", make_rnn_importer(Recurrent::kGru, {"sigmoid", "tanh"})},
      {"LSTM", make_rnn_importer(Recurrent::kLstm, {"sigmoid", "tanh", "tanh"})},
  };
}

}  // namespace tensorferry::onnx
