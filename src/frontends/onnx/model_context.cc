#include "frontends/onnx/model_context.h"

#include <charconv>

#include "formats/onnx/op_mapping.h"
#include "frontends/common/zero_copy_parser.h"
#include "frontends/onnx/node.h"
#include "support/error.h"

namespace tensorferry::onnx {
namespace {

constexpr int64_t kMinOpset = 7;
constexpr int64_t kMaxOpset = 29;
constexpr std::string_view kDTypeNames[]{
    "undefined", "float",      "uint8",      "int8",         "uint16",         "int16",      "int32",
    "int64",     "string",     "bool",       "float16",      "double",         "uint32",     "uint64",
    "complex64", "complex128", "bfloat16",   "float8e4m3fn", "float8e4m3fnuz", "float8e5m2", "float8e5m2fnuz",
    "uint4",     "int4",       "float4e2m1", "float8e8m0",   "uint2",          "int2"};

Tensor load_typed_data(const TensorProto& tensor, DType dtype) {
  switch (dtype) {
    case DType::f32: return make_tensor_from_field(tensor.float_data(), dtype);
    case DType::f64: return make_tensor_from_field(tensor.double_data(), dtype);
    case DType::i64: return make_tensor_from_field(tensor.int64_data(), dtype);
    case DType::u32:
    case DType::u64: return make_tensor_from_field(tensor.uint64_data(), DType::u64).cast(dtype);
    case DType::f16:
    case DType::bf16: return make_half_tensor(tensor.int32_data(), dtype);
    default: return make_tensor_from_field(tensor.int32_data(), DType::i32).cast(dtype);
  }
}

std::string get_external_data_value(const TensorProto& tensor, std::string_view key, const char* fallback) {
  for (const StringStringEntryProto& field : tensor.external_data()) {
    if (field.key() == key) return field.value();
  }
  return fallback;
}

void count_ops(const GraphProto& graph, Report& report) {
  for (const NodeProto& node : graph.node()) {
    ++report.source_ops[node.domain().empty() ? node.op_type() : node.domain() + "." + node.op_type()];
    for (const AttributeProto& attribute : node.attribute()) count_ops(attribute.g(), report);
  }
}

uint64_t parse_offset(const std::string& text) {
  uint64_t number = 0;
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), number);
  if (error != std::errc() || end != text.data() + text.size())
    fail(kMalformedFile, "external_data has the offset or length '{}'; expected a non-negative integer", text);
  return number;
}

}  // namespace

DType to_dtype(int64_t code) {
  if (code < 0 || code >= std::ssize(kDTypeNames))
    fail(kUnsupportedType, "the ONNX element type {} is not supported", code);
  if (code >= std::ssize(kDTypes) || kDTypes[code] == DType::none)
    fail(kUnsupportedType, "the ONNX element type {} is not supported", kDTypeNames[code]);
  return kDTypes[code];
}

ModelContext::ModelContext(const ModelProto& model, ImportContext& import_context)
    : import_context(import_context), opset(get_opset_version(model.opset_import(), kMinOpset)) {
  const std::string producer =
      model.producer_name() + (model.producer_version().empty() ? "" : " " + model.producer_version());
  import_context.report.producer = fmt::format("{}opset {}", producer.empty() ? "" : producer + ", ", opset);
  count_ops(model.graph(), import_context.report);
  for (const FunctionProto& function : model.functions())
    functions_[{function.domain(), function.name(), function.overload()}] = &function;
}

int64_t ModelContext::get_opset_version(const Repeated<OperatorSetIdProto>& opset_imports, int64_t fallback) {
  for (const OperatorSetIdProto& set : opset_imports) {
    if (!is_default_domain(set.domain())) continue;
    if (set.version() < kMinOpset)
      fail(kUnsupportedFormat, "the model has opset {}; the minimum supported opset is {}", set.version(), kMinOpset);
    // A later opset may change the meaning of an op without changing its inputs or attributes.
    if (set.version() > kMaxOpset) {
      fail(kUnsupportedFormat,
           "the model has opset {}; the maximum supported opset is {}, so export it with an older one", set.version(),
           kMaxOpset);
    }
    return set.version();
  }
  return fallback;
}

const FunctionProto* ModelContext::find_function(const NodeProto& node) const {
  const auto found = functions_.find({node.domain(), node.op_type(), node.overload()});
  return found == functions_.end() ? nullptr : found->second;
}

Tensor ModelContext::load_tensor(const TensorProto& tensor) {
  const DType dtype = to_dtype(tensor.data_type());
  const Ints dims(tensor.dims().begin(), tensor.dims().end());
  if (tensor.data_location() != 0) return load_external_tensor(tensor, dtype, dims);
  const auto raw = make_raw_tensor(dtype, dims, tensor.mapped(), tensor.raw_data(), import_context.file);
  return raw ? *raw : load_typed_data(tensor, dtype).reshape(dims);
}

Tensor ModelContext::load_tensor(const SparseTensorProto& tensor) {
  const Ints dims(tensor.dims().begin(), tensor.dims().end());
  const Tensor values = load_tensor(tensor.values());
  Builder b(import_context.graph);
  Value* flat_indices = b.constant(load_tensor(tensor.indices()));
  if (flat_indices->rank() == 2) flat_indices = b.compute_linear_indices(flat_indices, to_shape(dims), {});
  require(static_cast<bool>(flat_indices->constant), kMalformedFile, "sparse tensor '{}' has invalid indices",
          tensor.values().name());
  return run_op(Scatter{}, {Tensor::make_splat(values.dtype(), {product(dims)}, 0), flat_indices->constant, values})[0]
      .reshape(dims);
}

Tensor ModelContext::load_external_tensor(const TensorProto& tensor, DType dtype, const Ints& dims) {
  const std::string location = get_external_data_value(tensor, "location", "");
  FilePtr& file = external_files_[location];
  if (!file)
    file = std::make_shared<const MappedFile>(resolve_external_data_path(import_context.file->path(), location));
  const std::string length = get_external_data_value(tensor, "length", "");
  const uint64_t size = length.empty() ? checked_mul(product(dims), get_element_size(dtype)) : parse_offset(length);
  return Tensor::make_view(dtype, dims,
                           file->get_range(parse_offset(get_external_data_value(tensor, "offset", "0")), size), file);
}

}  // namespace tensorferry::onnx
