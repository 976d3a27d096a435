#include "mutate.h"

#include <array>
#include <cstring>
#include <limits>
#include <map>
#include <nlohmann/json.hpp>
#include <optional>
#include <protozero/pbf_reader.hpp>
#include <protozero/pbf_writer.hpp>
#include <random>

#include "files.h"

// NOLINTNEXTLINE(readability-identifier-naming)
extern "C" size_t LLVMFuzzerMutate(uint8_t* data, size_t size, size_t max_size);

namespace tensorferry::fuzz {
namespace {

using Json = nlohmann::ordered_json;

constexpr size_t kMaxCachedValues = 512;
constexpr size_t kMaxCachedValueSize = 400;
constexpr int kMaxDepth = 16;
constexpr std::array<int64_t, 20> kBoundaryValues{0, 0, 1, 1,  -1, -1,   2,         3,         4,         5,
                                                  6, 7, 9, -2, -5, 1000, INT32_MAX, INT32_MIN, INT64_MAX, INT64_MIN};

// A protobuf field, parsed without a schema. A payload that parses as a message is treated as one.
struct Field {
  uint32_t number = 0;
  protozero::pbf_wire_type type{};
  std::string bytes;  // wire encoding, without the length prefix
  std::vector<Field> fields;
};

std::vector<Field> parse_fields(std::string_view bytes, int depth) {
  std::vector<Field> fields;
  try {
    for (protozero::pbf_reader reader(bytes.data(), bytes.size()); depth < kMaxDepth && reader.next();) {
      Field& field = fields.emplace_back(Field{reader.tag(), reader.wire_type()});
      if (field.type == protozero::pbf_wire_type::length_delimited) {
        field.bytes = reader.get_string();
        field.fields = parse_fields(field.bytes, depth + 1);
      } else {
        const char* start = reader.data().data();
        reader.skip();
        field.bytes.assign(start, reader.data().data());
      }
    }
  } catch (const protozero::exception&) {
    fields.clear();
  }
  return fields;
}

std::string encode_varint(uint64_t number) {
  std::string bytes;
  protozero::add_varint_to_buffer(&bytes, number);
  return bytes;
}

std::string serialize_fields(const std::vector<Field>& fields) {
  std::string bytes;
  for (const Field& field : fields) {
    const std::string body = field.fields.empty() ? field.bytes : serialize_fields(field.fields);
    bytes += encode_varint(field.number << 3 | static_cast<uint32_t>(field.type));
    if (field.type == protozero::pbf_wire_type::length_delimited) bytes += encode_varint(body.size());
    bytes += body;
  }
  return bytes;
}

class Mutator {
 public:
  explicit Mutator(unsigned seed) : random_(seed) {}

  void mutate_files(Files& files) {
    // Prefer the first file and JSON files, which contain the graph.
    File* file = &pick_random(files);
    for (int i = 0; i < 8 && file != files.data() && !file->name.ends_with(".json"); ++i) file = &pick_random(files);
    const bool is_mutated = !draw_one_in(8) && (mutate_json(file->content) || mutate_message(file->content));
    if (!is_mutated) mutate_bytes(file->content);
  }

 private:
  // An element of an array or object. Elements with the same `path` correspond to the same schema field.
  template <class List>
  struct Location {
    List* list;
    size_t index;
    std::string path;
  };

  size_t draw_index(size_t count) { return random_() % count; }
  bool draw_one_in(size_t count) { return draw_index(count) == 0; }
  template <class List>
  auto pick_random(List& list) -> decltype(list[0]) {
    return list[draw_index(list.size())];
  }

  // Caches `value` and returns a random value cached for `path`, from this input or an earlier one.
  std::string sample_cached_value(const std::string& path, const std::string& value) {
    static std::map<std::string, std::vector<std::string>> cache;
    std::vector<std::string>& values = cache[path];
    if (value.size() <= kMaxCachedValueSize && std::ranges::count(values, value) == 0)
      (values.size() < kMaxCachedValues ? values.emplace_back() : pick_random(values)) = value;
    return values.empty() ? value : pick_random(values);
  }

  void mutate_bytes(std::string& bytes) {
    const size_t size = bytes.size();
    const size_t width = draw_one_in(4) ? 8 : 4;
    if (size >= width && draw_one_in(2)) {
      // Prefer aligned words that hold small integers, which are likely to be metadata.
      size_t offset = width * draw_index(size / width);
      for (int i = 0; i < 4 && (bytes[offset + 1] != 0 || bytes[offset + 2] != 0); ++i)
        offset = width * draw_index(size / width);
      std::memcpy(&bytes[offset], &pick_random(kBoundaryValues), width);
      return;
    }
    bytes.resize(size + 8);
    bytes.resize(LLVMFuzzerMutate(reinterpret_cast<uint8_t*>(bytes.data()), size, bytes.size()));
  }

  // Randomly deletes, duplicates or swaps `list[index]`. Returns false if the list is unchanged.
  template <class T>
  bool rearrange_list(std::vector<T>& list, size_t index) {
    const size_t choice = draw_index(8);
    if (choice == 0) list.erase(list.begin() + index);
    if (choice == 1) list.insert(list.begin() + index, T(list[index]));
    if (choice == 2) std::swap(list[index], pick_random(list));
    return choice <= 2;
  }

  template <class List>
  const Location<List>& pick_with_same_path(const Location<List>& location,
                                            const std::vector<Location<List>>& locations) {
    for (size_t i = 0; i < locations.size(); ++i) {
      if (const Location<List>& other = pick_random(locations); other.path == location.path) return other;
    }
    return location;
  }

  static void collect_locations(std::vector<Field>& fields, const std::string& path,
                                std::vector<Location<std::vector<Field>>>& locations) {
    for (size_t i = 0; i < fields.size(); ++i) {
      const std::string child_path =
          path + encode_varint(fields[i].number << 3 | static_cast<uint32_t>(fields[i].type));
      locations.push_back({&fields, i, child_path});
      collect_locations(fields[i].fields, child_path, locations);
    }
  }

  bool mutate_message(std::string& bytes) {
    std::vector<Field> message = parse_fields(bytes, 0);
    std::vector<Location<std::vector<Field>>> locations;
    collect_locations(message, "", locations);
    if (locations.empty()) return false;
    const auto& location = pick_random(locations);
    if (!rearrange_list(*location.list, location.index)) {
      const auto& other = pick_with_same_path(location, locations);
      Field& field = (*location.list)[location.index];
      const std::string cached_value = sample_cached_value(location.path, field.bytes);
      if (draw_one_in(4)) {
        field.bytes = (*other.list)[other.index].bytes;
      } else if (field.type == protozero::pbf_wire_type::varint) {
        field.bytes = draw_one_in(4) ? cached_value : encode_varint(pick_random(kBoundaryValues));
      } else if (field.type == protozero::pbf_wire_type::length_delimited && draw_one_in(3)) {
        mutate_bytes(field.bytes);
      } else {
        field.bytes = cached_value;
      }
      field.fields.clear();
    }
    bytes = serialize_fields(message);
    return true;
  }

  static Json& get_element(const Location<Json>& location) {
    return *std::next(location.list->begin(), location.index);
  }

  static void collect_locations(Json& list, const std::string& path, std::vector<Location<Json>>& locations) {
    if (!list.is_structured()) return;
    size_t index = 0;
    for (auto item = list.begin(); item != list.end(); ++item) {
      const std::string child_path = list.is_object() ? item.key() : path + "[]";
      locations.push_back({&list, index++, child_path});
      collect_locations(*item, child_path, locations);
    }
  }

  bool mutate_json(std::string& text) {
    Json root = Json::parse(text, nullptr, false);
    std::vector<Location<Json>> locations;
    collect_locations(root, "", locations);
    if (locations.empty()) return false;
    const Location<Json>& location = pick_random(locations);
    Json& value = get_element(location);
    if (location.list->is_object() && draw_one_in(8)) {
      location.list->erase(std::next(location.list->begin(), location.index));
    } else if (location.list->is_object() ||
               !rearrange_list(location.list->get_ref<Json::array_t&>(), location.index)) {
      const Json cached_value = Json::parse(sample_cached_value(location.path, value.dump()));
      const Json other =
          get_element(draw_one_in(4) ? pick_random(locations) : pick_with_same_path(location, locations));
      value = (value.is_number() || value.is_null()) && !draw_one_in(4) ? Json(pick_random(kBoundaryValues))
                                                                        : (draw_one_in(2) ? cached_value : other);
    }
    text = root.dump();
    return true;
  }

  std::minstd_rand random_;
};

}  // namespace

std::string mutate_input(std::string_view input, unsigned seed) {
  Files files = unpack_files(input);
  Mutator(seed).mutate_files(files);
  return pack_files(files);
}

}  // namespace tensorferry::fuzz
