// torch.cond and torch.while_loop. Their subgraphs capture nothing: every value is passed as an operand.
#include "frontends/pt2/node.h"
#include "support/error.h"

namespace tensorferry::pt2 {
namespace {

Results import_cond(N n, Builder& b) {
  const auto make_branch = [&](int graph) {
    return [&n, graph](Builder& inner, const Values& /*parameters*/) {
      return n.import_subgraph(graph, n.get_input_list(3), inner);
    };
  };
  return b.branch(b.cast(n[0], DType::boolean), make_branch(1), make_branch(2));
}

Results import_while_loop(N n, Builder& b) {
  const auto build_condition = [&](const Values& carried, Builder& builder) {
    const Values condition = n.import_subgraph(0, concat_vectors(carried, n.get_input_list(3)), builder);
    require(condition.size() == 1, kInvalidOperand, "the loop condition returns {} values; expected 1",
            condition.size());
    return condition[0];
  };
  return b.loop(
      nullptr, build_condition(n.get_input_list(2), b), n.get_input_list(2), [&](Builder& inner, const Values& state) {
        const Values next = n.import_subgraph(1, concat_vectors(drop_front(state, 1), n.get_input_list(3)), inner);
        return concat_vectors({build_condition(next, inner)}, next);
      });
}

}  // namespace

Importers get_control_flow_importers() {
  return {{"higher_order.cond", import_cond}, {"higher_order.while_loop", import_while_loop}};
}

}  // namespace tensorferry::pt2
