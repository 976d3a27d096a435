// Subgraphs and resource variables.
#include "frontends/tflite/node.h"

namespace tensorferry::tflite {
namespace {

Results import_if(N n, Builder& b) {
  const auto make_branch = [&](int32_t subgraph) {
    return [&n, subgraph](Builder& inner, const Values& /*parameters*/) {
      return n.scope.import_subgraph(subgraph, drop_front(n.get_all_inputs(), 1), inner);
    };
  };
  return b.branch(n[0], make_branch(n.get_options<IfOptions>().then_subgraph_index()),
                  make_branch(n.get_options<IfOptions>().else_subgraph_index()));
}

// Resource handles bypass the loop-carried state, so that they remain constants inside the body.
Results import_while(N n, Builder& b) {
  const auto& options = n.get_options<WhileOptions>();
  const auto restore_handles = [&](Values state) {
    require(state.size() == n.inputs.size(), kInvalidOperand,
            "the body of WHILE returns {} values; expected {}, one per loop-carried value", state.size(),
            n.inputs.size());
    for (size_t i = 0; i < state.size(); ++i) {
      if (n.scope.get_tensor(n.op.inputs()->Get(i)).type() == TensorType::RESOURCE) state[i] = n.inputs[i];
    }
    return state;
  };
  const auto build_condition = [&](const Values& state, Builder& builder) {
    const Values results = n.scope.import_subgraph(options.cond_subgraph_index(), restore_handles(state), builder);
    require(results.size() == 1, kInvalidOperand, "the condition subgraph of WHILE returns {} values; expected 1",
            results.size());
    return results[0];
  };
  return restore_handles(
      b.loop(nullptr, build_condition(n.get_all_inputs(), b), n.inputs, [&](Builder& inner, const Values& state) {
        const Values next =
            n.scope.import_subgraph(options.body_subgraph_index(), restore_handles(drop_front(state, 1)), inner);
        return concat_vectors({build_condition(next, inner)}, next);
      }));
}

Results import_composite(N n, Builder& b) {
  const auto* options = n.op.builtin_options_2_as_StableHLOCompositeOptions();
  require(options != nullptr, kInvalidAttribute,
          "STABLEHLO_COMPOSITE has no options, so its decomposition subgraph is unknown");
  return n.scope.import_subgraph(options->decomposition_subgraph_index(), n.get_all_inputs(), b);
}

Results import_var_handle(N n, Builder& b) {
  const auto& options = n.get_options<VarHandleOptions>();
  auto& ids = n.scope.variables.ids;
  const std::string name =
      flatbuffers::GetString(options.container()) + '\0' + flatbuffers::GetString(options.shared_name());
  return b.materialize_dim(ids.try_emplace(name, std::ssize(ids)).first->second);
}

Results import_read_variable(N n, Builder& b) {
  const auto found = n.scope.variables.values.find(n.get_int_input(0));
  require(found != n.scope.variables.values.end(), kInvalidOperand,
          "READ_VARIABLE reads a variable that has not been assigned");
  n.add_note(kStateReset, "variables are reset to their initial values on every run", b);
  return found->second;
}

Results import_assign_variable(N n, Builder& b) {
  require(b.is_at_top_level(), kUnsupportedFeature, "ASSIGN_VARIABLE inside IF or WHILE is not supported");
  n.scope.variables.values[n.get_int_input(0)] = n[1];
  return Values();
}

}  // namespace

Importers get_control_importers() {
  return {
      {OpCode::IF, import_if},
      {OpCode::WHILE, import_while},
      {OpCode::STABLEHLO_COMPOSITE, import_composite},
      {OpCode::CALL_ONCE,
       [](N n, Builder& b) {
         return n.scope.import_subgraph(n.get_options<CallOnceOptions>().init_subgraph_index(), {}, b);
       }},
      {OpCode::VAR_HANDLE, import_var_handle},
      {OpCode::READ_VARIABLE, import_read_variable},
      {OpCode::ASSIGN_VARIABLE, import_assign_variable},
  };
}

}  // namespace tensorferry::tflite
