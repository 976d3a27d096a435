#include "driver/fixits.h"

#include <algorithm>
#include <ranges>

#include "driver/command_line.h"
#include "driver/prepare.h"
#include "driver/suggestions.h"
#include "frontends/unsupported_files.h"
#include "support/strings.h"

namespace tensorferry {
namespace {

constexpr size_t kMaxErrorCount = 16;

// `name` may end with a TensorFlow output index.
bool matches_error(const std::string& name, const SelectionError& error) {
  return name == error.name || name.starts_with(error.name + ":");
}

// Empty if the error suggests no name.
std::string correct_name(const std::string& name, const SelectionError& error) {
  const std::string& suggested = error.suggestion.name;
  return suggested.empty() || suggested == error.name ? suggested : suggested + name.substr(error.name.size());
}

// Empty unless the model has exactly one input.
std::string get_single_input_name(const Model& model, Selection selection) {
  selection.inputs.clear();
  selection.outputs.clear();
  try {
    Report ignored;
    const Graph graph = model.import_graph(selection, ignored);
    return graph.inputs().size() == 1 ? graph.input_names[0] : "";
  } catch (const Error&) {
    return "";
  }
}

// A name or shape without a close match may still be meant for the model's only input.
void correct_inputs(Selection& selection, const SelectionError& error, const Model& model) {
  std::vector<InputRequest>& inputs = selection.inputs;
  const auto input = std::ranges::find_if(inputs, [&](const auto& item) { return matches_error(item.name, error); });
  if (input == inputs.end()) return;
  const bool is_shape_error = input->name == error.suggestion.name;
  const bool lacks_match = is_shape_error ? !error.suggestion.shape : error.suggestion.name.empty();
  const std::string single_name = lacks_match && inputs.size() == 1 ? get_single_input_name(model, selection) : "";
  if (!single_name.empty() && single_name != input->name) {
    input->name = single_name;
  } else if (is_shape_error) {
    input->shape = error.suggestion.shape;
  } else {
    input->name = correct_name(input->name, error);
  }
  if (input->name.empty()) inputs.erase(input);
}

// Other tools take the outputs as one comma-separated argument.
void correct_outputs(std::vector<std::string>& outputs, const SelectionError& error) {
  std::vector<std::string> corrected;
  for (const std::string& name : outputs) {
    if (!matches_error(name, error)) {
      corrected.push_back(name);
    } else if (name.contains(',')) {
      for (const auto part : std::views::split(name, ',')) corrected.emplace_back(part.begin(), part.end());
    } else if (!error.suggestion.name.empty()) {
      corrected.push_back(correct_name(name, error));
    }
  }
  outputs = corrected;
}

Selection correct_selection(Selection selection, const SelectionError& error, const Model& model) {
  if (dynamic_cast<const AmbiguousOutputError*>(&error)) {
    selection.outputs.push_back(error.suggestion.name);
    return selection;
  }
  correct_inputs(selection, error, model);
  correct_outputs(selection.outputs, error);
  for (ConstantRequest& constant : selection.constants) {
    if (matches_error(constant.name, error)) constant.name = correct_name(constant.name, error);
  }
  std::erase_if(selection.constants, [](const ConstantRequest& constant) { return constant.name.empty(); });
  return selection;
}

// A request without usage errors may still fail to convert. Returns it with the shapes that fix that, if any do.
Request apply_shape_workaround(const Model& model, const Request& request, std::vector<Error>& errors) {
  Report report;
  Graph graph = model.import_graph(request.get_selection(), report);
  lower_graph(graph, select_backend(request), request.options.layout, report);
  if (report.errors.empty()) {
    require_calibration_ranges(graph, request);
    return request;
  }
  const std::optional<Workaround> workaround = find_shape_workaround(model, request, report.errors);
  if (!workaround) return request;
  const Diagnostic& first = *report.errors.begin();
  errors.emplace_back(first.code, first.message + "; " + workaround->text);
  return workaround->request;
}

bool is_same_file(const Path& a, const Path& b) {
  std::error_code ignored;
  return !a.empty() && !b.empty() &&
         (std::filesystem::equivalent(a, b, ignored) ||
          std::filesystem::weakly_canonical(std::filesystem::absolute(a)) ==
              std::filesystem::weakly_canonical(std::filesystem::absolute(b)));
}

// Whether `path` is `samples`, or an existing file in that directory other than an earlier model or report.
bool is_sample_file(const Path& path, const Path& samples) {
  if (is_same_file(path, samples)) return true;
  const std::string extension = to_lower(path.extension().string());
  if (extension == ".html" || find_backend_for_extension(extension)) return false;
  std::error_code error;
  const Path relative = std::filesystem::relative(path, samples, error);
  return !samples.empty() && !relative.empty() && *relative.begin() != ".." && std::filesystem::exists(path, error);
}

}  // namespace

void reject_file_conflicts(const Request& request, const Model& model) {
  const api::ConvertOptions& options = request.options;
  if (request.command == Request::kConvert && model.contains_file(request.output)) {
    Request corrected = request;
    corrected.output = make_unused_path(request.output, request.output.extension().string());
    throw CorrectableError(kFileConflict, "the output would replace the source, " + request.model.string(), corrected);
  }
  const auto reject_if = [](bool is_conflict, const Path& path) {
    if (is_conflict) fail<UsageError>(kFileConflict, "{} has two roles, and would be overwritten", path.string());
  };
  const auto is_sample = [&](const Path& path) {
    return is_sample_file(path, get_path(options.data)) || is_sample_file(path, get_path(options.calibrate));
  };
  reject_if(request.command == Request::kConvert && is_sample(request.output), request.output);
  reject_if(is_same_file(options.report, options.repro), options.report);
  for (const Path& path : {options.report, options.repro}) {
    if (path.empty()) continue;
    reject_if(model.contains_file(path) || is_sample(path) || is_same_file(path, request.output) ||
                  is_same_file(path, Path(request.output) += ".data"),
              path);
    reject_if(request.command == Request::kVerify && Model(request.output).contains_file(path), path);
  }
}

void report_fixits(Request request) {
  std::vector<Error> errors;
  for (bool is_valid = false; !is_valid;) {
    if (errors.size() == kMaxErrorCount) return;
    try {
      select_backend(request);
      const Model model(request.model);
      reject_file_conflicts(request, model);
      request = apply_shape_workaround(model, request, errors);
      is_valid = true;
    } catch (const CorrectableError& error) {
      errors.emplace_back(error.code(), error.what());
      request = error.corrected;
    } catch (const SelectionError& error) {
      errors.emplace_back(error.code(), error.what());
      request.set_selection(correct_selection(request.get_selection(), error, Model(request.model)));
    } catch (const Error&) {
      return;
    }
  }
  if (!errors.empty()) throw FixitError(errors, format_command(request));
}

}  // namespace tensorferry
