// The interface between an importer and a TensorFlow node.
#pragma once

#include <unordered_map>

#include "frontends/common/decompositions.h"
#include "frontends/common/import_context.h"

namespace tensorferry::tf {

class AttrValue;
class TensorShapeProto;
class Body;
class Library;
struct Vertex;

// Returns DType::none for non-numeric types: strings, resources and variants.
DType to_dtype(int code);
// Dynamic dimensions become -1. Returns nullopt if the rank is unknown.
std::optional<Shape> to_shape(const TensorShapeProto& shape);

struct SourceNode {
  const Vertex& vertex;
  const Body& body;
  const Values inputs;
  const Ints used_outputs;  // an importer may omit other outputs or return null for them
  ImportContext& context;
  Library& library;

  SourceNode replace_inputs(Values new_inputs) const {
    return {vertex, body, std::move(new_inputs), used_outputs, context, library};
  }
  std::string_view op() const;
  Value* operator[](int64_t index) const;
  // Returns operand `index`, which must be a constant integer scalar.
  int64_t get_constant_int(int64_t index, std::string_view description) const;
  int64_t get_constant_axis(int64_t index) const { return get_constant_int(index, "the axis"); }

  // Attribute accessors. SavedModels strip default-valued attributes, so `fallback` must be the op's default.
  bool has_attribute(std::string_view key) const;
  int64_t get_int_attribute(std::string_view key, int64_t fallback) const;
  float get_float_attribute(std::string_view key, float fallback) const;
  bool get_bool_attribute(std::string_view key, bool fallback = false) const;
  std::string get_string_attribute(std::string_view key, std::string_view fallback = "") const;
  Ints get_ints_attribute(std::string_view key, const Ints& fallback = {}) const;
  std::vector<double> get_floats_attribute(std::string_view key) const;
  std::vector<std::string> get_strings_attribute(std::string_view key) const;
  DType get_dtype_attribute(std::string_view key, DType fallback = DType::f32) const;
  std::optional<Shape> get_shape_attribute(std::string_view key) const;
  Tensor get_tensor_attribute(std::string_view key) const;
  const std::string& get_function_attribute(std::string_view key) const;

 private:
  const AttrValue& get_required_attribute(std::string_view key) const;
};

using N = const SourceNode&;
using Importer = std::function<Results(N, Builder&)>;
using Importers = std::unordered_map<std::string_view, Importer>;

Importers get_array_importers();
Importers get_rnn_importers();
Importers get_color_importers();
Importers get_complex_importers();
Importers get_diagonal_importers();
Importers get_function_importers();
Importers get_image_importers();
Importers get_indexing_importers();
Importers get_layer_importers();
Importers get_list_importers();
Importers get_math_importers();
Importers get_quantization_importers();
Importers get_signal_importers();
Importers get_nms_importers();

// Returns null for an unsupported op.
const Importer* find_importer(std::string_view op);
// Returns the sorted names of the supported ops.
std::vector<std::string> get_supported_op_names();

}  // namespace tensorferry::tf
