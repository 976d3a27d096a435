#include "support/ints.h"

#include <fmt/format.h>

#include <algorithm>
#include <numeric>

#include "support/error.h"

namespace tensorferry {

int64_t checked_add(int64_t a, int64_t b) {
  int64_t sum = 0;
  require(!__builtin_add_overflow(a, b, &sum), kLimitExceeded, "{} + {} overflows int64", a, b);
  return sum;
}

int64_t checked_mul(int64_t a, int64_t b) {
  int64_t result = 0;
  require(!__builtin_mul_overflow(a, b, &result), kLimitExceeded, "{} * {} overflows int64", a, b);
  return result;
}

int64_t product(std::span<const int64_t> values) {
  return std::accumulate(values.begin(), values.end(), int64_t{1}, checked_mul);
}

int64_t floor_div(int64_t a, int64_t b) {
  require(b != 0, kInvalidOperand, "integer division of {} by zero", a);
  if (b == -1) return checked_mul(a, -1);
  return a / b - static_cast<int64_t>(a % b != 0 && (a < 0) != (b < 0));
}

Ints iota(int64_t begin, int64_t end) {
  constexpr uint64_t kMaxCount = 1 << 28;
  if (end <= begin) return {};
  require(static_cast<uint64_t>(end - begin) <= kMaxCount, kLimitExceeded,
          "a dimension or count of {} exceeds the limit of {}", end - begin, kMaxCount);
  Ints values(end - begin);
  std::iota(values.begin(), values.end(), begin);
  return values;
}

bool contains(const Ints& values, int64_t value) { return std::ranges::contains(values, value); }

bool all_equal(const Ints& values, int64_t value) { return std::ranges::count(values, value) == std::ssize(values); }

Ints add_offset(Ints values, int64_t offset) {
  for (int64_t& value : values) value += offset;
  return values;
}

Ints sort_values(Ints values) {
  std::ranges::sort(values);
  return values;
}

Ints compute_row_major_strides(const Ints& dims) {
  Ints strides(dims.size(), 1);
  for (int64_t i = std::ssize(dims) - 1; i > 0; --i) strides[i - 1] = checked_mul(strides[i], dims[i]);
  return strides;
}

std::string to_string(const Ints& values) { return fmt::format("[{}]", fmt::join(values, ",")); }

int64_t normalize_axis(int64_t axis, int64_t rank) {
  if (axis < -rank || axis >= rank)
    fail(kInvalidAttribute, "axis {} is out of range for a tensor of rank {}", axis, rank);
  return axis < 0 ? axis + rank : axis;
}

Ints normalize_axes(Ints axes, int64_t rank) {
  for (int64_t& axis : axes) axis = normalize_axis(axis, rank);
  return axes;
}

Ints get_complement_axes(const Ints& axes, int64_t rank) {
  Ints others = iota(rank);
  std::erase_if(others, [&](int64_t axis) { return contains(axes, axis); });
  return others;
}

bool is_permutation(const Ints& permutation) { return sort_values(permutation) == iota(std::ssize(permutation)); }

Ints invert_permutation(const Ints& permutation) {
  Ints inverse(permutation.size());
  for (int64_t i = 0; i < std::ssize(permutation); ++i) inverse.at(permutation[i]) = i;
  return inverse;
}

Ints make_move_axis_permutation(int64_t rank, int64_t from, int64_t to) {
  Ints permutation = get_complement_axes({normalize_axis(from, rank)}, rank);
  permutation.insert(permutation.begin() + normalize_axis(to, rank), normalize_axis(from, rank));
  return permutation;
}

}  // namespace tensorferry
