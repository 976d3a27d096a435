#include "quantization/quantize.h"

#include <algorithm>
#include <ranges>

#include "eval/quantized.h"
#include "ops/ops.h"
#include "quantization/equalization.h"
#include "quantization/range_selection.h"
#include "quantization/sensitivity.h"
#include "quantization/weight_only.h"
#include "support/error.h"

namespace tensorferry {
namespace quantization {
namespace {

// A weighted op stays float, because quantizing it would cause too much error.
constexpr DiagnosticCode kFloatFallback{"float-fallback"};
// The model has no float32 weights that are large enough to quantize.
constexpr DiagnosticCode kNothingQuantized{"nothing-quantized"};

Values get_float_inputs_and_outputs(const Graph& graph) {
  Values io_values = concat_vectors(graph.inputs(), graph.outputs());
  std::erase_if(io_values, [](const Value* value) { return value->dtype != DType::f32 || value->is_literal(); });
  return io_values;
}

// Lazy weights would otherwise be recomputed for each sample.
void materialize_weights(const std::vector<SharedWeights>& weight_sets, Graph& graph) {
  for (const SharedWeights& weight_set : weight_sets) {
    if (match_quantized_tensor(weight_set.get_tensor())) continue;
    const Tensor materialized = weight_set.get_tensor().materialize();
    const auto is_finite = [](float x) { return std::isfinite(x); };
    if (!std::all_of(materialized.data<float>(), materialized.data<float>() + materialized.size(), is_finite)) {
      fail(kInvalidOperand, "the weights of {} hold NaN or infinity", weight_set.ops[0]->source);
    }
    Value* weights = graph.get_literal(ValueInfo::from_constant(materialized));
    for (Node* weighted_op : weight_set.ops) graph.set_operand(weighted_op, 1, weights);
  }
}

// Returns `bias` as dequantized int32, or as plain floats if it overflows.
Tensor make_dequantized_bias(const std::vector<double>& bias, const Tensor& weight_scales, float input_scale) {
  const auto int32_bias =
      quantize_bias(bias, input_scale, std::ranges::to<std::vector<float>>(weight_scales.to_double_vector()));
  if (!int32_bias) return Tensor::from_doubles(bias);
  const Tensor scales = Tensor::from_doubles(std::ranges::to<std::vector<double>>(int32_bias->scales));
  return QuantizedTensor{int32_bias->integers, scales, Tensor::make_splat(DType::i32, scales.dims(), 0)}
      .to_dequantized();
}

void quantize_weighted_ops(QuantizationConfig& config, const std::vector<SharedWeights>& weight_sets, Graph& graph) {
  const QuantizationScheme& scheme = config.plan.scheme();
  std::unordered_map<const Value*, float> input_scales;
  for (const SharedParamsGroup& group : config.groups) {
    for (const Value* value : group.values)
      input_scales[value] = find_source_params(value).value_or(*group.params).scale;
  }
  const auto get_input_scale = [&](const Node* weighted_op) { return input_scales.at(weighted_op->operand(0)); };
  std::vector<QuantizedWeights> quantized(weight_sets.size());
  const auto quantize_weight_set = [&](const SharedWeights& weight_set) -> QuantizedWeights {
    if (const auto existing = match_quantized_tensor(weight_set.get_tensor()))
      return {{}, existing->scale, Tensor::make_splat(DType::f32, {weight_set.get_output_channel_count()}, 0)};
    const float input_scale = get_input_scale(std::ranges::min(weight_set.ops, {}, get_input_scale));
    return weight_set.quantize(weight_set.is_depthwise() ? 127 : scheme.max_weight, input_scale);
  };
  parallel_for(std::ssize(weight_sets), kTaskPerIndex, [&](int64_t begin, int64_t end) {
    for (int64_t i = begin; i < end; ++i) quantized[i] = quantize_weight_set(weight_sets[i]);
  });

  Builder b(graph);
  for (const auto& [weight_set, result] : std::views::zip(weight_sets, quantized)) {
    Value* weights = result.integers ? make_dequantized_constant(result, b) : weight_set.ops[0]->operand(1);
    for (Node* weighted_op : weight_set.ops) {
      std::vector<double> bias = weighted_op->operand(2)->constant.to_double_vector();
      std::ranges::transform(bias, result.bias_corrections.to_double_vector(), bias.begin(), std::plus<>());
      const Tensor stored_bias = scheme.quantizes_results
                                     ? make_dequantized_bias(bias, result.scales, get_input_scale(weighted_op))
                                     : Tensor::from_doubles(bias);
      config.constants[weighted_op] = {weights, b.constant(stored_bias)};
    }
  }
}

// Without samples, only tensors with parameters from the source model can be quantized.
PrecisionPlan drop_uncalibrated_groups(PrecisionPlan plan) {
  for (const SharedParamsGroup& group : plan.compute_groups()) {
    if (!group.has_source_params) plan = plan.fall_back_to_float(group);
  }
  return plan;
}

// Equalizing the channels of a final weighted op would clip those that the samples rarely activate, such as a rare
// class.
void keep_imbalanced_results_float(PrecisionPlan& plan, const RangeObservers& observers) {
  for (const SharedParamsGroup& group : plan.compute_groups()) {
    const Value* result = group.values[0];
    if (group.values.size() > 1 || group.has_source_params || plan.reaches_weighted_op(result)) continue;
    if (has_imbalanced_channels(observers.at(result))) plan.keep_result_float(result);
  }
}

void equalize_activations(QuantizationConfig& config, bool has_float_io, std::vector<SharedWeights>& weight_sets,
                          RangeObservers& observers, Graph& graph) {
  for (auto& [value, observer] : observers) trim_saturated_range(value, config.plan, observer);
  const GateRescales gate_rescales = insert_gate_rescales(graph, config.plan, weight_sets, observers);
  config.plan = PrecisionPlan(graph, config.plan.scheme());
  if (has_float_io) keep_imbalanced_results_float(config.plan, observers);
  config.groups = config.plan.compute_groups();
  for (const Node* rescale : gate_rescales)
    trim_saturated_range(rescale->result(), config.plan, observers.at(rescale->result()));
  equalize_channels(graph, config.plan, config.groups, gate_rescales, weight_sets, observers);
}

// Returns the parameters of each float graph input and output, for an integer `io_type`.
ParamsByValue choose_io_params(const Graph& graph, const QuantizationConfig& config, const RangeObservers& observers) {
  ParamsByValue io_params;
  for (Value* value : get_float_inputs_and_outputs(graph)) {
    const auto contains_value = [&](const SharedParamsGroup& group) {
      return std::ranges::contains(group.values, value);
    };
    const auto group = std::ranges::find_if(config.groups, contains_value);
    if (const auto existing = find_source_params(value)) {
      io_params[value] = *existing;
    } else if (group != config.groups.end()) {
      io_params[value] = *group->params;
    } else {
      require(observers.contains(value), kInvalidOption,
              "the model has no range for some inputs or outputs; <option:io-type> needs <option:calibrate>");
      io_params[value] = compute_params(observers.at(value).get_range(), config.plan.scheme());
    }
  }
  return io_params;
}

void insert_qdq_with_integer_io(const QuantizationConfig& config, const ParamsByValue& io_params, DType dtype,
                                Graph& graph, Diagnostics& notes) {
  const Values outputs = graph.outputs();
  insert_qdq(config, graph);
  const auto report_params = [&](const Value* value, const std::string& name) {
    const QuantizationParams params = io_params.at(value).convert_to(dtype);
    notes.add(kInterfaceChanged,
              fmt::format("this is now {}: real = (integer - {}) * {}", get_dtype_name(dtype), params.zero_point,
                          params.scale),
              name);
    return params;
  };
  for (const auto [i, output] : std::views::enumerate(outputs)) {
    if (io_params.contains(output)) convert_output_to_integers(i, report_params(output, graph.output_names[i]), graph);
  }
  for (size_t i = 0; i < graph.inputs().size(); ++i) {
    Value* input = graph.inputs()[i];
    if (io_params.contains(input)) convert_input_to_integers(input, report_params(input, graph.input_names[i]), graph);
  }
}

void select_float_fallbacks(QuantizationConfig& config, const QuantizationOptions& options, const Samples& samples,
                            Graph& graph, Diagnostics& notes, const Progress& progress) {
  const std::vector<Node*> weighted_ops = config.plan.get_weighted_ops();
  std::string reason = "these layers stay float, since quantizing them causes much of the error";
  if (options.max_error) {
    const double error = fall_back_until_error_bound(*options.max_error, config, graph, samples, progress);
    reason = fmt::format("these layers stay float, for an error of {:.2g} on the calibration samples", error);
  } else {
    fall_back_sensitive_ops(config, graph, samples, progress);
  }
  for (const Node* weighted_op : weighted_ops) {
    if (!config.plan.is_integer(weighted_op)) notes.add(kFloatFallback, reason, weighted_op->source);
  }
}

// Returns the number of weighted ops that run on integers.
int64_t quantize_activations_and_weights(Graph& graph, const QuantizationScheme& scheme,
                                         const QuantizationOptions& options, const Samples* samples, Diagnostics& notes,
                                         const Progress& progress) {
  QuantizationConfig config{samples ? PrecisionPlan(graph, scheme)
                                    : drop_uncalibrated_groups(PrecisionPlan(graph, scheme))};
  config.groups = config.plan.compute_groups();
  std::vector<SharedWeights> weight_sets = group_by_weights(config.plan.get_weighted_ops());
  materialize_weights(weight_sets, graph);
  RangeObservers observers;
  if (samples) {
    Values observed_values = options.io_type == DType::f32 ? Values() : get_float_inputs_and_outputs(graph);
    for (const SharedParamsGroup& group : config.groups) observed_values.append_range(group.sources);
    observers = calibrate(graph, config.plan, observed_values, weight_sets, samples->select_calibration(), progress);
    equalize_activations(config, options.io_type == DType::f32, weight_sets, observers, graph);
  }
  progress("Quantizing", 0);
  for (SharedParamsGroup& group : config.groups) {
    if (!group.has_source_params) group.params = choose_activation_params(group, config.plan, observers);
  }
  quantize_weighted_ops(config, weight_sets, graph);
  if (samples) select_float_fallbacks(config, options, samples->select_calibration(), graph, notes, progress);
  const int64_t count = std::ssize(config.plan.get_weighted_ops());
  const ParamsByValue io_params =
      options.io_type == DType::f32 ? ParamsByValue() : choose_io_params(graph, config, observers);
  insert_qdq_with_integer_io(config, io_params, options.io_type, graph, notes);
  return count;
}

// Weighted ops in loops and unrolled RNNs have no single activation range, so they get dynamic range quantization.
std::vector<Node*> collect_unplanned_weighted_ops(const Graph& graph, const QuantizationScheme& scheme) {
  const PrecisionPlan plan(graph, scheme);
  std::vector<Node*> nodes = graph.body().collect_nodes_recursively();
  std::erase_if(nodes, [&](const Node* node) { return plan.is_integer(node) || !is_weighted_op(*node); });
  return nodes;
}

}  // namespace
}  // namespace quantization

void validate_quantization_options(const QuantizationOptions& options, const QuantizationScheme& scheme) {
  const auto reject_if = [](bool is_requested, const std::string& error) {
    if (is_requested && !error.empty()) throw UsageError(kInvalidOption, error);
  };
  const bool is_int8 = options.mode == QuantizationOptions::kInt8;
  reject_if(!is_int8 && options.max_error, "<option:max-error> requires <option:quantize=int8>");
  reject_if(!is_int8 && options.io_type != DType::f32, "<option:io-type> requires <option:quantize=int8>");
  reject_if(options.has_int8_weights(), scheme.per_channel_weights_error);
  reject_if(options.mode == QuantizationOptions::kDynamic, scheme.dynamic_range_error);
  reject_if(is_int8, scheme.int8_activations_error);
  reject_if(options.io_type == DType::u8, scheme.uint8_io_error);
}

bool has_quantization_params(const Graph& graph) {
  return std::ranges::any_of(graph.body().nodes(),
                             [](const Node* node) { return match_8_bit_params(node).has_value(); });
}

void quantize_graph(Graph& graph, const QuantizationScheme& scheme, const QuantizationOptions& options,
                    const Samples* samples, Diagnostics& notes, const Progress& progress) {
  using namespace quantization;
  if (options.mode == QuantizationOptions::kNone) return;
  if (options.mode == QuantizationOptions::kFloat16 && scheme.convert_to_float16)
    return scheme.convert_to_float16(graph, samples, notes);
  int64_t changed_count = 0;
  if (options.mode == QuantizationOptions::kFloat16) {
    changed_count = convert_weights_to_float16(graph);
  } else if (options.mode == QuantizationOptions::kDynamic) {
    changed_count =
        quantize_weights(graph, graph.body().collect_nodes_recursively(), scheme) + quantize_embeddings(graph);
  } else {
    const std::vector<Node*> unplanned = collect_unplanned_weighted_ops(graph, scheme);
    changed_count = quantize_activations_and_weights(graph, scheme, options, samples, notes, progress);
    // The error of these is not measured, so `max_error` excludes them.
    if (scheme.supports_dynamic_range() && !options.max_error)
      changed_count += quantize_weights(graph, unplanned, scheme) + quantize_embeddings(graph);
  }
  if (changed_count == 0) notes.add(kNothingQuantized, "no float32 weights were worth quantizing");
}

}  // namespace tensorferry
