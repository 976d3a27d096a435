#include "backends/registry.h"

#include <algorithm>
#include <ranges>

#include "backends/litert/backend.h"
#include "backends/litert_gpu/backend.h"
#include "backends/onnxruntime/backend.h"
#include "backends/tensorrt/backend.h"
#include "support/error.h"
#include "support/strings.h"

namespace tensorferry {
namespace {

struct Registration {
  std::string name;
  BackendFactory factory;
};

// Of the backends of one runtime, the one that accepts most comes first.
std::vector<Registration>& get_registry() {
  static std::vector<Registration> registry{
      {"litert", make_backend<litert::LiteRtBackend>},
      {"litert-gpu", make_backend<litert_gpu::LiteRtGpuBackend>},
      {"onnx", make_backend<onnxruntime::OnnxRuntimeBackend>},
      {"tensorrt", make_backend<tensorrt::TensorRtBackend, 100>},
      {"tensorrt-8.6", make_backend<tensorrt::TensorRtBackend, 86>},
      {"tensorrt-8.2", make_backend<tensorrt::TensorRtBackend, 82>},
      {"tensorrt-7.2", make_backend<tensorrt::TensorRtBackend, 72>},
  };
  return registry;
}

}  // namespace

ScopedBackendRegistration::ScopedBackendRegistration(std::string_view name, BackendFactory factory) {
  get_registry().push_back({std::string(name), factory});
}

ScopedBackendRegistration::~ScopedBackendRegistration() { get_registry().pop_back(); }

BackendPtr create_backend(std::string_view name, const BackendOptions& options) {
  const auto entry = std::ranges::find(get_registry(), to_lower(name), &Registration::name);
  if (entry == get_registry().end())
    fail<UsageError>(kInvalidOption, "there is no target {}; choose one of {}", name, join(get_backend_names(), ", "));
  BackendPtr backend = entry->factory(entry->name, options);
  backend->validate_options();
  return backend;
}

std::vector<BackendPtr> get_backends() {
  std::vector<BackendPtr> backends;
  for (const auto& [name, factory] : get_registry()) backends.push_back(factory(name, {}));
  return backends;
}

std::vector<std::string> get_backend_names() {
  return get_registry() | std::views::transform(&Registration::name) | std::ranges::to<std::vector>();
}

BackendPtr find_backend_for_extension(std::string_view extension) {
  const std::vector<BackendPtr> backends = get_backends();
  const auto found = std::ranges::find(backends, extension, &Backend::get_file_extension);
  return found == backends.end() ? nullptr : *found;
}

std::vector<BackendPtr> find_backends_for_format(std::string_view format_name) {
  std::vector<BackendPtr> found;
  for (const BackendPtr& backend : get_backends()) {
    if (backend->get_format_name() == format_name &&
        !std::ranges::contains(found, backend->get_runtime_name(), &Backend::get_runtime_name))
      found.push_back(backend);
  }
  return found;
}

std::vector<std::string> get_alternative_backend_names(const Backend& backend) {
  std::vector<std::string> names;
  for (const BackendPtr& other : get_backends()) {
    if (other->get_name() == backend.get_name()) break;
    if (other->get_runtime_name() == backend.get_runtime_name()) names.insert(names.begin(), other->get_name());
  }
  return names;
}

std::string find_nearest_backend_name(std::string_view misspelled) {
  const std::string name = to_lower(misspelled);
  const std::string nearest = find_nearest_match(name, get_backend_names());
  for (const BackendPtr& backend : get_backends()) {
    if (backend->matches_informal_name(name, nearest)) return backend->get_name();
  }
  return nearest;
}

}  // namespace tensorferry
