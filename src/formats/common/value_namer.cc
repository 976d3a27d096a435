#include "formats/common/value_namer.h"

namespace tensorferry {

ValueNamer::ValueNamer(const Graph& graph) {
  for (size_t i = 0; i < graph.inputs().size(); ++i) by_value_.try_emplace(graph.inputs()[i], graph.input_names[i]);
  for (size_t i = 0; i < graph.outputs().size(); ++i) {
    if (graph.outputs()[i]->producer) by_value_.try_emplace(graph.outputs()[i], graph.output_names[i]);
  }
  for (const std::string& interface_name : concat_vectors(graph.input_names, graph.output_names))
    last_suffix_.try_emplace(interface_name, 0);
}

const std::string& ValueNamer::get_name(const Value* value) {
  const auto [entry, is_new] = by_value_.try_emplace(value);
  if (is_new)
    entry->second =
        make_unique_name(value->producer ? value->producer->source : (value->region ? "state" : "constant"));
  return entry->second;
}

std::string ValueNamer::make_unique_name(std::string_view hint) {
  const std::string stem(hint.empty() ? "value" : hint);
  std::string name = stem;
  while (!last_suffix_.try_emplace(name, 0).second) name = stem + "_" + std::to_string(++last_suffix_[stem]);
  return name;
}

}  // namespace tensorferry
