#include "frontends/keras/call.h"

#include <algorithm>
#include <cctype>
#include <ranges>

#include "frontends/keras/execution_plan.h"
#include "frontends/keras/read.h"
#include "support/error.h"

namespace tensorferry::keras {
namespace {

constexpr std::string_view kActivationPrefix = "keras.activations.";

std::vector<std::string> split_names(std::string_view text) {
  return text | std::views::split(' ') | std::ranges::to<std::vector<std::string>>();
}

std::string qualify_op_name(const std::string& name) {
  if (name[0] == '@') return std::string(kActivationPrefix) + name.substr(1);
  return (std::isupper(name[0]) != 0 ? "keras.ops." : "tf.") + name;
}

const std::map<std::string, LayerType>& get_layer_registry() {
  static const auto types = [] {
    std::map<std::string, LayerType> registry;
    const auto register_types = [&](const LayerTypes& family, bool are_ops) {
      for (const LayerType& type : family) {
        for (const std::string& name : split_names(type.names)) registry[are_ops ? qualify_op_name(name) : name] = type;
      }
    };
    for (const auto family : {get_core_layers, get_merging_layers, get_conv_pool_layers, get_image_layers,
                              get_normalization_layers, get_recurrent_layers, get_attention_layers}) {
      register_types(family(), false);
    }
    for (const auto family : {get_activation_ops, get_math_ops, get_array_ops, get_image_ops})
      register_types(family(), true);
    return registry;
  }();
  return types;
}

DType get_compute_dtype(const Layer& layer) {
  const DType dtype = to_dtype(layer.get_dtype_policy());
  return is_float(dtype) ? dtype : DType::f32;
}

void require_supported_layer(const Layer& layer) {
  if (layer.kind == "Lambda")
    fail(kUnsupportedOp, "a Lambda layer needs its Python code, which is not run when converting a file; {}",
         kPythonApiHint);
  if (layer.is_custom)
    fail(kUnsupportedOp, "custom layer {} needs its Python code, which is not run when converting a file; {}",
         layer.kind, kPythonApiHint);
  if (!layer.type && !layer.is_model()) {
    fail(kUnsupportedOp, "{} {} is custom or not supported; {}", layer.is_op() ? "op" : "layer", layer.kind,
         kPythonApiHint);
  }
  if (layer.is_op()) return;
  if (layer.config["dtype"]["config"].contains("mode") || layer.get_dtype_policy().contains("_from_")) {
    fail(kUnsupportedFeature,
         "layers quantized by Keras are not supported; save the float model and convert it with <option:quantize>");
  }
  if (!layer.weight_error.empty()) fail(kMalformedFile, "{}; {}", layer.weight_error, kPythonApiHint);
}

// Whether the layer draws random numbers when it is called with training=True.
bool is_random_in_training(const Layer& layer, Version version) {
  // Releases that override `training` serialize the augmentation layers' default, True, as if it were explicit.
  if (layer.kind.starts_with("Rand")) return !overrides_training(version);
  if (layer.is_op() || layer.is_model()) return false;
  const auto is_positive = [&](const char* key) { return layer.config[key].number > 0; };
  return std::ranges::any_of(std::array{"rate", "stddev", "dropout", "recurrent_dropout"}, is_positive) ||
         std::ranges::any_of(layer.sublayers, [&](const Layer& part) { return is_random_in_training(part, version); });
}

// Whether Keras returns the floating-point results of this call as float16. An op preserves its operands' dtype.
bool has_float16_results(const Layer& layer, const Arguments& arguments) {
  if (!layer.is_op()) return layer.get_dtype_policy() == "mixed_float16";
  std::vector<const ConfigValue*> tensor_refs = concat_vectors(arguments.positional.find_all(ConfigValue::kTensor),
                                                               arguments.keywords.find_all(ConfigValue::kTensor));
  std::erase_if(tensor_refs, [](const ConfigValue* item) { return !is_float(item->value->dtype); });
  const bool sets_type = layer.kind == "keras.ops.Cast" || layer.kind == "tf.cast";
  return !sets_type && !tensor_refs.empty() && std::ranges::all_of(tensor_refs, &ConfigValue::is_float16);
}

std::vector<ConfigValue> import_nested_model(const Layer& model, const Arguments& arguments,
                                             const ModelContext& context, Builder b) {
  const ExecutionPlan plan(model, context.version, std::string(b.source) + "/", arguments.is_training);
  const std::vector<const ConfigValue*> tensors = arguments.get_first_argument().find_all(ConfigValue::kTensor);
  require(tensors.size() == plan.inputs.size(), kInvalidOperand,
          "nested model '{}' is called with {} inputs; expected {}", model.name, tensors.size(), plan.inputs.size());
  std::map<ExecutionPlan::TensorId, ConfigValue> input_values;
  for (size_t i = 0; i < tensors.size(); ++i) input_values[plan.inputs[i].id] = *tensors[i];
  std::vector<ExecutionPlan::TensorId> output_ids;
  for (const ExecutionPlan::NamedTensor& output : plan.outputs) output_ids.push_back(output.id);
  std::vector<ConfigValue> results = plan.import_steps(input_values, output_ids, context, b);
  if (std::ranges::contains(results, nullptr, &ConfigValue::value)) throw OperandImportFailed();
  return results;
}

}  // namespace

void Arguments::replace_tensor_refs(const std::function<ConfigValue(const ConfigValue&)>& replace) {
  positional.replace_all(ConfigValue::kTensorRef, replace);
  keywords.replace_all(ConfigValue::kTensorRef, replace);
}

Values Arguments::get_tensor_values() const {
  Values found;
  for (const ConfigValue* item :
       concat_vectors(positional.find_all(ConfigValue::kTensor), keywords.find_all(ConfigValue::kTensor)))
    found.push_back(item->value);
  return found;
}

LayerCall::LayerCall(const Layer& layer, const Arguments& arguments, const ModelContext& context, Builder& b)
    : layer(layer),
      arguments(arguments),
      context(context),
      version(context.version),
      dtype(get_compute_dtype(layer)),
      b_(b) {}

const ConfigValue& LayerCall::operator[](std::string_view names) const {
  // The config of a TFOpLambda describes the wrapper layer, not the wrapped function.
  const bool has_config = !layer.kind.starts_with("tf.");
  for (const std::string& name : split_names(names)) {
    const ConfigValue& dict = arguments.keywords.contains(name) || !has_config ? arguments.keywords : layer.config;
    if (dict.contains(name)) return **accessed_.insert(&dict[name]).first;
  }
  return ConfigValue::get_none();
}

const ConfigValue& LayerCall::get_argument(size_t index, std::string_view names) const {
  if (index >= arguments.positional.items.size()) return (*this)[names];
  return **accessed_.insert(&arguments.positional[index]).first;
}

const ConfigValue& LayerCall::get_required_config(std::string_view name) const {
  if (layer.config.contains(name)) return layer.config[name];
  fail(kInvalidAttribute, "{} has no config entry '{}', so it must be a custom layer; {}", layer.kind, name,
       kPythonApiHint);
}

void LayerCall::mark_ignored(std::string_view names) const {
  for (const std::string& name : split_names(names)) accessed_.insert(&(*this)[name]);
}

const ConfigValue* LayerCall::find_unhandled_argument() const {
  for (const ConfigValue* dict : {&arguments.positional, &arguments.keywords, &layer.config}) {
    if (dict == &layer.config && layer.kind.starts_with("tf.")) continue;
    for (const ConfigValue& item : dict->items) {
      const bool is_default = !item || (item.kind == ConfigValue::kBool && !item.get_bool()) || item.key == "name";
      if (!is_default && !accessed_.contains(&item)) return &item;
    }
  }
  return nullptr;
}

Values LayerCall::get_inputs() const {
  const ConfigValue& first = get_argument(0, "inputs x sequences data");
  Values values;
  for (const ConfigValue& item :
       first.kind == ConfigValue::kList || first.kind == ConfigValue::kDict ? first.items : std::vector{first}) {
    Value* value = item.to_tensor(b_);
    values.push_back(is_float(value->dtype) && !layer.is_op() ? b_.cast(value, dtype) : value);
  }
  require(!values.empty(), kInvalidOperand, "{} is called with no inputs", layer.kind);
  return values;
}

Value* LayerCall::get_input() const {
  const Values values = get_inputs();
  if (values.size() != 1) fail(kInvalidOperand, "{} is called with {} inputs; expected 1", layer.kind, values.size());
  return values[0];
}

Values LayerCall::get_input_masks() const {
  const ConfigValue& first = get_argument(0, "inputs x sequences data");
  const ConfigValue& explicit_masks = arguments.keywords["mask"];
  Values found;
  for (size_t i = 0; i < std::max<size_t>(first.items.size(), 1); ++i) {
    const ConfigValue& mask = explicit_masks.value && i == 0 ? explicit_masks : explicit_masks[i];
    found.push_back(mask.value ? b_.cast(mask.value, DType::boolean) : (first.value ? first : first[i]).mask);
  }
  return found;
}

Value* LayerCall::get_weight(const Layer& owner, size_t index) const {
  if (!owner.weight_error.empty()) fail(kMalformedFile, "{}; {}", owner.weight_error, kPythonApiHint);
  if (index >= owner.weights.size() || !owner.weights[index])
    fail(kMalformedFile, "weight {} of {} is missing from the file", index, owner.kind);
  return b_.cast(b_.constant(owner.weights[index]), dtype);
}

Value* LayerCall::apply_activation(Builder& b, Value* x, const Layer& owner, std::string_view key) const {
  const ConfigValue& activation_config = owner.config[key];
  Arguments activation_arguments{ConfigValue::make_list({ConfigValue::from_tensor(x)})};
  if (activation_config["config"].kind == ConfigValue::kDict)
    return import_layer(owner.get_sublayer(key), activation_arguments, context, b).at(0).value;
  const std::string name =
      (activation_config.kind == ConfigValue::kDict ? activation_config["config"] : activation_config)
          .get_string("linear");
  const LayerType* type = is_custom_activation(activation_config, version)
                              ? nullptr
                              : find_layer_type(std::string(kActivationPrefix) + name);
  if (!type) fail(kUnsupportedOp, "activation {} is custom or not supported; {}", name, kPythonApiHint);
  // keras.ops.gelu defaults to approximate=True, unlike keras.activations.gelu.
  if (activation_config["module"].text.starts_with("keras.ops"))
    activation_arguments.keywords = ConfigValue::parse_json(R"({"approximate": true})");
  static const ConfigValue serialized_op = ConfigValue::parse_json(R"({"class_name": "TFOpLambda"})");
  const Layer function(serialized_op, version);
  LayerCall call(function, activation_arguments, context, b);
  return type->import(call, b).at(0);
}

const LayerType* find_layer_type(const std::string& kind) {
  const auto found = get_layer_registry().find(kind);
  return found == get_layer_registry().end() ? nullptr : &found->second;
}

std::vector<ConfigValue> import_layer(const Layer& layer, const Arguments& arguments, const ModelContext& context,
                                      Builder& b) {
  require_supported_layer(layer);
  if (std::ranges::contains(arguments.get_tensor_values(), nullptr)) throw OperandImportFailed();
  if (layer.is_model()) return import_nested_model(layer, arguments, context, b);
  if (arguments.is_training && is_random_in_training(layer, context.version)) {
    fail(kUnsupportedFeature,
         "{} is called with training=True, so it is random in inference too, and no target reproduces that; for "
         "deterministic results, save the model without that argument",
         layer.kind);
  }
  LayerCall call(layer, arguments, context, b);
  if (layer.get_dtype_policy().starts_with("mixed_"))
    call.add_note(kPrecisionChanged,
                  "a layer with a mixed precision policy now computes in float32, the type of its weights");
  if (layer.type->mask_policy == LayerType::kPropagatesMask) call.masks = {call.get_input_mask()};
  const Values values = layer.type->import(call, b);
  if (const ConfigValue* unhandled = layer.is_op() ? call.find_unhandled_argument() : nullptr) {
    fail(kUnsupportedFeature, "argument '{}' of {} is not supported; {}",
         unhandled->key.empty() ? "*args" : unhandled->key, layer.kind, kPythonApiHint);
  }
  if (values.empty()) fail(kInvalidOperand, "{} has no results", layer.kind);
  call.masks.resize(values.size());
  std::vector<ConfigValue> results;
  for (size_t i = 0; i < values.size(); ++i) {
    results.push_back(ConfigValue::from_tensor(values[i], call.masks[i]));
    results.back().is_float16 = values[i] && values[i]->dtype == DType::f32 && has_float16_results(layer, arguments);
  }
  return results;
}

std::vector<std::string> get_supported_op_names() {
  return get_layer_registry() | std::views::keys | std::ranges::to<std::vector>();
}

}  // namespace tensorferry::keras
