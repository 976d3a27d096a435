#include "frontends/tensorflow/bundle.h"

#include <algorithm>
#include <bit>
#include <cstring>
#include <protozero/varint.hpp>
#include <sstream>

#include "frontends/tensorflow/node.h"
#include "support/checksum.h"
#include "support/error.h"
#include "tensorflow.pb.h"

namespace tensorferry::tf {
namespace {

using Table = std::map<std::string, std::string>;

constexpr std::string_view kTableMagic = "\x57\xfb\x80\x8b\x24\x75\x47\xdb";
constexpr size_t kFooterBytes = 48;
constexpr size_t kMaxKeyLength = 1 << 12;

// Checkpoints store each CRC rotated and offset, so that data which contains CRCs is still protected.
uint32_t compute_masked_crc(Bytes bytes) { return std::rotr(compute_crc32c(bytes), 15) + 0xa282ead8; }

uint64_t consume_varint(std::string_view& bytes) {
  const char* next = bytes.data();
  const uint64_t number = protozero::decode_varint(&next, bytes.data() + bytes.size());
  bytes.remove_prefix(next - bytes.data());
  return number;
}

std::string_view consume_bytes(std::string_view& bytes, uint64_t count) {
  if (count > bytes.size()) throw protozero::end_of_buffer_exception();
  return std::exchange(bytes, bytes.substr(count)).substr(0, count);
}

// Consumes a block's offset and size from `handle`, and decodes the block. Keys are prefix-compressed.
Table consume_block(const MappedFile& file, std::string_view& handle) {
  const uint64_t offset = consume_varint(handle);
  std::string_view block = as_text(file.get_range(offset, consume_varint(handle)));
  // A block is followed by its compression type, and then by the checksum of both.
  uint32_t stored_crc = 0;
  std::memcpy(&stored_crc, file.get_range(offset + block.size() + 1, sizeof stored_crc).data(), sizeof stored_crc);
  if (stored_crc != compute_masked_crc(file.get_range(offset, block.size() + 1)))
    fail(kChecksumMismatch, "{} is corrupt: the block at offset {} does not match its CRC-32C checksum",
         file.path().string(), offset);
  uint32_t restarts = 0;
  std::string_view trailer = block.substr(block.size() - std::min(block.size(), sizeof restarts));
  std::memcpy(&restarts, consume_bytes(trailer, sizeof restarts).data(), sizeof restarts);
  if (file.get_range(offset + block.size(), 1)[0] != std::byte{0})
    fail(kUnsupportedFormat, "{} has compressed blocks, which are not supported", file.path().string());
  std::string_view records = consume_bytes(block, block.size() - sizeof restarts * (uint64_t{restarts} + 1));
  Table table;
  for (std::string key; !records.empty();) {
    const uint64_t shared_length = consume_varint(records);
    const uint64_t unshared_length = consume_varint(records);
    const uint64_t size = consume_varint(records);
    key = key.substr(0, std::min(shared_length, kMaxKeyLength)).append(consume_bytes(records, unshared_length));
    table[key] = consume_bytes(records, size);
  }
  return table;
}

Table read_table(const MappedFile& file) {
  const std::string_view bytes = as_text(file.bytes());
  try {
    if (bytes.size() >= kFooterBytes && bytes.ends_with(kTableMagic)) {
      std::string_view footer = bytes.substr(bytes.size() - kFooterBytes);
      consume_block(file, footer);
      Table table;
      for (const auto& entry : consume_block(file, footer)) {
        std::string_view handle = entry.second;
        table.merge(consume_block(file, handle));
      }
      return table;
    }
  } catch (const protozero::exception&) {
    // Reported below.
  }
  fail(kMalformedFile, "{} is corrupt or truncated", file.path().string());
}

// OrderedCode: big-endian two's complement with one leading bit flipped per byte, so that it sorts lexicographically.
std::string encode_ordered_int(int64_t number) {
  const int length =
      std::min(static_cast<int>(std::bit_width(static_cast<uint64_t>(std::max(number, ~number)))) / 7 + 1, 8);
  const uint64_t flipped = static_cast<uint64_t>(number) ^ (((uint64_t{1} << length) - 1) << (7 * length));
  std::string bytes;
  for (int i = length - 1; i >= 0; --i) bytes += static_cast<char>(flipped >> (8 * i));
  return bytes;
}

std::string make_slice_key(const std::string& name, const std::string& slice) {
  std::string extents;
  char rank = 0;
  std::istringstream stream(slice.substr(slice.rfind(' ') + 1));
  for (std::string extent; std::getline(stream, extent, ':'); ++rank) {
    int64_t start = 0;
    int64_t length = -1;
    if (char comma = 0; extent != "-") std::istringstream(extent) >> start >> comma >> length;
    extents += encode_ordered_int(start) + encode_ordered_int(length);
  }
  return '\0' + name + std::string{'\0', '\1', '\1', rank} + extents;
}

FilePtr map_bundle_file(const Path& model, const Path& prefix, const std::string& suffix) {
  const Path path = Path(prefix) += suffix;
  if (std::error_code ignored; std::filesystem::exists(path, ignored))
    return std::make_shared<const MappedFile>(
        resolve_external_data_path(model, path.lexically_relative(model.parent_path())));
  if (std::error_code ignored; std::filesystem::is_regular_file(prefix, ignored)) {
    fail(kUnsupportedFormat,
         "{} is a checkpoint from before TensorFlow 0.12; restore it in TensorFlow and save it again", prefix.string());
  }
  fail(kIoError, "the weights are missing: the graph needs its index and data files, but {} does not exist",
       path.string());
}

}  // namespace

Bundle::Bundle(Path model, Path prefix)
    : model_(std::move(model)),
      prefix_(std::move(prefix)),
      entries_(read_table(*map_bundle_file(model_, prefix_, ".index"))) {
  BundleHeaderProto header;
  require(header.ParseFromString(entries_[""]), kMalformedFile, "the header of the checkpoint index is corrupt");
  require(header.endianness() == 0, kUnsupportedFormat, "big-endian checkpoints are not supported");
  shard_count_ = header.num_shards();
}

std::optional<Tensor> Bundle::find_tensor(const std::string& name, const std::string& slice) {
  const auto found = entries_.find(name);
  if (found == entries_.end()) return std::nullopt;
  BundleEntryProto entry;
  require(entry.ParseFromString(found->second), kMalformedFile, "the checkpoint index entry for '{}' is corrupt", name);
  if (entry.slices_size() > 0) return slice.empty() ? std::nullopt : find_tensor(make_slice_key(name, slice), "");
  const DType dtype = to_dtype(entry.dtype());
  if (dtype == DType::none)
    fail(kUnsupportedType, "variable '{}' has unsupported type {}", name, DataType_Name(entry.dtype()));
  const FilePtr& file = get_shard(entry.shard_id());
  const Bytes bytes = file->get_range(entry.offset(), entry.size());
  if (entry.crc32c() != compute_masked_crc(bytes))
    fail(kChecksumMismatch, "{} is corrupt: variable '{}' does not match its CRC-32C checksum", file->path().string(),
         name);
  return Tensor::make_view(dtype, to_ints(to_shape(entry.shape()).value_or(Shape())), bytes, file);
}

const FilePtr& Bundle::get_shard(int index) {
  FilePtr& file = shards_[index];
  if (!file) file = map_bundle_file(model_, prefix_, fmt::format(".data-{:05}-of-{:05}", index, shard_count_));
  return file;
}

}  // namespace tensorferry::tf
