#include "frontends/model.h"

#include <algorithm>

#include "frontends/keras/read.h"
#include "frontends/onnx/read.h"
#include "frontends/pt2/pt2.h"
#include "frontends/tensorflow/files.h"
#include "frontends/tflite/read.h"
#include "frontends/unsupported_files.h"
#include "ir/preconditions.h"
#include "support/error.h"
#include "support/strings.h"
#include "transforms/passes.h"

namespace tensorferry {

struct Format {
  std::string_view name;
  bool (*matches)(std::string_view bytes);
  void (*read)(ImportContext&);
  std::vector<Path> (*get_external_files)(const MappedFile&) = nullptr;
};

namespace {

bool is_tflite(std::string_view bytes) { return bytes.size() >= 8 && bytes.substr(4, 4) == "TFL3"; }

// The first field is `ir_version`, a small varint.
bool is_onnx(std::string_view bytes) {
  return bytes.size() >= 2 && bytes[0] == '\x08' && static_cast<unsigned char>(bytes[1]) < 64;
}

// The first format that matches a file reads it.
constexpr Format kFormats[]{
    {"TFLite", is_tflite, read_tflite},
    {"Keras", keras::is_keras, keras::import_model, keras::list_auxiliary_files},
    {"TensorFlow GraphDef", tf::is_graphdef, tf::read_graphdef},
    {"TensorFlow checkpoint", tf::is_checkpoint, tf::read_checkpoint, tf::list_checkpoint_files},
    {"TensorFlow SavedModel", tf::is_saved_model, tf::read_saved_model, tf::list_saved_model_files},
    {"PyTorch", is_pt2, read_pt2},
    {"ONNX", is_onnx, read_onnx, get_onnx_external_data_files},
};

const Format& detect_format(const FilePtr& file) {
  const std::string_view bytes = as_text(file->bytes());
  if (bytes.empty()) fail(kMalformedFile, "{} is empty", file->path().string());
  std::vector<std::string> names;
  for (const Format& format : kFormats) {
    if (format.matches(bytes)) return format;
    names.emplace_back(format.name);
  }
  if (const std::string description = describe_unsupported_file(file); !description.empty())
    fail(kUnsupportedFormat, "{} is {}", file->path().string(), description);
  fail(kUnsupportedFormat, "{} is not a model in any of these formats: {}", file->path().string(), join(names, ", "));
}

// An input without uses is still needed if it is the only source of a dynamic dimension.
bool is_input_needed(const Value* input, const Graph& graph) {
  if (!input->uses.empty() || input->is_static()) return !input->uses.empty();
  const auto is_available_elsewhere = [&](const Dim& dim) {
    return dim.is_static() || std::ranges::any_of(graph.inputs(), [&](const Value* other) {
             return !other->uses.empty() && std::ranges::count(other->shape, dim) > 0;
           });
  };
  for (const Node* node : graph.body().collect_nodes_recursively()) {
    for (const Value* operand : node->operands()) {
      for (const Dim& element : operand->is_literal() ? operand->elements : Shape()) {
        if (std::ranges::any_of(input->shape, [&](const Dim& dim) {
              return !is_available_elsewhere(dim) && contains_symbol(element, dim);
            }))
          return true;
      }
    }
  }
  return false;
}

// Also removes the inputs that only dropout, or an unselected part of the model, uses. `is_cut_off` distinguishes the
// latter from an input that is unused in the entire model, which stays in the interface.
void convert_to_inference_mode(Graph& graph, const Selection& selection, Report& report,
                               const std::function<bool(const std::string&)>& is_cut_off) {
  std::vector<bool> was_needed;
  for (const Value* input : graph.inputs()) was_needed.push_back(is_input_needed(input, graph));
  PassContext context{report};
  remove_dropout(graph, context);
  for (int64_t i = std::ssize(was_needed) - 1; i >= 0; --i) {
    const std::string& name = graph.input_names[i];
    if (std::ranges::contains(selection.inputs, name, &InputRequest::name) || is_input_needed(graph.inputs()[i], graph))
      continue;
    if (!was_needed[i] && selection.outputs.empty() && (selection.inputs.empty() || !is_cut_off(name))) continue;
    report.notes.add(kInterfaceChanged, "dropped an input that the outputs do not need", name);
    graph.remove_input(i);
  }
}

// Whether `model`, imported without input requests, has an input `name` that it does not use.
bool has_unused_input(const Model& model, Selection selection, const std::string& name) {
  selection.inputs.clear();
  try {
    const Graph graph = model.import_graph(selection);
    const auto found = std::ranges::find(graph.input_names, name);
    return found != graph.input_names.end() &&
           !is_input_needed(graph.inputs()[found - graph.input_names.begin()], graph);
  } catch (const Error&) {
    return false;
  }
}

// Importing an input of unknown rank as a scalar causes spurious errors, so only shape-independent errors are kept.
void report_missing_input_shapes(const ImportContext& context, Diagnostics& errors) {
  Diagnostics retained_errors;
  for (const std::string& name : context.unranked_inputs) {
    if (!std::ranges::contains(context.graph.input_names, name)) continue;
    retained_errors.add(
        kMissingInputShape,
        fmt::format("an input has no declared shape; specify one, as in <option:input={}=1,224,224,3>", name), name);
  }
  if (retained_errors.empty()) return;
  for (const Diagnostic& diagnostic : errors) {
    if (!is_one_of(diagnostic.code, kUnsupportedOp, kUnsupportedFeature, kUnsupportedType)) continue;
    for (const std::string& node : diagnostic.nodes) retained_errors.add(diagnostic.code, diagnostic.message, node);
  }
  errors = retained_errors;
}

}  // namespace

Model::Model(const Path& path)
    : file_(std::make_shared<const MappedFile>(tf::resolve_graph_file(keras::resolve_model_file(path)))),
      format_(&detect_format(file_)) {}

std::string_view Model::get_format_name() const { return format_->name; }

bool Model::contains_file(const Path& path) const {
  const auto is_same = [&](const Path& file) {
    std::error_code ignored;
    return std::filesystem::equivalent(file, path, ignored);
  };
  // An anonymous file has no canonical path, and no directory for external files.
  std::error_code is_anonymous;
  std::ignore = std::filesystem::canonical(file_->path(), is_anonymous);
  return is_same(file_->path()) || (!is_anonymous && format_->get_external_files &&
                                    std::ranges::any_of(format_->get_external_files(*file_), is_same));
}

Graph Model::import_graph(const Selection& selection, Report& report) const {
  ProbeCache probe_cache;
  return import_graph(selection, report, probe_cache);
}

Graph Model::import_graph(const Selection& selection, Report& report, ProbeCache& probe_cache) const {
  ImportContext context(file_, selection, report,
                        [&](const std::string& name) { return probe_tensor_type(selection, name, probe_cache); });
  format_->read(context);
  convert_to_inference_mode(context.graph, selection, report,
                            [&](const std::string& name) { return !has_unused_input(*this, selection, name); });
  simplify_shape_constraints(context.graph);
  report_missing_input_shapes(context, report.errors);
  return std::move(context.graph);
}

Graph Model::import_graph(const Selection& selection) const {
  Report report;
  Graph graph = import_graph(selection, report);
  if (report.errors.empty()) return graph;
  const Diagnostic& first = *report.errors.begin();
  fail(first.code, "{} (at {})", first.message, join(first.nodes, ", "));
}

std::optional<ValueInfo> Model::probe_tensor_type(const Selection& selection, const std::string& name,
                                                  ProbeCache& probe_cache) const {
  if (probe_cache.contains(name)) return probe_cache[name];
  // Keeps only the cuts that precede `name`, so that the recursion terminates.
  Selection probe_selection = selection;
  probe_selection.outputs = {name};
  const auto constant = std::ranges::find(probe_selection.constants, name, &ConstantRequest::name);
  const bool is_input = constant == probe_selection.constants.end();
  probe_selection.inputs.erase(
      is_input ? std::ranges::find(probe_selection.inputs, name, &InputRequest::name) : probe_selection.inputs.begin(),
      probe_selection.inputs.end());
  probe_selection.constants.erase(is_input ? probe_selection.constants.begin() : constant,
                                  probe_selection.constants.end());
  Report report;
  const Graph graph = import_graph(probe_selection, report, probe_cache);
  if (!report.errors.empty()) return probe_cache[name] = std::nullopt;
  return probe_cache[name] = ValueInfo{graph.outputs()[0]->dtype, graph.outputs()[0]->shape};
}

}  // namespace tensorferry
