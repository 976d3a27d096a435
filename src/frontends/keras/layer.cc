#include "frontends/keras/layer.h"

#include <algorithm>
#include <map>

#include "frontends/keras/call.h"
#include "support/error.h"

namespace tensorferry::keras {
namespace {

// Whether the built-in `name` was added after `version`. If so, the name in the file refers to a custom object.
bool is_builtin_newer_than(Version version, std::string_view name) {
  static const std::map<std::string_view, Version> first_releases{
      {"swish", {2, 3}},
      {"gelu", {2, 4}},
      {"mish", {2, 12}},
      {"MultiHeadAttention", {2, 4}},
      {"UnitNormalization", {2, 9}},
      {"LayerScale", {2, 10}},
      {"GroupNormalization", {2, 11}},
  };
  if (first_releases.contains(name)) return version < first_releases.at(name);
  constexpr std::array kKeras3Prefixes{"Adaptive",    "GroupQuery",  "GroupedQuery", "RMSNorm",    "celu",
                                       "glu",         "hard_shrink", "hard_silu",    "hard_swish", "hard_tanh",
                                       "log_sigmoid", "soft_shrink", "sparse_",      "squareplus", "tanh_shrink"};
  return version < kKeras3 &&
         std::ranges::any_of(kKeras3Prefixes, [&](auto* prefix) { return name.starts_with(prefix); });
}

// A custom class may have the name of a built-in one. Only .keras files record the defining module.
bool is_custom_class(const ConfigValue& serialized, Version version) {
  if (!serialized.contains("module")) return is_builtin_newer_than(version, serialized["class_name"].text);
  const std::string& module = serialized["module"].text;
  const std::string package = module.substr(0, module.find('.'));
  return package != "keras" && package != "tf_keras" && package != "tensorflow";
}

std::string get_layer_kind(const ConfigValue& serialized, Version version) {
  const std::string& name = serialized["class_name"].text;
  const ConfigValue& config = serialized["config"];
  if (name == "TFOpLambda" || name == "SlicingOpLambda") return "tf." + config["function"].text;
  const std::string& module = serialized["module"].text;
  // In a .h5 file, only ops and input layers have no `trainable` entry.
  const bool is_op = serialized.contains("module")
                         ? module.starts_with("keras.src.ops") || module.starts_with("keras.src.activations")
                         : version >= kKeras3 && !config.contains("trainable") && find_layer_type("keras.ops." + name);
  return is_op ? "keras.ops." + name : name;
}

}  // namespace

Layer::Layer(const ConfigValue& serialized, Version version, std::string parent_attribute)
    : serialized(serialized),
      config(serialized["config"]),
      parent_attribute(std::move(parent_attribute)),
      name(serialized.contains("name") ? serialized["name"].text : config["name"].text),
      kind(get_layer_kind(serialized, version)),
      is_custom(is_custom_class(serialized, version)) {
  require(!kind.empty(), kMalformedFile, "layer '{}' in the model config has no class_name", name);
  type = is_custom ? nullptr : find_layer_type(kind);
  if (!type && !is_model()) return;
  // Before Keras 2.2.3, a Sequential's config was the list of its layers.
  for (const ConfigValue& sublayer : (config.kind == ConfigValue::kList ? config : config["layers"]).items) {
    add_sublayer(sublayer, version, "layers");
  }
  for (const ConfigValue& sublayer : config["cells"].items) add_sublayer(sublayer, version, "cells");
  if (kind == "Bidirectional") {
    add_sublayer(config["layer"], version, "forward_layer");
    add_sublayer(config[config["backward_layer"] ? "backward_layer" : "layer"], version, "backward_layer");
    return;
  }
  for (const char* key : {"layer", "cell", "activation"}) {
    if (config[key]["config"].kind == ConfigValue::kDict) add_sublayer(config[key], version, key);
  }
}

// Nested models multiply the call count, so it is capped. A recurrent layer calls its activation several times.
void Layer::add_sublayer(const ConfigValue& description, Version version, const std::string& attribute_name) {
  constexpr int64_t kMaxCallCount = 200'000;
  const int64_t use_count = attribute_name == "activation" ? 8 : std::ssize(description["inbound_nodes"].items);
  max_call_count_ +=
      sublayers.emplace_back(description, version, attribute_name).max_call_count_ * std::max<int64_t>(use_count, 1);
  require(max_call_count_ <= kMaxCallCount, kLimitExceeded, "the model expands to more than {} layer calls",
          kMaxCallCount);
}

const std::string& Layer::get_dtype_policy() const {
  const ConfigValue& entry = config["dtype"];
  return (entry.kind == ConfigValue::kDict ? entry["config"]["name"] : entry).text;
}

const Layer& Layer::get_sublayer(std::string_view attribute_name) const {
  const auto found = std::ranges::find(sublayers, attribute_name, &Layer::parent_attribute);
  if (found == sublayers.end()) fail(kInvalidAttribute, "{} has no sublayer '{}'", kind, attribute_name);
  return *found;
}

// Keras serializes built-in activations as strings and others as dicts. Older releases omit the module even for
// TensorFlow functions.
bool is_custom_activation(const ConfigValue& entry, Version version) {
  if (entry.kind != ConfigValue::kDict) return is_builtin_newer_than(version, entry.text);
  const std::string& module = entry["module"].text;
  if (module == "builtins") return !entry["config"].text.ends_with("softmax_v2");
  constexpr std::array kBuiltinModules{"tensorflow.python.ops.", "keras.ops.", "keras.activations."};
  return std::ranges::none_of(kBuiltinModules,
                              [&](const char* builtin_module) { return (module + ".").starts_with(builtin_module); });
}

}  // namespace tensorferry::keras
