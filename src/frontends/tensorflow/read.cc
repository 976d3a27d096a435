#include <algorithm>
#include <set>

#include "frontends/tensorflow/files.h"
#include "frontends/tensorflow/graph_interface.h"
#include "frontends/tensorflow/parse.h"
#include "support/error.h"
#include "support/strings.h"

namespace tensorferry::tf {
namespace {

using Tags = std::set<std::string>;

template <class Message>
Message& parse_on_arena(const ImportContext& context, google::protobuf::Arena& arena) {
  auto& message = *google::protobuf::Arena::CreateMessage<Message>(&arena);
  parse_message(*context.file, message);
  return message;
}

const MetaGraphDef& select_meta_graph(const SavedModel& model, const Selection& selection) {
  require(model.meta_graphs_size() > 0, kMalformedFile, "the SavedModel contains no MetaGraphDef");
  if (selection.tags.empty() && model.meta_graphs_size() == 1) return model.meta_graphs(0);
  const Tags requested_tags =
      selection.tags.empty() ? Tags{"serve"} : Tags(selection.tags.begin(), selection.tags.end());
  std::vector<std::string> choices;
  for (const MetaGraphDef& graph : model.meta_graphs()) {
    const auto& tags = graph.meta_info_def().tags();
    if (Tags(tags.begin(), tags.end()) == requested_tags) return graph;
    choices.push_back(fmt::format("<option:tag={}>", join({tags.begin(), tags.end()}, ",")));
  }
  fail<UsageError>(kInvalidOption, "the SavedModel has no graph with tags '{}'; use {}",
                   join({requested_tags.begin(), requested_tags.end()}, ","), join(choices, " or "));
}

const SignatureDef& select_signature(const MetaGraphDef& graph, const Selection& selection) {
  std::map<std::string, const SignatureDef*> signatures;
  for (const auto& entry : graph.signature_def()) {
    // Skip TensorFlow's internal initialization and training signatures.
    if (!entry.key().starts_with("__")) signatures[entry.key()] = &entry.value();
  }
  const bool is_named = !selection.signature.empty();
  const auto found = signatures.find(is_named ? selection.signature : "serving_default");
  if (found != signatures.end()) return *found->second;
  if (!is_named && signatures.size() == 1) return *signatures.begin()->second;
  if (!is_named && (signatures.empty() || !selection.outputs.empty())) return SignatureDef::default_instance();
  if (signatures.empty())
    fail<UsageError>(kInvalidOption,
                     "the model has no signatures; select its tensors with <option:input> and <option:output>");
  std::vector<std::string> choices;
  for (const auto& entry : signatures) choices.push_back(fmt::format("<option:signature={}>", entry.first));
  fail<UsageError>(kInvalidOption, "the model has no signature '{}'; use {}",
                   is_named ? selection.signature : "serving_default", join(choices, " or "));
}

// Counts the ops of the graph and of each function reachable from `outputs`, which excludes save and restore functions.
void count_ops(const Body& body, const std::vector<Edge>& outputs, Library& library, Report& report) {
  std::set<std::string> called;
  for (std::vector worklist{std::pair(&body, &outputs)}; !worklist.empty();) {
    const auto [current, results] = worklist.back();
    worklist.pop_back();
    for (int64_t i = current->get_argument_count(); i < std::ssize(current->vertices); ++i)
      ++report.source_ops[current->vertices[i].def->op()];
    for (const Edge edge : current->collect_dependencies(*results)) {
      for (const std::string& name : library.get_called_functions((*current)[edge])) {
        if (called.insert(name).second)
          worklist.emplace_back(&library.get_function_body(name), &library.get_function_body(name).returns);
      }
    }
  }
}

// `prefix` is the checkpoint prefix, or empty for a frozen graph.
void read_graph(const MetaGraphDef& meta, const Path& prefix, ImportContext& context) {
  const GraphDef& graph = meta.graph_def();
  const std::string& version = meta.meta_info_def().tensorflow_version();
  if (const int producer = graph.versions().producer(); producer > 0)
    context.report.producer = fmt::format("TensorFlow (GraphDef version {})", producer);
  if (!version.empty()) context.report.producer = "TensorFlow " + version;
  const Body body(graph);
  Library library(graph.library(), context);
  library.restore_variables(prefix, body, meta.saver_def().restore_op_name());
  const SignatureDef& signature = select_signature(meta, context.selection);
  GraphInterface interface(body, signature, context, library, graph.versions().producer());
  library.is_inference_code = signature.outputs_size() > 0 && std::ranges::all_of(interface.outputs, [&](Edge output) {
                                return body[output].op().ends_with("PartitionedCall");
                              });
  count_ops(body, interface.outputs, library, context.report);
  Translator translator(body, context, library, [&](Edge edge) { return interface.get_feed(edge); });
  Builder b(context.graph);
  const Values outputs = translator.translate_edges(interface.outputs, b);
  interface.sort_inputs();
  context.finalize_graph(interface.output_names, outputs);
}

void reject_tags(const Selection& selection) {
  if (!selection.tags.empty()) fail<UsageError>(kInvalidOption, "<option:tag> applies only to a SavedModel");
}

}  // namespace

void read_graphdef(ImportContext& context) {
  reject_tags(context.selection);
  google::protobuf::Arena arena;
  auto& meta = *google::protobuf::Arena::CreateMessage<MetaGraphDef>(&arena);
  parse_message(*context.file, *meta.mutable_graph_def());
  read_graph(meta, {}, context);
}

void read_checkpoint(ImportContext& context) {
  reject_tags(context.selection);
  google::protobuf::Arena arena;
  read_graph(parse_on_arena<MetaGraphDef>(context, arena), get_checkpoint_prefix(context.file->path()), context);
}

void read_saved_model(ImportContext& context) {
  google::protobuf::Arena arena;
  read_graph(select_meta_graph(parse_on_arena<SavedModel>(context, arena), context.selection),
             get_saved_model_prefix(context.file->path()), context);
}

}  // namespace tensorferry::tf
