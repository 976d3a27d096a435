#include "frontends/tensorflow/node.h"

#include <set>

#include "frontends/common/zero_copy_parser.h"
#include "frontends/tensorflow/body.h"
#include "support/error.h"
#include "support/strided.h"

namespace tensorferry::tf {
namespace {

constexpr int kReferenceOffset = 100;

Tensor parse_repeated_values(const TensorProto& proto, DType dtype) {
  switch (dtype) {
    case DType::f32:
      return make_tensor_from_field(proto.dtype() == DT_COMPLEX64 ? proto.scomplex_val() : proto.float_val(), dtype);
    case DType::f64: return make_tensor_from_field(proto.double_val(), dtype);
    case DType::i64: return make_tensor_from_field(proto.int64_val(), dtype);
    case DType::u32: return make_tensor_from_field(proto.uint32_val(), dtype);
    case DType::u64: return make_tensor_from_field(proto.uint64_val(), dtype);
    case DType::boolean: return make_tensor_from_field(proto.bool_val(), dtype);
    case DType::f16:
    case DType::bf16: return make_half_tensor(proto.half_val(), dtype);
    default: return make_tensor_from_field(proto.int_val(), DType::i32).cast(dtype);
  }
}

const Importers& get_importer_registry() {
  static const Importers kRegistry = [] {
    Importers registry;
    for (const auto family :
         {get_array_importers, get_rnn_importers, get_color_importers, get_complex_importers, get_diagonal_importers,
          get_function_importers, get_image_importers, get_indexing_importers, get_layer_importers, get_list_importers,
          get_math_importers, get_quantization_importers, get_signal_importers, get_nms_importers}) {
      registry.merge(family());
    }
    return registry;
  }();
  return kRegistry;
}

}  // namespace

DType to_dtype(int code) {
  static const std::map<int, DType> kTypes{
      {1, DType::f32},  {2, DType::f64},      {3, DType::i32},   {4, DType::u8},   {5, DType::i16},  {6, DType::i8},
      {9, DType::i64},  {10, DType::boolean}, {14, DType::bf16}, {17, DType::u16}, {11, DType::i8},  {12, DType::u8},
      {13, DType::i32}, {15, DType::i16},     {16, DType::u16},  {19, DType::f16}, {22, DType::u32}, {23, DType::u64},
  };
  const auto found = kTypes.find(code % kReferenceOffset);
  return found == kTypes.end() ? DType::none : found->second;
}

std::optional<Shape> to_shape(const TensorShapeProto& shape) {
  if (shape.unknown_rank()) return std::nullopt;
  Shape dims;
  for (const auto& dim : shape.dim()) dims.emplace_back(std::max<int64_t>(dim.size(), -1));
  return dims;
}

std::string_view SourceNode::op() const { return vertex.op(); }

Value* SourceNode::operator[](int64_t index) const {
  if (index < 0 || index >= std::ssize(inputs))
    fail(kInvalidOperand, "{} has {} operands; operand {} is missing", op(), inputs.size(), index);
  return inputs[index];
}

int64_t SourceNode::get_constant_int(int64_t index, std::string_view description) const {
  get_constant_scalar((*this)[index], description);
  return inputs[index]->constant.to_int();
}

const AttrValue& SourceNode::get_required_attribute(std::string_view key) const {
  if (!has_attribute(key)) fail(kInvalidAttribute, "required attribute '{}' of {} is missing", key, op());
  return *vertex.find_attribute(key);
}

bool SourceNode::has_attribute(std::string_view key) const { return vertex.find_attribute(key) != nullptr; }

int64_t SourceNode::get_int_attribute(std::string_view key, int64_t fallback) const {
  return has_attribute(key) ? get_required_attribute(key).i() : fallback;
}

float SourceNode::get_float_attribute(std::string_view key, float fallback) const {
  return has_attribute(key) ? get_required_attribute(key).f() : fallback;
}

bool SourceNode::get_bool_attribute(std::string_view key, bool fallback) const {
  return has_attribute(key) ? get_required_attribute(key).b() : fallback;
}

std::string SourceNode::get_string_attribute(std::string_view key, std::string_view fallback) const {
  return has_attribute(key) ? get_required_attribute(key).s() : std::string(fallback);
}

Ints SourceNode::get_ints_attribute(std::string_view key, const Ints& fallback) const {
  return has_attribute(key)
             ? Ints(get_required_attribute(key).list().i().begin(), get_required_attribute(key).list().i().end())
             : fallback;
}

std::vector<double> SourceNode::get_floats_attribute(std::string_view key) const {
  if (!has_attribute(key)) return {};
  return {get_required_attribute(key).list().f().begin(), get_required_attribute(key).list().f().end()};
}

std::vector<std::string> SourceNode::get_strings_attribute(std::string_view key) const {
  if (!has_attribute(key)) return {};
  return {get_required_attribute(key).list().s().begin(), get_required_attribute(key).list().s().end()};
}

DType SourceNode::get_dtype_attribute(std::string_view key, DType fallback) const {
  return has_attribute(key) ? to_dtype(get_required_attribute(key).type()) : fallback;
}

std::optional<Shape> SourceNode::get_shape_attribute(std::string_view key) const {
  return has_attribute(key) ? to_shape(get_required_attribute(key).shape()) : std::nullopt;
}

const std::string& SourceNode::get_function_attribute(std::string_view key) const {
  return get_required_attribute(key).func().name();
}

Tensor SourceNode::get_tensor_attribute(std::string_view key) const {
  const TensorProto& proto = get_required_attribute(key).tensor();
  const bool is_complex = proto.dtype() == DT_COMPLEX64;
  const DType dtype = is_complex ? DType::f32 : to_dtype(proto.dtype());
  // A non-numeric constant, such as an Assert message, is allowed as long as no op computes with it.
  if (dtype == DType::none) return Tensor::allocate(dtype, {});
  const Ints element = is_complex ? Ints{2} : Ints{};
  const Ints dims = concat_vectors(to_ints(to_shape(proto.tensor_shape()).value_or(Shape())), element);
  const bool is_complete =
      proto.mapped_size() != 2 || dtype != DType::f32 || proto.mapped(1) / 4 == static_cast<uint64_t>(product(dims));
  const auto raw = make_raw_tensor(dtype, is_complete ? dims : Ints{static_cast<int64_t>(proto.mapped(1) / 4)},
                                   proto.mapped(), proto.tensor_content(), context.file);
  if (raw && is_complete) return *raw;

  // TensorProto semantics: a short value list repeats its last element, and an empty list means zeros.
  const Tensor stored_values = raw.value_or(parse_repeated_values(proto, dtype));
  if (stored_values.size() >= product(dims)) return stored_values.reshape(dims);
  if (stored_values.size() < product(element)) return Tensor::make_splat(dtype, dims, 0);
  Tensor get_tensor_attribute =
      read_strided(dims, stored_values,
                   {compute_broadcast_strides(element, std::ssize(dims)), stored_values.size() - product(element)});
  copy_strided(stored_values.dims(), stored_values, {{1}}, get_tensor_attribute, {{1}});
  return get_tensor_attribute;
}

const Importer* find_importer(std::string_view op) {
  const auto found = get_importer_registry().find(op);
  return found == get_importer_registry().end() ? nullptr : &found->second;
}

std::vector<std::string> get_supported_op_names() {
  std::set<std::string> names{"Enter", "Exit", "LoopCond", "Merge", "NextIteration", "Placeholder", "Switch"};
  for (const auto& entry : get_importer_registry()) names.emplace(entry.first);
  return {names.begin(), names.end()};
}

}  // namespace tensorferry::tf
