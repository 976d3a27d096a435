// Binds the typed API. This module and the library each have their own C++ runtime, so no exception passes between
// them.
#include <nanobind/nanobind.h>
#include <nanobind/ndarray.h>
#include <nanobind/stl/filesystem.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/tuple.h>
#include <nanobind/stl/variant.h>
#include <nanobind/stl/vector.h>

#include <chrono>

#include "api/choices.h"
#include "tensorferry/tensorferry.h"

namespace tensorferry {
namespace {

namespace nb = nanobind;

using Path = std::filesystem::path;
using Array = nb::ndarray<nb::ro, nb::c_contig, nb::device::cpu>;
using Model = std::variant<Array, Path>;
using NamedArray = std::tuple<std::string, std::string, Array>;  // name, dtype and elements
using Samples = std::variant<std::vector<std::vector<NamedArray>>, Path>;

// Acquiring the GIL may block on another thread, so it is done rarely.
constexpr std::chrono::milliseconds kSignalPollInterval(50);

struct Options : ConvertOptions {
  Options() { message_syntax = MessageSyntax::kPython; }

  std::vector<Array> arrays;  // keeps the elements of each ArrayView alive
};

template <SampleSource ConvertOptions::* kMember>
void set_samples(Options& options, const Samples& samples) {
  if (const Path* path = std::get_if<Path>(&samples)) {
    options.*kMember = *path;
    return;
  }
  auto& sets = (options.*kMember).template emplace<std::vector<ArraySet>>();
  for (const std::vector<NamedArray>& arrays : std::get<0>(samples)) {
    ArraySet& set = sets.emplace_back();
    for (const auto& [name, dtype, array] : arrays) {
      set.push_back({name, dtype, {array.shape_ptr(), array.shape_ptr() + array.ndim()}, array.data()});
      options.arrays.push_back(array);
    }
  }
}

template <class Enum>
void bind_choice(nb::class_<Options>& options, const char* name, Enum ConvertOptions::* member) {
  const auto set_choice = [member](Options& self, const std::string& text) {
    const std::optional<Enum> value = parse_choice<Enum>(text);
    if (!value) throw std::invalid_argument("expected one of " + join_choice_names<Enum>(", "));
    self.*member = *value;
  };
  options.def_prop_rw(name, [member](const Options& self) { return get_choice_name(self.*member); }, set_choice);
}

void bind_options(nb::module_& module) {
  nb::class_<InputSpec>(module, "InputSpec")
      .def(nb::init<std::string, std::optional<std::vector<Dimension>>>(), nb::arg(), nb::arg().none());
  nb::class_<ConstantSpec>(module, "ConstantSpec")
      .def(nb::init<std::string, std::vector<double>, std::vector<int64_t>>());
  nb::class_<Options> options(module, "ConvertOptions");
  options.def(nb::init<>())
      .def_rw("inputs", &Options::inputs)
      .def_rw("outputs", &Options::outputs)
      .def_rw("constants", &Options::constants)
      .def_rw("signature", &Options::signature)
      .def_rw("tag", &Options::tags)
      .def_rw("target", &Options::target)
      .def_rw("opset", &Options::opset)
      .def_rw("allow_narrowing", &Options::allow_narrowing)
      .def_rw("repro", &Options::repro)
      .def_prop_rw("calibrate", nullptr, &set_samples<&Options::calibrate>)
      .def_rw("max_error", &Options::max_error)
      .def_rw("verify", &Options::verify)
      .def_rw("tolerance", &Options::tolerance)
      .def_prop_rw("data", nullptr, &set_samples<&Options::data>)
      .def_rw("real", &Options::real)
      .def_rw("image_scale", &Options::image_scale)
      .def_rw("image_mean", &Options::image_mean)
      .def_rw("image_std", &Options::image_std)
      .def_rw("image_bgr", &Options::image_bgr)
      .def_rw("ir", &Options::ir)
      .def_rw("report", &Options::report);
  bind_choice(options, "layout", &Options::layout);
  bind_choice(options, "nms", &Options::nms);
  bind_choice(options, "quantize", &Options::quantize);
  bind_choice(options, "io_type", &Options::io_type);
}

// Calls `function(source, watcher)` without the GIL. A signal handler that raises cancels it, and leaves its exception
// set.
template <class Function>
CallResult call_without_gil(const Model& model, const Function& function) {
  const Array* bytes = std::get_if<Array>(&model);
  const ModelSource source = bytes ? ModelSource(ModelBytes{bytes->data(), bytes->nbytes()}) : std::get<Path>(model);
  auto next_poll = std::chrono::steady_clock::now() + kSignalPollInterval;
  const Watcher poll_signals = [&](std::string_view /*stage*/, double /*fraction*/) {
    if (std::chrono::steady_clock::now() < next_poll) return true;
    const nb::gil_scoped_acquire acquire;
    next_poll = std::chrono::steady_clock::now() + kSignalPollInterval;
    return PyErr_CheckSignals() == 0;
  };
  CallResult result;
  {
    const nb::gil_scoped_release release;
    result = function(source, poll_signals);
  }
  if (result.status == Status::kCancelled) throw nb::python_error();
  return result;
}

void bind_functions(nb::module_& module) {
  // The text is bytes, since neither paths nor a model's names need be UTF-8.
  nb::class_<CallResult>(module, "CallResult")
      .def_prop_ro("status", [](const CallResult& result) { return static_cast<int>(result.status); })
      .def_prop_ro("text", [](const CallResult& result) { return nb::bytes(result.text.data(), result.text.size()); })
      .def_ro("json", &CallResult::json);
  module.def("convert_model", [](const Model& model, const Path& output, const Options& options) {
    return call_without_gil(model, [&](const auto& source, const auto& watcher) {
      return convert_model(source, output, options, watcher);
    });
  });
  module.def("inspect_model", [](const Model& model, const Options& options) {
    return call_without_gil(
        model, [&](const auto& source, const auto& watcher) { return inspect_model(source, options, watcher); });
  });
  module.def("verify_model", [](const Model& model, const Path& converted, const Options& options) {
    return call_without_gil(model, [&](const auto& source, const auto& watcher) {
      return verify_model(source, converted, options, watcher);
    });
  });
}

}  // namespace
}  // namespace tensorferry

NB_MODULE(_native, module) {
  module.attr("version") = TENSORFERRY_VERSION;
  tensorferry::bind_options(module);
  tensorferry::bind_functions(module);
}
