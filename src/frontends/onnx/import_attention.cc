#include "decompositions/einsum.h"
#include "frontends/onnx/node.h"
#include "frontends/onnx/sequence.h"
#include "support/error.h"

namespace tensorferry::onnx {
namespace {

// [batch, length, heads * depth] to [batch, heads, length, depth].
Value* split_heads(Value* x, int64_t heads, Builder& b) {
  require(x->rank() == 3 && heads >= 1, kInvalidOperand,
          "cannot split a tensor of rank {} into {} heads; expected rank 3 and at least 1 head", x->rank(), heads);
  return b.transpose(b.reshape(x, {x->dim(0), x->dim(1), heads, floor_div(x->dim(2), heads)}), {0, 2, 1, 3});
}

Value* merge_heads(Value* x, Builder& b) {
  return b.reshape(b.transpose(x, {0, 2, 1, 3}), {x->dim(0), x->dim(2), x->dim(1) * x->dim(3)});
}

Value* concat_past(Value* past, Value* x, Builder& b) { return past ? b.concat({past, x}, 2) : x; }

// A scale of 0 selects the default, in all ops but the standard Attention.
AttentionOptions get_attention_options(N n) {
  AttentionOptions options;
  if (n.get_float_attribute("scale", 0) != 0) options.scale = n.get_float_attribute("scale", 0);
  return options;
}

Value* apply_softcap(N n, Value* scores, Builder& b) {
  const float cap = n.get_float_attribute("softcap", 0);
  return cap > 0 ? b.mul(b.unary(Unary::kTanh, b.div(scores, cap)), cap) : scores;
}

void add_mask(AttentionOptions& options, Value* mask, DType dtype, Builder& b) {
  if (!mask) return;
  Value* bias = mask->dtype == DType::boolean ? b.select(mask, b.scalar(dtype, 0), -INFINITY) : b.cast(mask, dtype);
  options.mask = options.mask ? b.add(options.mask, bias) : bias;
}

// Reshapes a scalar or a per-batch vector so that it broadcasts against the attention scores.
Value* reshape_per_batch(Value* values, Builder& b) { return b.reshape_to_axis(b.cast(values, DType::i32), 0, 4); }

// Sliding-window mask: query i attends to the keys from `offset` + i - `left` to `offset` + i + `right`. A negative
// `left` or `right` means unbounded.
void add_window_mask(AttentionOptions& options, Value* queries, Value* keys, Value* offset, int64_t left, int64_t right,
                     Builder& b) {
  if (left < 0 && right < 0) return;
  Value* indices = b.add(b.reshape_to_axis(b.iota(queries->dim(2), {queries}), 2, 4), reshape_per_batch(offset, b));
  Value* distances = b.sub(b.iota(keys->dim(2), {keys}), indices);
  if (left >= 0) add_mask(options, b.less_equal(-std::min(left, Slice::kMaxBound), distances), queries->dtype, b);
  if (right >= 0) add_mask(options, b.less_equal(distances, std::min(right, Slice::kMaxBound)), queries->dtype, b);
}

Results import_attention(N n, Builder& b) {
  const bool is_packed = n[0]->rank() == 3;
  const auto heads = [&](int64_t input, std::string_view key) {
    return is_packed ? split_heads(n[input], n.get_int_attribute(key), b) : n[input];
  };
  Value* queries = heads(0, "q_num_heads");
  Value* keys = concat_past(n.get_optional_input(4), heads(1, "kv_num_heads"), b);
  Value* values = concat_past(n.get_optional_input(5), heads(2, "kv_num_heads"), b);
  require(queries->rank() == 4 && keys->rank() == 4, kInvalidOperand,
          "inputs Q and K have ranks {} and {}; expected both 3 or both 4", n[0]->rank(), n[1]->rank());

  AttentionOptions options{n.has_attribute("scale") ? std::optional<double>(n.get_float_attribute("scale", 0))
                                                    : std::nullopt};
  add_mask(options, n.get_optional_input(3), queries->dtype, b);
  if (Value* mask = options.mask; mask && mask->rank() > 0 && (n.opset > 23 || mask->dim(-1) != 1))
    options.mask = b.pad(mask, {-1}, {0}, {max(keys->dim(2) - mask->dim(-1), 0)}, -INFINITY);
  Value* offset = n.get_optional_input(4) ? b.materialize_axis_dim(n[4], 2) : b.materialize_dim(0);
  if (n.get_optional_input(6)) {
    offset = b.sub(b.cast(n[6], DType::i32), b.materialize_axis_dim(queries, 2));
    add_mask(options, b.less(b.iota(keys->dim(2), {keys}), reshape_per_batch(n[6], b)), queries->dtype, b);
  }
  const int64_t left = n.get_int_attribute("left_window_size", -1);
  options.zero_if_fully_masked = options.mask || left >= 0;
  add_window_mask(options, queries, keys, offset, left,
                  n.get_bool_attribute("is_causal") ? 0 : n.get_int_attribute("right_window_size", -1), b);

  Values stages;  // in the order of qk_matmul_output_mode
  options.transform_scores = [&](Value* scores) {
    stages = {scores, apply_softcap(n, scores, b)};
    stages.push_back(options.mask ? b.add(stages[1], options.mask) : stages[1]);
    return stages[1];
  };
  options.transform_weights = [&](Value* weights) {
    stages.push_back(b.select(b.less(-INFINITY, b.reduce(Reduce::kMax, stages[2], {-1})), weights, 0));
    return weights;
  };
  Value* y = build_attention(b, queries, keys, b.cast(values, queries->dtype), options);
  const int64_t stage = n.get_int_attribute("qk_matmul_output_mode", 0);
  require(stage >= 0 && stage < 4, kInvalidAttribute, "attribute 'qk_matmul_output_mode' is {}; expected 0 to 3",
          stage);
  return Values{is_packed ? merge_heads(y, b) : y, keys, values, stages[stage]};
}

Results import_flex_attention(N n, Builder& b) {
  const DType dtype = n.get_dtype_attribute("softmax_precision", n[0]->dtype == DType::f64 ? DType::f64 : DType::f32);
  const auto make_modifier = [&](std::string_view key) {
    return [&n, &b, key](Value* x) {
      const Values results = n.has_attribute(key) ? n.import_subgraph(key, {x}, b) : Values{x};
      require(results.size() == 1 && results[0]->dtype == x->dtype, kInvalidAttribute,
              "subgraph '{}' of FlexAttention must return one tensor of its input's element type, {}", key,
              get_dtype_name(x->dtype));
      return results[0];
    };
  };
  AttentionOptions options = get_attention_options(n);
  options.transform_scores = make_modifier("score_mod");
  options.transform_weights = make_modifier("prob_mod");
  return b.cast(build_attention(b, b.cast(n[0], dtype), b.cast(n[1], dtype), b.cast(n[2], dtype), options),
                n[0]->dtype);
}

// The state is one matrix per value head, and each token adds an outer product to it.
Results import_linear_attention(N n, Builder& b) {
  const int rule = n.get_enum_attribute("update_rule", "gated_delta", {"linear", "gated", "delta", "gated_delta"});
  const bool is_gated = rule % 2 == 1;
  const bool has_delta_rule = rule >= 2;
  const int64_t key_heads = n.get_int_attribute("kv_num_heads");
  const int64_t heads = n.get_int_attribute("v_num_heads", 0) > 0 ? n.get_int_attribute("v_num_heads") : key_heads;
  // Returns [length, batch, heads, rows, depth]. Fewer heads than `heads` are repeated; more are grouped into rows.
  const auto get_tokens = [&](int64_t input, int64_t input_heads) {
    Value* x = b.transpose(split_heads(b.cast(n[input], DType::f32), input_heads, b), {2, 0, 1, 3});
    if (input_heads < heads) x = b.gather(x, b.div(b.iota(heads), heads / input_heads), 2);
    return b.reshape(x, {x->dim(0), x->dim(1), heads, floor_div(x->dim(2), heads), x->dim(3)});
  };
  require(heads >= 1, kInvalidAttribute, "attribute 'kv_num_heads' is {}; expected at least 1", key_heads);
  Values scanned{get_tokens(0, n.get_int_attribute("q_num_heads")), get_tokens(1, key_heads), get_tokens(2, heads)};
  if (is_gated) scanned.push_back(b.transpose(b.unary(Unary::kExp, get_tokens(4, heads)), {0, 1, 2, 4, 3}));
  if (has_delta_rule) scanned.push_back(get_tokens(5, n[5]->dim(-1).value()));
  const Dim depth = scanned[0]->dim(-1);
  Value* initial_state = n.get_optional_input(3)
                             ? b.cast(n[3], DType::f32)
                             : b.fill(DType::f32, {n[0]->dim(0), heads, depth, scanned[2]->dim(-1)}, 0, {n[0]});
  const auto step = [&](Builder& inner, const Values& xs) {
    Value* state = is_gated ? inner.mul(xs[0], xs[4]) : xs[0];
    Value* update = has_delta_rule ? inner.mul(inner.sub(xs[3], build_matmul(inner, xs[2], state)), xs.back()) : xs[3];
    state = inner.add(state, inner.mul(inner.transpose(xs[2], {0, 1, 3, 2}), update));
    return Values{state, build_matmul(inner, xs[1], state), state};
  };
  const Values scan_results = build_scan({initial_state}, scanned, step, b);
  const double scale = get_attention_options(n).scale.value_or(1 / std::sqrt(static_cast<double>(depth.value())));
  Value* y = b.reshape(b.mul(scan_results[1], scale), {scan_results[1]->dim(0), scan_results[1]->dim(1),
                                                       product(drop_front(scan_results[1]->shape, 2))});
  const DType state_type = n[n.get_optional_input(3) ? 3 : 0]->dtype;
  return Values{b.cast(b.transpose(y, {1, 0, 2}), n[0]->dtype), b.cast(scan_results[0], state_type),
                b.cast(b.transpose(scan_results[2], {1, 0, 2, 3, 4}), state_type)};
}

// Rotates pairs of the leading elements of x[batch, heads, length, depth] by angles[batch, length, pairs].
Value* apply_rotation(Value* x, Value* cosines, Value* sines, bool interleaved, Builder& b) {
  const Dim pairs = cosines->dim(-1);
  const auto half = [&](int k) {
    return interleaved ? b.slice(x, 3, k, pairs * 2, 2) : b.slice(x, 3, pairs * k, pairs * (k + 1));
  };
  cosines = b.unsqueeze(cosines, {-3});
  sines = b.unsqueeze(sines, {-3});
  const Values rotated_halves{b.sub(b.mul(half(0), cosines), b.mul(half(1), sines)),
                              b.add(b.mul(half(0), sines), b.mul(half(1), cosines))};
  Value* y = interleaved ? b.reshape(b.stack(rotated_halves, -1),
                                     concat_vectors(slice_vector(x->shape, 0, 3), {pairs * 2}), {x})
                         : b.concat(rotated_halves, 3);
  return x->dim(3) == pairs * 2 ? y : b.concat({y, b.slice(x, 3, pairs * 2, x->dim(3))}, 3);
}

Value* build_rotary_embedding(N n, int64_t heads, Value* cosines, Value* sines, Builder& b) {
  const bool is_packed = n[0]->rank() == 3;
  Value* y = apply_rotation(is_packed ? split_heads(n[0], heads, b) : n[0], cosines, sines,
                            n.get_bool_attribute("interleaved"), b);
  return is_packed ? merge_heads(y, b) : y;
}

Results import_rotary_embedding(N n, Builder& b) {
  const auto angles = [&](int64_t input) { return n.get_optional_input(3) ? b.gather(n[input], n[3]) : n[input]; };
  return build_rotary_embedding(n, n.get_int_attribute("num_heads", 0), angles(1), angles(2), b);
}

// ONNX Runtime contrib ops (com.microsoft).

void reject_unsupported_features(N n, std::initializer_list<std::string_view> keys, int64_t max_input_count) {
  for (const std::string_view key : keys) {
    if (n.get_int_attribute(key, 0) > 0)
      fail(kUnsupportedFeature, "{} with attribute '{}' = {} is not supported", n.get_op_type(), key,
           n.get_int_attribute(key));
  }
  for (int64_t i = max_input_count; i < std::ssize(n.inputs); ++i) {
    if (n.get_optional_input(i)) fail(kUnsupportedFeature, "input {} of {} is not supported", i, n.get_op_type());
  }
}

// A single position ID is the offset of the first token.
Results import_fused_rotary_embedding(N n, Builder& b) {
  reject_unsupported_features(n, {"is_packed_batching"}, 4);
  require(n.get_float_attribute("scale", 1) == 1, kUnsupportedFeature,
          "RotaryEmbedding with attribute 'scale' = {} is not supported", n.get_float_attribute("scale", 1));
  Value* positions = n[1];
  if (positions->rank() < 2) positions = b.add(b.iota(n[0]->dim(-2), {n[0]}), b.cast(positions, DType::i32));
  int64_t heads = n.get_int_attribute("num_heads", 0);
  if (heads == 0) heads = floor_div(n[0]->dim(-1), max(n[2]->dim(1) * 2, 1)).value();
  return build_rotary_embedding(n, heads, b.gather(n[2], positions), b.gather(n[3], positions), b);
}

// `mask` is [batch, keys], [batch, queries, keys], or a vector of end indices, optionally followed by start indices.
Value* build_key_mask(Value* mask, Value* keys, Builder& b) {
  if (mask->rank() == 2) return b.unsqueeze(b.less(0, mask), {1, 2});
  if (mask->rank() == 3) return b.unsqueeze(b.less(0, mask), {1});
  const Dim batch = keys->dim(0);
  const bool has_starts = mask->size() == batch * 2;
  if (mask->rank() != 1 || (!has_starts && is_provably_unequal(mask->size(), batch)))
    fail(kUnsupportedFeature, "an attention mask of type {} is not supported", format_type(*mask));
  Value* indices = b.iota(keys->dim(2), {keys});
  if (!has_starts) return b.less(indices, reshape_per_batch(mask, b));
  const Values bounds = b.split(mask, 0, {batch, batch});
  return b.logical_and(b.less(indices, reshape_per_batch(bounds[0], b)),
                       b.less_equal(reshape_per_batch(bounds[1], b), indices));
}

Value* build_contrib_attention(N n, Value* queries, Value* keys, Value* values, Value* mask, Builder& b) {
  AttentionOptions options = get_attention_options(n);
  const DType dtype = queries->dtype;
  add_mask(options, n.get_optional_input(5), dtype, b);
  if (mask)
    add_mask(
        options,
        b.select(build_key_mask(mask, keys, b), 0, b.scalar(dtype, n.get_float_attribute("mask_filter_value", -10000))),
        dtype, b);
  if (n.get_bool_attribute("unidirectional"))
    add_window_mask(options, queries, keys, b.sub(b.materialize_axis_dim(keys, 2), b.materialize_axis_dim(queries, 2)),
                    -1, 0, b);
  return merge_heads(build_attention(b, queries, keys, values, options), b);
}

Results import_self_attention(N n, Builder& b) {
  reject_unsupported_features(n, {"do_rotary", "past_present_share_buffer"}, 6);
  const Ints sizes = n.get_ints_attribute("qkv_hidden_sizes", Ints(3, n[1]->dim(1).value() / 3));
  require(sizes.size() == 3, kInvalidAttribute, "attribute 'qkv_hidden_sizes' has {} elements; expected 3",
          sizes.size());
  const Values weights = b.split(n[1], 1, to_shape(sizes));
  Values qkv;
  for (int i = 0; i < 3; ++i) {
    Value* x = build_matmul(b, n[0], weights[i]);
    if (n.get_optional_input(2)) x = b.add(x, b.split(n[2], 0, to_shape(sizes))[i]);
    Value* past = i > 0 && n.get_optional_input(4) ? b.select_index(n[4], 0, i - 1) : nullptr;
    qkv.push_back(concat_past(past, split_heads(x, n.get_int_attribute("num_heads"), b), b));
  }
  return Values{build_contrib_attention(n, qkv[0], qkv[1], qkv[2], n.get_optional_input(3), b),
                n.has_output(1) ? b.stack(drop_front(qkv, 1), 0) : nullptr};
}

// Keys and values of rank 4 are already split into heads, and already include their bias.
Results import_multi_head_attention(N n, Builder& b) {
  reject_unsupported_features(n, {}, 8);
  require(n[0]->rank() == 3 && n.get_optional_input(2), kUnsupportedFeature,
          "MultiHeadAttention with packed QKV or KV inputs is not supported");
  Values qkv;
  Dim begin;
  for (int i = 0; i < 3; ++i) {
    Value* x = n[i];
    if (x->rank() == 3) {
      if (n.get_optional_input(3)) x = b.add(x, b.slice(n[3], 0, begin, begin + x->dim(2)));
      begin = begin + x->dim(2);
      x = concat_past(i > 0 ? n.get_optional_input(5 + i) : nullptr,
                      split_heads(x, n.get_int_attribute("num_heads"), b), b);
    }
    qkv.push_back(x);
  }
  return Values{build_contrib_attention(n, qkv[0], qkv[1], qkv[2], n.get_optional_input(4), b), qkv[1], qkv[2]};
}

// The past KV cache may be a preallocated buffer. Input 5 is each sequence's last index, and input 6 the maximum
// length.
Results import_group_query_attention(N n, Builder& b) {
  reject_unsupported_features(n, {"smooth_softmax", "kv_cache_bit_width", "sliding_window_cache", "qk_output"}, 11);
  require(n.get_bool_attribute("causal", true) && !n.has_attribute("qk_norm_epsilon"), kUnsupportedFeature,
          "GroupQueryAttention with 'causal' = 0 or with 'qk_norm_epsilon' is not supported");
  const Ints heads{n.get_int_attribute("num_heads"), n.get_int_attribute("kv_num_heads"),
                   n.get_int_attribute("kv_num_heads")};
  Values qkv;
  if (!n.get_optional_input(1))
    qkv = b.split(split_heads(n[0], checked_add(heads[0], checked_mul(heads[1], 2)), b), 1, to_shape(heads));
  for (int i = 0; qkv.size() < 3; ++i) qkv.push_back(split_heads(n[i], heads[i], b));
  Value* count = b.materialize_axis_dim(n[0], 1);
  Value* total = b.flatten(b.cast(n[6], DType::i32));
  Value* ends = b.add(b.flatten(b.cast(n[5], DType::i32)), 1);
  Value* starts = b.max(b.sub(ends, count), 0);
  Value* positions =
      n.get_optional_input(9) ? n[9] : b.add(b.iota(n[0]->dim(1), {n[0]}), b.reshape_to_axis(starts, 0, 2));
  for (int i = 0; i < 2 && n.get_bool_attribute("do_rotary"); ++i)
    qkv[i] = apply_rotation(qkv[i], b.gather(n[7], positions), b.gather(n[8], positions),
                            n.get_bool_attribute("rotary_interleaved"), b);
  for (const int i : {1, 2}) {
    if (!n.get_optional_input(i + 2)) continue;
    Value* padding = b.max(b.sub(total, b.materialize_axis_dim(n[i + 2], 2)), 0);
    Value* cache = b.apply(Pad{{2}}, {n[i + 2], b.ints({0}), padding, b.scalar(n[i + 2]->dtype, 0)});
    cache = b.select(b.less(b.reshape_to_axis(b.iota(cache->dim(2), {cache}), 2, 4), reshape_per_batch(starts, b)),
                     cache, 0);
    qkv[i] = update_cache(cache, qkv[i], starts, 2, false, b);
  }
  AttentionOptions options = get_attention_options(n);
  if (Value* bias = n.get_optional_input(10))
    add_mask(options, b.pad(bias, {-1}, {0}, {max(qkv[1]->dim(2) - bias->dim(-1), 0)}), n[0]->dtype, b);
  add_window_mask(options, qkv[0], qkv[1], starts,
                  std::max<int64_t>(n.get_int_attribute("local_window_size", -1), 0) - 1, 0, b);
  options.transform_scores = [&](Value* scores) { return apply_softcap(n, scores, b); };
  return Values{merge_heads(build_attention(b, qkv[0], qkv[1], qkv[2], options), b), qkv[1], qkv[2]};
}

}  // namespace

Importers get_attention_importers() {
  return {
      {"Attention", import_attention},
      {"ai.onnx.preview.FlexAttention", import_flex_attention},
      {"LinearAttention", import_linear_attention},
      {"RotaryEmbedding", import_rotary_embedding},
      {"com.microsoft.RotaryEmbedding", import_fused_rotary_embedding},
      {"com.microsoft.Attention", import_self_attention},
      {"com.microsoft.MultiHeadAttention", import_multi_head_attention},
      {"com.microsoft.GroupQueryAttention", import_group_query_attention},
  };
}

}  // namespace tensorferry::onnx
