// Sequences and optionals exist only during import; the graph holds their tensors. A non-empty optional is represented
// by its element.
#pragma once

#include "rewrite/builder.h"

namespace tensorferry::onnx {

// Stored in a scope's symbol table as a Value of dtype `none`.
struct Sequence : Value {
  Values elements;  // the elements, if their count is static

  // Otherwise, all elements in one tensor: concatenated along `axis` if that is set, else stacked along a new axis 0.
  Value* packed = nullptr;
  std::optional<int64_t> axis;
  Value* lengths = nullptr;  // along `axis`, if known: one per element, or a scalar for all but the last

  bool is_absent = false;  // an empty optional, not a sequence

  static Sequence from_elements(Values elements) { return {{}, std::move(elements)}; }
  static Sequence from_packed(Value* packed, std::optional<int64_t> axis = {}) { return {{}, {}, packed, axis}; }

  // Returns the elements stacked, or concatenated along `concat_axis`. Returns null for an empty sequence.
  Value* pack_elements(std::optional<int64_t> concat_axis, Builder& b) const;
};

inline const Sequence* as_sequence(const Value* value) {
  return value->dtype == DType::none ? static_cast<const Sequence*>(value) : nullptr;
}

// Concatenates `list` and `rows`. If `list` is empty, their data-dependent dimensions need not match.
Value* append_rows(Value* list, Value* rows, int64_t axis, Builder& b);

// Takes the iteration index and the loop-carried values. Returns the next condition, the next loop-carried values and
// the scan outputs.
using LoopBody = std::function<Values(Builder&, Value* iteration, const Values& carried)>;
// Returns the final loop-carried values, then the stacked scan outputs. `limit`, the trip count, may be null.
Values build_loop(Value* limit, Value* condition, const Values& initial_state, const LoopBody& loop_body, Builder& b);
// Like build_loop, iterating over axis 0 of each of `scanned`. `body` takes the loop-carried values and one slice of
// each scanned tensor.
Values build_scan(const Values& initial_state, const Values& scanned, const Builder::Body& body, Builder& b);

}  // namespace tensorferry::onnx
