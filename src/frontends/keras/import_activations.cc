// Importers for activation functions, used both as standalone ops and as layer activations.
#include "decompositions/activations.h"
#include "decompositions/math.h"
#include "frontends/keras/call.h"
#include "support/error.h"

namespace tensorferry::keras {
namespace {

using ActivationFunction = Value* (*)(const LayerCall& n, Builder& b, Value* x);

Importer make_importer(ActivationFunction function) {
  return [function](LayerCall& n, Builder& b) {
    return function(n, b, ensure_float(b, n.get_argument(0, "x features logits").to_tensor(b)));
  };
}

template <Unary::Kind kKind>
Value* emit_unary(const LayerCall& /*n*/, Builder& b, Value* x) {
  return b.unary(kKind, x);
}

template <bool kLog>
Value* emit_softmax(const LayerCall& n, Builder& b, Value* x) {
  // In keras.ops, None means all axes.
  require(n["axis"] || !n.layer.config.contains("axis"), kUnsupportedFeature,
          "softmax with axis=None is not supported");
  return b.apply(Softmax{normalize_axis(n["axis"].get_int(-1), x->rank()), kLog}, {x});
}

Value* emit_hard_sigmoid(const LayerCall& n, Builder& b, Value* x) {
  return b.clamp(b.add(b.mul(x, n.version >= kKeras3 ? 1.0 / 6 : 0.2), 0.5), 0, 1);
}

Value* emit_silu(const LayerCall& n, Builder& b, Value* x) {
  const double beta = n["beta"].get_float(1);
  return beta == 1 ? build_swish(b, x) : b.mul(x, b.unary(Unary::kSigmoid, b.mul(x, beta)));
}

Value* emit_gelu(const LayerCall& n, Builder& b, Value* x) {
  return b.unary(n["approximate"].get_bool() ? Unary::kGeluTanh : Unary::kGelu, x);
}

Value* emit_squareplus(const LayerCall& n, Builder& b, Value* x) {
  return b.mul(b.add(x, b.unary(Unary::kSqrt, b.add(b.mul(x, x), n["b"].get_float(4)))), 0.5);
}

Value* emit_sparse_plus(const LayerCall& /*n*/, Builder& b, Value* x) {
  Value* ramp = b.clamp(b.add(x, 1), 0, INFINITY);
  return b.select(b.less(x, 1), b.mul(b.mul(ramp, ramp), 0.25), x);
}

}  // namespace

Results import_relu(LayerCall& n, Builder& b) {
  Value* x = n.get_input();
  const double slope = n["negative_slope"].get_float(0);
  const double threshold = n["threshold"].get_float(0);
  const auto max_value = static_cast<float>(n["max_value"].get_float(INFINITY));
  if (threshold == 0)
    return slope == 0 ? b.clamp(x, 0, max_value) : b.min(b.binary(Binary::kPrelu, x, slope), max_value);
  return b.select(b.less(threshold, x), b.clamp(x, 0, max_value), b.mul(b.sub(x, threshold), slope));
}

LayerTypes get_activation_ops() {
  using N = const LayerCall&;
  using B = Builder&;
  return {
      {"@linear", [](LayerCall& n, B) { return n.get_input(); }},
      {"@relu Relu ReLU nn.relu", import_relu},
      {"@relu6 Relu6 nn.relu6", make_importer([](N, B b, Value* x) { return b.clamp(x, 0, 6); })},
      {"@leaky_relu LeakyRelu nn.leaky_relu", make_importer([](N n, B b, Value* x) {
         return b.binary(Binary::kPrelu, x, n["negative_slope alpha"].get_float(0.2));
       })},
      {"@elu Elu nn.elu", make_importer([](N n, B b, Value* x) { return build_elu(b, x, n["alpha"].get_float(1)); })},
      {"@selu Selu nn.selu", make_importer([](N, B b, Value* x) { return build_selu(b, x); })},
      {"@celu Celu", make_importer([](N n, B b, Value* x) { return build_celu(b, x, n["alpha"].get_float(1)); })},
      {"@gelu Gelu nn.gelu", make_importer(emit_gelu)},
      {"@glu Glu", make_importer([](N n, B b, Value* x) { return build_glu(b, x, n["axis"].get_int(-1)); })},
      {"@silu @swish Silu nn.silu nn.swish", make_importer(emit_silu)},
      {"@hard_silu @hard_swish HardSilu", make_importer(emit_unary<Unary::kHardSwish>)},
      {"@mish", make_importer([](N, B b, Value* x) { return build_mish(b, x); })},
      {"@sigmoid Sigmoid math.sigmoid", make_importer(emit_unary<Unary::kSigmoid>)},
      {"@hard_sigmoid HardSigmoid", make_importer(emit_hard_sigmoid)},
      {"@log_sigmoid LogSigmoid math.log_sigmoid",
       make_importer([](N, B b, Value* x) { return build_log_sigmoid(b, x); })},
      {"@sparse_sigmoid SparseSigmoid",
       make_importer([](N, B b, Value* x) { return b.clamp(b.mul(b.add(x, 1), 0.5), 0, 1); })},
      {"@tanh Tanh math.tanh", make_importer(emit_unary<Unary::kTanh>)},
      {"@hard_tanh HardTanh", make_importer([](N, B b, Value* x) { return b.clamp(x, -1, 1); })},
      {"@tanh_shrink TanhShrink", make_importer([](N, B b, Value* x) { return b.sub(x, b.unary(Unary::kTanh, x)); })},
      {"@soft_shrink SoftShrink",
       make_importer([](N n, B b, Value* x) { return build_soft_shrink(b, x, n["threshold"].get_float(0.5)); })},
      {"@hard_shrink HardShrink",
       make_importer([](N n, B b, Value* x) { return build_hard_shrink(b, x, n["threshold"].get_float(0.5)); })},
      {"@softplus Softplus math.softplus", make_importer(emit_unary<Unary::kSoftplus>)},
      {"@squareplus Squareplus", make_importer(emit_squareplus)},
      {"@sparse_plus SparsePlus", make_importer(emit_sparse_plus)},
      {"@softsign Softsign nn.softsign", make_importer([](N, B b, Value* x) { return build_softsign(b, x); })},
      {"@exponential Exp math.exp", make_importer(emit_unary<Unary::kExp>)},
      {"@softmax @softmax_v2 Softmax nn.softmax", make_importer(emit_softmax<false>)},
      {"@log_softmax @log_softmax_v2 LogSoftmax nn.log_softmax", make_importer(emit_softmax<true>)},
  };
}

}  // namespace tensorferry::keras
