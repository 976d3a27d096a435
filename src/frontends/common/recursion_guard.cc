#include "frontends/common/recursion_guard.h"

#include "support/error.h"

namespace tensorferry {
namespace {

constexpr int kMaxDepth = 200;
constexpr int kMaxNestedNodes = 1'000'000;

thread_local int depth = 0;
thread_local int nested_node_count = 0;
thread_local bool is_too_deep = false;

}  // namespace

RecursionGuard::RecursionGuard() {
  nested_node_count = depth == 0 ? 0 : nested_node_count + 1;
  is_too_deep = depth >= kMaxDepth || (is_too_deep && depth > 0);
  if (is_too_deep)
    fail(kLimitExceeded, "a function is recursive, or calls, branches and loops are nested more than {} levels deep",
         kMaxDepth);
  if (nested_node_count > kMaxNestedNodes)
    fail(kLimitExceeded, "a call or a loop expands to more than {} nodes", kMaxNestedNodes);
  ++depth;
}

RecursionGuard::~RecursionGuard() { --depth; }

}  // namespace tensorferry
