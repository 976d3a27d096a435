// Importers for variables, function calls and functional control flow (If, Case, While).
#include <algorithm>
#include <utility>

#include "frontends/tensorflow/library.h"
#include "frontends/tensorflow/node.h"
#include "support/error.h"

namespace tensorferry::tf {
namespace {

Values inline_function(N n, const std::string& function, const Values& arguments, const Ints& used_outputs,
                       Builder& b) {
  Values results = n.library.inline_call(function, arguments, used_outputs, b);
  if (std::ranges::contains(results, nullptr)) throw OperandImportFailed();
  return results;
}

// Returns `all_values` with values[i] stored at indices[i], resized as needed.
Values assign_at_indices(Values all_values, const Ints& indices, const Values& values) {
  for (size_t i = 0; i < indices.size(); ++i) {
    all_values.resize(std::max<size_t>(all_values.size(), indices[i] + 1));
    all_values[indices[i]] = values[i];
  }
  return all_values;
}

// If an operand failed to import, imports the called functions only to collect their diagnostics, then throws.
void throw_if_blocked(N n, Builder& b) {
  if (!std::ranges::contains(n.inputs, nullptr)) return;
  for (const std::string& name : n.library.get_called_functions(n.vertex)) {
    const Body& function = n.library.get_function_body(name);
    const bool is_loop = n.has_attribute("body");
    n.library.inline_call(name, Values(function.get_argument_count()),
                          is_loop ? iota(std::ssize(function.returns)) : n.used_outputs, b);
  }
  throw OperandImportFailed();
}

Value* emit_predicate(Value* x, Builder& b) {
  return x->rank() == 0 ? b.cast(x, DType::boolean) : b.less(0, b.materialize_dim(x->size(), {x}));
}

Builder::Body make_branch(N n, const std::string& function) {
  return [&](Builder& b, const Values& /*parameters*/) {
    // A conditional branch may be training-only code.
    const bool was_inference_code = std::exchange(n.library.is_inference_code, false);
    Values results = n.library.inline_call(function, drop_front(n.inputs, 1), n.used_outputs, b);
    n.library.is_inference_code = was_inference_code;
    if (std::ranges::contains(results, nullptr)) throw OperandImportFailed();
    return results;
  };
}

Results import_if(N n, Builder& b) {
  throw_if_blocked(n, b);
  return assign_at_indices({}, n.used_outputs,
                           b.branch(emit_predicate(n[0], b), make_branch(n, n.get_function_attribute("then_branch")),
                                    make_branch(n, n.get_function_attribute("else_branch"))));
}

// An index that is out of range takes the last branch.
Values emit_case_tree(N n, int64_t begin, int64_t end, Builder& b) {
  const auto& branches = n.vertex.find_attribute("branches")->list().func();
  if (end - begin == 1) return make_branch(n, branches[static_cast<int>(begin)].name())(b, {});
  const int64_t middle = (begin + end) / 2;
  return b.branch(
      b.logical_and(b.less_equal(0, n[0]), b.less(n[0], middle)),
      [&](Builder& inner, const Values&) { return emit_case_tree(n, begin, middle, inner); },
      [&](Builder& inner, const Values&) { return emit_case_tree(n, middle, end, inner); });
}

Results import_case(N n, Builder& b) {
  throw_if_blocked(n, b);
  const int64_t count = n.has_attribute("branches") ? n.vertex.find_attribute("branches")->list().func_size() : 0;
  require(count > 0, kInvalidAttribute, "attribute 'branches' is missing or empty");
  return assign_at_indices({}, n.used_outputs, emit_case_tree(n, 0, count, b));
}

// Returns the non-invariant loop variables that the condition or the `live` results depend on. Functions have no
// captures, so constants are passed as loop variables; excluding them keeps them foldable.
Ints find_loop_carried_indices(const Body& condition, const Body& body, Ints live) {
  const auto add_arguments = [&](const Body& function, const std::vector<Edge>& roots) {
    for (const Edge edge : function.collect_dependencies(roots)) {
      if (edge.vertex < function.get_argument_count() && !contains(live, edge.vertex)) live.push_back(edge.vertex);
    }
  };
  add_arguments(condition, condition.returns);
  for (size_t processed_count = 0; processed_count < live.size();) {
    const Ints new_indices = drop_front(live, static_cast<int64_t>(std::exchange(processed_count, live.size())));
    add_arguments(body, select_elements(body.returns, new_indices));
  }
  std::erase_if(live, [&](int64_t i) { return body.skip_identities(body.returns[i]).vertex == i; });
  return sort_values(live);
}

Results import_while(N n, Builder& b) {
  throw_if_blocked(n, b);
  const Body& condition = n.library.get_function_body(n.get_function_attribute("cond"));
  const Body& body = n.library.get_function_body(n.get_function_attribute("body"));
  const int64_t count = std::ssize(n.inputs);
  require(std::ssize(body.returns) == count && body.get_argument_count() == count &&
              condition.get_argument_count() == count && n.used_outputs.back() < count,
          kInvalidOperand,
          "While has {} operands and its output {} is used, but 'body' has {} arguments and {} results, and 'cond' has "
          "{} arguments",
          count, n.used_outputs.back(), body.get_argument_count(), body.returns.size(), condition.get_argument_count());
  const Ints carried = find_loop_carried_indices(condition, body, n.used_outputs);
  const auto merge_state = [&](const Values& state) { return assign_at_indices(n.inputs, carried, state); };
  const auto emit_condition = [&](const Values& all_values, Builder& inner) {
    return emit_predicate(inline_function(n, n.get_function_attribute("cond"), all_values, {0}, inner)[0], inner);
  };
  return merge_state(b.loop(nullptr, emit_condition(n.inputs, b), select_elements(n.inputs, carried),
                            [&](Builder& inner, const Values& parameters) {
                              const Values next =
                                  inline_function(n, n.get_function_attribute("body"),
                                                  merge_state(drop_front(parameters, 1)), carried, inner);
                              return concat_vectors({emit_condition(merge_state(next), inner)}, next);
                            }));
}

Results import_call(N n, Builder& b) {
  const std::string& name =
      n.library.has_function(n.vertex.def->op()) ? n.vertex.def->op() : n.get_function_attribute("f");
  return assign_at_indices({}, n.used_outputs, n.library.inline_call(name, n.inputs, n.used_outputs, b));
}

// A variable handle is represented by the variable's checkpoint value.
Results import_variable(N n, Builder& b) { return b.constant(n.library.get_variable_value(n.vertex)); }

}  // namespace

Importers get_function_importers() {
  return {
      {"If", import_if},
      {"StatelessIf", import_if},
      {"Case", import_case},
      {"StatelessCase", import_case},
      {"While", import_while},
      {"StatelessWhile", import_while},
      {"PartitionedCall", import_call},
      {"StatefulPartitionedCall", import_call},
      {"ToBool", [](N n, Builder& b) { return emit_predicate(n[0], b); }},

      {"Variable", import_variable},
      {"VariableV2", import_variable},
      {"VarHandleOp", import_variable},
      {"ReadVariableOp", [](N n, Builder&) { return n[0]; }},
      {"VariableShape",
       [](N n, Builder& b) { return b.shape_of(n[0], n.get_dtype_attribute("out_type", DType::i32)); }},
      {"ResourceGather",
       [](N n, Builder& b) {
         return build_batched_gather(b, n[0], n[1], n.get_int_attribute("batch_dims", 0),
                                     n.get_int_attribute("batch_dims", 0));
       }},
      {"ResourceGatherNd", [](N n, Builder& b) { return b.gather_nd(n[0], n[1]); }},
  };
}

}  // namespace tensorferry::tf
