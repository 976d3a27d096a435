// The nodes of a GraphDef or FunctionDef, with resolved edges and TensorFlow 1 control flow contexts.
#pragma once

#include <deque>
#include <map>
#include <optional>
#include <string_view>
#include <unordered_map>
#include <vector>

#include "tensorflow.pb.h"

namespace tensorferry::tf {

struct Edge {
  int vertex = -1;
  int port = 0;
  auto operator<=>(const Edge&) const = default;  // NOLINT(modernize-use-nullptr): a false alarm
};

// One branch of a conditional, or the frame of a while loop.
struct ControlFlowContext {
  const ControlFlowContext* parent = nullptr;
  int depth = 0;
  bool is_frame = false;
  Edge predicate;
  bool branch = false;

  bool is_ancestor_of(const ControlFlowContext* inner) const;
};

struct Vertex {
  const NodeDef* def = nullptr;
  std::vector<Edge> inputs;
  std::vector<int> control_inputs;
  const ControlFlowContext* context = nullptr;
  bool has_users = false;

  const std::string& name() const { return def->name(); }
  // Returns the op type without the `Ref` prefix, so RefSwitch is Switch.
  std::string_view op() const;
  const AttrValue* find_attribute(std::string_view key) const;
  // Returns the value of a single-element int32 constant.
  std::optional<int64_t> get_constant_int() const;
};

class Body {
 public:
  explicit Body(const GraphDef& graph);
  // The first vertices are the function's arguments.
  explicit Body(const FunctionDef& function);
  Body(const Body&) = delete;
  Body& operator=(const Body&) = delete;

  std::vector<Vertex> vertices;
  std::vector<Edge> returns;

  const Vertex& operator[](Edge edge) const { return vertices[edge.vertex]; }
  int64_t get_argument_count() const { return std::ssize(arguments_); }
  const ControlFlowContext* get_root_context() const { return &contexts_.front(); }
  // Resolves a tensor name: `node`, `node:1` or, in a function, `node:output:1`.
  std::optional<Edge> find_edge(std::string_view tensor) const;
  // Follows a chain of Identity ops to the producing edge.
  Edge skip_identities(Edge edge) const;
  // Traces a variable handle to its producer through Identity, Enter and Switch ops.
  Edge resolve_handle(Edge edge) const;
  // Returns the operand that `caller` passes for `argument`, or nullopt if that edge is not a function argument.
  std::optional<Edge> find_caller_operand(Edge argument, const Vertex& caller) const;
  // Returns `roots` and their transitive input edges. The result may contain duplicates.
  std::vector<Edge> collect_dependencies(std::vector<Edge> roots) const;
  const ControlFlowContext* get_edge_context(Edge edge) const;
  bool is_loop_variable(const Vertex& vertex) const;

  // The vertices nested deeper than `outer` that a Merge or a loop's Exits depend on, and the edges that enter them.
  struct Subgraph {
    std::vector<int> vertices;
    std::vector<Edge> input_edges;
  };
  Subgraph collect_subgraph(std::vector<Edge> roots, const ControlFlowContext* outer) const;

 private:
  void add_vertex(const NodeDef& def);
  void resolve_edges();
  void assign_contexts();
  const ControlFlowContext* infer_context(const Vertex& vertex);
  const ControlFlowContext* get_child_context(const ControlFlowContext* parent, std::string_view frame, Edge predicate,
                                              bool branch);

  std::deque<NodeDef> arguments_;
  std::unordered_map<std::string_view, int> by_name_;
  std::deque<ControlFlowContext> contexts_{1};
  std::map<std::tuple<const ControlFlowContext*, std::string_view, Edge, bool>, const ControlFlowContext*> children_;
  std::unordered_map<const Vertex*, std::array<const ControlFlowContext*, 2>> branch_contexts_;
};

}  // namespace tensorferry::tf
