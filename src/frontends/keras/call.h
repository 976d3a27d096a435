// The interface between an importer and one call of a Keras layer or op.
#pragma once

#include <set>

#include "frontends/common/decompositions.h"
#include "frontends/common/import_context.h"
#include "frontends/keras/layer.h"

namespace tensorferry::keras {

struct ModelContext {
  ImportContext& import_context;
  Version version;
};

struct Arguments {
  ConfigValue positional;
  ConfigValue keywords;
  bool is_training = false;

  const ConfigValue& get_first_argument() const {
    return positional.items.empty() ? keywords["inputs"] : positional[0];
  }
  std::vector<const ConfigValue*> get_tensor_refs() const {
    return concat_vectors(positional.find_all(ConfigValue::kTensorRef), keywords.find_all(ConfigValue::kTensorRef));
  }
  void replace_tensor_refs(const std::function<ConfigValue(const ConfigValue&)>& replace);
  Values get_tensor_values() const;
};

class LayerCall {
 public:
  LayerCall(const Layer& layer, const Arguments& arguments, const ModelContext& context, Builder& b);

  const Layer& layer;
  const Arguments& arguments;
  const ModelContext& context;
  const Version version;
  const DType dtype;  // the layer's floating-point compute type
  Values masks;       // the mask of each result

  // Looks up a keyword argument, then a config entry. `names` lists space-separated aliases for tf and keras.ops.
  const ConfigValue& operator[](std::string_view names) const;
  const ConfigValue& get_argument(size_t index, std::string_view names = "") const;
  // Returns a config entry that the built-in layer always serializes. Throws if it is missing.
  const ConfigValue& get_required_config(std::string_view name) const;
  // Marks arguments that do not affect the result as accessed.
  void mark_ignored(std::string_view names) const;
  // Returns an argument or config entry with a non-default value that the importer never accessed, or null.
  const ConfigValue* find_unhandled_argument() const;

  // Returns the tensors of the first argument, with floats cast to the compute type.
  Values get_inputs() const;
  Value* get_input() const;
  // Like get_input, but also casts integers to the compute type.
  Value* get_float_input() const { return b_.cast(get_input(), dtype); }
  // Returns the mask of each input, or null for an unmasked input.
  Values get_input_masks() const;
  Value* get_input_mask() const { return get_input_masks().at(0); }
  // Returns weight `index` of this layer or of the sublayer `owner`, cast to the compute type.
  Value* get_weight(size_t index) const { return get_weight(layer, index); }
  Value* get_weight(const Layer& owner, size_t index) const;

  bool is_channels_last() const { return (*this)["data_format"].get_string("channels_last") != "channels_first"; }
  // Applies the activation function or layer in the config entry `key`.
  Value* apply_activation(Builder& b, Value* x, const Layer& owner, std::string_view key) const;
  Value* apply_activation(Value* x) const { return apply_activation(b_, x, layer, "activation"); }
  void add_note(DiagnosticCode code, std::string_view text) const {
    context.import_context.report.notes.add(code, text, b_.source);
  }

 private:
  Builder& b_;
  mutable std::set<const ConfigValue*> accessed_;
};

struct WeightSpec {
  std::string owner;  // the attribute name of the sublayer that owns the weight, if any
  bool trainable = true;
};
using WeightSpecs = std::vector<WeightSpec>;

using Importer = std::function<Results(LayerCall&, Builder&)>;

struct LayerType {
  enum MaskPolicy { kDropsMask, kPropagatesMask };

  // Space-separated. For ops, a capitalized name is in keras.ops, a name prefixed with @ is in keras.activations, and
  // any other name is in tf.
  std::string_view names;
  Importer import;
  MaskPolicy mask_policy = kDropsMask;
  std::function<WeightSpecs(const ConfigValue& config)> get_weight_specs;  // in creation order
};
using LayerTypes = std::vector<LayerType>;

LayerTypes get_core_layers();
LayerTypes get_merging_layers();
LayerTypes get_conv_pool_layers();
LayerTypes get_image_layers();
LayerTypes get_normalization_layers();
LayerTypes get_recurrent_layers();
LayerTypes get_attention_layers();
LayerTypes get_activation_ops();
LayerTypes get_math_ops();
LayerTypes get_array_ops();
LayerTypes get_image_ops();

// Returns null for an unsupported layer or op.
const LayerType* find_layer_type(const std::string& kind);
// All tensor references in `arguments` must already be resolved.
std::vector<ConfigValue> import_layer(const Layer& layer, const Arguments& arguments, const ModelContext& context,
                                      Builder& b);
// Whether the layer removes the masks from its input tensors, which hides them from later consumers.
bool clears_input_masks(const Layer& layer, Version version);

// From 3.0 to 3.15, the `training` argument of a model replaces those that its layers were called with.
inline bool overrides_training(Version version) { return version >= kKeras3 && version < Version{3, 16}; }

// Appended to errors for models that only the Python API can convert.
inline constexpr std::string_view kPythonApiHint =
    R"(load the model in Python and call tensorferry.convert(model, "out.tflite"))";

inline Value* ensure_float(Builder& b, Value* x) { return is_float(x->dtype) ? x : b.cast(x, DType::f32); }
// Returns the specs of `count` kernels, followed by a bias unless use_bias is false.
WeightSpecs make_kernel_bias_specs(const ConfigValue& config, int count = 1, const std::string& owner = "");
// Computes x[..., k] @ kernel[k, n] + bias. `bias` may be null.
Value* emit_dense(Builder& b, Value* x, Value* kernel, Value* bias);
// `kernel` is [spatial..., input channels per group, output channels]. `bias` may be null.
Value* emit_conv(Builder& b, Value* x, Value* kernel, Value* bias, const Window& window);
// Reads the config entries strides, dilation_rate, padding and data_format.
Window get_window_attributes(const LayerCall& n, int64_t rank);
Results import_relu(LayerCall& n, Builder& b);
// Returns the output mask of a recurrent or TimeDistributed layer whose input mask is `mask`.
Value* compute_sequence_output_mask(const LayerCall& n, Value* mask);
// Keras's masked softmax, which replaces masked logits with a large negative value.
Value* emit_masked_softmax(Builder& b, Value* x, const Ints& axes, Value* mask, bool zeroes_masked);

}  // namespace tensorferry::keras
