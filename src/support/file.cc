#include "support/file.h"

#include <fcntl.h>
#include <pthread.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cerrno>
#include <cstdio>
#include <cstring>
#include <mutex>
#include <utility>
#include <vector>

#include "support/error.h"

namespace tensorferry {
namespace {

constexpr int64_t kReleaseIntervalBytes = 16 << 20;
constexpr int kMaxSymlinkDepth = 40;

[[noreturn]] void fail_with_errno(std::string_view action, const Path& path, int code = errno) {
  fail(kIoError, "cannot {} {}: {}", action, path.string(), std::strerror(code));
}

struct OpenFiles;
OpenFiles& get_open_files();

struct OpenFiles {
  // A child process must not inherit the mutex locked by a thread that it does not have.
  OpenFiles() {
    const auto unlock = [] { get_open_files().mutex.unlock(); };
    pthread_atfork([] { get_open_files().mutex.lock(); }, unlock, unlock);
  }

  std::mutex mutex;
  std::vector<const MappedFile*> mapped;
  std::vector<Path> temporary_directories;
};

OpenFiles& get_open_files() {
  static OpenFiles files;
  return files;
}

// Mapped pages count toward the resident set until they are released. The page cache keeps them for the next read.
void release_mapped_pages() {
  const std::lock_guard lock(get_open_files().mutex);
  for (const MappedFile* file : get_open_files().mapped)
    madvise(const_cast<std::byte*>(file->bytes().data()), file->bytes().size(), MADV_DONTNEED);
}

void require_regular_file(const Path& destination) {
  std::error_code ignored;
  if (std::filesystem::exists(destination, ignored) && !std::filesystem::is_regular_file(destination, ignored)) {
    fail(kIoError, "cannot write {}: it is not a file", destination.string());
  }
}

// The file that opening `path` would write. Unlike `weakly_canonical`, this also follows a dangling link.
Path resolve_symlinks(Path path) {
  for (int depth = 0; depth < kMaxSymlinkDepth; ++depth) {
    std::error_code is_not_link;
    const Path target = std::filesystem::read_symlink(path, is_not_link);
    if (is_not_link) return path;
    path = path.parent_path() / target;
  }
  fail_with_errno("write", path, ELOOP);
}

// Gives `stream` the owner and mode of the file that it will replace. Only root can give a file to another owner.
void inherit_permissions(std::FILE* stream, const Path& destination) {
  struct stat status{};
  if (stat(destination.c_str(), &status) != 0) return;
  std::ignore = fchown(fileno(stream), -1, status.st_gid);
  std::ignore = fchown(fileno(stream), status.st_uid, -1);
  fchmod(fileno(stream), status.st_mode & ACCESSPERMS);
}

Path create_temporary_directory(const Path& destination) {
  require_regular_file(destination);
  std::string directory = resolve_symlinks(destination).parent_path() / ".tensorferry-XXXXXX";
  const std::lock_guard lock(get_open_files().mutex);
  if (!mkdtemp(directory.data())) fail_with_errno("write", destination);
  return get_open_files().temporary_directories.emplace_back(directory);
}

void remove_temporary_directory(const Path& directory) {
  const std::lock_guard lock(get_open_files().mutex);
  std::error_code ignored;
  std::filesystem::remove_all(directory, ignored);
  std::erase(get_open_files().temporary_directories, directory);
}

struct Rename {
  Path from, to;
};

void rename_all_or_none(const std::vector<Rename>& renames, const Path& destination) {
  const std::lock_guard lock(get_open_files().mutex);
  for (size_t done = 0; done < renames.size(); ++done) {
    if (std::rename(renames[done].from.c_str(), renames[done].to.c_str()) == 0) continue;
    const int code = errno;
    while (done-- > 0) std::rename(renames[done].to.c_str(), renames[done].from.c_str());
    fail_with_errno("write", destination, code);
  }
}

}  // namespace

MappedFile::MappedFile(const Path& path) : path_(path) {
  struct stat status{};
  if (stat(path.c_str(), &status) != 0) fail_with_errno("read", path);
  if (!S_ISREG(status.st_mode)) fail(kIoError, "{} is not a file", path.string());
  if (status.st_size == 0) return;
  const int descriptor = open(path.c_str(), O_RDONLY | O_CLOEXEC);
  if (descriptor < 0) fail_with_errno("read", path);
  void* const start = mmap(nullptr, status.st_size, PROT_READ, MAP_PRIVATE, descriptor, 0);
  const int code = errno;
  close(descriptor);
  if (start == MAP_FAILED) fail_with_errno("read", path, code);
  bytes_ = {static_cast<const std::byte*>(start), static_cast<size_t>(status.st_size)};
  const std::lock_guard lock(get_open_files().mutex);
  get_open_files().mapped.push_back(this);
}

MappedFile::~MappedFile() {
  const std::lock_guard lock(get_open_files().mutex);
  std::erase(get_open_files().mapped, this);
  if (!bytes_.empty()) munmap(const_cast<std::byte*>(bytes_.data()), bytes_.size());
}

Bytes MappedFile::get_range(uint64_t offset, uint64_t size) const {
  if (offset > bytes_.size() || size > bytes_.size() - offset)
    fail(kMalformedFile, "{} is truncated: it has {} bytes, but {} are expected at offset {}", path_.string(),
         bytes_.size(), size, offset);
  return bytes_.subspan(offset, size);
}

Path resolve_external_data_path(const Path& model, const Path& relative) {
  const auto is_contained = [](const Path& path) {
    return !path.empty() && path.is_relative() && *path.lexically_normal().begin() != "..";
  };
  if (!is_contained(relative))
    fail(kUnsafePath, "the model refers to the file {}, which is outside its directory", relative.string());
  Path path = model.parent_path() / relative;
  std::error_code failure;
  const Path canonical_directory = std::filesystem::canonical(model, failure).parent_path();
  require(!failure, kIoError, "the model refers to the file {}, but has no directory; pass the model by its path",
          relative.string());
  if (!std::filesystem::exists(path, failure) && std::filesystem::exists(canonical_directory / relative, failure))
    path = canonical_directory / relative;
  const Path real = std::filesystem::canonical(path, failure);
  if (failure) fail_with_errno("read", path, failure.value());
  for (const Path& directory : {std::filesystem::absolute(model).parent_path(), canonical_directory}) {
    if (is_contained(real.lexically_relative(std::filesystem::canonical(directory)))) return path;
  }
  fail(kUnsafePath, "{} is a symbolic link to a file outside the model's directory", path.string());
}

OutputFile::OutputFile(const Path& destination) : OutputFile(destination, create_temporary_directory(destination)) {}

OutputFile::OutputFile(Path destination, const Path& directory)
    : destination_(std::move(destination)),
      temporary_path_(directory / destination_.filename()),
      stream_(std::fopen(temporary_path_.c_str(), "wbxe")) {
  if (stream_) return;
  const int code = errno;
  remove_temporary_directory(directory);
  fail_with_errno("write", destination_, code);
}

OutputFile::~OutputFile() {
  if (stream_) std::fclose(stream_);
  remove_temporary_directory(temporary_path_.parent_path());
}

void OutputFile::write(Bytes bytes) {
  while (!bytes.empty()) {
    const size_t count = std::min<size_t>(bytes.size(), kReleaseIntervalBytes - size_ % kReleaseIntervalBytes);
    if (std::fwrite(bytes.data(), 1, count, stream_) != count) fail_with_errno("write", destination_);
    size_ += static_cast<int64_t>(count);
    bytes = bytes.subspan(count);
    if (size_ % kReleaseIntervalBytes == 0) release_mapped_pages();
  }
}

OutputFile& OutputFile::add_external_data_file(std::string_view suffix) {
  const Path path = Path(destination_) += suffix;
  // Under each of its names the model must find these weights, and never older ones.
  if (resolve_symlinks(path) != (resolve_symlinks(destination_) += suffix)) {
    fail(kIoError,
         "cannot write {} and its external data file {} through a symbolic link; name the link's target as the output",
         destination_.string(), path.string());
  }
  external_data_file_.reset(new OutputFile(path, temporary_path_.parent_path()));
  return *external_data_file_;
}

const Path& OutputFile::flush_temporary_file() {
  if (external_data_file_) external_data_file_->flush_temporary_file();
  if (std::fflush(stream_) != 0) fail_with_errno("write", destination_);
  return temporary_path_;
}

void OutputFile::close() {
  if (external_data_file_) external_data_file_->close();
  inherit_permissions(stream_, destination_);
  if (std::fclose(std::exchange(stream_, nullptr)) != 0) fail_with_errno("write", destination_);
}

void OutputFile::commit() {
  close();
  std::vector<Rename> renames;
  // Two files cannot be replaced atomically, and an old model must never be paired with new weights. So the old model
  // is moved away first, and the new model is renamed last.
  if (external_data_file_) {
    for (const OutputFile* file : {this, external_data_file_.get()}) {
      require_regular_file(file->destination_);
      if (std::error_code ignored; std::filesystem::exists(file->destination_, ignored))
        renames.push_back({resolve_symlinks(file->destination_), Path(file->temporary_path_) += ".older"});
    }
    renames.push_back({external_data_file_->temporary_path_, resolve_symlinks(external_data_file_->destination_)});
  }
  renames.push_back({temporary_path_, resolve_symlinks(destination_)});
  rename_all_or_none(renames, destination_);
}

void OutputFile::remove_all_temporary_files() {
  get_open_files().mutex.lock();
  std::error_code ignored;
  for (const Path& directory : get_open_files().temporary_directories) std::filesystem::remove_all(directory, ignored);
}

}  // namespace tensorferry
