#include "analysis/costs.h"

#include <algorithm>
#include <ranges>

#include "ops/ops.h"
#include "support/error.h"

namespace tensorferry {
namespace {

// Returns the value of a dimension, or throws an Error if it is unknown.
using DimEvaluator = std::function<int64_t(const Dim&)>;

Dim count_op_multiply_adds(const Node& node) {
  if (node.as<Conv>()) return node.result()->size() * product(drop_front(node.operand(1)->shape, 1));
  if (const auto* conv = node.as<ConvTranspose>()) {
    const Shape pixel_dims =
        select_elements(node.operand(0)->shape, concat_vectors({0}, conv->window.get_spatial_axes()));
    return product(pixel_dims) * node.operand(1)->size();
  }
  if (node.as<Recurrent>())
    return product(slice_vector(node.operand(0)->shape, 0, 2)) * (node.operand(1)->size() + node.operand(2)->size());
  return node.as<MatMul>() || node.as<Dense>() ? node.result()->size() * node.operand(0)->dim(-1) : 0;
}

int64_t count_multiply_adds(const Region& region, const DimEvaluator& evaluate_dim) {
  int64_t total = 0;
  for (const Node* node : region.nodes()) {
    int64_t inner = 0;
    for (const Region* nested : node->regions) inner = std::max(inner, count_multiply_adds(*nested, evaluate_dim));
    if (node->as<While>() && inner > 0) {
      const int64_t trip_count = evaluate_dim(node->operand(0)->get_symbolic_elements().at(0));
      require(trip_count != While::kNoLimit, kStaticShapeRequired, "a loop has no trip count");
      inner = checked_mul(inner, trip_count);
    }
    total = checked_add(total, checked_add(inner, evaluate_dim(count_op_multiply_adds(*node))));
  }
  return total;
}

// Backward liveness analysis: a value is live from its producer to its last use.
int64_t compute_peak_bytes(const Region& region, const DimEvaluator& evaluate_dim) {
  std::unordered_set<const Value*> live;
  int64_t bytes = 0;
  const auto get_byte_size = [&](const Value* value) {
    return evaluate_dim(value->size() * get_element_size(value->dtype));
  };
  const auto mark_live = [&](const Values& values) {
    for (const Value* value : values) {
      if (value->region == &region && live.insert(value).second) bytes = checked_add(bytes, get_byte_size(value));
    }
  };
  mark_live(region.results());
  int64_t peak = bytes;
  for (const Node* node : region.nodes() | std::views::reverse) {
    mark_live(concat_vectors(node->get_dependencies(), node->results));
    peak = std::max(peak, bytes);
    for (const Region* nested : node->regions)
      peak = std::max(peak, checked_add(bytes, compute_peak_bytes(*nested, evaluate_dim)));
    for (const Value* result : node->results) bytes -= get_byte_size(result);
  }
  return peak;
}

// Scalars and index tensors are not counted as weights.
int64_t count_parameters(const Graph& graph) {
  std::unordered_set<const Value*> visited;
  int64_t count = 0;
  for (const Node* node : graph.body().collect_nodes_recursively()) {
    for (const Value* operand : node->operands()) {
      const bool is_weight = operand->constant && operand->rank() > 0 && !is_index(operand->dtype);
      if (is_weight && visited.insert(operand).second) count += operand->constant.size();
    }
  }
  return count;
}

}  // namespace

Costs compute_costs(const Graph& graph) {
  const auto evaluate_batch_symbol = [&](const Atom& symbol) {
    const auto is_batch = [&](const Value* input) {
      return input->rank() > 1 && input->shape[0] == Dim::make_dynamic(symbol.name);
    };
    require(std::ranges::any_of(graph.inputs(), is_batch), kStaticShapeRequired, "dimension '{}' is dynamic",
            symbol.name);
    return 1;
  };
  const DimEvaluator evaluate_dim = [&](const Dim& dim) {
    const std::optional<Dim> upper_bound = compute_upper_bound(dim);
    require(upper_bound.has_value(), kStaticShapeRequired, "a data-dependent dimension has no upper bound");
    return evaluate(*upper_bound, evaluate_batch_symbol);
  };
  const auto try_compute = [&](auto cost) -> std::optional<int64_t> {
    try {
      return cost(graph.body(), evaluate_dim);
    } catch (const Error&) {
      return std::nullopt;
    }
  };
  return {count_parameters(graph), try_compute(count_multiply_adds), try_compute(compute_peak_bytes)};
}

double estimate_multiply_adds(const Node& node) {
  double total = 0;
  for (const Region* region : node.regions) {
    for (const Node* inner : region->nodes()) total += estimate_multiply_adds(*inner);
  }
  const Dim count = count_op_multiply_adds(node);
  return total + std::abs(static_cast<double>(count.is_static() ? count.value() : count.terms().back().coefficient));
}

}  // namespace tensorferry
