// Maps inputs and outputs between two models. Other tools rename, reorder, transpose and retype them.
#pragma once

#include <algorithm>

#include "frontends/common/selection.h"
#include "support/strings.h"
#include "transforms/passes.h"

namespace tensorferry {

// The two models of a verification have inputs or outputs that cannot be mapped to each other.
inline constexpr DiagnosticCode kInterfaceMismatch{"interface-mismatch"};

// The clauses of `VerificationResult::remark`, without duplicates.
class Remarks {
 public:
  void add(std::string_view clause) {
    if (!std::ranges::contains(clauses_, clause)) clauses_.emplace_back(clause);
  }
  std::string to_string() const { return join(clauses_, "; "); }

 private:
  std::vector<std::string> clauses_;
};

// The correspondence between the inputs and outputs of a source graph and a converted graph. Both graphs must outlive
// it.
class IoMapping {
 public:
  // For a file written by this converter, which preserves the indices. `permutations` may be empty.
  static IoMapping make_positional(const Graph& source, const Graph& converted, const Permutations& permutations);
  // Returns several mappings if an input's layout is ambiguous. `constants` feed the inputs that only the converted
  // graph has. Throws if no mapping exists.
  static std::vector<IoMapping> infer_candidates(const Graph& source, const Graph& converted,
                                                 const std::vector<ConstantRequest>& constants);

  // For each source input, the shape that the converted graph requires, or an empty one.
  std::vector<Shape> get_required_input_shapes() const;
  Tensors map_inputs(const Tensors& source_inputs) const;
  // Returns the converted graph's outputs in the order, layout and type of the source's. The smallest distance to
  // `expected` resolves an ambiguity. Each reordering and transposition is added to `remarks`.
  Tensors map_outputs(const Tensors& converted_outputs, const Tensors& expected, Remarks& remarks) const;

 private:
  // An input or output of the other graph, and the permutation from the source's axes to the converted graph's.
  struct Binding {
    int64_t index;
    Ints permutation;
    Tensor constant;
  };
  IoMapping(const Graph& source, const Graph& converted) : source_(&source), converted_(&converted) {}

  const Graph* source_;
  const Graph* converted_;
  bool is_inferred_ = false;
  std::vector<Binding> inputs_;                // by input of the converted graph
  std::vector<std::vector<Binding>> outputs_;  // the candidates, by output of the source
};

// Whether `others` contains each of `names`, exactly or after normalization.
bool contains_all_names(const std::vector<std::string>& names, const std::vector<std::string>& others);

// Returns `x` unchanged if `permutation` is empty or has another rank.
Tensor transpose_if_needed(const Tensor& x, const Ints& permutation);

// The identity, and the permutations between channels-first and channels-last.
std::vector<Ints> get_layout_permutations(int64_t rank);

}  // namespace tensorferry
