// The installed functions that take command-line flags.
#include "driver/command_line.h"
#include "tensorferry/tensorferry.h"
#include "tools/tensorferry/command.h"

namespace tensorferry {
inline namespace v0 {
namespace {

Result run_with_flags(Flags arguments, const Flags& flags, const Watcher& watcher) {
  arguments.append_range(flags);
  const cli::CommandOutput output = cli::run_command(arguments, watcher);
  return {static_cast<Result::Status>(output.status), output.text, output.json};
}

}  // namespace

Result convert(const Path& model, const Path& output, const Flags& flags, const Watcher& watcher) {
  return run_with_flags({"convert", to_path_argument(model), "-o", to_path_argument(output)}, flags, watcher);
}

Result inspect(const Path& model, const Flags& flags, const Watcher& watcher) {
  return run_with_flags({"inspect", to_path_argument(model)}, flags, watcher);
}

Result verify(const Path& source, const Path& converted, const Flags& flags, const Watcher& watcher) {
  return run_with_flags({"verify", to_path_argument(source), to_path_argument(converted)}, flags, watcher);
}

}  // namespace v0
}  // namespace tensorferry
