#include "frontends/memory_file.h"

#include <sys/mman.h>

#include <cerrno>
#include <cstdio>
#include <cstring>

#include "support/error.h"

namespace tensorferry {

MemoryFile::MemoryFile(Bytes bytes) : stream_(nullptr, std::fclose) {
  const int descriptor = memfd_create("tensorferry-model", MFD_CLOEXEC);
  if (descriptor >= 0) stream_.reset(fdopen(descriptor, "wb"));
  if (!stream_ || (!bytes.empty() && std::fwrite(bytes.data(), bytes.size(), 1, stream_.get()) != 1) ||
      std::fflush(stream_.get()) != 0)
    fail(kIoError, "cannot copy the model's {} bytes to an anonymous file: {}", bytes.size(), std::strerror(errno));
  std::error_code error;
  path_ = std::filesystem::canonical("/proc/self", error) / "fd" / std::to_string(descriptor);
  require(!error, kIoError, "a model in memory needs /proc, which is not mounted");
}

}  // namespace tensorferry
