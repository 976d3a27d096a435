#pragma once

namespace tensorferry::cli {

// Makes SIGINT, SIGTERM and SIGHUP remove temporary files before they terminate the process.
void install_signal_handlers();

}  // namespace tensorferry::cli
