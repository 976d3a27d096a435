// A model on disk, whose format is detected from its content.
#pragma once

#include "frontends/common/import_context.h"

namespace tensorferry {

struct Format;

class Model {
 public:
  // `path` may also be a directory or a checkpoint prefix. Throws, describing the file, if it is not a model.
  explicit Model(const Path& path);

  const Path& path() const { return file_->path(); }
  std::string_view get_format_name() const;
  // Whether `path` is one of the model's files.
  bool contains_file(const Path& path) const;
  // Imports the selected subgraph in inference mode. If errors are reported, the graph ends before the failed nodes.
  Graph import_graph(const Selection& selection, Report& report) const;
  // Like the above, but throws the first error.
  Graph import_graph(const Selection& selection) const;

 private:
  // Caches probes by tensor name. Each probe imports with the preceding cuts, which would otherwise be exponential.
  using ProbeCache = std::map<std::string, std::optional<ValueInfo>>;
  Graph import_graph(const Selection& selection, Report& report, ProbeCache& probe_cache) const;
  std::optional<ValueInfo> probe_tensor_type(const Selection& selection, const std::string& name,
                                             ProbeCache& probe_cache) const;

  FilePtr file_;
  const Format* format_;
};

}  // namespace tensorferry
