// Binds weights to layers. Both file formats identify a weight only by Keras's traversal order.
#include <algorithm>
#include <map>
#include <ranges>

#include "frontends/keras/call.h"
#include "frontends/keras/hdf5.h"
#include "support/error.h"
#include "support/strings.h"

namespace tensorferry::keras {
namespace {

WeightSpecs get_weight_specs(const Layer& layer) {
  return layer.type && layer.type->get_weight_specs ? layer.type->get_weight_specs(layer.config) : WeightSpecs();
}

const Layer* find_unknown_layer(const Layer& layer) {
  if (!layer.type && !layer.is_model()) return layer.is_op() ? nullptr : &layer;
  for (const Layer& sublayer : layer.sublayers) {
    if (const Layer* unknown = find_unknown_layer(sublayer)) return unknown;
  }
  return nullptr;
}

void set_weight_error(Layer& layer, const std::string& message) {
  if (!get_weight_specs(layer).empty()) layer.weight_error = message;
  for (Layer& sublayer : layer.sublayers) set_weight_error(sublayer, message);
}

void set_weight_count_error(Layer& layer, size_t actual_count, size_t expected_count) {
  const Layer* unknown = find_unknown_layer(layer);
  set_weight_error(
      layer, unknown
                 ? fmt::format("the weights cannot be distinguished from those of unsupported layer {}", unknown->kind)
                 : fmt::format("the file has {} weights for a {}; expected {} from its config", actual_count,
                               layer.kind, expected_count));
}

// A layer shared by several nested models is serialized in each, but its weights are stored only once.
class SharedLayers {
 public:
  // Maps each shared layer under `layer` to its first occurrence, which may have no shared_object_id.
  explicit SharedLayers(Layer& layer) { visit_layer(layer); }

  bool is_duplicate(const Layer& layer) const { return first_occurrence_.contains(&layer); }
  void share_weights(Layer& layer) const {
    if (is_duplicate(layer)) return copy_weights(*first_occurrence_.at(&layer), layer);
    for (Layer& sublayer : layer.sublayers) share_weights(sublayer);
  }

 private:
  static void copy_weights(const Layer& from, Layer& to) {
    to.weights = from.weights;
    to.weight_error = from.weight_error;
    for (size_t i = 0; i < std::min(from.sublayers.size(), to.sublayers.size()); ++i)
      copy_weights(from.sublayers[i], to.sublayers[i]);
  }

  void visit_layer(const Layer& layer) {
    const ConfigValue& id = layer.serialized["shared_object_id"];
    std::vector<const Layer*>& candidates = layers_by_name_[layer.kind + " " + layer.name];
    const bool may_be_shared = id && layer.parent_attribute == "layers";
    for (const Layer* earlier : std::span(candidates).first(may_be_shared ? candidates.size() : 0)) {
      const ConfigValue& earlier_id = earlier->serialized["shared_object_id"];
      if (earlier_id ? earlier_id.number != id.number : candidates.size() > 1) continue;
      first_occurrence_[&layer] = earlier;
      return;
    }
    candidates.push_back(&layer);
    for (const Layer& sublayer : layer.sublayers) visit_layer(sublayer);
  }

  std::map<std::string, std::vector<const Layer*>> layers_by_name_;
  std::map<const Layer*, const Layer*> first_occurrence_;
};

struct WeightSlot {
  Tensor* weight;
  bool trainable;
};

void move_trainable_first(std::vector<WeightSlot>& slots) {
  std::stable_partition(slots.begin(), slots.end(), [](const WeightSlot& slot) { return slot.trainable; });
}

// Keras 2 orders a frozen layer's weights as if it were trainable; Keras 3 keeps creation order.
std::vector<WeightSlot> collect_weight_slots(Layer& layer, const SharedLayers& shared_layers, Version version) {
  std::vector<WeightSlot> slots;
  if (shared_layers.is_duplicate(layer)) return slots;
  const WeightSpecs specs = get_weight_specs(layer);
  const bool trainable = layer.config["trainable"].get_bool(true);
  layer.weights.resize(specs.size());
  for (size_t i = 0; i < specs.size(); ++i) slots.push_back({&layer.weights[i], specs[i].trainable && trainable});
  for (Layer& sublayer : layer.sublayers) slots.append_range(collect_weight_slots(sublayer, shared_layers, version));
  if (trainable || version >= kKeras3) return slots;
  move_trainable_first(slots);
  for (WeightSlot& slot : slots) slot.trainable = false;
  return slots;
}

Tensors read_legacy_weights(const Hdf5File& file, const std::string& group) {
  // A long list is split over numbered attributes.
  const std::string list = group + "@weight_names";
  std::vector<std::string> names =
      file.string_attributes.contains(list) ? file.string_attributes.at(list) : std::vector<std::string>();
  for (int i = 0; file.string_attributes.contains(list + std::to_string(i)); ++i) {
    names.append_range(file.string_attributes.at(list + std::to_string(i)));
  }
  Tensors weights;
  for (const std::string& name : names) {
    const auto found = file.datasets.find(Path(fmt::format("{}/{}", group, name)).lexically_normal());
    if (found != file.datasets.end()) weights.push_back(found->second);
  }
  return weights;
}

// An HDF5 group of a .keras weights file, with names normalized across Keras releases and operating systems.
struct Group {
  std::map<std::string, Group> groups;
  Tensor dataset;

  void add_dataset(std::string path, const Tensor& tensor) {
    std::ranges::replace(path, '\\', '/');
    Group* group = this;
    for (const Path& component : Path(path)) {
      std::string name = component.string();
      name.erase(0, name.find_first_not_of('_'));
      group = &group->groups[name == "layer_checkpoint_dependencies" ? "layers" : name];
    }
    group->dataset = tensor;
  }

  const Group& operator[](const std::string& name) const {
    static const Group empty;
    if (name.empty()) return *this;
    return groups.contains(name) ? groups.at(name) : empty;
  }

  size_t count_datasets() const {
    size_t count = dataset ? 1 : 0;
    for (const auto& [name, group] : groups) count += group.count_datasets();
    return count;
  }

  // List elements are named by class and counter, as in conv2d and conv2d_1. The counter may have gaps.
  std::vector<const Group*> find_groups_by_class(const std::string& kind) const {
    std::map<std::pair<size_t, std::string>, const Group*> by_counter;
    for (const auto& [name, group] : groups) {
      const size_t last = name.find_last_not_of("0123456789");
      std::string stem = last != std::string::npos && name[last] == '_' ? name.substr(0, last) : name;
      std::erase(stem, '_');
      if (stem == to_lower(kind)) by_counter[{name.size(), name}] = &group;
    }
    return by_counter | std::views::values | std::ranges::to<std::vector>();
  }
};

bool has_own_weights(const Layer& layer, const SharedLayers& shared_layers) {
  const auto owns_weights = [&](const Layer& sublayer) { return has_own_weights(sublayer, shared_layers); };
  return !shared_layers.is_duplicate(layer) &&
         (!get_weight_specs(layer).empty() || std::ranges::any_of(layer.sublayers, owns_weights));
}

void bind_group(Layer& layer, const Group& group, const SharedLayers& shared_layers);

void bind_layer_list(const std::vector<Layer*>& layers, const Group& list, const SharedLayers& shared_layers) {
  const std::vector<const Group*> groups = list.find_groups_by_class(layers[0]->kind);
  for (size_t i = 0; i < layers.size(); ++i) {
    if (groups.size() == layers.size()) {
      bind_group(*layers[i], *groups[i], shared_layers);
    } else {
      set_weight_error(*layers[i], fmt::format("the file has weights for {} {} layers; expected {}", groups.size(),
                                               layers[0]->kind, layers.size()));
    }
  }
}

void bind_group(Layer& layer, const Group& group, const SharedLayers& shared_layers) {
  const WeightSpecs specs = get_weight_specs(layer);
  std::map<std::string, int> next_index;
  for (const WeightSpec& spec : specs) {
    const Tensor& weight = group[spec.owner]["vars"][std::to_string(next_index[spec.owner]++)].dataset;
    if (weight) layer.weights.push_back(weight);
  }
  if (layer.weights.size() != specs.size() || (layer.sublayers.empty() && group.count_datasets() != specs.size())) {
    return set_weight_count_error(layer, group.count_datasets(), specs.size());
  }
  std::map<std::string, std::vector<Layer*>> layers_by_kind;
  for (Layer& sublayer : layer.sublayers) {
    if (!has_own_weights(sublayer, shared_layers)) continue;
    if (sublayer.parent_attribute == "layers" || sublayer.parent_attribute == "cells") {
      layers_by_kind[sublayer.kind].push_back(&sublayer);
    } else {
      bind_group(sublayer, group[sublayer.parent_attribute], shared_layers);
    }
  }
  for (const auto& [kind, layers] : layers_by_kind)
    bind_layer_list(layers, group[layers[0]->parent_attribute], shared_layers);
}

}  // namespace

void bind_legacy_h5_weights(Layer& model, const Hdf5File& file, Version version) {
  for (Layer& layer : model.sublayers) {
    const SharedLayers shared_layers(layer);
    std::vector<WeightSlot> slots = collect_weight_slots(layer, shared_layers, version);
    if (layer.config["trainable"].get_bool(true)) move_trainable_first(slots);
    const Tensors weights = read_legacy_weights(file, "model_weights/" + layer.name);
    if (weights.size() != slots.size()) set_weight_count_error(layer, weights.size(), slots.size());
    for (size_t i = 0; weights.size() == slots.size() && i < slots.size(); ++i) *slots[i].weight = weights[i];
    shared_layers.share_weights(layer);
  }
}

void bind_archive_weights(Layer& model, const Hdf5File& file) {
  constexpr int kDeepestPath = 400;
  Group root;
  for (const auto& [path, tensor] : file.datasets) {
    if (std::ranges::count(path, '/') + std::ranges::count(path, '\\') < kDeepestPath) root.add_dataset(path, tensor);
  }
  const SharedLayers shared_layers(model);
  bind_group(model, root, shared_layers);
  shared_layers.share_weights(model);
}

}  // namespace tensorferry::keras
