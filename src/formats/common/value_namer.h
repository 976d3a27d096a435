#pragma once

#include <string>
#include <unordered_map>

#include "ir/graph.h"

namespace tensorferry {

// Assigns unique names during serialization. Graph inputs and outputs keep theirs; others use their source node.
class ValueNamer {
 public:
  explicit ValueNamer(const Graph& graph);

  const std::string& get_name(const Value* value);
  // Returns an unused name that starts with `hint`.
  std::string make_unique_name(std::string_view hint);

 private:
  std::unordered_map<const Value*, std::string> by_value_;
  std::unordered_map<std::string, int64_t> last_suffix_;
};

}  // namespace tensorferry
