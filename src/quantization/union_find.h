#pragma once

#include <algorithm>
#include <cstdint>
#include <vector>

namespace tensorferry::quantization {

// Disjoint sets of consecutive integers. The root of a set is its smallest element.
class UnionFind {
 public:
  int32_t size() const { return static_cast<int32_t>(parents_.size()); }
  // Adds `count` singleton sets, and returns the first new element.
  int32_t add_elements(int64_t count) {
    const int32_t first = size();
    while (size() < first + count) parents_.push_back(size());
    return first;
  }
  int32_t find_root(int32_t element) {
    while (parents_[element] != element) element = parents_[element] = parents_[parents_[element]];
    return element;
  }
  void merge_sets(int32_t a, int32_t b) {
    a = find_root(a);
    b = find_root(b);
    parents_[std::max(a, b)] = std::min(a, b);
  }

 private:
  std::vector<int32_t> parents_;
};

}  // namespace tensorferry::quantization
