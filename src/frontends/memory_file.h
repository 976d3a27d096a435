#pragma once

#include "support/file.h"

namespace tensorferry {

// A copy of `bytes` in an anonymous file that is on no file system. The zip and HDF5 libraries open models by path.
class MemoryFile {
 public:
  explicit MemoryFile(Bytes bytes);

  // Valid in this process and its children, until the object is destroyed.
  const Path& path() const { return path_; }

 private:
  std::unique_ptr<std::FILE, int (*)(std::FILE*)> stream_;
  Path path_;
};

}  // namespace tensorferry
