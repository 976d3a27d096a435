#include "data/npy.h"

#include <algorithm>
#include <charconv>

#include "support/error.h"
#include "support/strided.h"

namespace tensorferry {
namespace {

constexpr std::pair<std::string_view, DType> kTypes[]{
    {"b1", DType::boolean}, {"i1", DType::i8},  {"u1", DType::u8},  {"i2", DType::i16},
    {"u2", DType::u16},     {"i4", DType::i32}, {"u4", DType::u32}, {"i8", DType::i64},
    {"u8", DType::u64},     {"f2", DType::f16}, {"f4", DType::f32}, {"f8", DType::f64},
};
constexpr size_t kMaxRank = 32;

// The header is a Python dict literal. Returns its suffix that starts at the value of `key`.
std::string_view find_header_value(std::string_view header, std::string_view key) {
  const size_t start = header.find_first_not_of(": ", header.find(':', header.find(key)));
  require(start != std::string_view::npos, kMalformedFile, "the array's header is malformed: it has no '{}'", key);
  return header.substr(start);
}

DType parse_descr(std::string_view description) {
  for (const auto& [code, dtype] : kTypes) {
    if (description.size() > 4 && description.substr(2, 2) == code && description[4] == description[0]) return dtype;
  }
  if (description.starts_with("'|O"))
    fail(kUnsupportedType, "the array holds Python objects; stack the samples into one array");
  fail(kUnsupportedType, "the array's elements are {}, not real numbers", description.substr(0, description.find(',')));
}

Ints parse_dims(std::string_view tuple) {
  tuple = tuple.substr(0, tuple.find(')'));
  Ints dims;
  for (const char* cursor = tuple.data(); cursor < tuple.data() + tuple.size(); ++cursor) {
    if (*cursor == '(' || *cursor == ',' || *cursor == ' ') continue;
    const auto [next, error] = std::from_chars(cursor, tuple.data() + tuple.size(), dims.emplace_back());
    require(error == std::errc() && dims.back() >= 0 && dims.size() <= kMaxRank, kMalformedFile,
            "the array's shape is malformed; expected at most {} non-negative integers", kMaxRank);
    cursor = next;
  }
  return dims;
}

}  // namespace

NpyArray::NpyArray(const SharedBytes& file) {
  const std::string_view text = as_text(file.bytes);
  require(is_npy(text) && text.size() >= 12, kMalformedFile, "this is not a .npy array");
  const size_t start = text[6] == 1 ? 10 : 12;
  size_t length = 0;
  for (size_t i = start; i > 8; --i) length = length << 8 | static_cast<uint8_t>(text[i - 1]);
  require(length <= text.size() - start, kMalformedFile,
          "the array's header is truncated: it has {} bytes; expected {}", text.size() - start, length);
  const std::string_view header = text.substr(start, length);

  dtype_ = parse_descr(find_header_value(header, "descr"));
  is_big_endian_ = find_header_value(header, "descr")[1] == '>';
  is_fortran_ = find_header_value(header, "fortran_order").starts_with("True");
  dims_ = parse_dims(find_header_value(header, "shape"));
  set_data({file.bytes.subspan(start + length), file.owner});
}

NpyArray::NpyArray(DType dtype, Ints dims, const SharedBytes& data) : dtype_(dtype), dims_(std::move(dims)) {
  set_data(data);
}

void NpyArray::set_data(const SharedBytes& data) {
  const int64_t size = checked_mul(product(dims_), get_element_size(dtype_));
  require(size <= std::ssize(data.bytes), kMalformedFile, "the array is truncated: it has {} bytes; expected {}",
          data.bytes.size(), size);
  data_ = {data.bytes.first(size), data.owner};
}

Tensor NpyArray::read_rows(int64_t first, int64_t count) const {
  const Ints row = dims_.empty() ? Ints() : drop_front(dims_, 1);
  const int64_t width = get_element_size(dtype_);
  const int64_t row_size = product(row);
  Tensor result = Tensor::allocate(dtype_, concat_vectors({count}, is_fortran_ ? Ints(row.rbegin(), row.rend()) : row));
  auto* out = result.mutable_data<std::byte>();
  if (!is_fortran_ || row.empty()) {
    std::copy_n(data_.bytes.data() + first * row_size * width, result.byte_size(), out);
  } else {
    for (int64_t i = 0; i < result.size(); ++i) {
      std::copy_n(data_.bytes.data() + (i % row_size * dims_[0] + first + i / row_size) * width, width,
                  out + i * width);
    }
  }
  for (int64_t i = 0; is_big_endian_ && i < result.size(); ++i) std::reverse(out + i * width, out + (i + 1) * width);
  Ints permutation = iota(result.rank());
  if (is_fortran_) std::reverse(permutation.begin() + 1, permutation.end());
  return transpose_tensor(result, permutation);
}

}  // namespace tensorferry
