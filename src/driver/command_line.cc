#include "driver/command_line.h"

#include <fmt/format.h>

#include <algorithm>
#include <array>

#include "api/choices.h"
#include "support/strings.h"

namespace tensorferry {
namespace {

std::string format_input(const InputRequest& input) {
  if (!input.shape) return input.name;
  std::vector<std::string> dims;
  for (const Dim& dim : *input.shape) dims.push_back(to_string(dim));
  return input.name + "=" + join(dims, ",");
}

std::string format_nested_list(std::span<const double> values, const Ints& dims) {
  if (dims.empty()) return fmt::format("{}", values[0]);
  std::vector<std::string> rows;
  const Ints row_dims = drop_front(dims, 1);
  for (int64_t i = 0; i < dims[0]; ++i)
    rows.push_back(format_nested_list(values.subspan(i * product(row_dims)), row_dims));
  return "[" + join(rows, ",") + "]";
}

std::string format_samples(const api::SampleSource& source) {
  return std::holds_alternative<Path>(source) ? get_path(source).string() : std::string(kInMemoryName);
}

}  // namespace

std::string to_path_argument(const Path& path) { return (path.native().starts_with('-') ? "./" : "") + path.string(); }

std::string format_command(std::vector<std::string> arguments) {
  std::ranges::transform(arguments, arguments.begin(), quote_for_shell);
  return "tensorferry " + join(arguments, " ");
}

std::string format_command(const Request& request) {
  const api::ConvertOptions& options = request.options;
  std::vector<std::string> arguments{std::array{"convert", "inspect", "verify"}[request.command],
                                     to_path_argument(request.get_model_name())};
  const auto add_option = [&](const std::string& flag, const std::string& value) {
    if (value.empty()) return;
    arguments.append_range(value.starts_with('-') ? std::vector{flag + "=" + value} : std::vector{flag, value});
  };
  const auto add_choice = [&]<class Enum>(const std::string& flag, Enum value) {
    if (value != Enum()) add_option(flag, get_choice_name(value));
  };
  if (request.command == Request::kConvert) arguments.emplace_back("-o");
  if (request.command != Request::kInspect) arguments.push_back(to_path_argument(request.output));
  add_option("--target", options.target);
  for (const InputRequest& input : request.get_selection().inputs) add_option("--input", format_input(input));
  for (const std::string& output : options.outputs) add_option("--output", output);
  for (const auto& [name, values, shape] : options.constants)
    add_option("--set", name + "=" + format_nested_list(values, shape));
  add_option("--signature", options.signature);
  add_option("--tag", join(options.tags, ","));
  if (options.opset) add_option("--opset", std::to_string(*options.opset));
  add_choice("--layout", options.layout);
  add_choice("--nms", options.nms);
  if (options.allow_narrowing) arguments.emplace_back("--allow-narrowing");
  add_choice("--quantize", options.quantize);
  add_option("--calibrate", format_samples(options.calibrate));
  add_choice("--io-type", options.io_type);
  if (options.max_error) add_option("--max-error", fmt::format("{}", *options.max_error));
  if (options.tolerance != api::ConvertOptions().tolerance)
    add_option("--tolerance", fmt::format("{}", options.tolerance));
  add_option("--data", format_samples(options.data));
  if (const auto scale = options.image_scale)
    add_option("--image-scale", *scale == 1.0 / 255 ? "1/255" : fmt::format("{}", *scale));
  add_option("--image-mean", fmt::format("{}", fmt::join(options.image_mean, ",")));
  add_option("--image-std", fmt::format("{}", fmt::join(options.image_std, ",")));
  if (options.image_bgr) arguments.emplace_back("--image-bgr");
  add_option("--report", options.report.string());
  add_option("--repro", options.repro.string());
  if (options.ir && request.command == Request::kInspect) arguments.emplace_back("--ir");
  if (options.real) arguments.emplace_back("--real");
  if (!options.verify) arguments.emplace_back("--no-verify");
  return format_command(arguments);
}

}  // namespace tensorferry
