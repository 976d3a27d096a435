// Common subexpression elimination: finds equivalent nodes during one traversal of a region.
#pragma once

#include <algorithm>
#include <memory_resource>

#include "ir/graph.h"

namespace tensorferry {

class CseTable {
 public:
  // The last traversal that visited each node, by node id.
  struct Visits {
    std::vector<uint32_t> traversals;
    uint32_t count = 0;
  };

  explicit CseTable(Visits& visits) : traversals_(visits.traversals), traversal_(++visits.count) {}

  // Records `node`, and returns an equivalent node that was visited earlier, if any.
  const Node* find_equivalent(const Node& node) {
    if (node.id() >= traversals_.size()) traversals_.resize(2 * node.id());
    traversals_[node.id()] = traversal_;
    // An equivalent node has the same operands, and scanning a short use list is faster than hashing.
    for (const Value* operand : node.operands()) {
      if (operand->is_literal() || operand->uses.size() > kMaxScannedUses) continue;
      const auto use =
          std::ranges::find_if(operand->uses, [&](const Use& each) { return is_equivalent(*each.node, node); });
      return use == operand->uses.end() ? nullptr : use->node;
    }
    uint64_t hash = node.op.hash() ^ std::hash<const void*>{}(node.op.kind());
    for (const Value* operand : node.operands()) hash = hash * 0x9e3779b97f4a7c15 + operand->id;
    const Node*& known = by_hash_[hash];
    if (known && is_equivalent(*known, node)) return known;
    known = &node;
    return nullptr;
  }

 private:
  static constexpr size_t kMaxScannedUses = 16;

  bool is_equivalent(const Node& other, const Node& node) const {
    const bool was_visited = other.id() < traversals_.size() && traversals_[other.id()] == traversal_;
    return &other != &node && was_visited && other.parent() && other.operands() == node.operands() &&
           other.op == node.op;
  }

  std::vector<uint32_t>& traversals_;
  uint32_t traversal_;
  std::pmr::monotonic_buffer_resource memory_;
  std::pmr::unordered_map<uint64_t, const Node*> by_hash_{&memory_};
};

}  // namespace tensorferry
