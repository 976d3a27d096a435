// Debian's static HDF5 is compiled for executables, and expects copy relocations for the standard streams.
// In a shared object, the linker's --wrap redirects it to these copies.
#include <cstdio>

extern "C" {
extern std::FILE *__real_stdin, *__real_stdout, *__real_stderr;
std::FILE* __wrap_stdin = __real_stdin;
std::FILE* __wrap_stdout = __real_stdout;
std::FILE* __wrap_stderr = __real_stderr;
}
