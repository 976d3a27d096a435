#include "tools/tensorferry/signals.h"

#include <semaphore.h>

#include <csignal>
#include <thread>

#include "support/file.h"

namespace tensorferry::cli {
namespace {

// Removing files is not async-signal-safe, so the handler wakes a thread that does it.
sem_t signal_semaphore;
volatile std::sig_atomic_t received_signal;

void handle_signal(int signal_number) {
  received_signal = signal_number;
  sem_post(&signal_semaphore);
}

void terminate_after_signal() {
  while (sem_wait(&signal_semaphore) != 0) {
  }
  OutputFile::remove_all_temporary_files();
  std::signal(received_signal, SIG_DFL);
  std::raise(received_signal);
}

}  // namespace

void install_signal_handlers() {
  sem_init(&signal_semaphore, 0, 0);
  std::thread(terminate_after_signal).detach();
  for (const int signal_number : {SIGINT, SIGTERM, SIGHUP}) {
    if (std::signal(signal_number, handle_signal) == SIG_IGN) std::signal(signal_number, SIG_IGN);
  }
  // A write that exceeds RLIMIT_FSIZE then fails with an error, as on a full disk.
  std::signal(SIGXFSZ, SIG_IGN);
}

}  // namespace tensorferry::cli
