#include <algorithm>

#include "decompositions/numpy.h"
#include "frontends/keras/call.h"
#include "support/error.h"

namespace tensorferry::keras {
namespace {

// Returns the logical AND of two masks, either of which may be null.
Value* combine_masks(Builder& b, Value* lhs, Value* rhs) {
  return lhs && rhs ? b.logical_and(lhs, rhs) : (lhs ? lhs : rhs);
}

// Returns int32[queries, keys]: the query index minus the key index.
Value* emit_relative_positions(Builder& b, Value* queries, Value* keys, int64_t axis) {
  return b.sub(b.unsqueeze(b.iota(queries->dim(axis), {queries}), {1}), b.iota(keys->dim(axis), {keys}));
}

std::vector<std::string> get_projection_names(const ConfigValue& config) {
  if (config["use_gate"].get_bool()) return {"query_dense", "key_dense", "gate_dense", "value_dense", "output_dense"};
  return {"query_dense", "key_dense", "value_dense", "output_dense"};
}

WeightSpecs get_projection_weight_specs(const ConfigValue& config) {
  WeightSpecs specs;
  for (const std::string& owner : get_projection_names(config))
    specs = concat_vectors(specs, make_kernel_bias_specs(config, 1, owner));
  return specs;
}

// MultiHeadAttention and GroupedQueryAttention.
struct MultiHeadAttention {
  const LayerCall& n;
  Builder& b;
  const ConfigValue& query = n.get_argument(0, "query").value ? n.get_argument(0, "query") : n.get_argument(0)[0];
  const ConfigValue& value = n.get_argument(1, "value");
  const ConfigValue& key = n.get_argument(2, "key") ? n.get_argument(2, "key") : value;

  // Contracts the last `axes` axes of `x` with the leading axes of the kernel.
  Value* apply_projection(Value* x, std::string_view owner, int64_t axes = 1) const {
    const std::vector<std::string> owners = get_projection_names(n.layer.config);
    const bool has_bias = n.get_required_config("use_bias").get_bool();
    const size_t kernel_index = (std::ranges::find(owners, owner) - owners.begin()) * (has_bias ? 2 : 1);
    Value* kernel = n.get_weight(kernel_index);
    require(x->rank() > axes && kernel->rank() > axes, kInvalidOperand,
            "projection '{}' has input rank {} and kernel rank {}; expected both above {}", owner, x->rank(),
            kernel->rank(), axes);
    const Shape batch_shape = slice_vector(x->shape, 0, x->rank() - axes);
    const Shape feature_shape = drop_front(kernel->shape, axes);
    const Dim contracted_size = product(slice_vector(kernel->shape, 0, axes));
    Value* y = emit_dense(b, b.reshape(b.cast(x, n.dtype), concat_vectors(batch_shape, {contracted_size})),
                          b.reshape(kernel, {contracted_size, product(feature_shape)}),
                          has_bias ? b.flatten(n.get_weight(kernel_index + 1)) : nullptr);
    return b.reshape(y, concat_vectors(batch_shape, feature_shape));
  }

  Value* get_mask(const ConfigValue& tensor, std::string_view name) const {
    return n[name].value ? b.cast(n[name].value, DType::boolean) : tensor.mask;
  }

  Value* build_attention_mask() const {
    Value* combined_mask = n["attention_mask"] ? n["attention_mask"].to_tensor(b, DType::boolean) : nullptr;
    if (Value* rows = get_mask(query, "query_mask"))
      combined_mask = combine_masks(b, combined_mask, b.unsqueeze(rows, {-1}));
    for (Value* columns : {get_mask(value, "value_mask"), get_mask(key, "key_mask")}) {
      if (columns) combined_mask = combine_masks(b, combined_mask, b.unsqueeze(columns, {-2}));
    }
    const auto emit_distances = [&] {
      return b.expand_rank(emit_relative_positions(b, query.value, value.value, 1), 3);
    };
    if (n["use_causal_mask"].get_bool())
      combined_mask = combine_masks(b, combined_mask, b.less_equal(0, emit_distances()));
    if (const ConfigValue& window = n["sliding_window"]) {
      combined_mask = combine_masks(b, combined_mask, b.less(b.unary(Unary::kAbs, emit_distances()), window.get_int()));
    }
    return combined_mask;
  }

  // Grouped-query attention: each key or value head is shared by consecutive query heads.
  Value* repeat_kv_heads(Value* x, const Value* queries) const {
    if (x->dim(-2) == queries->dim(-2)) return x;
    return build_repeat_interleave(b, x, -2, b.materialize_shape({floor_div(queries->dim(-2), x->dim(-2))}));
  }

  Values emit_attention() const {
    require(query.value && value.value && key.value, kInvalidOperand,
            "arguments 'query', 'value' and 'key' must be tensors");
    Value* queries = apply_projection(query.value, "query_dense");
    const int64_t rank = queries->rank();
    const Ints axes =
        n["attention_axes"] ? normalize_axes(n["attention_axes"].get_ints(), rank - 1) : iota(1, rank - 2);
    const int64_t axis_count = std::ssize(axes);
    const Ints permutation = concat_vectors(concat_vectors(get_complement_axes(axes, rank - 1), axes), {rank - 1});
    const Shape batch_dims = select_elements(queries->shape, get_complement_axes(axes, rank - 1));
    const auto flatten_attention_axes = [&](Value* x) {
      x = repeat_kv_heads(x, queries);
      const Shape operand_batch_dims = select_elements(x->shape, get_complement_axes(axes, rank - 1));
      return b.reshape(b.transpose(x, permutation),
                       concat_vectors(operand_batch_dims, {product(select_elements(x->shape, axes)), x->dim(-1)}));
    };
    const double scale = 1 / std::sqrt(static_cast<double>(queries->dim(-1).value()));
    Value* keys = apply_projection(key.value, "key_dense");
    Value* scores =
        build_matmul(b, flatten_attention_axes(b.mul(queries, scale)), flatten_attention_axes(keys), false, true);
    const Shape scores_shape = concat_vectors(concat_vectors(batch_dims, select_elements(queries->shape, axes)),
                                              select_elements(keys->shape, axes));

    Value* attention_mask = build_attention_mask();
    if (attention_mask)
      attention_mask = b.expand_rank(attention_mask, std::max(attention_mask->rank(), 2 * axis_count));
    while (attention_mask && attention_mask->rank() < std::ssize(scores_shape))
      attention_mask = b.unsqueeze(attention_mask, {-2 * axis_count - 1});
    if (attention_mask && axis_count > 1)
      attention_mask = b.reshape(b.broadcast(attention_mask, scores_shape, {scores}), scores->shape);
    // On Keras's fused path, a fully masked query gets uniform attention weights instead of zeros.
    const bool returns_scores = n["return_attention_scores"].get_bool();
    const bool zeroes_masked =
        n.version >= Version{3, 10} && (returns_scores || n["dropout"].get_float(0) > 0 || rank != 4);
    scores = emit_masked_softmax(b, scores, {-1}, attention_mask, zeroes_masked);

    Value* y = build_matmul(b, scores, flatten_attention_axes(apply_projection(value.value, "value_dense")));
    y = b.transpose(
        b.reshape(y, concat_vectors(concat_vectors(batch_dims, select_elements(queries->shape, axes)), {y->dim(-1)})),
        invert_permutation(permutation));
    if (n["use_gate"].get_bool()) y = b.mul(y, b.unary(Unary::kSigmoid, apply_projection(query.value, "gate_dense")));
    y = apply_projection(y, "output_dense", 2);
    return returns_scores ? Values{y, b.reshape(scores, scores_shape)} : Values{y};
  }
};

Results import_multi_head_attention(LayerCall& n, Builder& b) {
  require(n.arguments.positional.items.size() <= 3, kUnsupportedFeature,
          "attention masks must be passed as keyword arguments");
  const MultiHeadAttention attention{n, b};
  n.masks = {attention.get_mask(attention.query, "query_mask")};
  return attention.emit_attention();
}

Value* emit_attention_scores(const LayerCall& n, Builder& b, Value* queries, Value* keys) {
  const bool has_scale = n.get_required_config("use_scale").get_bool();
  const auto apply_scale = [&](Value* x) { return has_scale ? b.mul(x, n.get_weight(0)) : x; };
  const bool is_additive = n.layer.kind == "AdditiveAttention";
  if (!is_additive && n["score_mode"].get_string("dot") == "dot")
    return apply_scale(build_matmul(b, queries, keys, false, true));
  Value* pairs = b.add(b.unsqueeze(queries, {-2}), b.unsqueeze(keys, {-3}));
  pairs = is_additive ? apply_scale(b.unary(Unary::kTanh, pairs)) : b.unary(Unary::kTanh, apply_scale(pairs));
  Value* scores = b.reduce(Reduce::kSum, pairs, {-1}, false);
  return is_additive ? scores : b.mul(scores, n.get_weight(has_scale ? 1 : 0));
}

// Imports Attention and AdditiveAttention, whose inputs are [query, value] or [query, value, key].
Results import_attention(LayerCall& n, Builder& b) {
  const Values inputs = n.get_inputs();
  const Values masks = n.get_input_masks();
  require(inputs.size() == 2 || inputs.size() == 3, kInvalidOperand, "{} has {} inputs; expected 2 or 3", n.layer.kind,
          inputs.size());
  Value* attention_mask = masks[1] ? b.unsqueeze(masks[1], {-2}) : nullptr;
  if (n["use_causal_mask"].get_bool() || n["causal"].get_bool()) {
    attention_mask =
        combine_masks(b, attention_mask, b.less_equal(0, emit_relative_positions(b, inputs[0], inputs[1], -2)));
  }
  Value* weights = emit_masked_softmax(b, emit_attention_scores(n, b, inputs[0], inputs.back()), {-1}, attention_mask,
                                       n.version >= Version{3, 16});
  Value* y = build_matmul(b, weights, inputs[1]);
  if (masks[0]) y = b.select(b.unsqueeze(masks[0], {-1}), y, 0);
  return n["return_attention_scores"].get_bool() ? Values{y, weights} : Values{y};
}

}  // namespace

bool clears_input_masks(const Layer& layer, Version version) {
  return layer.kind == "MultiHeadAttention" && version >= Version{3, 9};
}

LayerTypes get_attention_layers() {
  return {
      {"MultiHeadAttention GroupedQueryAttention GroupQueryAttention", import_multi_head_attention,
       LayerType::kDropsMask, get_projection_weight_specs},
      {"Attention AdditiveAttention", import_attention, LayerType::kPropagatesMask,
       [](const ConfigValue& config) {
         return WeightSpecs((config["use_scale"].get_bool() ? 1 : 0) + (config["score_mode"].text == "concat" ? 1 : 0));
       }},
  };
}

}  // namespace tensorferry::keras
