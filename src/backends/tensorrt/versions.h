// The TensorRT releases that changed what is accepted, as ten times their version.
#pragma once

#include <cstdint>

namespace tensorferry::tensorrt {

inline constexpr int kV7_2 = 72;
inline constexpr int kV8 = 80;
inline constexpr int kV8_4 = 84;
inline constexpr int kV8_5 = 85;
inline constexpr int kV9 = 90;
inline constexpr int kV10 = 100;
inline constexpr int kNever = 1000;

inline constexpr int64_t kMaxRank = 8;
inline constexpr int64_t kMaxElementCount = (int64_t{1} << 31) - 1;
// TopK, ArgMax and ArgMin work along one of this many last axes.
inline constexpr int64_t kSortableAxisCount = 4;

constexpr int64_t get_max_opset(int version) {
  if (version < kV8) return 11;
  if (version < kV8_4) return 13;
  return version < kV9 ? 17 : 20;
}

// NVIDIA gives both 1024 and 3840 for the old releases, and both "at most" and "less than" for the new.
constexpr int64_t get_max_k(int version) { return version < kV8_5 ? 1024 : 3839; }

}  // namespace tensorferry::tensorrt
