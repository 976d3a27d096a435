// The process around a command: standard streams, signals and the progress line.
#pragma once

namespace tensorferry::cli {

// Exported, because the wheel's executable is only a launcher for the shared library.
[[gnu::visibility("default")]] int run_main(int argc, char** argv);

}  // namespace tensorferry::cli
