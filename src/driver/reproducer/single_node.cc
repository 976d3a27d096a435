#include <algorithm>

#include "driver/reproducer/anonymize.h"
#include "formats/onnx/op_mapping.h"
#include "frontends/common/zero_copy_parser.h"
#include "frontends/tensorflow/node.h"
#include "frontends/tensorflow/parse.h"
#include "onnx.pb.h"
#include "support/error.h"
#include "tensorflow.pb.h"

namespace tensorferry {
namespace {

// A larger attribute may be a table or a nested graph.
constexpr size_t kMaxAttributeBytes = 128;

// The types of the tensors `names`, with randomized constants and -1 for each dynamic dimension.
ValueInfos get_operand_infos(const Model& model, Selection selection, const std::vector<std::string>& names) {
  ValueInfos infos;
  RandomGenerator random;
  for (const std::string& name : names) {
    selection.outputs = {name};
    const Graph graph = model.import_graph(selection);
    const Value& value = *graph.outputs().at(0);
    ValueInfo& info = infos.emplace_back(
        value.constant ? ValueInfo::from_constant(randomize_constant(value.constant, random).compute())
                       : ValueInfo{value.dtype, value.shape});
    std::ranges::replace_if(info.shape, [](const Dim& dim) { return !dim.is_static(); }, -1);
  }
  return infos;
}

template <class Attributes>
void require_small_attributes(const Attributes& attributes) {
  for (const auto& attribute : attributes)
    require(attribute.ByteSizeLong() <= kMaxAttributeBytes, kLimitExceeded, "an attribute has more than {} bytes",
            kMaxAttributeBytes);
}

void add_operand(onnx::GraphProto& graph, const std::string& name, const ValueInfo& info) {
  const auto code = static_cast<int>(std::ranges::find(onnx::kDTypes, info.dtype) - onnx::kDTypes.begin());
  if (info.constant) {
    onnx::TensorProto& tensor = *graph.add_initializer();
    tensor.set_name(name);
    tensor.set_data_type(code);
    for (const int64_t size : info.constant.dims()) tensor.add_dims(size);
    tensor.set_raw_data(std::string(as_text(info.constant.bytes())));
    return;
  }
  graph.add_input()->set_name(name);
  auto& type = *graph.mutable_input()->rbegin()->mutable_type()->mutable_tensor_type();
  type.set_elem_type(code);
  auto& shape = *type.mutable_shape();
  for (const Dim& dim : info.shape) {
    auto& dimension = *shape.add_dim();
    if (dim != -1) dimension.set_dim_value(dim.value());
  }
}

std::string serialize_onnx_node(const Model& model, const Selection& selection, const std::string& name) {
  const MappedFile file(model.path());
  onnx::ModelProto source;
  parse_zero_copy(file, file.bytes(), source);
  const auto found = std::ranges::find_if(source.graph().node(), [&](const onnx::NodeProto& node) {
    return node.name() == name || (node.output_size() > 0 && node.output(0) == name);
  });
  require(found != source.graph().node().end(), kUnknownTensor, "the node '{}' is in a nested graph", name);
  require_small_attributes(found->attribute());

  onnx::ModelProto reproducer;
  reproducer.set_ir_version(std::max<int64_t>(source.ir_version(), 4));
  *reproducer.mutable_opset_import() = source.opset_import();
  onnx::GraphProto& graph = *reproducer.mutable_graph();
  graph.set_name("repro");
  onnx::NodeProto& node = *graph.add_node();
  node.set_op_type(found->op_type());
  node.set_domain(found->domain());
  *node.mutable_attribute() = found->attribute();
  for (const std::string& input : found->input()) {
    node.add_input(input.empty() ? "" : fmt::format("x{}", node.input_size()));
    if (!input.empty()) add_operand(graph, *node.input().rbegin(), get_operand_infos(model, selection, {input})[0]);
  }
  for (const std::string& output : found->output()) {
    node.add_output(output.empty() ? "" : fmt::format("y{}", node.output_size()));
    if (!output.empty()) graph.add_output()->set_name(*node.output().rbegin());
  }
  return reproducer.SerializeAsString();
}

void add_operand(tf::GraphDef& graph, const std::string& name, const ValueInfo& info) {
  tf::NodeDef& node = *graph.add_node();
  node.set_name(name);
  node.set_op(info.constant ? "Const" : "Placeholder");
  const auto attribute = [&](const char* key) {
    node.add_attr()->set_key(key);
    return node.mutable_attr()->rbegin()->mutable_value();
  };
  int code = 1;
  while (tf::to_dtype(code) != info.dtype ||
         (code >= tf::DT_QINT8 && code <= tf::DT_QUINT16 && code != tf::DT_BFLOAT16))
    ++code;
  attribute("dtype")->set_type(static_cast<tf::DataType>(code));
  tf::TensorProto* tensor = info.constant ? attribute("value")->mutable_tensor() : nullptr;
  tf::TensorShapeProto& shape = tensor ? *tensor->mutable_tensor_shape() : *attribute("shape")->mutable_shape();
  for (const Dim& dim : info.shape) shape.add_dim()->set_size(dim.value());
  if (!tensor) return;
  tensor->set_dtype(static_cast<tf::DataType>(code));
  tensor->set_tensor_content(std::string(as_text(info.constant.bytes())));
}

std::string serialize_tensorflow_node(const Model& model, const Selection& selection, const std::string& name) {
  const MappedFile file(model.path());
  tf::GraphDef source;
  tf::parse_message(file, source);
  const auto found = std::ranges::find(source.node(), name, &tf::NodeDef::name);
  require(found != source.node().end(), kUnknownTensor, "the node '{}' is in a function", name);
  require_small_attributes(found->attr());
  std::vector<std::string> inputs(std::from_range, found->input());
  std::erase_if(inputs, [](const std::string& input) { return input.starts_with('^'); });

  tf::GraphDef reproducer;
  reproducer.mutable_versions()->set_producer(std::max(source.versions().producer(), 22));
  tf::NodeDef node;
  node.set_name("y0");
  node.set_op(found->op());
  // Attributes with an underscore name other nodes.
  for (const auto& attribute : found->attr()) {
    if (!attribute.key().starts_with('_')) *node.add_attr() = attribute;
  }
  for (const ValueInfo& operand : get_operand_infos(model, selection, inputs)) {
    node.add_input(fmt::format("x{}", node.input_size()));
    add_operand(reproducer, *node.input().rbegin(), operand);
  }
  *reproducer.add_node() = node;
  return reproducer.SerializeAsString();
}

}  // namespace

void write_single_node(const Model& model, const Selection& selection, const std::string& name, OutputFile& file) {
  const bool is_onnx = model.get_format_name() == "ONNX";
  require(is_onnx || model.get_format_name() == "TensorFlow GraphDef", kUnsupportedFormat,
          "a single {} node cannot be written", model.get_format_name());
  file.write(as_bytes((is_onnx ? serialize_onnx_node : serialize_tensorflow_node)(model, selection, name)));
}

}  // namespace tensorferry
