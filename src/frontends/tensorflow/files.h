// TensorFlow's model formats: GraphDef, checkpoint and SavedModel, each in binary or text protobuf.
#pragma once

#include "frontends/common/import_context.h"

namespace tensorferry::tf {

// These detect the format from the leading fields, so they also work on a truncated file.
bool is_graphdef(std::string_view bytes);
bool is_checkpoint(std::string_view bytes);
bool is_saved_model(std::string_view bytes);

// Resolves a directory, a checkpoint prefix, an index or a shard to the file that contains the graph. Returns any other
// path unchanged.
Path resolve_graph_file(const Path& path);
// These return the common path prefix of the checkpoint's index and shards.
Path get_checkpoint_prefix(const Path& graph);
Path get_saved_model_prefix(const Path& graph);
// These list the model's files other than the graph file.
std::vector<Path> list_checkpoint_files(const MappedFile& graph);
std::vector<Path> list_saved_model_files(const MappedFile& graph);

void read_graphdef(ImportContext& context);
void read_checkpoint(ImportContext& context);
void read_saved_model(ImportContext& context);

}  // namespace tensorferry::tf
