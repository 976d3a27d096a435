// Imports a block and functionalizes it. PyTorch tensors are mutable and may alias, but IR values are SSA. A write
// therefore creates a new value for the tensor that owns the storage, and its views are recomputed on their next read.
#pragma once

#include <unordered_map>

#include "frontends/pt2/node.h"
#include "frontends/pt2/program.h"

namespace tensorferry::pt2 {

class Scope {
 public:
  Scope(ImportContext& context, bool has_exported_shapes)
      : context(context), has_exported_shapes(has_exported_shapes) {}

  ImportContext& context;
  // Whether the inputs have their exported shapes, in which case every result must have its recorded shape.
  bool has_exported_shapes;

  // Binds `variable` to new storage, ignoring aliasing in the block. `value` is null if its import failed.
  void define_variable(const Variable* variable, Value* value);
  bool is_defined(const Variable* variable) const { return states_.contains(variable); }
  // Imports the calls that the outputs depend on. An output whose import fails is null.
  Values import_block(const Block& block, Builder& b);

 private:
  struct TensorState {
    Value* value = nullptr;
    TensorState* owner = nullptr;  // owns the storage
    TensorState* base = nullptr;   // set for a view
    ViewAccessor accessor;
    int64_t version = 0;  // the number of writes to the storage that `value` reflects
  };

  std::vector<const Call*> find_live_calls(const Block& block);
  void import_call(const Call& call, Builder& b);
  Values run_importer(const Call& call, const SourceNode& node, Builder& b);
  Values add_views(const Call& call, std::vector<ViewAccessor> accessors, Builder& b);
  Value* check_and_cast_result(Value* value, const Variable* recorded, Builder& b) const;

  TensorState& create_state(Value* value);
  TensorState& get_state(const Variable* variable);
  static Value* read_value(TensorState& state, Builder& b);
  static void write_value(TensorState& state, Value* value, Builder& b);

  std::deque<TensorState> storage_;
  std::unordered_map<const Variable*, TensorState*> states_;
};

}  // namespace tensorferry::pt2
