// Integer vectors: dimensions, axes and permutations.
#pragma once

#include <cstdint>
#include <span>
#include <string>
#include <vector>

namespace tensorferry {

using Ints = std::vector<int64_t>;

// These throw on overflow, since dimensions come from untrusted files.
int64_t checked_add(int64_t a, int64_t b);
int64_t checked_mul(int64_t a, int64_t b);
int64_t product(std::span<const int64_t> values);

int64_t floor_div(int64_t a, int64_t b);
inline int64_t ceil_div(int64_t a, int64_t b) { return -floor_div(-a, b); }

Ints iota(int64_t begin, int64_t end);
inline Ints iota(int64_t count) { return iota(0, count); }
bool contains(const Ints& values, int64_t value);
bool all_equal(const Ints& values, int64_t value);
Ints add_offset(Ints values, int64_t offset);
Ints sort_values(Ints values);
Ints compute_row_major_strides(const Ints& dims);
std::string to_string(const Ints& values);

// Maps a negative axis to `axis + rank`. Throws if `axis` is out of range.
int64_t normalize_axis(int64_t axis, int64_t rank);
Ints normalize_axes(Ints axes, int64_t rank);
Ints get_complement_axes(const Ints& axes, int64_t rank);

bool is_permutation(const Ints& permutation);
Ints invert_permutation(const Ints& permutation);
// The permutation that takes axis `from` to index `to` and keeps the others in order.
Ints make_move_axis_permutation(int64_t rank, int64_t from, int64_t to);

template <class T>
std::vector<T> select_elements(const std::vector<T>& values, const Ints& indices) {
  std::vector<T> selected;
  selected.reserve(indices.size());
  for (const int64_t index : indices) selected.push_back(values.at(index));
  return selected;
}

template <class T>
std::vector<T> concat_vectors(std::vector<T> front, const std::vector<T>& back) {
  front.append_range(back);
  return front;
}

template <class T>
std::vector<T> slice_vector(const std::vector<T>& values, int64_t begin, int64_t end) {
  return select_elements(values, iota(begin, end));
}

template <class T>
std::vector<T> drop_front(const std::vector<T>& values, int64_t begin) {
  return slice_vector(values, begin, std::ssize(values));
}

}  // namespace tensorferry
