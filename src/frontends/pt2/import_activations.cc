#include "decompositions/activations.h"
#include "decompositions/math.h"
#include "frontends/pt2/node.h"
#include "support/error.h"

namespace tensorferry::pt2 {
namespace {

Results import_hardtanh(N n, Builder& b) {
  return b.clamp(n[0], static_cast<float>(n.get_float_attribute("min_val", -1)),
                 static_cast<float>(n.get_float_attribute("max_val", 1)));
}

Results import_prelu(N n, Builder& b) {
  Value* slope = n[1]->rank() == 1 && n[0]->rank() > 1 ? b.reshape_to_axis(n[1], 1, n[0]->rank()) : n[1];
  return b.reshape(b.binary(Binary::kPrelu, n[0], slope), n[0]->shape);
}

Results import_rrelu(N n, Builder& b) {
  require(!n.get_bool_attribute("training"), kUnsupportedFeature,
          "rrelu in training mode is random; call model.eval() before exporting");
  return b.binary(Binary::kPrelu, n[0],
                  (n.get_float_attribute("lower", 1.0 / 8) + n.get_float_attribute("upper", 1.0 / 3)) / 2);
}

// scale * (x if positive, else alpha * (exp(input_scale * x) - 1))
Results import_elu(N n, Builder& b) {
  const double alpha = n.get_float_attribute("alpha", 1);
  const double scale = n.get_float_attribute("scale", 1);
  if (n.get_float_attribute("input_scale", 1) == 1) return build_selu(b, n[0], alpha, scale);
  return b.mul(
      b.select(b.less(0, n[0]), n[0], b.mul(build_expm1(b, b.mul(n[0], n.get_float_attribute("input_scale"))), alpha)),
      scale);
}

// At and above the default threshold, softplus(x) equals x in float32.
Results import_softplus(N n, Builder& b) {
  constexpr double kThreshold = 20;
  const double threshold = n.get_float_attribute("threshold", kThreshold);
  Value* scaled = b.mul(n[0], n.get_float_attribute("beta", 1));
  Value* y = b.div(b.unary(Unary::kSoftplus, scaled), n.get_float_attribute("beta", 1));
  return threshold >= kThreshold ? y : b.select(b.less(threshold, scaled), n[0], y);
}

Importer make_softmax_importer(bool is_log) {
  return [=](N n, Builder& b) {
    return b.apply(Softmax{n.get_axis_attribute("dim"), is_log}, {n.get_promoted_input(0, b)});
  };
}

// A row in which every element is -inf produces zeros instead of NaN.
Results import_safe_softmax(N n, Builder& b) {
  Value* y = make_softmax_importer(false)(n, b)[0];
  return b.select(b.equal(b.reduce(Reduce::kMax, n[0], {n.get_axis_attribute("dim")}), -INFINITY), 0, y);
}

}  // namespace

Importers get_activation_importers() {
  return {
      {"relu", [](N n, Builder& b) { return b.clamp(n[0], 0, INFINITY); }},
      {"relu6", [](N n, Builder& b) { return b.clamp(n[0], 0, 6); }},
      {"hardtanh", import_hardtanh},
      {"leaky_relu",
       [](N n, Builder& b) { return b.binary(Binary::kPrelu, n[0], n.get_float_attribute("negative_slope", 0.01)); }},
      {"prelu", import_prelu},
      {"rrelu", import_rrelu},
      {"rrelu_with_noise_functional", import_rrelu},
      {"elu", import_elu},
      {"celu", [](N n, Builder& b) { return build_celu(b, n[0], n.get_float_attribute("alpha", 1)); }},
      {"selu", [](N n, Builder& b) { return build_selu(b, n[0]); }},
      {"gelu",
       [](N n, Builder& b) {
         return b.unary(n.get_string_attribute("approximate") == "tanh" ? Unary::kGeluTanh : Unary::kGelu, n[0]);
       }},
      {"silu", [](N n, Builder& b) { return build_swish(b, n[0]); }},
      {"mish", [](N n, Builder& b) { return build_mish(b, n[0]); }},
      {"hardswish", [](N n, Builder& b) { return b.unary(Unary::kHardSwish, n[0]); }},
      {"hardsigmoid", [](N n, Builder& b) { return b.mul(b.clamp(b.add(n[0], 3), 0, 6), 1.0 / 6); }},
      {"softplus", import_softplus},
      {"log_sigmoid", [](N n, Builder& b) { return build_log_sigmoid(b, n[0]); }},
      {"softshrink", [](N n, Builder& b) { return build_soft_shrink(b, n[0], n.get_float_attribute("lambd", 0.5)); }},
      {"hardshrink", [](N n, Builder& b) { return build_hard_shrink(b, n[0], n.get_float_attribute("lambd", 0.5)); }},
      {"threshold",
       [](N n, Builder& b) {
         return b.select(b.less_equal(n[0], n.get_float_attribute(1)), n.get_float_attribute(2), n[0]);
       }},
      {"glu", [](N n, Builder& b) { return build_glu(b, n[0], n.get_axis_attribute("dim", -1)); }},

      {"softmax", make_softmax_importer(false)},
      {"_softmax", make_softmax_importer(false)},
      {"_safe_softmax", import_safe_softmax},
      {"log_softmax", make_softmax_importer(true)},
      {"_log_softmax", make_softmax_importer(true)},
  };
}

}  // namespace tensorferry::pt2
