// How a backend declares what is legal: an allow list of ops, and rules for the cases that it rejects even so.
#pragma once

#include <set>
#include <string>

#include "ops/elementwise.h"
#include "rewrite/pass.h"

namespace tensorferry {

// A set of ops. Unary and Binary are listed by kind, so that a new kind is illegal until a backend lists it.
class AllowList {
 public:
  template <class... T>
  AllowList& add_ops() {
    static_assert(((!std::is_same_v<T, Unary> && !std::is_same_v<T, Binary>) && ...), "use add_kinds");
    (ops_.insert(T::kName), ...);
    return *this;
  }
  AllowList& add_kinds(std::initializer_list<Unary::Kind> kinds);
  AllowList& add_kinds(std::initializer_list<Binary::Kind> kinds);

  bool contains(const Op& op) const;

 private:
  std::set<std::string_view> ops_;
  std::set<Unary::Kind> unary_kinds_;
  std::set<Binary::Kind> binary_kinds_;
};

struct LegalityRule {
  const std::string_view* root;  // the kind of op that it applies to, or null for any
  std::string_view reason;
  std::function<bool(Node&)> is_violated_by;
  RewritePattern lowering;                           // if `apply` is empty, a violation is an error
  std::function<bool(const Graph&)> is_enabled_for;  // if empty, every graph

  bool rejects(Node& node, const Graph& graph) const;
};

using LegalityRules = std::vector<LegalityRule>;

// The condition of a rule that rejects every node of its op.
inline constexpr std::nullptr_t kAlways = nullptr;

// A T that meets `condition` is illegal.
template <class T>
LegalityRule make_rule(std::string_view reason, std::function<bool(Match<T>)> condition, RewritePattern lowering = {}) {
  return {&T::kName, reason, [condition](Node& node) { return !condition || condition(Match<T>(&node)); },
          std::move(lowering)};
}

// A node of any op that meets `condition` is illegal.
inline LegalityRule make_rule(std::string_view reason, std::function<bool(Node&)> condition,
                              RewritePattern lowering = {}) {
  return {nullptr, reason, std::move(condition), std::move(lowering)};
}

// For a lowering with a cost that the user should know of: each application emits the rule's reason as a note.
inline LegalityRule attach_note(DiagnosticCode code, LegalityRule rule) {
  rule.lowering.note = code;
  return rule;
}

template <class T, class... Parameters>
RewritePattern bind_pattern(std::string_view name, RewriteResult (*function)(T, Builder&, Parameters...),
                            std::decay_t<Parameters>... arguments) {
  return make_pattern(name, [=](Node& node, Builder& b) {
    if constexpr (std::is_same_v<T, Node&>) {
      return function(node, b, arguments...);
    } else {
      return function(T(&node), b, arguments...);
    }
  });
}

// Like PATTERN, for a lowering with parameters after the builder.
#define BOUND_PATTERN(function, ...) bind_pattern(#function, function, __VA_ARGS__)

// Explains the ops that are in no backend's allow list.
LegalityRules get_common_rules();

}  // namespace tensorferry
