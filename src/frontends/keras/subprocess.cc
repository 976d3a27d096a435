#include "frontends/keras/subprocess.h"

#include <fcntl.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

#include <array>
#include <cerrno>
#include <csignal>
#include <cstring>

#include "support/error.h"

namespace tensorferry::keras {
namespace {

// Crashes are expected, so the child resets the signal handlers, closes stderr and disables core dumps.
[[noreturn]] void run_child_process(const std::function<std::string()>& task, uint64_t cpu_time_limit_seconds,
                                    int output_fd) noexcept {
  for (int signal_number = 1; signal_number < NSIG; ++signal_number) std::signal(signal_number, SIG_DFL);
  if (output_fd != STDERR_FILENO) close(STDERR_FILENO);
  const rlimit core_limit{0, 0};
  const rlimit cpu_limit{cpu_time_limit_seconds, cpu_time_limit_seconds};
  setrlimit(RLIMIT_CORE, &core_limit);
  setrlimit(RLIMIT_CPU, &cpu_limit);
  const std::string result = task();
  for (size_t bytes_written = 0; bytes_written < result.size();) {
    const ssize_t count = write(output_fd, &result[bytes_written], result.size() - bytes_written);
    if (count < 0) _exit(1);
    bytes_written += count;
  }
  _exit(0);
}

}  // namespace

std::string run_in_subprocess(const std::function<std::string()>& task, uint64_t cpu_time_limit_seconds) {
  std::array<int, 2> pipe_fds{};
  if (pipe2(pipe_fds.data(), O_CLOEXEC) != 0) fail(kIoError, "cannot create a pipe: {}", std::strerror(errno));
  const pid_t child_pid = fork();
  const int fork_errno = errno;
  if (child_pid == 0) {
    close(pipe_fds[0]);
    run_child_process(task, cpu_time_limit_seconds, pipe_fds[1]);
  }
  close(pipe_fds[1]);
  std::string result;
  std::array<char, 1 << 16> buffer{};
  while (const ssize_t count = read(pipe_fds[0], buffer.data(), buffer.size())) {
    if (count < 0 && errno != EINTR) break;
    if (count > 0) result.append(buffer.data(), count);
  }
  close(pipe_fds[0]);
  if (child_pid < 0) fail(kIoError, "cannot fork a subprocess: {}", std::strerror(fork_errno));
  while (waitpid(child_pid, nullptr, 0) < 0 && errno == EINTR) {
  }
  return result;
}

}  // namespace tensorferry::keras
