// The IR: one typed SSA graph with use lists and nested regions. A graph owns its nodes, values and regions, and
// pointers to them stay valid as long as it lives.
#pragma once

#include <deque>
#include <string>
#include <unordered_map>
#include <unordered_set>

#include "ir/op.h"
#include "ir/shape_constraints.h"

namespace tensorferry {

class Graph;
class Node;

struct Use {
  Node* node;
  int64_t operand;
};

// The result of a node, the parameter of a region, or a literal: a constant, or an expression over input dimensions.
// Literals are visible everywhere and keep no list of uses.
struct Value : ValueInfo {
  uint64_t id = 0;
  Node* producer = nullptr;
  Region* region = nullptr;
  std::vector<Use> uses;

  bool is_literal() const { return !region; }
  // The user, if exactly one node uses this value.
  Node* get_single_user() const;
  // The elements of a small integer tensor, with a symbol for each unknown one. Empty for any other tensor.
  Shape get_symbolic_elements() const;
  // The producer's op, if it is a T.
  template <class T>
  const T* get_defining_op() const;
};

using Values = std::vector<Value*>;

// The terminator of a region; its operands are the region's results.
struct Yield {
  static constexpr std::string_view kName = "return";
  ValueInfos infer_types(const InferContext& /*c*/) const { return {}; }
};

class Node {
 public:
  explicit Node(Op op) : op(std::move(op)) {}

  Op op;
  std::string_view source;  // the name of the originating node in the source model
  std::vector<Region*> regions;
  Values results;

  template <class T>
  const T* as() const {
    return op.as<T>();
  }
  const Values& operands() const { return operands_; }
  Value* operand(int64_t index) const { return operands_.at(index); }
  Value* result(int64_t index = 0) const { return results.at(index); }
  Values get_operands_with(int64_t index, Value* value) const;
  bool is_unused() const;

  uint64_t id() const { return id_; }
  // Null once the node is erased.
  Region* parent() const { return parent_; }
  Node* next() const { return next_; }
  // The operands, and what its regions capture.
  Values get_dependencies() const;
  // Whether an operand has changed since the results were inferred.
  bool is_stale() const { return stale_; }

 private:
  friend class Graph;
  friend class Region;
  Values operands_;
  std::vector<size_t> use_indices_;
  uint64_t id_ = 0;
  Region* parent_ = nullptr;
  Node* previous_ = nullptr;
  Node* next_ = nullptr;
  bool stale_ = false;
};

template <class T>
const T* Value::get_defining_op() const {
  return producer ? producer->as<T>() : nullptr;
}

// Nodes in topological order. They may use any value that is defined before the region's owner.
class Region {
 public:
  Node* owner = nullptr;
  Values parameters;

  Node* terminator() const { return terminator_; }
  const Values& results() const { return terminator_->operands(); }
  // A snapshot without the terminator, safe to iterate over while editing.
  std::vector<Node*> nodes() const;
  // With the nodes of nested regions, in post-order, and with every terminator.
  std::vector<Node*> collect_nodes_recursively() const;
  // Whether `value` is defined here or in a nested region.
  bool defines(const Value* value) const;
  // The non-literal values that the region uses and does not define.
  Values collect_captures() const;

 private:
  friend class Graph;
  Node* terminator_ = nullptr;
};

class Graph {
 public:
  Graph();
  Graph(Graph&&) = default;
  Graph& operator=(Graph&&) = default;

  Region& body() const { return *body_; }
  const Values& inputs() const { return body_->parameters; }
  const Values& outputs() const { return body_->results(); }
  std::vector<std::string> input_names;
  std::vector<std::string> output_names;
  ShapeConstraints shape_constraints;

  // While this is set, a value that follows from the input dimensions is a literal and needs no nodes to compute it.
  bool dims_are_literals = true;

  Value* add_input(std::string name, DType dtype, Shape shape);
  void remove_input(int64_t index);
  Region* create_region();
  Value* add_parameter(Region& region, DType dtype, Shape shape);
  // Equal literals are uniqued.
  Value* get_literal(ValueInfo info);
  std::string_view intern(std::string_view name);
  uint64_t allocate_id() { return next_id_++; }

  // Adds a node whose results have already been inferred under `id`.
  Node* insert(Node* before, uint64_t id, Op op, const Values& operands, std::vector<Region*> regions,
               ValueInfos results);
  Value* add_result(Node* node, ValueInfo info);
  void move(Node* node, Node* before);
  void set_operand(Node* node, int64_t index, Value* value);
  void set_operands(Node* node, const Values& operands);
  void replace_uses(Value* old_value, Value* new_value);
  // Stores newly inferred result types, and marks the users of changed results as stale.
  void update(Node* node, ValueInfos results);
  // Erases an unused node, and then the producers that become unused.
  void erase(Node* node);
  // Erases the nodes of a region that has no owner.
  void discard(Region* region);
  void erase_unused();

 private:
  Value* create_value(ValueInfo info);
  void link(Node* node, Node* before);
  static void unlink(Node* node);
  static void add_use(Node* node, int64_t index);
  static void remove_use(Node* node, int64_t index);

  std::deque<Node> nodes_;
  std::deque<Value> values_;
  std::deque<Region> regions_;
  std::unordered_map<std::string, Value*> small_literals_;
  std::unordered_set<std::string> names_;
  uint64_t next_id_ = 1;
  Region* body_ = nullptr;
};

// The result types of `op`, without folding. Throws if the operands are invalid.
ValueInfos infer_node_types(const Op& op, const Values& operands, uint64_t node_id, std::span<Region* const> regions);

}  // namespace tensorferry
