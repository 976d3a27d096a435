#include "frontends/tflite/read.h"

#include <algorithm>

#include "frontends/tflite/node.h"
#include "frontends/tflite/scope.h"
#include "support/strings.h"

namespace tensorferry {
namespace tflite {
namespace {

const Model& verify_model(const MappedFile& file) {
  const auto* bytes = reinterpret_cast<const uint8_t*>(file.bytes().data());
  // In a file above the FlatBuffers size limit, the tables precede the appended buffers.
  flatbuffers::Verifier verifier(bytes, std::min<size_t>(file.bytes().size(), FLATBUFFERS_MAX_BUFFER_SIZE - 1), 64,
                                 50'000'000);
  if (!VerifyModelBuffer(verifier)) fail(kMalformedFile, "{} is corrupt or truncated", file.path().string());
  return *GetModel(bytes);
}

// If `key` is empty, returns the signature of subgraph 0, which runtimes run by default, or null.
const SignatureDef* find_signature(const Model& model, const std::string& key, Diagnostics& notes) {
  std::vector<std::string> keys;
  const SignatureDef* found = nullptr;
  for (int64_t i = 0; i < static_cast<int64_t>(flatbuffers::VectorLength(model.signature_defs())); ++i) {
    const SignatureDef& signature = get_entry(model.signature_defs(), i);
    keys.push_back(flatbuffers::GetString(signature.signature_key()));
    if (!found && (key.empty() ? signature.subgraph_index() == 0 : keys.back() == key)) found = &signature;
  }
  if (!key.empty() && !found)
    fail<UsageError>(kInvalidOption, "the model has no signature {}; it has {}", key,
                     keys.empty() ? "none" : join(keys, ", "));
  if (key.empty() && keys.size() > 1)
    notes.add(kAssumption,
              fmt::format("only the first of the signatures {} is imported; <option:signature> selects another",
                          join(keys, ", ")));
  return found;
}

// Resolves a subgraph's tensor names, and the aliases that a signature gives its inputs and outputs.
class TensorNames {
 public:
  TensorNames(const Scope& main, const SignatureDef* signature) : main_(main) {
    if (!signature) return;
    for (const auto* tensor_maps : {signature->inputs(), signature->outputs()}) {
      for (int64_t i = 0; i < static_cast<int64_t>(flatbuffers::VectorLength(tensor_maps)); ++i)
        keys_.emplace_back(flatbuffers::GetString(get_entry(tensor_maps, i).name()),
                           get_entry(tensor_maps, i).tensor_index());
    }
  }

  // Returns a unique, non-empty name for a graph input or output: the signature's alias if a signature was requested.
  std::string get_io_name(int64_t index) {
    const auto key = std::ranges::find(keys_, index, &Key::second);
    std::string name =
        key != keys_.end() && !main_.context.selection.signature.empty() ? key->first : main_.get_tensor_name(index);
    if (name.empty()) name = fmt::format("tensor_{}", index);
    while (io_indices_.try_emplace(name, index).first->second != index) name += "_";
    return name;
  }

  int64_t find_tensor(const std::string& name) {
    if (io_indices_.contains(name)) return io_indices_[name];
    std::vector<Key> tensor_names;
    for (const int64_t index : iota(flatbuffers::VectorLength(main_.graph.tensors())))
      tensor_names.emplace_back(main_.get_tensor_name(index), index);
    std::vector<std::string> names;
    for (const Key& key : concat_vectors(keys_, tensor_names)) {
      if (key.first == name) return key.second;
      names.push_back(key.first);
    }
    fail_on_unknown_tensor(name, names);
  }

 private:
  using Key = std::pair<std::string, int64_t>;
  const Scope& main_;
  std::vector<Key> keys_;
  std::map<std::string, int64_t> io_indices_;
};

void add_inputs(Scope& main, TensorNames& names, ImportContext& context) {
  const auto add = [&](int64_t index, const std::string& name, const InputRequest* request) {
    const Tensor& tensor = main.get_tensor(index);
    const Ints dims =
        to_ints(flatbuffers::VectorLength(tensor.shape_signature()) > 0 ? tensor.shape_signature() : tensor.shape());
    main.values[index] = context.add_input(name, to_dtype(tensor.type()), to_shape(dims), request);
  };
  for (const ConstantRequest& request : context.selection.constants) {
    const int64_t index = names.find_tensor(request.name);
    main.values[index] = context.add_constant(request, to_dtype(main.get_tensor(index).type()));
  }
  for (const InputRequest& request : context.selection.inputs)
    add(names.find_tensor(request.name), request.name, &request);
  for (const int64_t index : to_ints(main.graph.inputs())) {
    if (!main.values.contains(index)) add(index, names.get_io_name(index), nullptr);
  }
}

// Only dynamic-range ops have a float32 input followed by quantized weights.
bool is_dynamic_range_op(const Operator& op, const SubGraph& graph) {
  const Ints inputs = to_ints(op.inputs());
  const auto weights =
      std::ranges::find_if(inputs.begin() + (inputs.empty() ? 0 : 1), inputs.end(), [](int64_t i) { return i >= 0; });
  return weights != inputs.end() && inputs[0] >= 0 &&
         get_entry(graph.tensors(), inputs[0]).type() == TensorType::FLOAT32 &&
         is_quantized(get_entry(graph.tensors(), *weights));
}

void collect_model_info(const Model& model, Report& report) {
  report.producer = flatbuffers::GetString(model.description());
  for (const int64_t index : iota(flatbuffers::VectorLength(model.subgraphs()))) {
    const SubGraph& graph = get_entry(model.subgraphs(), index);
    for (const int64_t op_index : iota(flatbuffers::VectorLength(graph.operators()))) {
      const Operator& op = get_entry(graph.operators(), op_index);
      const OperatorCode& code = get_entry(model.operator_codes(), op.opcode_index());
      ++report.source_ops[get_builtin_code(code) == OpCode::CUSTOM ? flatbuffers::GetString(code.custom_code())
                                                                   : EnumNameBuiltinOperator(get_builtin_code(code))];
      report.has_dynamic_quantization |= is_dynamic_range_op(op, graph);
    }
  }
}

void read_model(const Model& model, ImportContext& context) {
  const SignatureDef* signature = find_signature(model, context.selection.signature, context.report.notes);
  collect_model_info(model, context.report);
  Variables variables;
  Scope main(model, signature ? signature->subgraph_index() : 0, context, variables);
  TensorNames names(main, signature);
  for (const int64_t io_index : concat_vectors(to_ints(main.graph.inputs()), to_ints(main.graph.outputs())))
    names.get_io_name(io_index);
  add_inputs(main, names, context);

  std::vector<std::string> output_names = context.selection.outputs;
  for (const int64_t index : output_names.empty() ? to_ints(main.graph.outputs()) : Ints())
    output_names.push_back(names.get_io_name(index));
  Ints outputs;
  for (const std::string& name : output_names) {
    outputs.push_back(names.find_tensor(name));
    to_dtype(main.get_tensor(outputs.back()).type());
  }
  Builder b(context.graph);
  context.finalize_graph(output_names, main.import_tensors(outputs, b));
}

}  // namespace
}  // namespace tflite

void read_tflite(ImportContext& context) { tflite::read_model(tflite::verify_model(*context.file), context); }

}  // namespace tensorferry
