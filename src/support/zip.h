// Zip archives, such as .keras, .pt2 and .npz files.
#pragma once

#include <map>
#include <string>
#include <vector>

#include "support/file.h"

namespace tensorferry {

// Bytes that stay valid as long as `owner` lives, as `Tensor::view` needs.
struct SharedBytes {
  Bytes bytes;
  std::shared_ptr<const void> owner;
};

inline bool is_zip(std::string_view bytes) { return bytes.starts_with("PK\3\4"); }

// Not thread-safe.
class ZipArchive {
 public:
  // Throws if the file is not a complete archive.
  explicit ZipArchive(FilePtr file);

  // In the archive's order, without directories.
  const std::vector<std::string>& names() const { return names_; }
  bool contains(std::string_view name) const { return entries_.contains(name); }
  // A stored member is a view of the mapped file. A compressed one is inflated, to at most 256 MiB or a hundred
  // times its size. Throws if there is no such member or its checksum does not match.
  SharedBytes read(std::string_view name) const;

 private:
  SharedBytes inflate(std::string_view name, uint64_t compressed_size, uint64_t size) const;

  FilePtr file_;
  std::shared_ptr<void> handle_;
  std::vector<std::string> names_;
  std::map<std::string, uint64_t, std::less<>> entries_;  // offsets in the central directory
};

}  // namespace tensorferry
