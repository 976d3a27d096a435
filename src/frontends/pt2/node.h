// The interface through which an importer reads a call of an ATen op.
#pragma once

#include "frontends/common/decompositions.h"
#include "frontends/common/import_context.h"

namespace tensorferry::pt2 {

struct Argument;
struct Call;
struct Variable;
class Scope;

// Identifies an argument by name or, if it is required, by index.
struct ArgumentKey {
  // NOLINTBEGIN(google-explicit-constructor)
  ArgumentKey(int index) : index(index) {}
  ArgumentKey(const char* name) : name(name) {}
  // NOLINTEND(google-explicit-constructor)
  int index = -1;
  std::string_view name;
};

// Python scalars are rank-0 values of i64, f64 or boolean. The archive omits arguments that have their default value,
// so importers supply the defaults.
class SourceNode {
 public:
  SourceNode(const Call& source_call, std::vector<Values> arguments, Scope& scope);

  ImportContext& context;

  // Whether the argument is present, and neither None nor an empty list.
  bool has_argument(ArgumentKey key) const;
  Value* operator[](ArgumentKey key) const;
  Value* get_optional_input(ArgumentKey key) const { return has_argument(key) ? (*this)[key] : nullptr; }
  Values get_input_list(ArgumentKey key) const;
  // An element is null if it is None.
  const Values& get_optional_input_list(ArgumentKey key) const;
  // Casts the argument to the result dtype, which reflects PyTorch's type promotion.
  Value* get_promoted_input(ArgumentKey key, Builder& b) const { return b.cast((*this)[key], get_result_dtype()); }
  // The dtype to which PyTorch promotes two arguments for a comparison.
  DType get_common_dtype(ArgumentKey left, ArgumentKey right) const;
  const Variable& get_variable(ArgumentKey key) const;

  // Constant arguments.
  int64_t get_int_attribute(ArgumentKey key, int64_t fallback = 0) const;
  bool get_bool_attribute(ArgumentKey key, bool fallback = false) const {
    return get_int_attribute(key, fallback ? 1 : 0) != 0;
  }
  double get_float_attribute(ArgumentKey key, double fallback = 0) const;
  std::string get_string_attribute(ArgumentKey key, std::string_view fallback = "") const;
  Ints get_ints_attribute(ArgumentKey key, const Ints& fallback = {}) const;
  // A single integer is repeated `count` times.
  Ints get_repeated_ints_attribute(ArgumentKey key, int64_t count, int64_t fallback = 0) const;
  // A normalized axis of argument 0.
  int64_t get_axis_attribute(ArgumentKey key, int64_t fallback = 0) const {
    return normalize_axis(get_int_attribute(key, fallback), (*this)[0]->rank());
  }

  // Integers that may be symbolic, as an int32 vector or as dimensions.
  Value* get_index_vector(ArgumentKey key, Builder& b) const;
  Shape get_dims(ArgumentKey key) const;
  Dim get_dim(ArgumentKey key) const;

  // The result metadata that PyTorch recorded.
  DType get_result_dtype() const;
  bool is_result_rank_independent() const;
  int64_t get_result_count() const;

  // Imports the subgraph in argument `key`.
  Values import_subgraph(ArgumentKey key, const Values& arguments, Builder& b) const;
  void add_note(DiagnosticCode code, std::string_view message) const;

 private:
  int64_t find_argument(ArgumentKey key) const;
  int64_t get_argument_index(ArgumentKey key) const;
  [[noreturn]] void fail_on_argument(ArgumentKey key, DiagnosticCode code, std::string_view reason) const;

  const Call& call_;
  std::vector<Values> arguments_;
  Scope& scope_;
};

using N = const SourceNode&;

// `read` computes a view from its base. `write` computes the new base after a write to the view.
struct ViewAccessor {
  std::function<Value*(Builder&, Value* base)> read;
  std::function<Value*(Builder&, Value* base, Value* view)> write;
};

// The results are cast to the dtypes that PyTorch recorded. Trailing results may be omitted.
using Importer = std::function<Results(const SourceNode&, Builder&)>;
using Importers = std::unordered_map<std::string_view, Importer>;
// For ops whose results alias their first argument.
using ViewImporter = std::function<std::vector<ViewAccessor>(const SourceNode&, Builder&)>;
using ViewImporters = std::unordered_map<std::string_view, ViewImporter>;

ViewImporters get_view_importers();
Importers get_activation_importers();
Importers get_array_importers();
Importers get_control_flow_importers();
Importers get_image_importers();
Importers get_indexing_importers();
Importers get_layer_importers();
Importers get_math_importers();
Importers get_norm_importers();
Importers get_reduction_importers();
Importers get_window_importers();

}  // namespace tensorferry::pt2
