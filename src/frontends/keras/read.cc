#include "frontends/keras/read.h"

#include <charconv>

#include "frontends/keras/execution_plan.h"
#include "frontends/keras/hdf5.h"
#include "support/error.h"

namespace tensorferry::keras {
namespace {

constexpr std::string_view kConfigFile = "config.json";
constexpr std::string_view kMetadataFile = "metadata.json";
constexpr std::string_view kWeightsFile = "model.weights.h5";

// The contents of a .h5 file or a .keras archive.
struct SerializedModel {
  ConfigValue model;
  Version version;
  Hdf5File weights;
  bool is_archive = false;
};

Version parse_version(std::string_view text) {
  Version version;
  const char* end = text.data() + text.size();
  const char* dot = std::from_chars(text.data(), end, version.major).ptr;
  if (dot != end) std::from_chars(dot + 1, end, version.minor);
  return version;
}

SerializedModel parse_archive_members(Bytes config, Bytes metadata, const SharedBytes& weights) {
  return {ConfigValue::parse_json(as_text(config)),
          parse_version(ConfigValue::parse_json(as_text(metadata))["keras_version"].text), read_hdf5(weights), true};
}

SerializedModel open_archive(const FilePtr& file) {
  const ZipArchive archive(file);
  if (archive.contains("model.weights.npz"))
    fail(kUnsupportedFormat, "pickled weights (model.weights.npz) are not supported; {}", kPythonApiHint);
  return parse_archive_members(archive.read(kConfigFile).bytes, archive.read(kMetadataFile).bytes,
                               archive.read(kWeightsFile));
}

SerializedModel open_hdf5(const FilePtr& file) {
  if (const std::vector<Path> auxiliary_files = list_auxiliary_files(*file); !auxiliary_files.empty()) {
    return parse_archive_members(MappedFile(auxiliary_files[0]).bytes(), MappedFile(auxiliary_files[1]).bytes(),
                                 {file->bytes(), file});
  }
  SerializedModel serialized{.weights = read_hdf5({file->bytes(), file})};
  const auto get_string_attribute = [&](const std::string& name) {
    const std::vector<std::string>& strings = serialized.weights.string_attributes["@" + name];
    return strings.empty() ? "" : strings[0];
  };
  if (get_string_attribute("model_config").empty()) {
    fail(kUnsupportedFormat,
         "{} contains no Keras model, only weights or other data; build the model, load the weights and call "
         "model.save()",
         file->path().string());
  }
  // Theano flips the kernels of convolutions.
  if (get_string_attribute("backend") == "theano")
    fail(kUnsupportedFormat, "the model was saved with the Theano backend, which is not supported");
  serialized.model = ConfigValue::parse_json(get_string_attribute("model_config"));
  serialized.version = parse_version(get_string_attribute("keras_version"));
  return serialized;
}

// Returns null unless the input is a dense numeric tensor.
Value* add_model_input(const std::string& name, const ConfigValue& config, const InputRequest* request,
                       ImportContext& context) {
  const DType dtype = config["dtype"].kind == ConfigValue::kString ? to_dtype(config["dtype"].text) : DType::f32;
  if (dtype == DType::none || config["sparse"].get_bool() || config["ragged"].get_bool()) return nullptr;
  const ConfigValue& dims = config[config["batch_shape"] ? "batch_shape" : "batch_input_shape"];
  std::optional<Shape> shape;
  if (dims) shape.emplace();
  for (const ConfigValue& dim : dims.items) {
    shape->push_back(!dim && shape->empty() ? Dim::make_dynamic("batch") : Dim(dim.get_int(-1)));
  }
  return context.add_input(name, dtype, shape, request);
}

std::map<ExecutionPlan::TensorId, ConfigValue> add_inputs(const ExecutionPlan& plan, ImportContext& context) {
  std::map<ExecutionPlan::TensorId, ConfigValue> input_values;
  const auto bind_input = [&](const std::string& name, ExecutionPlan::TensorId id, const InputRequest* request) {
    const ConfigValue* config = plan.find_input_config(id);
    Value* value = config ? add_model_input(name, *config, request, context) : context.add_cut_input(*request, {});
    if (value) input_values[id] = ConfigValue::from_tensor(value);
  };
  for (const ConstantRequest& request : context.selection.constants) {
    const ExecutionPlan::TensorId id = plan.find_tensor(request.name);
    const ConfigValue* config = plan.find_input_config(id);
    const DType dtype = config ? to_dtype((*config)["dtype"].text) : DType::none;
    input_values[id] = ConfigValue::from_tensor(
        context.add_constant(request, dtype == DType::none ? std::nullopt : std::optional(dtype)));
  }
  for (const InputRequest& request : context.selection.inputs)
    bind_input(request.name, plan.find_tensor(request.name), &request);
  for (const ExecutionPlan::NamedTensor& input : plan.inputs) {
    if (!input_values.contains(input.id)) bind_input(input.name, input.id, nullptr);
  }
  return input_values;
}

void count_layers(const Layer& model, Report& report) {
  for (const Layer& layer : model.sublayers) {
    if (layer.is_model())
      count_layers(layer, report);
    else
      ++report.source_ops[layer.kind];
  }
}

void import_serialized_model(const SerializedModel& serialized, ImportContext& context) {
  if (serialized.version.major != 2 && serialized.version.major != 3) {
    fail(kUnsupportedFormat,
         "keras_version is {}.{}; expected 2 or 3, so load the model in one of those and save it again",
         serialized.version.major, serialized.version.minor);
  }
  Layer model(serialized.model, serialized.version);
  if (!model.is_model()) {
    fail(kUnsupportedOp,
         "the model's custom class {} needs its Python code, which is not run when converting a file; {}",
         serialized.model["class_name"].text, kPythonApiHint);
  }
  serialized.is_archive ? bind_archive_weights(model, serialized.weights)
                        : bind_legacy_h5_weights(model, serialized.weights, serialized.version);

  context.report.producer = fmt::format("Keras {}.{}", serialized.version.major, serialized.version.minor);
  count_layers(model, context.report);
  const ExecutionPlan plan(model, serialized.version);
  std::vector<std::string> names = context.selection.outputs;
  for (const ExecutionPlan::NamedTensor& output : plan.outputs) {
    if (context.selection.outputs.empty()) names.push_back(output.name);
  }
  std::vector<ExecutionPlan::TensorId> output_ids;
  output_ids.reserve(names.size());
  for (const std::string& name : names) output_ids.push_back(plan.find_tensor(name));
  Builder b(context.graph);
  Values outputs;
  for (const ConfigValue& result :
       plan.import_steps(add_inputs(plan, context), output_ids, {context, serialized.version}, b)) {
    outputs.push_back(result.is_float16 ? b.cast(result.value, DType::f16) : result.value);
  }
  context.finalize_graph(names, outputs);
}

}  // namespace

bool is_keras(std::string_view bytes) {
  // The zip central directory, which lists the member names, is at the end of the file.
  const std::string_view end = bytes.substr(bytes.size() - std::min<size_t>(bytes.size(), UINT16_MAX));
  return is_hdf5(bytes) ||
         (is_zip(bytes) && (end.contains("model.weights.") || bytes.substr(0, 64).contains(kMetadataFile)));
}

Path resolve_model_file(const Path& path) {
  std::error_code ignored;
  return std::filesystem::exists(path / kWeightsFile, ignored) ? path / kWeightsFile : path;
}

std::vector<Path> list_auxiliary_files(const MappedFile& file) {
  const Path directory = file.path().parent_path();
  std::error_code ignored;
  if (file.path().filename() != kWeightsFile || !std::filesystem::exists(directory / kConfigFile, ignored)) return {};
  return {resolve_external_data_path(file.path(), kConfigFile), resolve_external_data_path(file.path(), kMetadataFile)};
}

void import_model(ImportContext& context) {
  import_serialized_model(is_zip(as_text(context.file->bytes())) ? open_archive(context.file) : open_hdf5(context.file),
                          context);
}

}  // namespace tensorferry::keras
