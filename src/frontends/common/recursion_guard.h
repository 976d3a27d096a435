// Nesting limits, which bound an importer's stack depth and run time.
#pragma once

namespace tensorferry {

inline constexpr int kMaxMessageDepth = 90;

// Counts one level of a call, branch or loop on this thread. The constructor throws if the depth, or the node count of
// the enclosing top-level node, exceeds its limit. It then keeps throwing until that top-level node is left.
class RecursionGuard {
 public:
  RecursionGuard();
  RecursionGuard(const RecursionGuard&) = delete;
  RecursionGuard& operator=(const RecursionGuard&) = delete;
  ~RecursionGuard();
};

}  // namespace tensorferry
