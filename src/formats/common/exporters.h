#pragma once

#include "rewrite/pattern.h"
#include "support/error.h"
#include "support/file.h"

namespace tensorferry {

// Looks up the format's key for an op kind in a table of (key, kind) pairs.
template <class Table, class Kind>
auto find_key(const Table& table, Kind kind) {
  for (const auto& [key, value] : table) {
    if (value == kind) return key;
  }
  fail_internal("an op was not lowered");
}

// Returns a key by which a writer deduplicates equal small constants. Large constants have none.
inline std::optional<std::string> get_deduplication_key(const Tensor& tensor) {
  constexpr int64_t kMaxDeduplicatedBytes = 128;
  if (tensor.byte_size() > kMaxDeduplicatedBytes) return std::nullopt;
  return format_type(ValueInfo::from_constant(tensor)).append(as_text(tensor.compute().bytes()));
}

// Maps each op type to the function that serializes it.
template <class Emitter>
class ExporterRegistry {
 public:
  template <class... T>
  void add(void (*... exporters)(Match<T>, Emitter&)) {
    (add_exporter(exporters), ...);
  }

  void export_node(Node& node, Emitter& e) const {
    const auto found = by_kind_.find(node.op.kind());
    if (found == by_kind_.end()) fail_internal("{} was not lowered (at {})", node.op.get_qualified_name(), node.source);
    found->second(node, e);
  }

 private:
  template <class T>
  void add_exporter(void (*exporter)(Match<T>, Emitter&)) {
    by_kind_[&T::kName] = [exporter](Node& node, Emitter& e) { exporter(Match<T>(&node), e); };
  }

  std::unordered_map<const void*, std::function<void(Node&, Emitter&)>> by_kind_;
};

}  // namespace tensorferry
