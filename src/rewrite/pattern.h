// A rewrite pattern is a function from a node to the values that replace its results. It matches first and builds last.
// The driver inserts the new nodes before the matched one, checks the types, and erases dead nodes.
#pragma once

#include "rewrite/builder.h"
#include "support/diagnostic_codes.h"

namespace tensorferry {

// A node whose op is a T, or null.
template <class T>
class Match {
 public:
  explicit Match(Node* node) : node_(node && node->as<T>() ? node : nullptr) {}

  explicit operator bool() const { return node_ != nullptr; }
  const T& operator*() const { return *node_->as<T>(); }
  const T* operator->() const { return node_->as<T>(); }
  Node& node() const { return *node_; }
  Value* operator[](int64_t operand) const { return node_->operand(operand); }
  const Values& operands() const { return node_->operands(); }
  Value* result(int64_t index = 0) const { return node_->result(index); }

 private:
  Node* node_;
};

template <class T>
Match<T> match_producer(const Value* value) {
  return Match<T>(value->producer);
}

// Matches only if `value` has a single user, so that rewriting the producer duplicates no computation.
template <class T>
Match<T> match_single_use_producer(const Value* value) {
  return Match<T>(value->get_single_user() ? value->producer : nullptr);
}

inline Match<Binary> match_producer(const Value* value, Binary::Kind kind) {
  const auto binary = match_producer<Binary>(value);
  return binary && binary->kind == kind ? binary : Match<Binary>(nullptr);
}

struct RewriteResult {
  // NOLINTBEGIN(google-explicit-constructor)
  RewriteResult() = default;
  RewriteResult(Value* value) : values(value ? Values{value} : Values{}) {}
  RewriteResult(Values values) : values(std::move(values)) {}
  // NOLINTEND(google-explicit-constructor)

  Values values;            // one for each result, null only for an unused one; empty if there is no match
  std::string_view reason;  // why a near match was rejected
};

inline RewriteResult no_match() { return {}; }
inline RewriteResult notify_in_place_update(const Node& node) { return node.results; }
inline RewriteResult notify_match_failure(std::string_view reason) {
  RewriteResult result;
  result.reason = reason;
  return result;
}

struct RewritePattern {
  using Function = std::function<RewriteResult(Node&, Builder&)>;

  std::string_view name;
  const std::string_view* root = nullptr;  // the kind of op that it matches, or null for any
  Function apply;
  std::string_view reason;             // for a lowering, why the target needs it
  std::optional<DiagnosticCode> note;  // if set, each application emits `reason` as a note
};

using RewritePatterns = std::vector<RewritePattern>;

template <class T>
RewritePattern make_pattern(std::string_view name, RewriteResult (*function)(Match<T>, Builder&)) {
  return {name, &T::kName, [function](Node& node, Builder& b) { return function(Match<T>(&node), b); }};
}

inline RewritePattern make_pattern(std::string_view name, RewritePattern::Function function) {
  return {name, nullptr, std::move(function)};
}

// A pattern has the name of its function, so a name in a report or a test leads to the code.
#define PATTERN(function) make_pattern(#function, function)

// Replaces all uses of the node's results with `values`, and erases the node.
void replace_node(Graph& graph, Node& node, const Values& values);

}  // namespace tensorferry
