#include "support/dtype.h"

#include <array>
#include <cmath>

namespace tensorferry {
namespace {

struct DTypeTraits {
  std::string_view name;
  int size;
  int digits;  // binary digits of precision, without the sign
  bool is_unsigned;
};

constexpr std::array<DTypeTraits, 14> kTraits{{
    {"none", 0, 0, false},
    {"bool", 1, 1, true},
    {"i8", 1, 7, false},
    {"u8", 1, 8, true},
    {"i16", 2, 15, false},
    {"u16", 2, 16, true},
    {"i32", 4, 31, false},
    {"u32", 4, 32, true},
    {"i64", 8, 63, false},
    {"u64", 8, 64, true},
    {"f16", 2, 11, false},
    {"bf16", 2, 8, false},
    {"f32", 4, 24, false},
    {"f64", 8, 53, false},
}};

const DTypeTraits& get_dtype_traits(DType dtype) { return kTraits.at(static_cast<size_t>(dtype)); }

}  // namespace

std::string_view get_dtype_name(DType dtype) { return get_dtype_traits(dtype).name; }

std::optional<DType> parse_dtype(std::string_view name) {
  for (size_t i = 0; i < kTraits.size(); ++i) {
    if (kTraits[i].name == name) return static_cast<DType>(i);
  }
  return std::nullopt;
}

int64_t get_element_size(DType dtype) { return get_dtype_traits(dtype).size; }

bool is_unsigned(DType dtype) { return get_dtype_traits(dtype).is_unsigned; }

double get_lowest_value(DType dtype) {
  if (is_float(dtype)) return -HUGE_VAL;
  return is_unsigned(dtype) ? 0 : -std::ldexp(1.0, get_dtype_traits(dtype).digits);
}

double get_highest_value(DType dtype) {
  if (is_float(dtype)) return HUGE_VAL;
  return std::floor(std::nextafter(std::ldexp(1.0, get_dtype_traits(dtype).digits), 0.0));
}

bool can_cast_losslessly(DType to, DType from) {
  if (to == from) return true;
  if (is_float(from) && (!is_float(to) || get_element_size(to) <= get_element_size(from))) return false;
  return get_dtype_traits(to).digits >= get_dtype_traits(from).digits && (is_unsigned(from) || !is_unsigned(to));
}

}  // namespace tensorferry
