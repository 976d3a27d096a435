#include "tools/tensorferry/arguments.h"

#include <CLI/CLI.hpp>
#include <algorithm>
#include <ranges>

#include "api/choices.h"
#include "api/version.h"
#include "backends/registry.h"
#include "support/strings.h"
#include "tools/tensorferry/completions.h"

namespace tensorferry::cli {
namespace {

using api::ConvertOptions;

constexpr const char* kConvertExamples = R"(
  tensorferry convert model.pb -o model.tflite
  tensorferry convert model.onnx -o model.tflite --layout nhwc --report report.html
  tensorferry convert model.keras -o model.tflite --quantize int8 --calibrate photos/ --image-scale 1/255
  tensorferry convert model.pb -o model.onnx --target tensorrt-8.2 --input image=1,288,512,3)";
constexpr const char* kInspectExamples = R"(
  tensorferry inspect model.pb
  tensorferry inspect model.onnx --target litert)";
constexpr const char* kVerifyExamples = R"(
  tensorferry verify model.onnx model.tflite
  tensorferry verify model.pb model.onnx --data photo.jpg --real)";
constexpr const char* kExitCodes =
    "\n\nExit status: 0 success, 1 failure or inconclusive verification, 2 usage error, 3 output mismatch";

template <class Callback>
void add_repeated_option(CLI::App& app, const std::string& flag, const std::string& type_name, const std::string& help,
                         Callback callback) {
  const auto add_values = [callback](const CLI::results_t& values) {
    std::ranges::for_each(values, callback);
    return true;
  };
  app.add_option(flag, add_values, help)->type_name(type_name)->take_all();
}

template <class T>
void add_list_option(CLI::App& app, const std::string& flag, std::vector<T>& list, const std::string& type_name,
                     const std::string& help) {
  app.add_option(flag, list, help)->type_name(type_name)->delimiter(',')->allow_extra_args(false);
}

// Completions offer the values between the bars of a flag's type name.
template <class Enum>
void add_choice_option(CLI::App& app, const std::string& flag, Enum& value, const std::string& help) {
  const auto set_choice = [flag, &value](const std::string& text) {
    const std::optional<Enum> choice = parse_choice<Enum>(text);
    if (!choice)
      fail<UsageError>(kInvalidOption, "{} takes one of {}, and not {}", flag, join_choice_names<Enum>(", "), text);
    value = *choice;
  };
  app.add_option_function<std::string>(flag, set_choice, help)->type_name(join_choice_names<Enum>("|"));
}

void add_samples_option(CLI::App& app, const std::string& flag, api::SampleSource& source, const std::string& help) {
  app.add_option(flag, std::get<Path>(source), help)->type_name("PATH");
}

void add_selection_options(CLI::App& app, ConvertOptions& options) {
  add_repeated_option(app, "--input", "NAME[=SHAPE]",
                      "An input, or a tensor to cut at. A shape is 1,288,512,3 or batch,1081",
                      [&](const std::string& text) { options.inputs.push_back(to_api(InputRequest::parse(text))); });
  add_repeated_option(app, "--output", "NAME", "A tensor to return as an output",
                      [&](const std::string& name) { options.outputs.push_back(name); });
  add_repeated_option(app, "--set", "NAME=JSON", "Replace a tensor with a constant", [&](const std::string& text) {
    options.constants.push_back(to_api(ConstantRequest::parse(text)));
  });
  app.add_option("--signature", options.signature, "The signature of a SavedModel to convert")->type_name("KEY");
  add_list_option(app, "--tag", options.tags, "TAG[,TAG]", "The tags of the MetaGraph in a SavedModel");
}

void add_target_options(CLI::App& app, ConvertOptions& options) {
  app.add_option("--target", options.target, "The runtime to convert for")->type_name(join(get_backend_names(), "|"));
  app.add_option("--opset", options.opset, "The ONNX opset to write")->type_name("N");
  add_choice_option(app, "--layout", options.layout, "The layout of image inputs and outputs");
  app.add_flag("--allow-narrowing", options.allow_narrowing,
               "Compute int64 and float64 in 32 bits where the target needs it, even if results may change");
  add_choice_option(app, "--nms", options.nms, "For TensorRT: exact non-maximum suppression, or NVIDIA's plugin");
}

void add_quantization_options(CLI::App& app, ConvertOptions& options) {
  add_choice_option(app, "--quantize", options.quantize, "Make the model smaller and faster, at some cost in accuracy");
  add_samples_option(app, "--calibrate", options.calibrate,
                     "Calibration samples for --quantize: a directory of images, or .npy or .npz");
  add_choice_option(app, "--io-type", options.io_type, "Quantize float inputs and outputs too");
  app.add_option("--max-error", options.max_error,
                 "Keep the fewest layers in float that bring the relative RMS error of each output within X")
      ->type_name("X");
}

double parse_image_scale(const std::string& text) {
  const size_t slash = text.find('/');
  double numerator = 0;
  double denominator = 1;
  if (!CLI::detail::lexical_cast(text.substr(0, slash), numerator) ||
      (slash != std::string::npos && !CLI::detail::lexical_cast(text.substr(slash + 1), denominator)))
    fail<UsageError>(kInvalidOption, "--image-scale takes a number or a fraction such as 1/255, and not {}", text);
  return numerator / denominator;
}

void add_verification_options(CLI::App& app, ConvertOptions& options) {
  app.add_option("--tolerance", options.tolerance, "The largest error, relative to the largest magnitude of an output")
      ->type_name("X")
      ->capture_default_str();
  add_samples_option(app, "--data", options.data,
                     "Samples for verification: a .npy or .npz file, an image, or a directory of those");
  app.add_option_function<std::string>(
         "--image-scale", [&](const std::string& text) { options.image_scale = parse_image_scale(text); },
         "The factor for the pixels of a float input, such as 1 or 1/255")
      ->type_name("X");
  add_list_option(app, "--image-mean", options.image_mean, "X[,X,X]", "The mean to subtract from the scaled pixels");
  add_list_option(app, "--image-std", options.image_std, "X[,X,X]", "The standard deviation to divide them by");
  app.add_flag("--image-bgr", options.image_bgr, "Feed images in BGR channel order");
  app.add_flag("--real", options.real,
               "Also run both models in the frameworks that python3 has, which may run code in them");
}

CLI::App& add_command(CLI::App& app, Invocation& invocation, const std::string& name, Request::Command command,
                      const std::string& help, const char* examples) {
  Request& request = invocation.request;
  CLI::App& subcommand = *app.add_subcommand(name, help)->callback([&request, command] { request.command = command; });
  subcommand.footer(fmt::format("Examples:{}{}", examples, kExitCodes));
  subcommand.add_option(command == Request::kVerify ? "SOURCE" : "MODEL", request.model, "The source model")
      ->type_name("")
      ->required();
  add_selection_options(subcommand, request.options);
  subcommand.add_option("--report", request.options.report, "Write a report with the graphs, rewrites and errors")
      ->type_name("FILE.html");
  if (command != Request::kVerify) {
    subcommand
        .add_option("--repro", request.options.repro, "On failure, write a minimal reproducer without the weights")
        ->type_name("FILE");
  }
  subcommand.add_flag("--json")->description("Print the result as JSON");
  subcommand.add_flag("-q,--quiet", invocation.quiet, "Print only failures");
  return subcommand;
}

void add_commands(CLI::App& app, Invocation& invocation) {
  ConvertOptions& options = invocation.request.options;
  CLI::App& convert = add_command(app, invocation, "convert", Request::kConvert,
                                  "Convert a model and verify the result", kConvertExamples);
  convert.add_option("-o", invocation.request.output, "The .tflite or .onnx file to write")->type_name("FILE");
  add_target_options(convert, options);
  add_quantization_options(convert, options);
  add_verification_options(convert, options);
  convert.add_flag_callback("--no-verify", [&] { options.verify = false; }, "Skip verification");

  CLI::App& inspect = add_command(app, invocation, "inspect", Request::kInspect,
                                  "Describe a model, and list its errors for a target", kInspectExamples);
  add_target_options(inspect, options);
  inspect.add_flag("--ir", options.ir, "Print the graph");

  CLI::App& verify = add_command(app, invocation, "verify", Request::kVerify,
                                 "Compare a converted model with its source, whichever tool made it", kVerifyExamples);
  verify.add_option("CONVERTED", invocation.request.output, "The converted model")->type_name("")->required();
  add_verification_options(verify, options);
}

std::vector<CommandSyntax> get_command_syntax(const CLI::App& app) {
  std::vector<CommandSyntax> commands;
  for (const CLI::App* subcommand : app.get_subcommands({})) {
    CommandSyntax& command =
        commands.emplace_back(CommandSyntax{subcommand->get_name(), subcommand->get_description()});
    for (const CLI::Option* option : subcommand->get_options()) {
      std::vector<std::string> choices = CLI::detail::split(option->get_type_name(), '|');
      if (choices.size() < 2) choices.clear();
      if (option->nonpositional())
        command.flags.push_back(
            {option->get_name(), option->get_description(), option->get_items_expected() > 0, choices});
      else
        command.choices = choices;
    }
  }
  return commands;
}

// Throws CLI11's message, or a better one for a misspelled command or flag, or an output without its -o.
[[noreturn]] void report_parse_error(const CLI::App& app, const CLI::ParseError& error, ArgumentList arguments) {
  const std::string selected = app.get_subcommands().empty() ? "" : app.get_subcommands()[0]->get_name();
  std::vector<std::string> valid_names;
  for (const CommandSyntax& command : get_command_syntax(app)) {
    if (selected.empty()) valid_names.push_back(command.name);
    if (command.name == selected) valid_names.append_range(command.flags | std::views::transform(&FlagSyntax::name));
  }
  for (const std::string& unparsed : app.remaining(true)) {
    const auto argument = std::ranges::find(arguments, unparsed);
    if (argument == arguments.end()) continue;
    const std::string name = unparsed.substr(0, unparsed.find('='));
    const std::string nearest = find_nearest_match(name, valid_names);
    if (!nearest.empty() && nearest != name && (selected.empty() || (name.starts_with('-') && name.size() > 2))) {
      argument->replace(0, name.size(), nearest);
      throw MisspellingError(
          fmt::format("there is no {} {}; did you mean {}?", selected.empty() ? "command" : "flag", name, nearest),
          arguments);
    }
    if (selected == "convert" && Path(unparsed).has_extension() && !std::ranges::contains(arguments, "-o")) {
      arguments.insert(argument, "-o");
      throw MisspellingError("the file to write is given with -o", arguments);
    }
  }
  fail<UsageError>(kInvalidOption, "{}; see tensorferry {}--help", error.what(),
                   selected.empty() ? "" : selected + " ");
}

}  // namespace

std::variant<Invocation, std::string> parse_arguments(const ArgumentList& arguments) {
  Invocation invocation;
  CLI::App app("Converts neural networks for LiteRT and TensorRT, and verifies the outputs.", "tensorferry");
  app.set_version_flag("--version", std::string("tensorferry ") + kVersion);
  app.require_subcommand(1);
  add_commands(app, invocation);
  std::string shell;
  app.add_subcommand("completions", "Print a completion script for a shell")
      ->add_option("SHELL", shell)
      ->check(CLI::IsMember({"bash", "zsh", "fish"}).description(""))
      ->type_name("bash|zsh|fish")
      ->required();
  app.footer(fmt::format("Examples:{}{}{}{}", kConvertExamples, kInspectExamples, kVerifyExamples, kExitCodes));
  if (arguments.empty()) return app.help();
  try {
    app.parse(ArgumentList(arguments.rbegin(), arguments.rend()));
  } catch (const CLI::Success& success) {
    std::ostringstream text;
    app.exit(success, text);
    return text.str();
  } catch (const CLI::ParseError& error) {
    report_parse_error(app, error, arguments);
  }
  if (shell.empty()) return invocation;
  return make_completion_script(shell, get_command_syntax(app));
}

}  // namespace tensorferry::cli
