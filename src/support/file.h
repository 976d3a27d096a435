#pragma once

#include <cstddef>
#include <filesystem>
#include <memory>
#include <span>
#include <string_view>

namespace tensorferry {

using Path = std::filesystem::path;
using Bytes = std::span<const std::byte>;

inline std::string_view as_text(Bytes bytes) { return {reinterpret_cast<const char*>(bytes.data()), bytes.size()}; }
inline Bytes as_bytes(std::string_view text) { return std::as_bytes(std::span(text)); }

// A file mapped read-only. Tensors that view it share its ownership.
class MappedFile {
 public:
  explicit MappedFile(const Path& path);
  MappedFile(const MappedFile&) = delete;
  MappedFile& operator=(const MappedFile&) = delete;
  ~MappedFile();

  const Path& path() const { return path_; }
  Bytes bytes() const { return bytes_; }
  // Throws if the range is not inside the file.
  Bytes get_range(uint64_t offset, uint64_t size) const;

 private:
  Path path_;
  Bytes bytes_;
};

using FilePtr = std::shared_ptr<const MappedFile>;

// Resolves the path of an external data file. Throws if `relative` escapes the model's directory. A symbolic link may
// also point into the directory of the model's canonical path, as in a download cache.
Path resolve_external_data_path(const Path& model, const Path& relative);

// An atomic write: the data goes to a temporary directory beside the destination, and `commit` renames the file.
class OutputFile {
 public:
  explicit OutputFile(const Path& destination);
  OutputFile(const OutputFile&) = delete;
  OutputFile& operator=(const OutputFile&) = delete;
  ~OutputFile();

  void write(Bytes bytes);
  int64_t size() const { return size_; }
  const Path& destination() const { return destination_; }
  // Adds an external data file, named after the destination plus `suffix`, that is committed with this file.
  OutputFile& add_external_data_file(std::string_view suffix);
  const OutputFile* get_external_data_file() const { return external_data_file_.get(); }
  // Flushes, and returns the temporary file's path.
  const Path& flush_temporary_file();
  void commit();

  // For a process that is about to exit: removes all temporary files, and blocks threads that create or commit one.
  static void remove_all_temporary_files();

 private:
  OutputFile(Path destination, const Path& directory);
  void close();

  Path destination_;
  Path temporary_path_;
  std::FILE* stream_ = nullptr;
  int64_t size_ = 0;
  std::unique_ptr<OutputFile> external_data_file_;
};

}  // namespace tensorferry
