#include "backends/backend.h"

#include "backends/legalization.h"
#include "backends/registry.h"
#include "support/error.h"
#include "support/strings.h"

namespace tensorferry {

void Backend::validate_options() const {
  if (options_.opset && !has_opset()) {
    fail<UsageError>(kInvalidOption, "<option:opset> is for ONNX files, and {} takes {}", name_, get_format_name());
  }
  if (options_.nms_plugin && !has_nms_plugin()) {
    std::set<std::string> runtimes;
    for (const BackendPtr& backend : get_backends()) {
      if (backend->has_nms_plugin()) runtimes.emplace(backend->get_runtime_name());
    }
    fail<UsageError>(kInvalidOption, "<option:nms=plugin> is for the {} targets, and not for {}",
                     join({runtimes.begin(), runtimes.end()}, " and "), name_);
  }
}

Pipeline Backend::build_pipeline() const { return build_legalization_pipeline(*this, {}); }

}  // namespace tensorferry
