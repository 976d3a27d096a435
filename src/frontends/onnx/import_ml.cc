// The numeric ai.onnx.ml ops that scikit-learn pipelines use for pre- and post-processing.
#include "decompositions/math.h"
#include "frontends/onnx/node.h"
#include "support/error.h"

namespace tensorferry::onnx {
namespace {

Value* get_features(N n, Builder& b) { return b.cast(n[0], DType::f32); }
Value* to_matrix(Value* x, Builder& b) { return x->rank() == 1 ? b.unsqueeze(x, {0}) : x; }

Value* make_attribute_constant(N n, std::string_view key, double fallback, Builder& b) {
  return n.get_floats_attribute(key).empty() ? b.scalar(DType::f32, fallback)
                                             : b.constant(Tensor::from_doubles(n.get_floats_attribute(key)));
}

Results import_scaler(N n, Builder& b) {
  Value* centered = b.sub(get_features(n, b), make_attribute_constant(n, "offset", 0, b));
  return b.mul(centered, make_attribute_constant(n, "scale", 1, b));
}

// A row with norm 0 is unchanged.
Results import_normalizer(N n, Builder& b) {
  Value* x = get_features(n, b);
  const int kind = n.get_enum_attribute("norm", "MAX", {"MAX", "L1", "L2"});
  Value* norm = kind == 0 ? b.reduce(Reduce::kMax, x, {-1})
                          : b.reduce(Reduce::kSum, kind == 1 ? b.unary(Unary::kAbs, x) : b.mul(x, x), {-1});
  return b.div(x, b.select(b.equal(norm, 0), 1, kind == 2 ? b.unary(Unary::kSqrt, norm) : norm));
}

Results import_imputer(N n, Builder& b) {
  if (!is_float(n[0]->dtype))
    return b.select(b.equal(n[0], n.get_int_attribute("replaced_value_int64", 0)),
                    b.ints(n.get_ints_attribute("imputed_value_int64s"), n[0]->dtype), n[0]);
  const float missing = n.get_float_attribute("replaced_value_float", 0);
  Value* is_missing = std::isnan(missing) ? build_is_nan(b, n[0]) : b.equal(n[0], missing);
  return b.select(is_missing, b.cast(make_attribute_constant(n, "imputed_value_floats", 0, b), n[0]->dtype), n[0]);
}

Results import_linear_regressor(N n, Builder& b) {
  n.get_enum_attribute("post_transform", "NONE", {"NONE"});
  Value* x = to_matrix(get_features(n, b), b);
  Value* weights = b.reshape(make_attribute_constant(n, "coefficients", 0, b), {n.get_int_attribute("targets", 1), -1});
  Value* products = build_matmul(b, x, weights, false, true);
  return b.add(products, make_attribute_constant(n, "intercepts", 0, b));
}

}  // namespace

Importers get_ml_importers() {
  return {
      {"ai.onnx.ml.Scaler", import_scaler},
      {"ai.onnx.ml.Normalizer", import_normalizer},
      {"ai.onnx.ml.Imputer", import_imputer},
      {"ai.onnx.ml.LinearRegressor", import_linear_regressor},
      {"ai.onnx.ml.Binarizer",
       [](N n, Builder& b) {
         return b.cast(b.less(n.get_float_attribute("threshold", 0), get_features(n, b)), n[0]->dtype);
       }},
      {"ai.onnx.ml.ArrayFeatureExtractor",
       [](N n, Builder& b) { return b.gather(to_matrix(n[0], b), b.flatten(n[1]), -1); }},
  };
}

}  // namespace tensorferry::onnx
