// Importers for the math ops that Keras records for calls of tf and keras.ops functions.
#include "decompositions/einsum.h"
#include "decompositions/math.h"
#include "decompositions/normalization.h"
#include "decompositions/numpy.h"
#include "frontends/common/floor_quotient.h"
#include "frontends/keras/call.h"
#include "support/error.h"

namespace tensorferry::keras {
namespace {

Value* get_operand(const LayerCall& n, Builder& b) { return n.get_argument(0, "x input_tensor input t").to_tensor(b); }

Importer make_unary_importer(Unary::Kind kind) {
  return [kind](LayerCall& n, Builder& b) {
    Value* x = get_operand(n, b);
    if (kind == Unary::kNot) return b.negate(b.cast(x, DType::boolean));
    return b.unary(kind, Unary{kind}.accepts_integers() ? x : ensure_float(b, x));
  };
}

Importer make_float_importer(Value* (*function)(Builder&, Value*)) {
  return [function](LayerCall& n, Builder& b) { return function(b, ensure_float(b, get_operand(n, b))); };
}

// A Python scalar operand is converted to the dtype of the tensor operand.
Importer make_binary_importer(const std::function<Value*(Builder&, Value*, Value*)>& function) {
  return [function](LayerCall& n, Builder& b) {
    const ConfigValue pair = ConfigValue::make_list({n.get_argument(0, "x x1 a"), n.get_argument(1, "y x2 b x")});
    Value* left = pair[0].to_tensor(b, pair.infer_dtype());
    return function(b, left, pair[1].to_tensor(b, left->dtype));
  };
}

Importer make_binary_op_importer(Binary::Kind kind) {
  return make_binary_importer([kind](Builder& b, Value* x, Value* y) {
    if (Binary{kind}.is_logical()) return b.binary(kind, b.cast(x, DType::boolean), b.cast(y, DType::boolean));
    return b.binary(kind, x, y);
  });
}

// TensorFlow divides int32 and int64 in float64, and Keras in float32.
Results import_divide(LayerCall& n, Builder& b) {
  return make_binary_importer([&](Builder&, Value* x, Value* y) {
    const DType dtype =
        is_float(x->dtype) ? x->dtype : (n.version < kKeras3 && is_index(x->dtype) ? DType::f64 : DType::f32);
    return b.div(b.cast(x, dtype), b.cast(y, dtype));
  })(n, b);
}

Results import_matmul(LayerCall& n, Builder& b) {
  const bool transpose_lhs = n["transpose_a"].get_bool() || n["adjoint_a"].get_bool();
  const bool transpose_rhs = n["transpose_b"].get_bool() || n["adjoint_b"].get_bool();
  return make_binary_importer([&](Builder&, Value* x, Value* y) {
    require(n.layer.kind != "keras.ops.Dot" || (y->rank() <= 2 && x->rank() > 0 && y->rank() > 0), kUnsupportedFeature,
            "keras.ops.dot with operand ranks {} and {} is not supported; expected at least 1, and 1 or 2", x->rank(),
            y->rank());
    return build_matmul(b, x, y, transpose_lhs, transpose_rhs);
  })(n, b);
}

Results import_einsum(LayerCall& n, Builder& b) {
  ConfigValue operands = ConfigValue::make_list({});
  for (size_t i = 0; i < n.arguments.positional.items.size(); ++i) operands.items.push_back(n.get_argument(i));
  Values values;
  for (const ConfigValue& operand : operands.items) values.push_back(operand.to_tensor(b, operands.infer_dtype()));
  return build_einsum(b, n["subscripts"].get_string(), values);
}

Results import_clip(LayerCall& n, Builder& b) {
  const ConfigValue clip_arguments =
      ConfigValue::make_list({n.get_argument(0, "t"), n["x_min clip_value_min"], n["x_max clip_value_max"]});
  const DType dtype = clip_arguments.infer_dtype();
  return b.max(b.min(clip_arguments[0].to_tensor(b, dtype), clip_arguments[2].to_tensor(b, dtype)),
               clip_arguments[1].to_tensor(b, dtype));
}

Results import_where(LayerCall& n, Builder& b) {
  const ConfigValue choices = ConfigValue::make_list({n.get_argument(1, "x x1"), n.get_argument(2, "y x2")});
  if (!choices[0] || !choices[1])
    fail(kUnsupportedFeature, "where(condition) without 'x' and 'y' is not supported; {}", kPythonApiHint);
  const DType dtype = choices.infer_dtype();
  return b.select(n.get_argument(0, "condition").to_tensor(b, DType::boolean), choices[0].to_tensor(b, dtype),
                  choices[1].to_tensor(b, dtype));
}

Results import_round(LayerCall& n, Builder& b) {
  require(n["decimals"].get_int(0) == 0, kUnsupportedFeature, "round with non-zero 'decimals' is not supported");
  Value* x = get_operand(n, b);
  return is_float(x->dtype) ? b.unary(Unary::kRound, x) : x;
}

Ints get_reduction_axes(const LayerCall& n, const Value* x) {
  return n["axis axes"] ? n["axis axes"].get_ints() : iota(x->rank());
}

using Reduction = std::function<Value*(Builder&, Value* x, const Ints& axes, bool keep_dims)>;

Importer make_reduce_importer(const Reduction& reduce) {
  return [reduce](LayerCall& n, Builder& b) {
    Value* x = get_operand(n, b);
    // Keras accumulates integers in at least 32 bits, and computes means and variances in floating point.
    const std::string_view kind = n.layer.kind;
    if (kind == "keras.ops.Mean" || kind == "keras.ops.Average" || kind == "keras.ops.Var" || kind == "keras.ops.Std")
      x = ensure_float(b, x);
    if ((kind == "keras.ops.Sum" || kind == "keras.ops.Prod") && !is_float(x->dtype) &&
        get_element_size(x->dtype) < 4) {
      x = b.cast(x, is_unsigned(x->dtype) && x->dtype != DType::boolean ? DType::u32 : DType::i32);
    }
    if (kind == "keras.ops.All" || kind == "keras.ops.Any") x = b.cast(x, DType::boolean);
    return reduce(b, x, get_reduction_axes(n, x), n["keepdims"].get_bool());
  };
}

Importer make_reduce_importer(Reduce::Kind kind) {
  return make_reduce_importer(
      [kind](Builder& b, Value* x, const Ints& axes, bool keep_dims) { return b.reduce(kind, x, axes, keep_dims); });
}

Results import_norm(LayerCall& n, Builder& b) {
  Value* x = ensure_float(b, n.get_argument(0, "x tensor").to_tensor(b));
  const Ints axes = get_reduction_axes(n, x);
  const ConfigValue& order = n["ord"];
  if (order && order.text != "euclidean" && !(order.number == 2 && axes.size() == 1)) {
    fail(kUnsupportedFeature, "argument 'ord' must select the L2 norm; {}", kPythonApiHint);
  }
  return b.unary(Unary::kSqrt, b.reduce(Reduce::kSum, b.mul(x, x), axes, n["keepdims"].get_bool()));
}

Results import_normalize(LayerCall& n, Builder& b) {
  require(n["order"].get_int(2) == 2, kUnsupportedFeature, "argument 'order' must be 2, the L2 norm");
  Value* x = ensure_float(b, get_operand(n, b));
  const double epsilon = n.version >= kKeras3 ? n["epsilon"].get_float(1e-7) : std::sqrt(n["epsilon"].get_float(1e-12));
  return build_l2_normalization(b, x, get_reduction_axes(n, x), static_cast<float>(epsilon));
}

Importer make_arg_reduce_importer(ArgReduce::Kind kind) {
  return [kind](LayerCall& n, Builder& b) {
    Value* x = get_operand(n, b);
    const bool keep_dims = n["keepdims"].get_bool();
    if (n.version < kKeras3)
      return build_arg_reduce(b, kind, x, n["axis"].get_int(0), to_dtype(n["output_type"].get_string("int64")));
    if (n["axis"]) return build_arg_reduce(b, kind, x, n["axis"].get_int(), DType::i32, keep_dims);
    return b.reshape(build_arg_reduce(b, kind, b.flatten(x), 0, DType::i32), Shape(keep_dims ? x->rank() : 0, 1));
  };
}

Results import_cumsum(LayerCall& n, Builder& b) {
  Value* x = get_operand(n, b);
  if (n.version >= kKeras3 && !n["axis"]) x = b.flatten(x);
  if (n["dtype"] || x->dtype == DType::boolean) x = b.cast(x, to_dtype(n["dtype"].get_string("int32")));
  return b.apply(
      CumSum{normalize_axis(n["axis"].get_int(0), x->rank()), n["exclusive"].get_bool(), n["reverse"].get_bool()}, {x});
}

Results import_top_k(LayerCall& n, Builder& b) {
  n.mark_ignored("sorted is_stable");
  Value* x = get_operand(n, b);
  Values top_k = b.apply_all(TopK{normalize_axis(-1, x->rank())},
                             {x, n["k"] ? n["k"].to_tensor(b, DType::i32) : b.scalar(DType::i32, 1)});
  return Values{top_k[0], b.cast(top_k[1], to_dtype(n["index_type"].get_string("int32")))};
}

}  // namespace

LayerTypes get_math_ops() {
  using B = Builder&;
  using V = Value*;
  return {
      {"Add __operators__.add math.add", make_binary_op_importer(Binary::kAdd)},
      {"Subtract math.subtract", make_binary_op_importer(Binary::kSub)},
      {"Multiply math.multiply", make_binary_op_importer(Binary::kMul)},
      {"Divide TrueDivide math.divide math.truediv", import_divide},
      {"DivideNoNan math.divide_no_nan",
       make_binary_importer([](B b, V x, V y) { return b.select(b.equal(y, 0), 0, b.div(x, y)); })},
      {"FloorDivide", make_binary_op_importer(Binary::kFloorDiv)},
      {"math.floordiv compat.v1.floor_div", make_binary_importer(build_floor_quotient)},
      {"Mod math.floormod", make_binary_op_importer(Binary::kFloorMod)},
      {"Power math.pow", make_binary_op_importer(Binary::kPow)},
      {"Arctan2 math.atan2", make_binary_op_importer(Binary::kAtan2)},
      {"Minimum math.minimum", make_binary_op_importer(Binary::kMin)},
      {"Maximum math.maximum", make_binary_op_importer(Binary::kMax)},
      {"math.squared_difference", make_binary_importer([](B b, V x, V y) { return b.mul(b.sub(x, y), b.sub(x, y)); })},
      {"Equal math.equal", make_binary_op_importer(Binary::kEqual)},
      {"NotEqual math.not_equal", make_binary_importer([](B b, V x, V y) { return b.negate(b.equal(x, y)); })},
      {"Less math.less", make_binary_op_importer(Binary::kLess)},
      {"LessEqual math.less_equal", make_binary_op_importer(Binary::kLessEqual)},
      {"Greater math.greater", make_binary_importer([](B b, V x, V y) { return b.less(y, x); })},
      {"GreaterEqual math.greater_equal", make_binary_importer([](B b, V x, V y) { return b.less_equal(y, x); })},
      {"LogicalAnd math.logical_and", make_binary_op_importer(Binary::kAnd)},
      {"LogicalOr math.logical_or", make_binary_op_importer(Binary::kOr)},
      {"LogicalXor math.logical_xor", make_binary_importer([](B b, V x, V y) {
         return build_bitwise(b, BitwiseKind::kXor, b.cast(x, DType::boolean), b.cast(y, DType::boolean));
       })},
      {"LogicalNot math.logical_not", make_unary_importer(Unary::kNot)},
      {"Clip clip_by_value", import_clip},
      {"Where where", import_where},

      {"Abs Absolute math.abs", make_unary_importer(Unary::kAbs)},
      {"Negative math.negative", make_unary_importer(Unary::kNeg)},
      {"Sign math.sign", make_unary_importer(Unary::kSign)},
      {"Floor math.floor", make_unary_importer(Unary::kFloor)},
      {"Ceil math.ceil", make_unary_importer(Unary::kCeil)},
      {"Round math.round", import_round},
      {"Square math.square", [](LayerCall& n, B b) { return b.mul(get_operand(n, b), get_operand(n, b)); }},
      {"Sqrt math.sqrt", make_unary_importer(Unary::kSqrt)},
      {"Rsqrt math.rsqrt", make_unary_importer(Unary::kRsqrt)},
      {"Reciprocal math.reciprocal", make_float_importer([](B b, V x) { return b.div(1, x); })},
      {"Log math.log", make_unary_importer(Unary::kLog)},
      {"Log2", make_float_importer([](B b, V x) { return b.div(b.unary(Unary::kLog, x), std::log(2)); })},
      {"Log10", make_float_importer([](B b, V x) { return b.div(b.unary(Unary::kLog, x), std::log(10)); })},
      {"Log1p math.log1p", make_float_importer(build_log1p)},
      {"Expm1 math.expm1", make_float_importer(build_expm1)},
      {"Erf math.erf", make_unary_importer(Unary::kErf)},
      {"Sin math.sin", make_unary_importer(Unary::kSin)},
      {"Cos math.cos", make_unary_importer(Unary::kCos)},
      {"Tan math.tan", make_unary_importer(Unary::kTan)},
      {"Arcsin math.asin", make_unary_importer(Unary::kAsin)},
      {"Arccos math.acos", make_unary_importer(Unary::kAcos)},
      {"Arctan math.atan", make_unary_importer(Unary::kAtan)},
      {"Sinh math.sinh", make_unary_importer(Unary::kSinh)},
      {"Cosh math.cosh", make_unary_importer(Unary::kCosh)},
      {"Isnan math.is_nan", make_float_importer(build_is_nan)},
      {"Isinf math.is_inf", make_float_importer(build_is_inf)},
      {"Isfinite math.is_finite", make_float_importer(build_is_finite)},

      {"Matmul Dot linalg.matmul", import_matmul},
      {"Einsum", import_einsum},
      {"Sum math.reduce_sum", make_reduce_importer(Reduce::kSum)},
      {"Mean Average math.reduce_mean", make_reduce_importer(Reduce::kMean)},
      {"Prod math.reduce_prod", make_reduce_importer(Reduce::kProduct)},
      {"Min Amin All math.reduce_min math.reduce_all", make_reduce_importer(Reduce::kMin)},
      {"Max Amax Any math.reduce_max math.reduce_any", make_reduce_importer(Reduce::kMax)},
      {"Var math.reduce_variance", make_reduce_importer(build_variance)},
      {"Std math.reduce_std", make_reduce_importer([](B b, V x, const Ints& axes, bool keep_dims) {
         return b.unary(Unary::kSqrt, build_variance(b, x, axes, keep_dims));
       })},
      {"Logsumexp math.reduce_logsumexp", make_reduce_importer(build_log_sum_exp)},
      {"Norm norm compat.v1.norm", import_norm},
      {"Normalize math.l2_normalize", import_normalize},
      {"Argmax math.argmax", make_arg_reduce_importer(ArgReduce::kMax)},
      {"Argmin math.argmin", make_arg_reduce_importer(ArgReduce::kMin)},
      {"Cumsum math.cumsum", import_cumsum},
      {"TopK math.top_k", import_top_k},
  };
}

}  // namespace tensorferry::keras
