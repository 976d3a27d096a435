#include "frontends/onnx/read.h"

#include <algorithm>
#include <set>

#include "frontends/common/zero_copy_parser.h"
#include "frontends/onnx/node.h"
#include "frontends/onnx/scope.h"
#include "support/error.h"

namespace tensorferry {
namespace onnx {
namespace {

std::optional<Shape> get_declared_shape(const ValueInfoProto& info) {
  if (!info.type().tensor_type().has_shape()) return std::nullopt;
  Shape shape;
  for (const auto& dim : info.type().tensor_type().shape().dim()) {
    // Some exporters use these names for every dynamic dimension, so they do not imply equality.
    const bool is_named =
        !dim.dim_param().empty() && dim.dim_param() != "?" && dim.dim_param() != "None" && dim.dim_param() != "-1";
    shape.push_back(is_named ? Dim::make_dynamic(dim.dim_param())
                             : Dim(dim.has_dim_value() ? std::max<int64_t>(dim.dim_value(), -1) : -1));
  }
  return shape;
}

const ValueInfoProto* find_graph_input(const GraphProto& graph, const std::string& name) {
  const auto found = std::ranges::find(graph.input(), name, &ValueInfoProto::name);
  return found == graph.input().end() ? nullptr : &*found;
}

std::optional<DType> get_declared_dtype(const GraphProto& graph, const std::string& name) {
  const ValueInfoProto* input = find_graph_input(graph, name);
  return input ? std::optional(to_dtype(input->type().tensor_type().elem_type())) : std::nullopt;
}

// Returns `name` if it names a tensor, or else the first output of the node with that name.
const std::string& resolve_tensor_name(const GraphProto& graph, const Scope& scope, const std::string& name) {
  if (find_graph_input(graph, name) || scope.is_initializer(name)) return name;
  std::vector<std::string> names;
  for (const ValueInfoProto& input : graph.input()) names.push_back(input.name());
  for (const NodeProto& node : graph.node()) names.append_range(node.output());
  if (std::ranges::contains(names, name)) return name;
  for (const NodeProto& node : graph.node()) {
    if (node.name() == name && node.output_size() > 0) return node.output(0);
  }
  fail_on_unknown_tensor(name, names);
}

Value* add_input(const GraphProto& graph, const ValueInfoProto& input, const InputRequest* request,
                 ImportContext& context) {
  Builder b(context.graph);
  b.source = input.name();
  const Values added = context.try_import(b, {}, [&]() -> Values {
    require(input.type().has_tensor_type(), kUnsupportedType,
            "a graph input is a sequence, a map or an optional; only tensor inputs are supported");
    return {
        context.add_input(input.name(), *get_declared_dtype(graph, input.name()), get_declared_shape(input), request)};
  });
  return added.empty() ? nullptr : added[0];
}

// Adds the requested inputs and constants, then the model's remaining inputs.
void add_inputs(const GraphProto& graph, Scope& scope, ImportContext& context) {
  for (const ConstantRequest& request : context.selection.constants) {
    scope.define_value(resolve_tensor_name(graph, scope, request.name),
                       context.add_constant(request, get_declared_dtype(graph, request.name)));
  }
  for (const InputRequest& request : context.selection.inputs) {
    const std::string& name = resolve_tensor_name(graph, scope, request.name);
    if (scope.is_defined(name)) fail<UsageError>(kInvalidOption, "input '{}' is specified twice", request.name);
    const ValueInfoProto* input = find_graph_input(graph, name);
    scope.define_value(
        name, input ? add_input(graph, *input, &request, context) : context.add_cut_input(request, std::nullopt));
  }
  for (const ValueInfoProto& input : graph.input()) {
    if (!scope.is_defined(input.name()) && !scope.is_initializer(input.name()))
      scope.define_value(input.name(), add_input(graph, input, nullptr, context));
  }
}

void collect_external_locations(const GraphProto& graph, std::set<Path>& locations) {
  const auto add = [&](const TensorProto& tensor) {
    for (const StringStringEntryProto& entry : tensor.external_data()) {
      if (entry.key() == "location") locations.insert(entry.value());
    }
  };
  for (const TensorProto& initializer : graph.initializer()) add(initializer);
  for (const NodeProto& node : graph.node()) {
    for (const AttributeProto& attribute : node.attribute()) {
      add(attribute.t());
      collect_external_locations(attribute.g(), locations);
    }
  }
}

}  // namespace

const ModelProto& parse_model(const MappedFile& file, google::protobuf::Arena& arena) {
  auto& model = *google::protobuf::Arena::CreateMessage<ModelProto>(&arena);
  parse_zero_copy(file, file.bytes(), model);
  return model;
}

void import_model(const ModelProto& model, ModelContext& model_context) {
  ImportContext& context = model_context.import_context;
  Scope scope(model.graph(), model_context);
  add_inputs(model.graph(), scope, context);
  std::vector<std::string> names = context.selection.outputs;
  for (const auto& output : model.graph().output()) {
    require(!output.name().empty(), kMalformedFile, "a graph output has an empty name");
    if (context.selection.outputs.empty()) names.push_back(output.name());
  }
  std::vector<std::string_view> tensors;
  tensors.reserve(names.size());
  for (const std::string& name : names)
    tensors.emplace_back(context.selection.outputs.empty() ? name : resolve_tensor_name(model.graph(), scope, name));
  Builder b(context.graph);
  context.finalize_graph(names, scope.import_values(tensors, b));
}

}  // namespace onnx

std::vector<Path> get_onnx_external_data_files(const MappedFile& model) {
  google::protobuf::Arena arena;
  std::set<Path> locations;
  onnx::collect_external_locations(onnx::parse_model(model, arena).graph(), locations);
  std::vector<Path> files;
  for (const Path& path : {model.path(), std::filesystem::canonical(model.path())}) {
    for (const Path& location : locations) files.push_back(path.parent_path() / location);
  }
  return files;
}

void read_onnx(ImportContext& context) {
  google::protobuf::Arena arena;
  const onnx::ModelProto& model = onnx::parse_model(*context.file, arena);
  onnx::ModelContext model_context(model, context);
  onnx::import_model(model, model_context);
}

}  // namespace tensorferry
