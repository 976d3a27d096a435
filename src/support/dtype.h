#pragma once

#include <cstdint>
#include <optional>
#include <string_view>

namespace tensorferry {

// `none` has size 0. It is the element type of a tensor list before the first write.
enum class DType : uint8_t { none, boolean, i8, u8, i16, u16, i32, u32, i64, u64, f16, bf16, f32, f64 };

constexpr bool is_one_of(auto value, auto... candidates) { return ((value == candidates) || ...); }

std::string_view get_dtype_name(DType dtype);
std::optional<DType> parse_dtype(std::string_view name);
int64_t get_element_size(DType dtype);
inline bool is_float(DType dtype) { return is_one_of(dtype, DType::f16, DType::bf16, DType::f32, DType::f64); }
inline bool is_integer(DType dtype) { return !is_float(dtype) && !is_one_of(dtype, DType::none, DType::boolean); }
inline bool is_index(DType dtype) { return dtype == DType::i32 || dtype == DType::i64; }
bool is_unsigned(DType dtype);

// The bounds of the type's range, which are infinite for floats.
double get_lowest_value(DType dtype);
double get_highest_value(DType dtype);

// Whether `to` represents every value of `from` exactly.
bool can_cast_losslessly(DType to, DType from);

template <class T>
inline constexpr DType kDTypeOf = DType::none;
template <>
inline constexpr DType kDTypeOf<bool> = DType::boolean;
template <>
inline constexpr DType kDTypeOf<int32_t> = DType::i32;
template <>
inline constexpr DType kDTypeOf<int64_t> = DType::i64;
template <>
inline constexpr DType kDTypeOf<float> = DType::f32;
template <>
inline constexpr DType kDTypeOf<double> = DType::f64;

}  // namespace tensorferry
