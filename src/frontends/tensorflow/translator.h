// Translates the vertices that given edges depend on, and converts TensorFlow 1 control flow to If and While.
#pragma once

#include "frontends/tensorflow/library.h"

namespace tensorferry::tf {

class Translator {
 public:
  // Returns the value of an externally fed edge, or nullopt for an edge that must be translated.
  using Feed = std::function<std::optional<Value*>(Edge)>;

  Translator(const Body& body, ImportContext& import_context, Library& library, Feed feed, std::string prefix = "")
      : body_(body),
        import_context_(import_context),
        library_(library),
        feed_(std::move(feed)),
        prefix_(std::move(prefix)) {}

  // Returns null for each edge that failed to translate.
  Values translate_edges(const std::vector<Edge>& edges, Builder& b);

 private:
  // The values created in a region under construction. A vertex belongs to the innermost scope that encloses it.
  struct Scope {
    Scope* parent;
    const ControlFlowContext* context;
    Builder& b;
    std::unordered_map<int, Values> values = {};
  };

  static Scope& find_owner_scope(const Vertex& vertex, Scope& scope);
  bool is_translated(Edge edge, Scope& scope);
  Value* get_translated_value(Edge edge, Scope& scope);
  // Throws Blocked if the edge could not be translated.
  Value* require_value(Edge edge, Scope& scope);
  void ensure_translated(Edge edge, Scope& scope);
  std::vector<Edge> get_dependencies(int index, Scope& scope);
  void translate_vertex(int index, Scope& scope, const std::vector<Edge>& dependencies);
  void report_unsupported_ops(const std::vector<int>& vertices);
  void check_variable_updates(const Vertex& vertex, std::string_view source);

  // assertions.cc
  bool select_shape_condition(Edge condition, Scope& scope);
  void add_shape_assertions(Scope& scope);

  // frames.cc
  // Returns the Merge input that comes from the true or the false branch.
  Edge get_merge_input(const Vertex& merge, bool branch_value) const;
  const ControlFlowContext* find_merge_condition(const Vertex& merge) const;
  const std::vector<int>& get_merge_group(int merge);
  std::vector<Edge> get_merge_group_inputs(int merge);
  Values translate_merge(int index, Scope& scope);
  std::vector<Edge> get_exit_inputs(const Vertex& exit);
  void translate_loop(const Vertex& exit, Scope& scope);

  const Body& body_;
  ImportContext& import_context_;
  Library& library_;
  Feed feed_;
  std::string prefix_;
  std::map<int, Ints> used_outputs_;                                         // output ports, by vertex
  std::unordered_map<int, std::shared_ptr<std::vector<int>>> merge_groups_;  // by Merge vertex
  std::unordered_map<const ControlFlowContext*, std::vector<int>> exits_;    // used Exit vertices, by frame
};

}  // namespace tensorferry::tf
