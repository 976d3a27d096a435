#include "frontends/keras/execution_plan.h"

#include <algorithm>
#include <charconv>
#include <set>

#include "support/error.h"

namespace tensorferry::keras {
namespace {

// Keras 2 serializes a tensor reference as a plain list.
ConfigValue parse_legacy_refs(ConfigValue item) {
  if (const auto ref = ConfigValue::parse_tensor_ref(item); ref && item.items.size() == 3) return *ref;
  for (ConfigValue& element : item.items) element = parse_legacy_refs(std::move(element));
  return item;
}

// Keras 2 serializes each tensor of the first argument as [layer name, call index, output index, kwargs].
ConfigValue parse_legacy_first_argument(const ConfigValue& serialized, ConfigValue& keywords) {
  if (serialized.kind == ConfigValue::kList && serialized[0].kind == ConfigValue::kString) {
    keywords = parse_legacy_refs(serialized[3]);
    ConfigValue argument = serialized[0].text == "_CONSTANT_VALUE"
                               ? serialized[2]
                               : ConfigValue::parse_tensor_ref(serialized).value_or(ConfigValue());
    argument.key = serialized.key;
    return argument;
  }
  ConfigValue argument = serialized;
  for (ConfigValue& element : argument.items) element = parse_legacy_first_argument(element, keywords);
  return argument;
}

Arguments parse_arguments(const ConfigValue& node, Version version) {
  if (version >= kKeras3 && node.contains("args")) return {node["args"], node["kwargs"]};
  Arguments arguments;
  arguments.positional = ConfigValue::make_list({parse_legacy_first_argument(node, arguments.keywords)});
  return arguments;
}

ConfigValue make_tensor_ref(ExecutionPlan::TensorId id) {
  return {.kind = ConfigValue::kTensorRef, .call_index = id.first, .output_index = id.second};
}

// The calls of a functional model. The config groups them by layer, not in topological order.
struct FunctionalCalls {
  struct Entry {
    const Layer* layer;
    std::vector<Arguments> calls;
  };
  std::vector<Entry> entries;
  ConfigValue inputs, outputs;

  FunctionalCalls(const Layer& model, Version version)
      : inputs(parse_legacy_refs(model.config["input_layers"])),
        outputs(parse_legacy_refs(model.config["output_layers"])) {
    // A single tensor is serialized without an enclosing list, so its key is the config key and not a tensor name.
    inputs.key = outputs.key = "";
    for (const Layer& layer : model.sublayers) {
      entries.push_back({&layer});
      for (const ConfigValue& node : layer.serialized["inbound_nodes"].items) {
        entries.back().calls.push_back(parse_arguments(node, version));
      }
    }
    for (const Layer& layer : model.sublayers) {
      if (layer.is_model() || layer.config.contains("layers")) rebase_call_indices(layer, version);
    }
  }

  // Building a nested model takes call index 0: in most Keras 2 references, and only in the output list in Keras 3.
  void rebase_call_indices(const Layer& nested, Version version) {
    std::vector<ConfigValue*> containers{&outputs};
    for (Entry& entry : entries) {
      for (Arguments& call : entry.calls) {
        if (version < kKeras3) containers = concat_vectors(std::move(containers), {&call.positional, &call.keywords});
      }
    }
    if (version >= kKeras3 && nested.kind == "Sequential") return;
    const auto is_first_call = [&](const ConfigValue* ref) { return ref->text == nested.name && ref->call_index == 0; };
    const auto has_first_call = [&](const ConfigValue* container) {
      return std::ranges::any_of(container->find_all(ConfigValue::kTensorRef), is_first_call);
    };
    if (std::ranges::any_of(containers, has_first_call)) return;
    for (ConfigValue* container : containers) {
      container->replace_all(ConfigValue::kTensorRef, [&](ConfigValue ref) {
        ref.call_index -= ref.text == nested.name ? 1 : 0;
        return ref;
      });
    }
  }
};

// Keras appends a counter to the names of outputs that come from the same layer.
void make_names_unique(std::vector<ExecutionPlan::NamedTensor>& tensors) {
  std::set<std::string> used_names;
  for (ExecutionPlan::NamedTensor& id : tensors) {
    const std::string base_name = id.name;
    for (int i = 1; !used_names.insert(id.name).second; ++i) id.name = fmt::format("{}_{}", base_name, i);
  }
}

}  // namespace

ExecutionPlan::TensorId ExecutionPlan::CallResults::get_output(int64_t output) const {
  require(output >= 0 && (step >= 0 || output < std::ssize(tensors)), kMalformedFile,
          "the model references layer output {}, which does not exist", output);
  return step >= 0 ? TensorId{step, output} : tensors[output].id;
}

ExecutionPlan::ExecutionPlan(const Layer& model, Version version, const std::string& prefix, bool is_training)
    : version_(version), last_training_(is_training) {
  outputs = add_model(model, {prefix, nullptr, is_training});
  require(!outputs.empty(), kMalformedFile, "the model has no outputs");
  make_names_unique(outputs);
}

ExecutionPlan::CallResults ExecutionPlan::add_input(const Layer* layer, const std::string& name,
                                                    const ConfigValue& argument, const Scope& scope) {
  const int64_t step = std::ssize(steps_);
  require(!scope.arguments || argument, kInvalidOperand, "a nested model is called without its input '{}'", name);
  if (scope.arguments && !layer) return {-1, {{name, {argument.call_index, argument.output_index}}}};
  steps_.push_back({layer, scope.prefix + name, {ConfigValue::make_list({argument})}});
  if (!scope.arguments) inputs.push_back({name, {step, 0}});
  if (!scope.arguments && layer) input_configs_[step] = layer->config;
  return call_results_[scope.prefix + name] = {step};
}

ExecutionPlan::CallResults ExecutionPlan::add_call(const Layer& layer, const std::string& name, Arguments arguments,
                                                   const Scope& scope) {
  arguments.is_training =
      arguments.keywords["training"].get_bool(scope.is_training) || (scope.is_training && overrides_training(version_));
  // In Keras 3.16, `training` also applies to all later calls that do not pass it explicitly.
  if (version_ == Version{3, 16})
    arguments.is_training = last_training_ = arguments.keywords["training"].get_bool(last_training_);
  const std::string path = scope.prefix + name;
  if (layer.is_model()) {
    const CallResults call_results{-1, add_model(layer, {path + "/", &arguments, arguments.is_training})};
    return call_results_[path] = call_results;
  }
  steps_.push_back({&layer, path, std::move(arguments)});
  return call_results_[path] = {std::ssize(steps_) - 1};
}

std::vector<ExecutionPlan::NamedTensor> ExecutionPlan::add_sequential_model(const Layer& model, const Scope& scope) {
  require(!model.sublayers.empty(), kMalformedFile, "Sequential model '{}' has no layers", model.name);
  const Layer& first = model.sublayers[0];
  const bool has_input = first.kind == "InputLayer";
  const auto refs = scope.arguments ? scope.arguments->positional.find_all(ConfigValue::kTensorRef)
                                    : std::vector<const ConfigValue*>();
  require(refs.size() <= 1, kUnsupportedFeature, "Sequential model '{}' has {} inputs; only 1 is supported", model.name,
          refs.size());
  NamedTensor last{has_input ? first.name : first.name + "_input"};
  last.id =
      add_input(has_input ? &first : nullptr, last.name, refs.empty() ? ConfigValue() : *refs[0], scope).get_output(0);
  if (!has_input && !scope.arguments) {
    ConfigValue shape = first.config["batch_input_shape"];
    if (!shape) shape = model.config["build_input_shape"];
    if (!shape) shape = model.serialized["build_config"]["input_shape"];
    shape.key = "batch_shape";
    input_configs_[last.id.first] = {.kind = ConfigValue::kDict, .items = {shape, first.config["dtype"]}};
  }
  for (const Layer& layer : std::span(model.sublayers).subspan(has_input ? 1 : 0)) {
    const CallResults call_results =
        add_call(layer, layer.name, {ConfigValue::make_list({make_tensor_ref(last.id)})}, scope);
    require(call_results.tensors.size() <= 1, kUnsupportedFeature,
            "layer '{}' of a Sequential model has {} outputs; expected 1", layer.name, call_results.tensors.size());
    last = {layer.name, call_results.get_output(0)};
  }
  return {last};
}

std::vector<ExecutionPlan::NamedTensor> ExecutionPlan::add_model(const Layer& model, const Scope& scope) {
  if (model.kind == "Sequential") return add_sequential_model(model, scope);
  const FunctionalCalls calls(model, version_);
  std::map<std::string, std::vector<CallResults>> results_by_layer;
  const auto is_ready = [&](const ConfigValue* ref) {
    return ref->call_index >= 0 && ref->call_index < std::ssize(results_by_layer[ref->text]);
  };
  const auto resolve_ref = [&](const ConfigValue& ref) {
    return make_tensor_ref(results_by_layer[ref.text][ref.call_index].get_output(ref.output_index));
  };

  const ConfigValue model_argument = scope.arguments ? scope.arguments->get_first_argument() : ConfigValue();
  const std::vector<const ConfigValue*> positional_refs = model_argument.find_all(ConfigValue::kTensorRef);
  size_t count = 0;
  for (const ConfigValue* input : calls.inputs.find_all(ConfigValue::kTensorRef)) {
    const auto layer = std::ranges::find(model.sublayers, input->text, &Layer::name);
    require(layer != model.sublayers.end(), kMalformedFile, "input layer '{}' is not defined in the model config",
            input->text);
    const ConfigValue& named_argument = model_argument[input->key.empty() ? input->text : input->key];
    const ConfigValue argument =
        named_argument ? named_argument : (count < positional_refs.size() ? *positional_refs[count] : ConfigValue());
    results_by_layer[input->text] = {add_input(&*layer, input->text, argument, scope)};
    ++count;
  }
  for (bool made_progress = true; made_progress;) {
    made_progress = false;
    for (const FunctionalCalls::Entry& entry : calls.entries) {
      const std::string& name = entry.layer->name;
      for (size_t i = results_by_layer[name].size(); i < entry.calls.size(); ++i) {
        Arguments arguments = entry.calls[i];
        if (!std::ranges::all_of(arguments.get_tensor_refs(), is_ready)) break;
        arguments.replace_tensor_refs(resolve_ref);
        const CallResults call_results =
            add_call(*entry.layer, i == 0 ? name : fmt::format("{}@{}", name, i), arguments, scope);
        results_by_layer[name].push_back(call_results);
        made_progress = true;
      }
    }
  }
  std::vector<NamedTensor> results;
  for (const ConfigValue* ref : calls.outputs.find_all(ConfigValue::kTensorRef)) {
    if (!is_ready(ref)) fail(kMalformedFile, "output '{}' is not reachable from the model's inputs", ref->text);
    results.push_back({ref->key.empty() ? ref->text : ref->key,
                       results_by_layer[ref->text][ref->call_index].get_output(ref->output_index)});
  }
  return results;
}

ExecutionPlan::TensorId ExecutionPlan::find_tensor(const std::string& name) const {
  std::vector<std::string> names;
  for (const NamedTensor& tensor : concat_vectors(outputs, inputs)) {
    if (tensor.name == name) return tensor.id;
    names.push_back(tensor.name);
  }
  if (call_results_.contains(name)) return call_results_.at(name).get_output(0);
  const size_t colon = std::min(name.rfind(':'), name.size());
  const char* end = name.data() + name.size();
  uint16_t output = 0;
  if (colon + 1 < name.size() && std::from_chars(&name[colon + 1], end, output).ptr == end &&
      call_results_.contains(name.substr(0, colon))) {
    return call_results_.at(name.substr(0, colon)).get_output(output);
  }
  for (const auto& [call_name, call_results] : call_results_) names.push_back(call_name);
  fail_on_unknown_tensor(name, names);
}

const ConfigValue* ExecutionPlan::find_input_config(TensorId id) const {
  return id.second == 0 && input_configs_.contains(id.first) ? &input_configs_.at(id.first) : nullptr;
}

std::vector<ConfigValue> ExecutionPlan::import_steps(std::map<TensorId, ConfigValue> values,
                                                     const std::vector<TensorId>& output_ids,
                                                     const ModelContext& context, Builder& b) const {
  std::vector<bool> needed(steps_.size());
  const auto mark_needed = [&](TensorId id) { needed[id.first] = needed[id.first] || !values.contains(id); };
  std::ranges::for_each(output_ids, mark_needed);
  for (int64_t i = std::ssize(steps_) - 1; i >= 0; --i) {
    if (!needed[i]) continue;
    for (const ConfigValue* ref : steps_[i].arguments.get_tensor_refs())
      mark_needed({ref->call_index, ref->output_index});
  }

  std::vector<bool> succeeded(steps_.size());
  const auto get_result = [&](TensorId id) {
    if (!values.contains(id) && succeeded[id.first]) {
      context.import_context.report.errors.add(kUnknownTensor, fmt::format("the layer has no output {}", id.second),
                                               steps_[id.first].name);
    }
    return values.contains(id) ? values[id] : ConfigValue::from_tensor(nullptr);
  };
  for (int64_t i = 0; i < std::ssize(steps_); ++i) {
    const Step& step = steps_[i];
    if (!needed[i]) continue;
    Arguments arguments = step.arguments;
    arguments.replace_tensor_refs(
        [&](const ConfigValue& ref) { return get_result({ref.call_index, ref.output_index}); });
    b.source = b.graph().intern(step.name);
    context.import_context.try_import(b, arguments.get_tensor_values(), [&] {
      require(step.layer, kUnsupportedType, "an input is not a dense numeric tensor");
      const std::vector<ConfigValue> results = import_layer(*step.layer, arguments, context, b);
      for (int64_t k = 0; k < std::ssize(results); ++k) values.try_emplace({i, k}, results[k]);
      succeeded[i] = true;
      return Values();
    });
    if (!succeeded[i] || !clears_input_masks(*step.layer, version_)) continue;
    for (const ConfigValue* ref : step.arguments.get_tensor_refs())
      values[{ref->call_index, ref->output_index}].mask = nullptr;
  }
  std::vector<ConfigValue> results;
  results.reserve(output_ids.size());
  for (const TensorId& id : output_ids) results.push_back(get_result(id));
  return results;
}

}  // namespace tensorferry::keras
