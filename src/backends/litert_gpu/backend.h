#pragma once

#include "backends/litert/backend.h"

namespace tensorferry::litert_gpu {

// LiteRT's GPU delegate takes one connected subgraph and leaves the rest to the CPU, so legality is LiteRT's.
class LiteRtGpuBackend final : public litert::LiteRtBackend {
 public:
  using LiteRtBackend::LiteRtBackend;

  Pipeline build_pipeline() const override;
};

}  // namespace tensorferry::litert_gpu
