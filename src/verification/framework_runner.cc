#include "verification/framework_runner.h"

#include <fcntl.h>
#include <spawn.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <csignal>
#include <cstring>
#include <nlohmann/json.hpp>

#include "data/npy.h"
#include "frontends/unsupported_files.h"
#include "support/error.h"

namespace tensorferry {
namespace {

using Json = nlohmann::json;

constexpr std::string_view kScript =
#include "framework_runner.py.inc"
    ;
constexpr useconds_t kPollMicroseconds = 20'000;

void write_file(const Path& path, Bytes bytes) {
  OutputFile file(path);
  file.write(bytes);
  file.commit();
}

// The frameworks' logs are discarded; the script writes any failure to result.json.
void run_script(const Path& script, const Progress& progress) {
  posix_spawn_file_actions_t actions;
  posix_spawn_file_actions_init(&actions);
  for (const int stream : {STDIN_FILENO, STDOUT_FILENO, STDERR_FILENO})
    posix_spawn_file_actions_addopen(&actions, stream, "/dev/null", O_RDWR, 0);
  std::string program = "python3";
  std::string argument = script;
  const std::array<char*, 3> arguments{program.data(), argument.data(), nullptr};
  pid_t child = 0;
  const int code = posix_spawnp(&child, arguments[0], &actions, nullptr, arguments.data(), environ);
  posix_spawn_file_actions_destroy(&actions);
  if (code != 0) fail(kFrameworkUnavailable, "<option:real> needs python3 on PATH: {}", std::strerror(code));
  try {
    for (; waitpid(child, nullptr, WNOHANG) == 0; usleep(kPollMicroseconds)) progress("Running the framework", 0);
  } catch (...) {
    kill(child, SIGKILL);
    waitpid(child, nullptr, 0);
    throw;
  }
}

Json make_job(const ModelUnderTest& tested, const Tensors& inputs, const Path& directory) {
  const Selection& selection = tested.selection;
  Json job{
      {"format", tested.model.get_format_name()}, {"outputs", tested.declared.output_names}, {"inputs", Json::array()}};
  const auto add_input = [&](const std::string& name, const Tensor& tensor) {
    const Tensor x = (tensor.dtype() == DType::bf16 ? tensor.cast(DType::f32) : tensor).compute();
    write_file(directory / fmt::format("input{}", job["inputs"].size()), x.bytes());
    job["inputs"].push_back({{"name", name}, {"dtype", get_dtype_name(x.dtype())}, {"shape", x.dims()}});
  };
  for (size_t i = 0; i < inputs.size(); ++i) add_input(tested.declared.input_names[i], inputs[i]);
  for (const ConstantRequest& constant : selection.constants) add_input(constant.name, constant.value);
  Report report;
  tested.model.import_graph(selection, report);
  for (const Diagnostic& note : report.notes) {
    if (note.code != kTrainingFlagFalse && note.code != kTrainingFlagTrue) continue;
    for (const std::string& flag : note.nodes)
      add_input(flag, Tensor::make_scalar(DType::boolean, note.code == kTrainingFlagTrue ? 1 : 0));
  }
  job["signature"] = selection.signature;
  job["tags"] = selection.tags;
  // These frameworks identify inputs and outputs by index only.
  if (tested.model.get_format_name() == "Keras" || tested.model.get_format_name() == "PyTorch") {
    const Graph full_graph = tested.model.import_graph({}, report);
    job["model_inputs"] = full_graph.input_names;
    job["model_outputs"] = full_graph.output_names;
  }
  return job;
}

}  // namespace

FrameworkRun run_in_framework(const ModelUnderTest& tested, const Tensors& inputs, const Progress& progress) {
  // A temporary file has its own directory, which is removed on every exit path.
  OutputFile script(std::filesystem::temp_directory_path() / "tensorferry_framework_runner.py");
  script.write(as_bytes(kScript));
  const Path directory = script.flush_temporary_file().parent_path();
  write_file(directory / "path", as_bytes(std::filesystem::absolute(tested.model.path()).string()));
  write_file(directory / "job.json",
             as_bytes(make_job(tested, inputs, directory).dump(-1, ' ', true, Json::error_handler_t::replace)));
  run_script(script.flush_temporary_file(), progress);

  if (std::error_code ignored; !std::filesystem::exists(directory / "result.json", ignored)) return {};
  const Json result = Json::parse(as_text(MappedFile(directory / "result.json").bytes()));
  FrameworkRun run{result["runtime"], {}, result["failure"]};
  for (size_t i = 0; run.failure.empty() && i < tested.declared.outputs().size(); ++i) {
    const auto file = std::make_shared<const MappedFile>(directory / fmt::format("output{}.npy", i));
    run.outputs.push_back(NpyArray({file->bytes(), file}).read_all());
  }
  return run;
}

}  // namespace tensorferry
