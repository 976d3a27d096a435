// A self-contained HTML report. Its script renders embedded JSON, and inserts every string as text.
#pragma once

#include "rewrite/pass.h"
#include "support/file.h"
#include "tensorferry/results.h"

namespace tensorferry {

class HtmlReport {
 public:
  // Throws if the file cannot be written.
  explicit HtmlReport(const Path& path) : file_(path) {}

  void set_source_graph(const Graph& graph);
  void set_converted_graph(const Graph& graph);
  void record_step(const RewriteStep& step);
  void write(const std::string& model_name, const std::string& command, const api::CallResult& result);

 private:
  struct Change {
    std::string pattern;  // or the pass, if that replaced the node without a pattern
    std::string rewrite;  // as in `conv → dense`
    std::string reason;
    auto operator<=>(const Change&) const = default;
  };
  OutputFile file_;
  std::string source_ = "null";
  std::string converted_ = "null";
  std::map<Change, std::vector<std::string>> changes_;  // the source nodes that each was applied to
};

}  // namespace tensorferry
