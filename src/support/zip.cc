#include "support/zip.h"

#include <minizip/unzip.h>

#include <algorithm>

#include "support/checksum.h"
#include "support/error.h"

namespace tensorferry {
namespace {

constexpr uint64_t kUnconditionalInflateBytes = uint64_t{256} << 20;
constexpr uint64_t kMaxCompressionRatio = 100;
constexpr uint64_t kMaxReadBytes = uint64_t{1} << 30;

[[noreturn]] void fail_on_corruption(const MappedFile& file) {
  fail(kMalformedFile, "{} is a corrupt or truncated zip archive", file.path().string());
}

[[noreturn]] void fail_on_checksum(const MappedFile& file, std::string_view member) {
  fail(kChecksumMismatch, "{} is corrupt: member '{}' does not match its CRC-32 checksum", file.path().string(),
       member);
}

}  // namespace

ZipArchive::ZipArchive(FilePtr file) : file_(std::move(file)), handle_(unzOpen64(file_->path().c_str()), unzClose) {
  unzFile zip = handle_.get();
  unz_global_info64 archive{};
  if (unzGetGlobalInfo64(zip, &archive) != UNZ_OK) fail_on_corruption(*file_);
  std::string buffer(UINT16_MAX, '\0');
  for (uint64_t i = 0; i < archive.number_entry; ++i) {
    unz_file_info64 info{};
    if ((i == 0 ? unzGoToFirstFile(zip) : unzGoToNextFile(zip)) != UNZ_OK ||
        unzGetCurrentFileInfo64(zip, &info, buffer.data(), buffer.size(), nullptr, 0, nullptr, 0) != UNZ_OK) {
      fail_on_corruption(*file_);
    }
    const std::string name = buffer.substr(0, info.size_filename);
    // The last member with a given name takes precedence, as in Python's zipfile.
    if (!name.ends_with('/') && entries_.insert_or_assign(name, unzGetOffset64(zip)).second) names_.push_back(name);
  }
}

SharedBytes ZipArchive::read(std::string_view name) const {
  const auto entry = entries_.find(name);
  if (entry == entries_.end()) fail(kMalformedFile, "{} has no member {}", file_->path().string(), name);
  unzFile zip = handle_.get();
  unz_file_info64 info{};
  if (unzSetOffset64(zip, entry->second) != UNZ_OK ||
      unzGetCurrentFileInfo64(zip, &info, nullptr, 0, nullptr, 0, nullptr, 0) != UNZ_OK) {
    fail_on_corruption(*file_);
  }
  if ((info.flag & 1) != 0) fail(kUnsupportedFormat, "{} in {} is encrypted", name, file_->path().string());
  const bool is_stored = info.compression_method == 0;
  if (!is_stored && info.compression_method != Z_DEFLATED) {
    fail(kUnsupportedFormat, "{} in {} has compression method {}; expected stored or deflate", name,
         file_->path().string(), info.compression_method);
  }
  if (unzOpenCurrentFile(zip) != UNZ_OK) fail_on_corruption(*file_);
  const Bytes stored_bytes = file_->get_range(unzGetCurrentFileZStreamPos64(zip), info.compressed_size);
  if (!is_stored) return inflate(name, stored_bytes.size(), info.uncompressed_size);
  // PyTorch writes 0 after torch.serialization.set_crc32_options(False).
  if (info.crc != 0 && info.crc != compute_crc32(stored_bytes)) fail_on_checksum(*file_, name);
  return {stored_bytes, file_};
}

SharedBytes ZipArchive::inflate(std::string_view name, uint64_t compressed_size, uint64_t size) const {
  if (size > std::max(kUnconditionalInflateBytes, kMaxCompressionRatio * compressed_size)) {
    fail(kLimitExceeded,
         "{} in {} would decompress from {} to {} bytes; if that is intended, zip it again without compression", name,
         file_->path().string(), compressed_size, size);
  }
  const auto buffer = std::make_shared<std::vector<std::byte>>(size);
  for (uint64_t done = 0; done < size;) {
    const int count = unzReadCurrentFile(handle_.get(), buffer->data() + done, std::min(size - done, kMaxReadBytes));
    if (count <= 0) fail_on_corruption(*file_);
    done += count;
  }
  // Closing compares the checksum.
  if (unzCloseCurrentFile(handle_.get()) != UNZ_OK) fail_on_checksum(*file_, name);
  return {*buffer, buffer};
}

}  // namespace tensorferry
