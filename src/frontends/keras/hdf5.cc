#include "frontends/keras/hdf5.h"

#include <hdf5.h>
#include <hdf5_hl.h>

#include <algorithm>
#include <cstring>
#include <nlohmann/json.hpp>

#include "frontends/keras/subprocess.h"
#include "support/error.h"

namespace tensorferry::keras {
namespace {

using Json = nlohmann::json;

constexpr const char* kCorruptMessage = "the HDF5 data is corrupt or truncated";
constexpr uint64_t kMaxCompressionRatio = 100;  // total decompressed size / file size

template <class T>
T check_status(T result) {
  require(result >= 0, kMalformedFile, "{}", kCorruptMessage);
  return result;
}

class Handle {
 public:
  explicit Handle(hid_t id) : id_(check_status(id)) {}
  Handle(const Handle&) = delete;
  Handle& operator=(const Handle&) = delete;
  ~Handle() { H5Idec_ref(id_); }
  operator hid_t() const { return id_; }  // NOLINT(google-explicit-constructor)

 private:
  hid_t id_;
};

struct Link {
  std::string path;
  H5L_type_t type;
};

std::vector<Link> list_links(hid_t file) {
  std::vector<Link> links;
  const auto append_entry = [](hid_t /*group*/, const char* path, const H5L_info_t* link, void* list) {
    static_cast<std::vector<Link>*>(list)->push_back({path, link->type});
    return 0;
  };
  check_status(H5Lvisit(file, H5_INDEX_NAME, H5_ITER_NATIVE, append_entry, &links));
  return links;
}

std::vector<std::string> list_attribute_names(hid_t group) {
  std::vector<std::string> names;
  const auto append_entry = [](hid_t /*group*/, const char* name, const H5A_info_t* /*info*/, void* list) {
    static_cast<std::vector<std::string>*>(list)->emplace_back(name);
    return 0;
  };
  check_status(H5Aiterate2(group, H5_INDEX_NAME, H5_ITER_NATIVE, nullptr, append_entry, &names));
  return names;
}

std::vector<std::string> read_string_attribute(hid_t attribute, int64_t file_size) {
  const Handle type(H5Aget_type(attribute));
  if (H5Tget_class(type) != H5T_STRING) return {};
  const int64_t count = check_status(H5Sget_simple_extent_npoints(Handle(H5Aget_space(attribute))));
  const auto width = static_cast<int64_t>(H5Tget_size(type));
  require(width > 0 && checked_mul(count, width) <= file_size, kMalformedFile, "{}", kCorruptMessage);
  std::vector<std::string> strings;
  if (count == 0) return strings;
  if (check_status(H5Tis_variable_str(type)) > 0) {
    std::vector<char*> pointers(count);
    check_status(H5Aread(attribute, type, pointers.data()));
    for (char* pointer : pointers) {
      strings.emplace_back(pointer ? pointer : "");
      H5free_memory(pointer);
    }
    return strings;
  }
  std::string buffer(count * width, '\0');
  check_status(H5Aread(attribute, type, buffer.data()));
  for (int64_t i = 0; i < count; ++i) strings.emplace_back(&buffer[i * width], strnlen(&buffer[i * width], width));
  return strings;
}

DType get_element_type(hid_t type) {
  const H5T_class_t kind = H5Tget_class(type);
  if (kind != H5T_FLOAT && kind != H5T_INTEGER) return DType::none;
  for (const DType dtype : {DType::f16, DType::f32, DType::f64, DType::i8, DType::u8, DType::i16, DType::u16,
                            DType::i32, DType::u32, DType::i64, DType::u64}) {
    if (is_float(dtype) != (kind == H5T_FLOAT) || get_element_size(dtype) != static_cast<int64_t>(H5Tget_size(type)))
      continue;
    if (is_float(dtype) || is_unsigned(dtype) == (H5Tget_sign(type) == H5T_SGN_NONE)) return dtype;
  }
  return DType::none;
}

// Keras stores bfloat16 as two opaque bytes, and names the type in an attribute.
bool is_bfloat16(hid_t dataset, hid_t type) {
  constexpr int64_t kMaxAttributeSize = 64;
  return H5Tget_class(type) == H5T_OPAQUE && H5Tget_size(type) == 2 && H5Aexists(dataset, "dtype") > 0 &&
         std::ranges::contains(read_string_attribute(Handle(H5Aopen(dataset, "dtype", H5P_DEFAULT)), kMaxAttributeSize),
                               "bfloat16");
}

// Returns [dtype, dims, file offset or data bytes], or null for a non-numeric dataset.
Json describe_dataset(hid_t dataset, const std::string& path, uint64_t& remaining_bytes) {
  const Handle creation_properties(H5Dget_create_plist(dataset));
  if (check_status(H5Pget_layout(creation_properties)) == H5D_VIRTUAL ||
      check_status(H5Pget_external_count(creation_properties)) > 0) {
    fail(kUnsafePath, "HDF5 dataset '{}' is stored in an external file, which is not read", path);
  }
  const Handle stored_type(H5Dget_type(dataset));
  const DType dtype = is_bfloat16(dataset, stored_type) ? DType::bf16 : get_element_type(stored_type);
  if (dtype == DType::none) return {};
  const Handle space(H5Dget_space(dataset));
  std::vector<hsize_t> extents(check_status(H5Sget_simple_extent_ndims(space)));
  check_status(H5Sget_simple_extent_dims(space, extents.data(), nullptr));
  const Ints dims(extents.begin(), extents.end());
  const uint64_t size = checked_mul(product(dims), get_element_size(dtype));

  const haddr_t offset = H5Dget_offset(dataset);
  const bool needs_swap = dtype != DType::bf16 && H5Tget_order(stored_type) != H5T_ORDER_LE;
  if (offset != HADDR_UNDEF && !needs_swap) return {dtype, dims, offset};
  // The file was repacked: Keras writes only contiguous, little-endian datasets.
  if (size > remaining_bytes)
    fail(kLimitExceeded, "HDF5 dataset '{}' would decompress to {} bytes; save the model without compression", path,
         size);
  remaining_bytes -= size;
  const Handle type(H5Tcopy(stored_type));
  if (needs_swap) check_status(H5Tset_order(type, H5T_ORDER_LE));
  std::vector<uint8_t> bytes(size);
  if (size > 0 && H5Dread(dataset, type, H5S_ALL, H5S_ALL, H5P_DEFAULT, bytes.data()) < 0) {
    fail(kMalformedFile, "HDF5 dataset '{}' is corrupt or uses a compression filter other than gzip", path);
  }
  return {dtype, dims, Json::binary(std::move(bytes))};
}

Json build_index(Bytes file) {
  H5Eset_auto2(H5E_DEFAULT, nullptr, nullptr);
  H5PLset_loading_state(0);
  const Handle root(H5LTopen_file_image(const_cast<std::byte*>(file.data()), file.size(),
                                        H5LT_FILE_IMAGE_DONT_COPY | H5LT_FILE_IMAGE_DONT_RELEASE));
  Json index{{"texts", Json::object()}, {"datasets", Json::object()}};
  const auto add_attributes = [&](hid_t group, const std::string& path) {
    for (const std::string& name : list_attribute_names(group)) {
      index["texts"][fmt::format("{}@{}", path, name)] =
          read_string_attribute(Handle(H5Aopen(group, name.c_str(), H5P_DEFAULT)), std::ssize(file));
    }
  };
  add_attributes(root, "");
  uint64_t remaining_bytes = kMaxCompressionRatio * file.size();
  for (const Link& link : list_links(root)) {
    if (link.type == H5L_TYPE_SOFT) continue;
    if (link.type != H5L_TYPE_HARD)
      fail(kUnsafePath, "HDF5 entry '{}' links to an external file, which is not read", link.path);
    const Handle object(H5Oopen(root, link.path.c_str(), H5P_DEFAULT));
    if (H5Iget_type(object) == H5I_GROUP) add_attributes(object, link.path);
    if (H5Iget_type(object) == H5I_DATASET)
      index["datasets"][link.path] = describe_dataset(object, link.path, remaining_bytes);
  }
  return index;
}

// libhdf5 crashes or hangs on some corrupt files, so it runs in a subprocess.
Json build_index_in_subprocess(Bytes file) {
  const auto serialize_index = [&] {
    std::string message;
    try {
      Json::to_cbor(build_index(file), message);
    } catch (const Error& error) {
      Json::to_cbor(Json::array({std::string(error.code().name), error.what()}), message);
    }
    return message;
  };
  constexpr uint64_t kMinTimeoutSeconds = 5;
  constexpr uint64_t kBytesPerSecond = 4 << 20;
  Json index = Json::from_cbor(run_in_subprocess(serialize_index, kMinTimeoutSeconds + file.size() / kBytesPerSecond),
                               true, false);
  if (index.is_object()) return index;
  require(index.is_array(), kMalformedFile, "{}", kCorruptMessage);
  DiagnosticCode code = kMalformedFile;
  for (const DiagnosticCode candidate : {kUnsafePath, kLimitExceeded}) {
    if (index.at(0).get<std::string>() == candidate.name) code = candidate;
  }
  throw Error(code, index.at(1).get<std::string>());
}

Tensor load_dataset(Json& description, const SharedBytes& file) {
  const auto dtype = description.at(0).get<DType>();
  const auto dims = description.at(1).get<Ints>();
  if (description.at(2).is_binary()) {
    const auto bytes = std::make_shared<std::vector<uint8_t>>(std::move(description[2].get_binary()));
    return Tensor::make_view(dtype, dims, std::as_bytes(std::span(*bytes)), bytes);
  }
  const auto offset = description[2].get<uint64_t>();
  const uint64_t size = checked_mul(product(dims), get_element_size(dtype));
  require(offset <= file.bytes.size() && size <= file.bytes.size() - offset, kMalformedFile, "{}", kCorruptMessage);
  return Tensor::make_view(dtype, dims, file.bytes.subspan(offset, size), file.owner);
}

}  // namespace

Hdf5File read_hdf5(const SharedBytes& file) {
  Json index = build_index_in_subprocess(file.bytes);
  Hdf5File content;
  index.at("texts").get_to(content.string_attributes);
  for (const auto& entry : index.at("datasets").items()) {
    if (!entry.value().is_null()) content.datasets[entry.key()] = load_dataset(entry.value(), file);
  }
  return content;
}

}  // namespace tensorferry::keras
