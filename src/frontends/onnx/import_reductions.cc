#include "decompositions/arrays.h"
#include "decompositions/math.h"
#include "formats/onnx/op_mapping.h"
#include "frontends/onnx/node.h"
#include "support/error.h"

namespace tensorferry::onnx {
namespace {

// Keeps the reduced axes, with dimension 1.
using Reducer = std::function<Value*(Builder&, Value* x, const Ints& axes)>;

Importer make_reduce_importer(const Reducer& reduce) {
  return [reduce](N n, Builder& b) {
    Ints axes = sort_values(normalize_axes(n.get_ints_attribute_or_input("axes", 1), n[0]->rank()));
    if (axes.empty() && !n.get_bool_attribute("noop_with_empty_axes")) axes = iota(n[0]->rank());
    Value* y = reduce(b, n[0], axes);
    return n.get_bool_attribute("keepdims", true) ? y : b.squeeze(y, axes);
  };
}

// For reductions whose intermediate values need at least float32.
Importer make_float_reduce_importer(const Reducer& reduce) {
  return make_reduce_importer([reduce](Builder& b, Value* x, const Ints& axes) {
    return b.cast(reduce(b, upcast_to_float32(b, x), axes), x->dtype);
  });
}

Value* build_sum(Builder& b, Value* x, const Ints& axes) { return b.reduce(Reduce::kSum, x, axes); }
Value* build_sum_of_squares(Builder& b, Value* x, const Ints& axes) { return build_sum(b, b.mul(x, x), axes); }

Importer make_arg_reduce_importer(ArgReduce::Kind kind) {
  return [kind](N n, Builder& b) {
    const int64_t axis = n.get_axis_attribute(0);
    const bool from_end = n.get_bool_attribute("select_last_index");
    Value* index = build_arg_reduce(b, kind, from_end ? b.reverse(n[0], axis) : n[0], axis, DType::i64,
                                    n.get_bool_attribute("keepdims", true));
    return from_end ? b.sub(b.cast(b.sub(b.materialize_axis_dim(n[0], axis), 1), DType::i64), index) : index;
  };
}

int64_t get_scan_axis(N n) { return normalize_axis(n.get_constant_input(1, "axis").to_int(), n[0]->rank()); }

// Hillis-Steele prefix scan: each iteration doubles the range that an element covers.
Results import_log_cumsum_exp(N n, Builder& b) {
  const int64_t axis = n.get_axis_attribute(0);
  const int64_t length = n[0]->shape[axis].value();
  Value* x = upcast_to_float32(b, n[0]);
  for (int64_t shift = 1; shift < length; shift *= 2) {
    Value* shifted_x = b.pad(b.slice(x, axis, 0, length - shift), {axis}, {shift}, {0}, -INFINITY);
    x = build_log_sum_exp(b, b.stack({x, shifted_x}, 0), {0}, false);
  }
  return b.cast(x, n[0]->dtype);
}

// Before opset 13, the axes from `axis` on are flattened into one.
Importer make_softmax_like_importer(const std::function<Value*(Builder&, Value* x, int64_t axis)>& apply) {
  return [apply](N n, Builder& b) {
    const Shape& shape = n[0]->shape;
    const int64_t axis = n.get_axis_attribute(n.opset < 13 ? 1 : -1);
    Value* x = n.opset < 13
                   ? b.reshape(n[0], concat_vectors(slice_vector(shape, 0, axis), {product(drop_front(shape, axis))}))
                   : n[0];
    return b.reshape(apply(b, x, axis), shape, {n[0]});
  };
}

Value* build_hardmax(Builder& b, Value* x, int64_t axis) {
  Value* max_index = build_arg_reduce(b, ArgReduce::kMax, x, axis, DType::i32);
  return build_one_hot(b, max_index, b.materialize_axis_dim(x, axis), b.scalar(x->dtype, 1), b.scalar(x->dtype, 0),
                       axis);
}

Value* build_nll_loss(N n, Value* log_probabilities, Builder& b) {
  Value* is_included = b.scalar(DType::boolean, 1);
  if (n.has_attribute("ignore_index")) is_included = b.negate(b.equal(n[1], n.get_int_attribute("ignore_index")));
  Value* classes = b.select(is_included, n[1], 0);
  Value* weights =
      b.select(is_included, n.get_optional_input(2) ? b.gather(n[2], classes) : b.scalar(n[0]->dtype, 1), 0);
  Value* selected = b.squeeze(b.take_along_axis(log_probabilities, b.unsqueeze(classes, {1}), 1), {1});
  Value* losses = b.select(is_included, b.mul(b.negate(selected), weights), 0);
  const auto sum_all = [&](Value* x) {
    return b.reduce(Reduce::kSum, b.broadcast(x, losses->shape, {losses}), iota(losses->rank()), false);
  };
  const int reduction_mode = n.get_enum_attribute("reduction", "mean", {"none", "sum", "mean"});
  if (reduction_mode == 0) return losses;
  return reduction_mode == 1 ? sum_all(losses) : b.div(sum_all(losses), sum_all(weights));
}

Results import_cross_entropy(N n, Builder& b) {
  Value* log_probabilities = b.apply(Softmax{1, true}, {n[0]});
  return Values{build_nll_loss(n, log_probabilities, b), log_probabilities};
}

}  // namespace

Importers get_reduction_importers() {
  using B = Builder&;
  using Axes = const Ints&;
  Importers importers{
      {"ReduceL1",
       make_reduce_importer([](B b, Value* x, Axes axes) { return build_sum(b, b.unary(Unary::kAbs, x), axes); })},
      {"ReduceSumSquare", make_reduce_importer(build_sum_of_squares)},
      {"ReduceL2", make_float_reduce_importer([](B b, Value* x, Axes axes) {
         return b.unary(Unary::kSqrt, build_sum_of_squares(b, x, axes));
       })},
      {"ReduceLogSum", make_float_reduce_importer(
                           [](B b, Value* x, Axes axes) { return b.unary(Unary::kLog, build_sum(b, x, axes)); })},
      {"ReduceLogSumExp",
       make_float_reduce_importer([](B b, Value* x, Axes axes) { return build_log_sum_exp(b, x, axes, true); })},
      {"ArgMax", make_arg_reduce_importer(ArgReduce::kMax)},
      {"ArgMin", make_arg_reduce_importer(ArgReduce::kMin)},

      {"CumSum",
       [](N n, B b) {
         return b.apply(CumSum{get_scan_axis(n), n.get_bool_attribute("exclusive"), n.get_bool_attribute("reverse")},
                        {n[0]});
       }},
      {"CumProd",
       [](N n, B b) {
         return build_cumulative_reduce(b, Reduce::kProduct, n[0], get_scan_axis(n), n.get_bool_attribute("exclusive"),
                                        n.get_bool_attribute("reverse"));
       }},
      {"LogCumSumExp", import_log_cumsum_exp},

      {"Softmax",
       make_softmax_like_importer([](B b, Value* x, int64_t axis) { return b.apply(Softmax{axis, false}, {x}); })},
      {"LogSoftmax",
       make_softmax_like_importer([](B b, Value* x, int64_t axis) { return b.apply(Softmax{axis, true}, {x}); })},
      {"Hardmax", make_softmax_like_importer(build_hardmax)},
      {"NegativeLogLikelihoodLoss", [](N n, B b) { return build_nll_loss(n, n[0], b); }},
      {"SoftmaxCrossEntropyLoss", import_cross_entropy},
  };
  for (size_t kind = 0; kind < kReduceOps.size(); ++kind) {
    importers[kReduceOps[kind]] = make_reduce_importer(
        [kind](B b, Value* x, Axes axes) { return b.reduce(static_cast<Reduce::Kind>(kind), x, axes); });
  }
  return importers;
}

}  // namespace tensorferry::onnx
