// Finds and creates backends by name, file extension or format.
#pragma once

#include <memory>

#include "backends/backend.h"

namespace tensorferry {

using BackendPtr = std::shared_ptr<const Backend>;
using BackendFactory = BackendPtr (*)(std::string_view name, const BackendOptions& options);

template <class T, auto... kArguments>
BackendPtr make_backend(std::string_view name, const BackendOptions& options) {
  return std::make_shared<const T>(name, options, kArguments...);
}

// Adds a backend to the registry until it is destroyed. For tests; built-in backends are listed in registry.cc.
class ScopedBackendRegistration {
 public:
  ScopedBackendRegistration(std::string_view name, BackendFactory factory);
  ScopedBackendRegistration(const ScopedBackendRegistration&) = delete;
  ScopedBackendRegistration& operator=(const ScopedBackendRegistration&) = delete;
  ~ScopedBackendRegistration();
};

// Throws a UsageError for an unknown name, or for options that the backend rejects.
BackendPtr create_backend(std::string_view name, const BackendOptions& options = {});

// Every backend with its default options. The first is the default target, and the first with a file extension is the
// default for that extension.
std::vector<BackendPtr> get_backends();
std::vector<std::string> get_backend_names();
// Null if no backend writes such files.
BackendPtr find_backend_for_extension(std::string_view extension);
// The first backend of each runtime that reads this format.
std::vector<BackendPtr> find_backends_for_format(std::string_view format_name);
// The backends of the same runtime that accept more than `backend`, the most similar first.
std::vector<std::string> get_alternative_backend_names(const Backend& backend);
// The name that a misspelled one probably stands for, or an empty string.
std::string find_nearest_backend_name(std::string_view misspelled);

}  // namespace tensorferry
