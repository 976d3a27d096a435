#pragma once

#include <chrono>

#include "rewrite/pass.h"

namespace tensorferry {

class PassManager {
 public:
  struct Timing {
    std::string_view pass;
    std::chrono::duration<double> duration;
  };

  explicit PassManager(Report& report, RewriteListener listener = {}) : context_{report, std::move(listener)} {}

  // Runs the IR verifier after each pass. Builds without NDEBUG always do.
  void enable_verifier() { is_verifier_enabled_ = true; }
  void run(Graph& graph, const Pipeline& pipeline);
  const std::vector<Timing>& get_timings() const { return timings_; }

 private:
  PassContext context_;
  bool is_verifier_enabled_ = false;
  std::vector<Timing> timings_;
};

}  // namespace tensorferry
