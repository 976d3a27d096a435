// The entry points for libFuzzer and the sanitizers. The build defines FORMAT.
#include <new>

#include "mutate.h"
#include "pipeline.h"

namespace {

constexpr size_t kMaxAllocationBytes = 24 << 20;

size_t check_allocation_size(size_t size) { return size <= kMaxAllocationBytes ? size : throw std::bad_alloc(); }

}  // namespace

// NOLINTBEGIN(readability-identifier-naming, bugprone-reserved-identifier)
extern "C" {

int LLVMFuzzerTestOneInput(const char* data, size_t size) {
  tensorferry::fuzz::convert_input({data, size}, FORMAT);
  return 0;
}

// The linker redirects `new` and `new[]` here. A valid model may allocate gigabytes, which would slow fuzzing, so large
// allocations throw std::bad_alloc, as they do when memory is exhausted. ASan's own limit would abort.
void* __real__Znwm(size_t size);
void* __real__Znam(size_t size);
void* __wrap__Znwm(size_t size) { return __real__Znwm(check_allocation_size(size)); }
void* __wrap__Znam(size_t size) { return __real__Znam(check_allocation_size(size)); }

// libFuzzer looks for the hooks below by name, so they have to be visible.
#pragma GCC visibility push(default)

size_t LLVMFuzzerCustomMutator(char* data, size_t size, size_t max_size, unsigned seed) {
  return tensorferry::fuzz::mutate_input({data, size}, seed).copy(data, max_size);
}

const char* __asan_default_options() { return "malloc_context_size=0:quarantine_size_mb=32"; }

const char* __ubsan_default_options() { return "print_stacktrace=1"; }

#pragma GCC visibility pop
}
// NOLINTEND(readability-identifier-naming, bugprone-reserved-identifier)
