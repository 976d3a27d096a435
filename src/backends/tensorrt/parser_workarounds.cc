#include <algorithm>

#include "backends/tensorrt/lowerings.h"
#include "backends/tensorrt/passes.h"
#include "backends/tensorrt/versions.h"
#include "support/error.h"
#include "transforms/passes.h"

namespace tensorferry::tensorrt {
namespace {

// The file is valid, but some TensorRT releases or inputs make the engine fail to build or run.
constexpr DiagnosticCode kEngineBuildRisk{"engine-build-risk"};

bool is_loop_condition(const Node& node, int64_t operand) {
  const Node* owner = node.as<Yield>() ? node.parent()->owner : nullptr;
  return node.as<While>() ? operand == 1 : owner && owner->as<While>() && operand == 0;
}

// Before 8.5, a constant layer cannot be boolean. This bypasses `Builder`, which would fold the comparison again.
void replace_boolean_constants(Node& node, Graph& graph) {
  Builder b(graph, &node);
  for (int64_t i = 0; i < std::ssize(node.operands()); ++i) {
    Value* operand = node.operand(i);
    if (!operand->constant || operand->dtype != DType::boolean || is_loop_condition(node, i)) continue;
    const Values operands{b.scalar(DType::f32, 0), b.cast(operand, DType::f32)};
    Node* comparison = graph.insert(&node, graph.allocate_id(), Binary{Binary::kLess}, operands, {},
                                    {{operand->dtype, operand->shape}});
    comparison->source = node.source;
    graph.set_operand(&node, i, comparison->result());
  }
}

// TensorRT 8 can run one iteration too many in a loop that ends by its condition. The loop therefore also carries the
// condition, and an iteration that starts with it false changes nothing.
void guard_extra_iteration(Node& loop, Graph& graph) {
  Region& body = *loop.regions[0];
  Value* is_running = graph.add_parameter(body, DType::boolean, {});
  Builder b(graph, body.terminator());
  b.source = loop.source;
  Values results = body.results();
  results[0] = b.logical_and(is_running, results[0]);
  for (size_t i = 1; i < results.size(); ++i) {
    Value* current = body.parameters[i];
    results[i] = current->dtype == DType::boolean
                     ? b.logical_or(b.logical_and(is_running, results[i]), b.logical_and(b.negate(is_running), current))
                     : b.select(is_running, results[i], current);
  }
  graph.set_operands(body.terminator(), concat_vectors(results, {results[0]}));
  graph.set_operands(&loop, concat_vectors(loop.operands(), {loop.operand(1)}));
  graph.add_result(&loop, {DType::boolean});
}

std::string describe_build_risk(Node& node, int version) {
  const auto is_data_dependent = [](const Value* value) { return depends_on_data(value->shape); };
  if (version >= kV8_5 && std::ranges::any_of(node.results, is_data_dependent) &&
      std::ranges::none_of(node.operands(), is_data_dependent)) {
    return "a dimension is data-dependent, which TensorRT 8.5 to 10.0 often fail to build; if yours does, cut the "
           "graph "
           "before this with <option:output>";
  }
  if (const Match<TopK> top(&node); top && version >= kV8_5) {
    if (compute_range(top.result()->shape[top->axis]).high <= get_max_k(version)) return "";
    return fmt::format("k is not constant, and TensorRT fails if it exceeds {}", get_max_k(version));
  }
  if (const Match<While> loop(&node); loop && version < kV8 && !is_body_supported_by_v7(loop)) {
    return "TensorRT 7 may fail to gather, reduce, sort or convolve inside a loop, and this one cannot be unrolled";
  }
  return "";
}

}  // namespace

void apply_parser_workarounds(Graph& graph, int version, PassContext& context) {
  for (Node* node : graph.body().collect_nodes_recursively()) {
    const Match<While> loop(node);
    if (loop && version >= kV8 && version < kV10 && !is_counted_loop(loop) && !changes_carried_shape(loop))
      guard_extra_iteration(*node, graph);
  }
  for (Node* node : graph.body().collect_nodes_recursively()) {
    if (version < kV8_5) replace_boolean_constants(*node, graph);
    if (const std::string risk = describe_build_risk(*node, version); !risk.empty())
      context.report.notes.add(kEngineBuildRisk, risk, node->source);
  }
}

}  // namespace tensorferry::tensorrt
