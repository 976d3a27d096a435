#include "support/checksum.h"

#include <isa-l/crc.h>
#include <sys/mman.h>
#include <unistd.h>

#include <ranges>

namespace tensorferry {
namespace {

constexpr size_t kChunkBytes = 16 << 20;

// Keeps the resident set small. The page cache still has the data for the writer.
void release_pages(Bytes mapped_bytes) {
  const size_t page_offset = reinterpret_cast<uintptr_t>(mapped_bytes.data()) % getpagesize();
  madvise(const_cast<std::byte*>(mapped_bytes.data() - page_offset), page_offset + mapped_bytes.size(), MADV_DONTNEED);
}

template <class Update>
uint32_t fold_chunks(Bytes mapped_bytes, uint32_t crc, Update update) {
  for (const auto chunk : mapped_bytes | std::views::chunk(kChunkBytes)) {
    // ISA-L does not write to the buffer, although crc32_iscsi omits the const.
    crc = update(crc, reinterpret_cast<unsigned char*>(const_cast<std::byte*>(chunk.data())), chunk.size());
    release_pages(chunk);
  }
  return crc;
}

}  // namespace

uint32_t compute_crc32(Bytes mapped_bytes) { return fold_chunks(mapped_bytes, 0, crc32_gzip_refl); }

uint32_t compute_crc32c(Bytes mapped_bytes) {
  const auto update = [](uint32_t crc, unsigned char* data, int size) { return crc32_iscsi(data, size, crc); };
  return ~fold_chunks(mapped_bytes, ~uint32_t{0}, update);
}

}  // namespace tensorferry
