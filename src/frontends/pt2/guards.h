// Translates torch.export's assumptions about the input shapes into the graph's shape constraints.
#pragma once

#include "frontends/common/import_context.h"
#include "frontends/pt2/program.h"

namespace tensorferry::pt2 {

class Guards {
 public:
  Guards(const Program& program, ImportContext& context) : program_(program), context_(context) {}

  // The dimension that earlier inputs determine for `size`, or -1 for a new dynamic dimension.
  Dim get_declared_dim(const Variable::Size& size) const;
  // Records that the graph has `value` for `variable`: an input, or a constant that the user set.
  void bind_input(const Variable& variable, const Value* value);
  // Call after all inputs are bound. Throws a UsageError if their shapes violate a guard.
  void add_constraints();

 private:
  std::optional<Dim> try_evaluate(std::string_view expression) const;
  void solve_for_symbol(const std::string& expression, const Dim& dim);
  Dim resolve_name(std::string_view name) const;
  const Variable* find_input(std::string_view source) const;
  void add_guard(const std::string& guard);
  void add_range(const std::string& expression, Interval range);
  bool has_example_shapes() const;

  const Program& program_;
  ImportContext& context_;
  std::vector<std::pair<const Variable*, const Value*>> inputs_;
  std::map<std::string, Dim> dims_by_expression_;
  std::map<std::string, Dim, std::less<>> dims_by_symbol_;
};

}  // namespace tensorferry::pt2
