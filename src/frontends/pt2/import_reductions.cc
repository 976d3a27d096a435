#include "decompositions/arrays.h"
#include "decompositions/math.h"
#include "decompositions/numpy.h"
#include "frontends/common/torch_decompositions.h"
#include "frontends/pt2/node.h"
#include "support/error.h"

namespace tensorferry::pt2 {
namespace {

// An absent or empty `dim` selects all axes.
Ints get_reduction_axes(N n) { return n[0]->rank() == 0 ? Ints() : n.get_ints_attribute("dim", iota(n[0]->rank())); }

Value* build_reduction(N n, Builder& b, Reduce::Kind kind, Value* x) {
  return b.reduce(kind, x, get_reduction_axes(n), n.get_bool_attribute("keepdim"));
}

Importer make_reduce_importer(Reduce::Kind kind) {
  return [=](N n, Builder& b) { return build_reduction(n, b, kind, n.get_promoted_input(0, b)); };
}

Importer make_boolean_reduce_importer(Reduce::Kind kind) {
  return [=](N n, Builder& b) { return build_reduction(n, b, kind, b.cast(n[0], DType::boolean)); };
}

Value* build_extremum_index(N n, Builder& b, ArgReduce::Kind kind) {
  if (n.has_argument("dim"))
    return build_arg_reduce(b, kind, n[0], n.get_axis_attribute("dim"), DType::i64, n.get_bool_attribute("keepdim"));
  Value* index = build_arg_reduce(b, kind, b.flatten(n[0]), 0, DType::i64);
  return n.get_bool_attribute("keepdim") ? b.expand_rank(index, n[0]->rank()) : index;
}

// max and min have three overloads: over all elements, of two tensors, and along an axis with the indices.
Importer make_min_max_importer(bool is_max) {
  return [=](N n, Builder& b) -> Results {
    if (n.has_argument("other")) {
      Value* x = n.get_promoted_input(0, b);
      if (x->dtype == DType::boolean) return is_max ? b.logical_or(x, n[1]) : b.logical_and(x, n[1]);
      return b.binary(is_max ? Binary::kMax : Binary::kMin, x, n.get_promoted_input(1, b));
    }
    Value* value = build_reduction(n, b, is_max ? Reduce::kMax : Reduce::kMin, n[0]);
    if (!n.has_argument("dim")) return value;
    return Values{value, build_extremum_index(n, b, is_max ? ArgReduce::kMax : ArgReduce::kMin)};
  };
}

// var_mean and std_mean return the mean as their second result.
Importer make_variance_importer(bool is_std) {
  return [=](N n, Builder& b) {
    Value* x = n[0];
    const Ints axes = normalize_axes(get_reduction_axes(n), x->rank());
    Value* y = build_variance(b, x, axes, n.get_bool_attribute("keepdim"));
    if (const double correction = n.get_float_attribute("correction", n.get_bool_attribute("unbiased", true) ? 1 : 0);
        correction != 0) {
      Value* count = b.cast(b.materialize_dim(product(select_elements(x->shape, axes)), {x}), DType::f32);
      y = b.mul(y, b.cast(b.div(count, b.max(b.sub(count, correction), 0)), x->dtype));
    }
    if (is_std) y = b.unary(Unary::kSqrt, y);
    return n.get_result_count() > 1 ? Values{y, build_reduction(n, b, Reduce::kMean, x)} : Values{y};
  };
}

Value* build_vector_norm(Builder& b, Value* x, double order, const Ints& axes, bool keep_axes) {
  const auto sum = [&](Value* terms) { return b.reduce(Reduce::kSum, terms, axes, keep_axes); };
  if (order == 2) return b.unary(Unary::kSqrt, sum(b.mul(x, x)));
  if (order == 0) return sum(b.cast(b.cast(x, DType::boolean), x->dtype));
  Value* magnitude = b.unary(Unary::kAbs, x);
  if (order == 1) return sum(magnitude);
  if (std::isinf(order)) return b.reduce(order > 0 ? Reduce::kMax : Reduce::kMin, magnitude, axes, keep_axes);
  return b.binary(Binary::kPow, sum(b.binary(Binary::kPow, magnitude, order)), 1 / order);
}

Importer make_norm_importer(const char* order) {
  return [=](N n, Builder& b) {
    return build_vector_norm(b, n.get_promoted_input(0, b), n.get_float_attribute(order, 2), get_reduction_axes(n),
                             n.get_bool_attribute("keepdim"));
  };
}

Results import_linalg_norm(N n, Builder& b) {
  const bool is_frobenius = n.get_string_attribute("ord", "fro") == "fro";
  require(is_frobenius || get_reduction_axes(n).size() == 1, kUnsupportedFeature,
          "matrix norms other than the Frobenius norm are not supported");
  return build_vector_norm(b, n.get_promoted_input(0, b), is_frobenius ? 2 : n.get_float_attribute("ord"),
                           get_reduction_axes(n), n.get_bool_attribute("keepdim"));
}

Results import_cosine_similarity(N n, Builder& b) {
  const Ints axes{n.get_int_attribute("dim", 1)};
  const auto normalize_vector = [&](Value* x, Value* other) {
    x = b.broadcast(x, other->shape, {other});
    return b.div(x, b.max(build_vector_norm(b, x, 2, axes, true), n.get_float_attribute("eps", 1e-8)));
  };
  Value* left = normalize_vector(n[0], n[1]);
  return b.reduce(Reduce::kSum, b.mul(left, normalize_vector(n[1], n[0])), axes, false);
}

Results import_cdist(N n, Builder& b) {
  Value* rows = b.unsqueeze(n[0], {-2});
  return build_vector_norm(b, b.sub(rows, b.unsqueeze(n[1], {-3})), n.get_float_attribute("p", 2), {-1}, false);
}

Results import_pairwise_distance(N n, Builder& b) {
  return build_vector_norm(b, b.add(b.sub(n[0], n[1]), n.get_float_attribute("eps", 1e-6)),
                           n.get_float_attribute("p", 2), {-1}, n.get_bool_attribute("keepdim"));
}

// g * v / norm(v), with the L2 norm over all axes except `dim`.
Results import_weight_norm(N n, Builder& b) {
  const Ints axes = n.get_int_attribute("dim") == -1 ? iota(n[0]->rank())
                                                     : get_complement_axes({n.get_axis_attribute("dim")}, n[0]->rank());
  return b.mul(n[0], b.div(n[1], build_vector_norm(b, n[0], 2, axes, true)));
}

Values import_sort(N n, Builder& b) {
  const int64_t axis = n.get_axis_attribute("dim", -1);
  Value* x = n[0]->dtype == DType::boolean ? b.cast(n[0], DType::i32) : n[0];
  return build_top_k(b, x, b.materialize_axis_dim(x, axis), axis, n.get_bool_attribute("descending"));
}

Results import_topk(N n, Builder& b) {
  return build_top_k(b, n[0], b.reshape(n.get_index_vector("k", b), {}), n.get_axis_attribute("dim", -1),
                     n.get_bool_attribute("largest", true));
}

Results import_kthvalue(N n, Builder& b) {
  const int64_t axis = n.get_axis_attribute("dim", -1);
  Values results = build_top_k(b, n[0], b.reshape(n.get_index_vector("k", b), {}), axis, false);
  for (Value*& result : results)
    result = n.get_bool_attribute("keepdim") ? b.slice(result, axis, -1, Slice::kMaxBound)
                                             : b.select_index(result, axis, -1);
  return results;
}

Results import_aminmax(N n, Builder& b) {
  return Values{build_reduction(n, b, Reduce::kMin, n[0]), build_reduction(n, b, Reduce::kMax, n[0])};
}

Results import_count_nonzero(N n, Builder& b) {
  return build_reduction(n, b, Reduce::kSum, b.cast(b.cast(n[0], DType::boolean), DType::i32));
}

Importer make_cumulative_importer(Reduce::Kind kind) {
  return [=](N n, Builder& b) {
    return build_cumulative_reduce(b, kind, n.get_promoted_input(0, b), n.get_axis_attribute("dim"), false, false);
  };
}

}  // namespace

Importers get_reduction_importers() {
  return {
      {"sum", make_reduce_importer(Reduce::kSum)},
      {"mean", make_reduce_importer(Reduce::kMean)},
      {"prod", make_reduce_importer(Reduce::kProduct)},
      {"amax", make_reduce_importer(Reduce::kMax)},
      {"amin", make_reduce_importer(Reduce::kMin)},
      {"aminmax", import_aminmax},
      {"max", make_min_max_importer(true)},
      {"min", make_min_max_importer(false)},
      {"argmax", [](N n, Builder& b) { return build_extremum_index(n, b, ArgReduce::kMax); }},
      {"argmin", [](N n, Builder& b) { return build_extremum_index(n, b, ArgReduce::kMin); }},
      {"any", make_boolean_reduce_importer(Reduce::kMax)},
      {"all", make_boolean_reduce_importer(Reduce::kMin)},
      {"count_nonzero", import_count_nonzero},
      {"logsumexp",
       [](N n, Builder& b) {
         return build_log_sum_exp(b, n.get_promoted_input(0, b), get_reduction_axes(n),
                                  n.get_bool_attribute("keepdim"));
       }},
      {"var", make_variance_importer(false)},
      {"std", make_variance_importer(true)},
      {"var_mean", make_variance_importer(false)},
      {"std_mean", make_variance_importer(true)},

      {"norm", make_norm_importer("p")},
      {"linalg_vector_norm", make_norm_importer("ord")},
      {"linalg_norm", import_linalg_norm},
      {"cosine_similarity", import_cosine_similarity},
      {"cdist", import_cdist},
      {"_cdist_forward", import_cdist},
      {"pairwise_distance", import_pairwise_distance},
      {"_weight_norm", import_weight_norm},

      {"cumsum",
       [](N n, Builder& b) { return b.apply(CumSum{n.get_axis_attribute("dim")}, {n.get_promoted_input(0, b)}); }},
      {"cumprod", make_cumulative_importer(Reduce::kProduct)},
      {"cummax", make_cumulative_importer(Reduce::kMax)},
      {"cummin", make_cumulative_importer(Reduce::kMin)},
      {"topk", import_topk},
      {"kthvalue", import_kthvalue},
      {"sort", import_sort},
      {"argsort", [](N n, Builder& b) { return import_sort(n, b)[1]; }},
  };
}

}  // namespace tensorferry::pt2
