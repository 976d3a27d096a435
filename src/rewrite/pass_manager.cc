#include "rewrite/pass_manager.h"

#include "ir/verifier.h"
#include "support/error.h"

namespace tensorferry {
namespace {

#ifdef NDEBUG
constexpr bool kAlwaysVerify = false;
#else
constexpr bool kAlwaysVerify = true;
#endif

}  // namespace

void PassManager::run(Graph& graph, const Pipeline& pipeline) {
  for (const Pass& pass : pipeline) {
    context_.pass = pass.name;
    try {
      const auto start = std::chrono::steady_clock::now();
      pass.run(graph, context_);
      timings_.push_back({pass.name, std::chrono::steady_clock::now() - start});
      if (kAlwaysVerify || is_verifier_enabled_) verify_ir(graph);
    } catch (const InternalError& error) {
      fail_internal("pass {}: {}", pass.name, error.what());
    }
    if (context_.listener) context_.listener({pass.name});
  }
}

}  // namespace tensorferry
