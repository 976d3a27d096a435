#include <algorithm>

#include "decompositions/math.h"
#include "frontends/onnx/node.h"
#include "support/error.h"
#include "support/strings.h"

namespace tensorferry::onnx {
namespace {

struct ActivationSpec {
  std::string_view name;
  std::vector<double> defaults;
  Value* (*apply)(Builder& b, Value* x, double alpha, double beta);
  std::array<std::string_view, 2> attributes{"alpha", "beta"};
};

template <Unary::Kind kKind>
Value* build_unary(Builder& b, Value* x, double /*alpha*/, double /*beta*/) {
  return b.unary(kKind, x);
}

Value* build_swish(Builder& b, Value* x, double alpha, double /*beta*/) {
  return b.mul(x, b.unary(Unary::kSigmoid, alpha == 1 ? x : b.mul(x, alpha)));
}

Value* build_shrink(Builder& b, Value* x, double bias, double limit) {
  Value* float_x = is_float(x->dtype) ? x : b.cast(x, DType::f32);
  Value* above = b.select(b.less(limit, float_x), b.sub(float_x, bias), 0);
  return b.cast(b.select(b.less(float_x, -limit), b.add(float_x, bias), above), x->dtype);
}

const std::vector<ActivationSpec>& get_activation_specs() {
  using B = Builder&;
  using X = Value*;
  static const std::vector<ActivationSpec> kSpecs{
      {"Sigmoid", {}, build_unary<Unary::kSigmoid>},
      {"Tanh", {}, build_unary<Unary::kTanh>},
      {"Softplus", {}, build_unary<Unary::kSoftplus>},
      {"HardSwish", {}, build_unary<Unary::kHardSwish>},
      {"Relu", {}, [](B b, X x, double, double) { return b.clamp(x, 0, INFINITY); }},
      {"Softsign", {}, [](B b, X x, double, double) { return build_softsign(b, x); }},
      {"Mish", {}, [](B b, X x, double, double) { return build_mish(b, x); }},
      {"LeakyRelu", {0.01}, [](B b, X x, double alpha, double) { return b.binary(Binary::kPrelu, x, alpha); }},
      {"ThresholdedRelu", {1}, [](B b, X x, double alpha, double) { return b.select(b.less(alpha, x), x, 0); }},
      {"Elu", {1}, [](B b, X x, double alpha, double) { return build_elu(b, x, alpha); }},
      {"Celu",
       {1},
       [](B b, X x, double alpha, double) {
         return b.add(b.max(x, 0), b.min(b.mul(build_expm1(b, b.div(x, alpha)), alpha), 0));
       }},
      {"Selu", {1.6732632423543772, 1.0507009873554805}, build_selu, {"alpha", "gamma"}},
      {"Swish", {1}, build_swish},
      {"com.microsoft.QuickGelu", {1.702}, build_swish},
      {"Shrink", {0, 0.5}, build_shrink, {"bias", "lambd"}},
      {"HardSigmoid",
       {0.2, 0.5},
       [](B b, X x, double alpha, double beta) { return b.clamp(b.add(b.mul(x, alpha), beta), 0, 1); }},
      {"Affine", {1, 0}, [](B b, X x, double alpha, double beta) { return b.add(b.mul(x, alpha), beta); }},
      {"ScaledTanh",
       {1, 1},
       [](B b, X x, double alpha, double beta) { return b.mul(b.unary(Unary::kTanh, b.mul(x, beta)), alpha); }},
      {"ParametricSoftplus",
       {1, 1},
       [](B b, X x, double alpha, double beta) { return b.mul(b.unary(Unary::kSoftplus, b.mul(x, beta)), alpha); }},
  };
  return kSpecs;
}

Importer make_activation_importer(const ActivationSpec& spec) {
  return [&spec](N n, Builder& b) {
    const auto attribute = [&](int index, double fallback) {
      return n.get_float_attribute(spec.attributes[index], static_cast<float>(fallback));
    };
    return make_activation(spec.name, attribute)(b, n[0]);
  };
}

Value* import_gelu(N n, Builder& b) {
  return b.unary(n.get_enum_attribute("approximate", "none", {"none", "tanh"}) == 0 ? Unary::kGelu : Unary::kGeluTanh,
                 n[0]);
}

Importer make_bias_gelu_importer(Unary::Kind kind) {
  return [kind](N n, Builder& b) { return b.unary(kind, n.get_optional_input(1) ? b.add(n[0], n[1]) : n[0]); };
}

}  // namespace

Activation make_activation(std::string_view name,
                           const std::function<double(int index, double fallback)>& get_parameter) {
  if (name == "Clip") {
    return [low = get_parameter(0, -INFINITY), high = get_parameter(1, INFINITY)](Builder& b, Value* x) {
      return b.clamp(x, static_cast<float>(low), static_cast<float>(high));
    };
  }
  const auto spec =
      std::ranges::find_if(get_activation_specs(), [lower_name = to_lower(name)](const ActivationSpec& candidate) {
        return to_lower(candidate.name) == lower_name;
      });
  if (spec == get_activation_specs().end()) fail(kUnsupportedFeature, "the activation {} is not supported", name);
  std::array<double, 2> parameters{};
  for (int i = 0; i < std::ssize(spec->defaults); ++i) parameters[i] = get_parameter(i, spec->defaults[i]);
  return [parameters, apply = spec->apply](Builder& b, Value* x) { return apply(b, x, parameters[0], parameters[1]); };
}

Importers get_activation_importers() {
  Importers importers{
      {"Gelu", import_gelu},
      {"GeGLU", [](N n, Builder& b) { return b.mul(import_gelu(n, b), n[1]); }},
      {"SwiGLU",
       [](N n, Builder& b) { return b.mul(build_swish(b, n[0], n.get_float_attribute("alpha", 1), 0), n[1]); }},
      {"com.microsoft.Gelu", import_gelu},
      {"com.microsoft.BiasGelu", make_bias_gelu_importer(Unary::kGelu)},
      {"com.microsoft.FastGelu", make_bias_gelu_importer(Unary::kGeluTanh)},
  };
  for (const ActivationSpec& spec : get_activation_specs()) importers[spec.name] = make_activation_importer(spec);
  return importers;
}

}  // namespace tensorferry::onnx
