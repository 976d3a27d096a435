#include "frontends/tensorflow/files.h"

#include <algorithm>
#include <protozero/pbf_reader.hpp>

#include "frontends/tensorflow/parse.h"
#include "support/error.h"
#include "support/strings.h"
#include "tensorflow.pb.h"

namespace tensorferry::tf {
namespace {

namespace fs = std::filesystem;

constexpr int kMaxFieldsSearched = 3;

// Returns the possibly truncated payload of field `number`, if it is among the first kMaxFieldsSearched fields.
std::string_view find_leading_field(std::string_view bytes, uint32_t number) {
  try {
    protozero::pbf_reader reader(bytes.data(), bytes.size());
    for (int i = 0; i < kMaxFieldsSearched && reader.next(); ++i, reader.skip()) {
      if (reader.tag_and_type() != protozero::tag_and_type(number, protozero::pbf_wire_type::length_delimited))
        continue;
      const char* start = reader.data().data();
      const uint64_t size = protozero::decode_varint(&start, bytes.data() + bytes.size());
      return bytes.substr(start - bytes.data(), size);
    }
  } catch (const protozero::exception&) {
    // The bytes are not a protobuf message.
  }
  return {};
}

bool path_exists(const Path& path) {
  std::error_code ignored;
  return fs::exists(path, ignored);
}

Path append_suffix(Path path, std::string_view suffix) { return path += suffix; }

std::vector<Path> list_directory(const Path& directory) {
  std::error_code ignored;
  std::vector<Path> paths{fs::directory_iterator(directory.empty() ? "." : directory, ignored), {}};
  std::ranges::sort(paths);
  return paths;
}

// Returns the checkpoint prefix if `path` names an index or a data shard.
std::optional<Path> get_bundle_prefix(Path path) {
  const std::string extension = path.extension().string();
  if (extension != ".index" && !extension.starts_with(".data-")) return std::nullopt;
  return path.replace_extension();
}

std::vector<Path> list_bundle_files(const Path& prefix) {
  std::vector<Path> files = list_directory(prefix.parent_path());
  std::erase_if(files, [&](const Path& file) { return get_bundle_prefix(file.filename()) != prefix.filename(); });
  return files;
}

std::optional<Path> find_saved_model(const Path& directory) {
  for (const char* name : {"saved_model.pb", "saved_model.pbtxt"}) {
    if (tf::path_exists(directory / name)) return directory / name;
  }
  return std::nullopt;
}

Path find_meta_graph_file(const Path& prefix) {
  if (tf::path_exists(append_suffix(prefix, ".meta"))) return append_suffix(prefix, ".meta");
  if (const auto saved_model = find_saved_model(prefix.parent_path().parent_path());
      saved_model && prefix.filename() == "variables")
    return *saved_model;
  fail(kUnsupportedFormat,
       "the checkpoint {0} has weights but no graph, which would be in {0}.meta; if it is from TensorFlow 2, load it "
       "into its model and save that as a SavedModel",
       prefix.string());
}

// The state file records the path at save time, which may be stale, so only the file name is used.
Path get_latest_checkpoint(const Path& state_file) {
  CheckpointState state;
  parse_message(MappedFile(state_file), state);
  const std::string& path = state.model_checkpoint_path();
  return state_file.parent_path() / path.substr(path.find_last_of("/\\") + 1);
}

Path find_graph_in_directory(const Path& directory) {
  if (const auto saved_model = find_saved_model(directory)) return *saved_model;
  const Path latest =
      fs::is_regular_file(directory / "checkpoint") ? get_latest_checkpoint(directory / "checkpoint") : Path();
  if (!latest.empty() && tf::path_exists(append_suffix(latest, ".meta"))) return find_meta_graph_file(latest);
  std::vector<std::string> found;
  for (const Path& entry : list_directory(directory)) {
    if (entry.extension() == ".meta" || find_saved_model(entry)) found.push_back(entry.string());
  }
  if (found.size() > 1)
    fail<UsageError>(kInvalidOption, "the directory contains several models; specify one of {}", join(found, ", "));
  if (found.size() == 1) return find_saved_model(found[0]).value_or(found[0]);
  if (!latest.empty()) return find_meta_graph_file(latest);
  fail(kUnsupportedFormat, "directory {} contains neither a SavedModel nor a checkpoint; specify the model file",
       directory.string());
}

Path find_graph_file(const Path& path) {
  if (std::error_code ignored; fs::is_directory(path, ignored)) return find_graph_in_directory(path);
  if (tf::path_exists(append_suffix(path, ".index"))) return find_meta_graph_file(path);
  if (!tf::path_exists(path)) return tf::path_exists(append_suffix(path, ".meta")) ? find_meta_graph_file(path) : path;
  if (const auto prefix = get_bundle_prefix(path)) return find_meta_graph_file(*prefix);
  const bool is_state = path.filename() == "checkpoint" &&
                        get_first_text_field(as_text(MappedFile(path).bytes())) == "model_checkpoint_path";
  return is_state ? find_meta_graph_file(get_latest_checkpoint(path)) : path;
}

bool has_adjacent_weights(const Path& graph) {
  return tf::path_exists(append_suffix(get_checkpoint_prefix(graph), ".index")) ||
         tf::path_exists(append_suffix(get_saved_model_prefix(graph), ".index"));
}

}  // namespace

// A binary GraphDef starts with a NodeDef, whose field 2 is the op type.
bool is_graphdef(std::string_view bytes) {
  const std::string_view first = get_first_text_field(bytes);
  if (first == "node" || first == "library" || first == "versions") return true;
  const std::string_view op = find_leading_field(find_leading_field(bytes, 1), 2);
  return bytes.starts_with('\n') && !op.empty() && (std::isalpha(static_cast<unsigned char>(op[0])) || op[0] == '_');
}

bool is_checkpoint(std::string_view bytes) {
  const std::string_view first = get_first_text_field(bytes);
  return first == "meta_info_def" || first == "graph_def" || is_graphdef(find_leading_field(bytes, 2));
}

bool is_saved_model(std::string_view bytes) {
  const std::string_view first = get_first_text_field(bytes);
  return first == "saved_model_schema_version" || first == "meta_graphs" || is_checkpoint(find_leading_field(bytes, 2));
}

// If the graph is a symlink, as in a download cache, the weights may be next to the link or next to its target.
Path resolve_graph_file(const Path& path) {
  const Path graph = find_graph_file(path);
  std::error_code error_code;
  if (!fs::is_symlink(graph, error_code) || has_adjacent_weights(graph)) return graph;
  const Path canonical_path = fs::canonical(graph, error_code);
  return !error_code && has_adjacent_weights(canonical_path) ? canonical_path : graph;
}

Path get_checkpoint_prefix(const Path& graph) { return Path(graph).replace_extension(); }
Path get_saved_model_prefix(const Path& graph) { return graph.parent_path() / "variables" / "variables"; }

std::vector<Path> list_checkpoint_files(const MappedFile& graph) {
  return concat_vectors(list_bundle_files(get_checkpoint_prefix(graph.path())),
                        {graph.path().parent_path() / "checkpoint"});
}

std::vector<Path> list_saved_model_files(const MappedFile& graph) {
  const Path directory = graph.path().parent_path();
  return concat_vectors(
      concat_vectors(list_bundle_files(get_saved_model_prefix(graph.path())), list_directory(directory / "assets")),
      {directory / "keras_metadata.pb", directory / "fingerprint.pb"});
}

}  // namespace tensorferry::tf
