// A serialized Keras model as a tree of layers, each with its config and weights.
#pragma once

#include "frontends/keras/config_value.h"
#include "support/file.h"

namespace tensorferry::keras {

struct Hdf5File;
struct LayerType;

// The Keras version that saved the model. The semantics of some layers depend on it.
struct Version {
  int64_t major = 0, minor = 0;
  auto operator<=>(const Version&) const = default;  // NOLINT(modernize-use-nullptr)
};
inline constexpr Version kKeras3{3, 0};

struct Layer {
  // `serialized` holds the class name and config, and must outlive the layer.
  Layer(const ConfigValue& serialized, Version version, std::string parent_attribute = "");

  const ConfigValue& serialized;
  const ConfigValue& config;
  std::string parent_attribute;  // the attribute of the parent layer that holds this one
  std::string name;
  std::string kind;                 // the class name, or an op name such as keras.ops.Add or tf.math.add
  const LayerType* type = nullptr;  // null for a model or an unsupported layer
  bool is_custom = false;
  std::vector<Layer> sublayers;
  Tensors weights;
  std::string weight_error;  // why the weights could not be bound, or empty

  bool is_model() const { return !is_custom && (kind == "Functional" || kind == "Model" || kind == "Sequential"); }
  bool is_op() const { return kind.starts_with("keras.ops.") || kind.starts_with("tf."); }
  // Returns a policy name such as float32 or mixed_float16.
  const std::string& get_dtype_policy() const;
  // Throws if the layer has no such sublayer.
  const Layer& get_sublayer(std::string_view attribute_name) const;

 private:
  void add_sublayer(const ConfigValue& description, Version version, const std::string& attribute_name);

  int64_t max_call_count_ = 1;  // upper bound on the layer calls that one call expands to
};

// Whether `entry` refers to a user-defined activation, even one that has a built-in's name.
bool is_custom_activation(const ConfigValue& entry, Version version);

// Set each layer's `weights` or `weight_error`, from a legacy .h5 file or the weights file of a .keras archive.
void bind_legacy_h5_weights(Layer& model, const Hdf5File& file, Version version);
void bind_archive_weights(Layer& model, const Hdf5File& file);

}  // namespace tensorferry::keras
