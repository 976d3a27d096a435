#include "frontends/tensorflow/graph_interface.h"

#include <algorithm>

#include "frontends/tensorflow/complex.h"
#include "frontends/tensorflow/outputs.h"
#include "frontends/unsupported_files.h"
#include "support/error.h"

namespace tensorferry::tf {
namespace {

constexpr int kLastVersionWithoutScalarPlaceholders = 21;

bool is_placeholder(const Vertex& vertex) { return vertex.op().starts_with("Placeholder"); }
bool is_dequeue(const Vertex& vertex) { return vertex.op().starts_with("QueueDequeue"); }
bool is_iterator(const Vertex& vertex) { return vertex.op().starts_with("IteratorGetNext"); }
bool is_decoder(const Vertex& vertex) {
  const std::string_view op = vertex.op();
  return op == "DecodeWav" || op == "DecodeJpeg" || op == "DecodePng" || op == "DecodeBmp" || op == "DecodeImage";
}

bool is_source(const Vertex& vertex) {
  return (is_placeholder(vertex) && vertex.inputs.empty()) || is_dequeue(vertex) || is_iterator(vertex) ||
         (is_decoder(vertex) && vertex.context->depth == 0);
}

bool is_training_only_op(const Vertex& vertex) {
  const AttrValue* training = vertex.find_attribute("is_training");
  return vertex.op() == "RandomUniform" || vertex.op().starts_with("Assign") ||
         (vertex.op().starts_with("FusedBatchNorm") && (!training || training->b()));
}

std::optional<DType> get_declared_dtype(const Vertex& vertex, int port) {
  for (const std::string_view key : {"component_types", "output_types"}) {
    const AttrValue* types = vertex.find_attribute(key);
    if (types && port < types->list().type_size()) return to_dtype(types->list().type(port));
  }
  if (vertex.op() == "DecodeWav") return port == 0 ? DType::f32 : DType::i32;
  const bool is_variable = vertex.op().starts_with("Variable") || vertex.op() == "VarHandleOp";
  const AttrValue* dtype = vertex.find_attribute("dtype");
  if (dtype && (is_placeholder(vertex) || is_variable || is_decoder(vertex))) return to_dtype(dtype->type());
  return is_decoder(vertex) ? std::optional(DType::u8) : std::nullopt;
}

// Infers the dtype from the producer's attributes, for a tensor whose producer cannot be imported.
std::optional<DType> infer_output_dtype(const Vertex& vertex, int port) {
  const std::string_view op = vertex.op();
  if (const AttrValue* dense = vertex.find_attribute("Tdense"); dense && op.starts_with("Parse")) {
    // Each sparse feature has three outputs, which come first.
    const AttrValue* sparse = vertex.find_attribute("sparse_types");
    port -= sparse ? 3 * sparse->list().type_size() : 0;
    if (port >= 0 && port < dense->list().type_size()) return to_dtype(dense->list().type(port));
  }
  if (port != 0) return std::nullopt;
  if (op.starts_with("StringToHash") || op == "Where") return DType::i64;
  for (const std::string_view prefix : {"Less", "Greater", "Equal", "NotEqual", "Is", "Logical"}) {
    if (op.starts_with(prefix)) return DType::boolean;
  }
  for (const std::string_view key : {"DstT", "out_type", "output_type", "Tout", "Tparams", "dtype", "T"}) {
    const AttrValue* type = vertex.find_attribute(key);
    if (type && to_dtype(type->type()) != DType::none) return to_dtype(type->type());
  }
  return std::nullopt;
}

Shape get_decoder_output_shape(const Vertex& decoder, int port) {
  const auto get_dim = [&](std::string_view key) {
    const AttrValue* value = decoder.find_attribute(key);
    return Dim(value && value->i() > 0 ? value->i() : -1);
  };
  if (decoder.op() != "DecodeWav") return {-1, -1, get_dim("channels")};
  return port == 0 ? Shape{get_dim("desired_samples"), get_dim("desired_channels")} : Shape();
}

std::optional<Shape> get_shape_list_entry(const Vertex& vertex, std::string_view key, int port) {
  const AttrValue* shapes = vertex.find_attribute(key);
  return shapes && port < shapes->list().shape_size() ? to_shape(shapes->list().shape(port)) : std::nullopt;
}

}  // namespace

GraphInterface::GraphInterface(const Body& body, const SignatureDef& signature, ImportContext& import_context,
                               Library& library, int producer_version)
    : output_names(import_context.selection.outputs),
      body_(body),
      import_context_(import_context),
      empty_shape_is_unknown_(producer_version <= kLastVersionWithoutScalarPlaceholders) {
  for (const auto& entry : signature.outputs()) output_keys_[entry.key()] = &entry.value();
  for (const auto& entry : signature.inputs()) input_keys_[entry.key()] = &entry.value();
  for (const auto& [key, tensor] : input_keys_) {
    if (const auto edge = body.find_edge(tensor->name())) input_key_by_edge_.emplace(*edge, key);
  }
  for (const InputRequest& request : import_context.selection.inputs) {
    const Edge edge = resolve_tensor_name(request.name, false);
    if (feeds_.contains(edge)) fail<UsageError>(kInvalidOption, "input '{}' is specified twice", request.name);
    feeds_[edge] = add_input(edge, &request);
  }
  for (const ConstantRequest& request : import_context.selection.constants) {
    const Edge edge = resolve_tensor_name(request.name, false);
    feeds_[edge] = import_context.add_constant(request, get_edge_dtype(edge));
  }
  detect_training_flags(library);
  if (import_context.selection.inputs.empty()) add_signature_inputs();
  if (output_names.empty()) {
    for (const auto& entry : output_keys_) output_names.push_back(entry.first);
  }
  if (output_names.empty())
    output_names = find_outputs(body, collect_source_edges(), import_context.report.likely_outputs);
  for (const std::string& name : output_names) {
    outputs.push_back(resolve_tensor_name(name, true));
    if (has_complex_output(body[outputs.back()], outputs.back().port))
      import_context.report.errors.add(kUnsupportedType,
                                       "an output is complex; return its real and imaginary parts instead", name);
  }
}

Edge GraphInterface::resolve_tensor_name(const std::string& name, bool is_output) const {
  std::vector<std::string> names;
  for (const SignatureKeys* keys :
       {is_output ? &output_keys_ : &input_keys_, is_output ? &input_keys_ : &output_keys_}) {
    for (const auto& [key, tensor] : *keys) {
      names.push_back(key);
      if (key != name) continue;
      if (const auto edge = body_.find_edge(tensor->name())) return *edge;
      fail(kUnsupportedType, "signature key '{}' does not refer to a dense tensor in the graph", key);
    }
  }
  if (const auto edge = body_.find_edge(name)) return *edge;
  for (const Vertex& vertex : body_.vertices) names.push_back(vertex.name());
  fail_on_unknown_tensor(name.substr(0, name.rfind(':')), names);
}

// A signature may declare any tensor as an input. A non-numeric input is an error only if it is used.
void GraphInterface::add_signature_inputs() {
  for (const auto& [key, tensor] : input_keys_) {
    const auto edge = body_.find_edge(tensor->name());
    if (!edge || feeds_.contains(*edge) || training_flags_.contains(*edge) || get_edge_dtype(*edge) == DType::none)
      continue;
    feeds_[*edge] = add_input(*edge, nullptr);
  }
}

std::optional<Value*> GraphInterface::get_feed(Edge edge) {
  if (const auto found = feeds_.find(edge); found != feeds_.end()) return found->second;
  if (const auto flag = training_flags_.find(edge); flag != training_flags_.end()) {
    import_context_.report.notes.add(flag->second ? kTrainingFlagTrue : kTrainingFlagFalse,
                                     fmt::format("set to {}, which turns training off", flag->second),
                                     body_[edge].name());
    return feeds_[edge] = Builder(import_context_.graph).scalar(DType::boolean, flag->second ? 1 : 0);
  }
  if (!is_source(body_[edge])) return std::nullopt;
  return feeds_[edge] = add_input(edge, nullptr);
}

void GraphInterface::sort_inputs() const {
  if (!input_keys_.empty()) return;
  std::unordered_map<const Value*, Edge> edges;
  for (const auto& [edge, value] : feeds_) edges.emplace(value, edge);
  Graph& graph = import_context_.graph;
  Ints permutation = iota(std::ssize(graph.inputs()));
  std::ranges::stable_sort(permutation, {}, [&](int64_t index) { return edges[graph.inputs()[index]]; });
  graph.body().parameters = select_elements(graph.inputs(), permutation);
  graph.input_names = select_elements(graph.input_names, permutation);
}

std::optional<DType> GraphInterface::get_edge_dtype(Edge edge) const {
  const auto key = input_key_by_edge_.find(edge);
  if (key != input_key_by_edge_.end()) return to_dtype(input_keys_.at(key->second)->dtype());
  return get_declared_dtype(body_[edge], edge.port);
}

std::optional<Shape> GraphInterface::get_edge_shape(Edge edge) const {
  const Vertex& vertex = body_[edge];
  if (is_decoder(vertex)) return get_decoder_output_shape(vertex, edge.port);
  if (const auto key = input_key_by_edge_.find(edge); key != input_key_by_edge_.end()) {
    const TensorInfo& tensor = *input_keys_.at(key->second);
    if (tensor.has_tensor_shape() && !tensor.tensor_shape().unknown_rank()) return to_shape(tensor.tensor_shape());
  }
  const AttrValue* declared = vertex.find_attribute("shape");
  auto shape = declared ? to_shape(declared->shape()) : get_shape_list_entry(vertex, "output_shapes", edge.port);
  if (shape && shape->empty() && empty_shape_is_unknown_ && get_edge_dtype(edge) != DType::boolean) shape.reset();
  return shape ? shape : get_shape_list_entry(vertex, "_output_shapes", edge.port);
}

Value* GraphInterface::add_input(Edge edge, const InputRequest* request) {
  const Vertex& vertex = body_[edge];
  const std::optional<DType> dtype = get_edge_dtype(edge);
  std::string name = edge.port == 0 ? vertex.name() : fmt::format("{}:{}", vertex.name(), edge.port);
  if (input_key_by_edge_.contains(edge)) name = input_key_by_edge_.at(edge);
  if (request) name = request->name;
  if (!dtype && request) {
    // If the request has a shape, the dtype passed here is used without probing, so probe first.
    const auto probed = request->shape ? import_context_.probe_type(name) : std::nullopt;
    return import_context_.add_cut_input(*request, probed ? probed->dtype : infer_output_dtype(vertex, edge.port));
  }
  if (dtype.value_or(DType::none) == DType::none) {
    import_context_.report.errors.add(
        kUnsupportedType, "an input is not a real numeric tensor; select a downstream tensor with <option:input>",
        name);
    return nullptr;
  }

  std::optional<Shape> shape = get_edge_shape(edge);
  InputRequest dynamic_batch_request{name};
  if (is_dequeue(vertex) && !vertex.inputs.empty()) {
    shape = get_shape_list_entry(body_[vertex.inputs[0]], "shapes", edge.port);
    if (shape && vertex.inputs.size() > 1) {
      // The queue's batch size is a training parameter, so the input gets a dynamic batch dimension.
      dynamic_batch_request.shape = concat_vectors({Dim::make_dynamic("batch")}, *shape);
      shape = concat_vectors({Dim(body_[vertex.inputs[1]].get_constant_int().value_or(-1))}, *shape);
    }
  }
  if (is_source(vertex) && !is_placeholder(vertex)) {
    const char* source_kind = is_dequeue(vertex) ? "a queue" : (is_iterator(vertex) ? "an iterator" : "a decoded file");
    import_context_.report.notes.add(kInterfaceChanged, fmt::format("{} is now an input", source_kind), name);
  }
  return import_context_.add_input(name, *dtype, shape, request && request->shape ? request : &dynamic_batch_request);
}

// Excludes the Saver's file name, which is a string PlaceholderWithDefault.
std::vector<Edge> GraphInterface::collect_source_edges() const {
  std::vector<Edge> edges;
  for (const auto& entry : feeds_) edges.push_back(entry.first);
  for (int index = 0; index < std::ssize(body_.vertices); ++index) {
    const Vertex& vertex = body_.vertices[index];
    if (is_source(vertex) || (is_placeholder(vertex) && get_edge_dtype({index}) != DType::none))
      edges.push_back({index});
    for (const Edge input : vertex.inputs) {
      if (input.port > 0 && is_source(body_[input])) edges.push_back(input);
    }
  }
  return edges;
}

// A boolean placeholder is a training flag if exactly one of the branches that it selects has training-only ops.
void GraphInterface::detect_training_flags(Library& library) {
  std::map<Edge, std::array<bool, 2>> has_training_ops;
  for (const Vertex& vertex : body_.vertices) {
    for (const ControlFlowContext* context = vertex.context; context->parent && is_training_only_op(vertex);
         context = context->parent) {
      if (!context->is_frame) has_training_ops[context->predicate][context->branch ? 1 : 0] = true;
    }
    for (const int branch_index : {0, 1}) {
      const AttrValue* branch = vertex.find_attribute(branch_index == 1 ? "then_branch" : "else_branch");
      if (!branch || vertex.inputs.empty()) continue;
      Edge predicate = body_.skip_identities(vertex.inputs[0]);
      if (body_[predicate].op() == "Squeeze" && !body_[predicate].inputs.empty())
        predicate = body_.skip_identities(body_[predicate].inputs[0]);
      if (is_placeholder(body_[predicate]))
        has_training_ops[predicate][branch_index] |=
            std::ranges::any_of(library.get_function_body(branch->func().name()).vertices, is_training_only_op);
    }
  }
  for (const auto& [edge, branches] : has_training_ops) {
    if (is_placeholder(body_[edge]) && branches[0] != branches[1]) training_flags_[edge] = branches[0];
  }
}

}  // namespace tensorferry::tf
