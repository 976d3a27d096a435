#include "driver/reproducer/anonymize.h"

#include <algorithm>

#include "backends/registry.h"
#include "rewrite/pass_manager.h"
#include "support/error.h"

namespace tensorferry {
namespace {

constexpr int64_t kMaxPreservedFloatCount = 4;
constexpr int64_t kMaxPreservedIndexCount = 16;

void extract_subgraph(Graph& graph, const NodeSet& subgraph) {
  const Boundary boundary = compute_boundary(subgraph, graph);
  graph.set_operands(graph.body().terminator(), boundary.outputs);
  for (Value* value : boundary.inputs) {
    if (!value->producer) continue;
    Shape shape = value->shape;
    for (Dim& dim : shape) {
      const bool is_kept = dim.is_static() || (dim.as_atom() && !dim.depends_on_data());
      if (!is_kept) dim = Dim::make_dynamic(fmt::format("size{}", dim.hash() % 100'000));
    }
    graph.replace_uses(value, graph.add_input("", value->dtype, shape));
  }
  graph.erase_unused();
  // An unused input may still be the only source of a dynamic dimension.
  const auto is_available_elsewhere = [&](const Dim& dim) {
    return dim.is_static() || std::ranges::any_of(graph.inputs(), [&](const Value* other) {
             return !other->uses.empty() && std::ranges::count(other->shape, dim) > 0;
           });
  };
  for (int64_t i = std::ssize(graph.inputs()) - 1; i >= 0; --i) {
    const Value& input = *graph.inputs()[i];
    if (input.uses.empty() && std::ranges::all_of(input.shape, is_available_elsewhere)) graph.remove_input(i);
  }
}

void anonymize_graph(Graph& graph) {
  graph.output_names.resize(graph.outputs().size());
  for (size_t i = 0; i < graph.inputs().size(); ++i) graph.input_names[i] = fmt::format("x{}", i);
  for (size_t i = 0; i < graph.outputs().size(); ++i) graph.output_names[i] = fmt::format("y{}", i);
  RandomGenerator random;
  std::unordered_map<const Value*, Value*> replacements;
  for (Node* node : graph.body().collect_nodes_recursively()) {
    node->source = graph.intern(node->op.name());
    for (int64_t i = 0; i < std::ssize(node->operands()); ++i) {
      if (!node->operand(i)->constant) continue;
      Value*& replacement = replacements[node->operand(i)];
      if (!replacement)
        replacement =
            graph.get_literal(ValueInfo::from_constant(randomize_constant(node->operand(i)->constant, random)));
      graph.set_operand(node, i, replacement);
    }
  }
}

}  // namespace

// Values that are all positive stay positive, since they may be variances, and indices stay in range.
Tensor randomize_constant(const Tensor& constant, RandomGenerator& random) {
  if (constant.size() <= (is_index(constant.dtype()) ? kMaxPreservedIndexCount : kMaxPreservedFloatCount))
    return constant;
  std::vector<double> values = constant.to_double_vector();
  const auto [low, high] = std::ranges::minmax(values);
  if (low == high) return constant;
  double sum = 0;
  for (const double value : values) sum += std::isfinite(value) ? std::abs(value) : 0;
  const double scale = std::exp2(std::round(std::log2(2 * sum / static_cast<double>(values.size()) + 1e-30)));
  for (double& value : values) {
    value = !is_float(constant.dtype())
                ? std::floor(low + random.generate_uniform() * (high - low + 1))
                : scale * (low >= 0 ? 0.25 + random.generate_uniform() / 2 : 2 * random.generate_uniform() - 1);
  }
  return Tensor::from_doubles(values, constant.dtype()).reshape(constant.dims());
}

void write_subgraph(Graph& graph, const NodeSet& subgraph, OutputFile& file) {
  extract_subgraph(graph, subgraph);
  anonymize_graph(graph);
  const BackendPtr backend = find_backend_for_extension(kReproducerExtension);
  Report report;
  PassManager(report).run(graph, backend->build_pipeline());
  require(report.errors.empty() && !graph.outputs().empty(), kIllegalOp, "ONNX cannot express the subgraph");
  backend->serialize(graph, file, /*quantizes_dynamically=*/false, report.notes);
}

}  // namespace tensorferry
