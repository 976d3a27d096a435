#include "backends/tensorrt/trtexec.h"

#include <algorithm>
#include <array>
#include <ranges>

#include "backends/tensorrt/versions.h"
#include "ir/preconditions.h"
#include "ops/quantize.h"
#include "rewrite/builder.h"
#include "support/error.h"
#include "support/strings.h"
#include "verification/synthetic_inputs.h"

namespace tensorferry::tensorrt {
namespace {

const Ints kBatchSizes{1, 1, 8};
// For dynamic dimensions other than the batch. The first list suits images and text; audio may need the second.
const std::vector<Ints> kDefaultDims{{128, 256, 512}, {16384, 32768, 65536}};

using InputDims = std::vector<Ints>;

// Moves the min, opt and max values in `defaults` into `range`.
Ints fit_into_range(const Ints& defaults, Interval range) {
  if (range.low <= defaults[0] && range.high >= defaults[2]) return defaults;
  const int64_t low = range.high < defaults[2] ? range.low : std::max(range.low, defaults[0]);
  const int64_t high = std::min(range.high, std::max(defaults[2], low * 4));
  return {low, defaults[1] >= low && defaults[1] <= high ? defaults[1] : (defaults[1] < low ? low : (low + high) / 2),
          high};
}

bool is_elementwise_at_least(const InputDims& a, const InputDims& b) {
  return std::ranges::equal(std::views::join(a), std::views::join(b), std::greater_equal());
}

bool is_valid(const Graph& graph, const InputDims& dims) {
  Graph static_graph;
  for (size_t i = 0; i < dims.size(); ++i) static_graph.add_input("", graph.inputs()[i]->dtype, to_shape(dims[i]));
  try {
    Builder(static_graph).clone_region(graph.body(), static_graph.inputs());
    return true;
  } catch (const Error&) {
    return false;
  }
}

// A level is 0 for the min shapes, 1 for opt and 2 for max.
std::optional<InputDims> find_valid_shapes(const Graph& graph, const std::vector<InputDims>& candidates,
                                           const Ints& default_dims, int batch_level, int dim_level) {
  const ShapeConstraints& constraints = graph.shape_constraints;
  const auto constrained_names = get_symbol_names(count_violations(constraints));
  InputDims input_dims = candidates[0];
  DimValues requested;
  for (size_t i = 0; i < input_dims.size(); ++i) {
    for (size_t axis = 0; axis < input_dims[i].size(); ++axis) {
      if (graph.inputs()[i]->shape[axis].is_static()) continue;
      const std::string name = to_string(graph.inputs()[i]->shape[axis]);
      // A dimension that all candidates share is required by the weights, unless a constraint made them agree.
      const auto agrees = [&](const InputDims& other) { return other[i][axis] == input_dims[i][axis]; };
      const bool is_required = !constrained_names.contains(name) && std::ranges::all_of(candidates, agrees);
      const bool is_batch = axis == 0 && input_dims[i].size() > 1;
      const Ints sizes = fit_into_range(is_batch ? kBatchSizes : default_dims, get_dim_range(constraints, name));
      requested.try_emplace(name, is_required ? input_dims[i][axis] : sizes[is_batch ? batch_level : dim_level]);
    }
  }
  const auto values = find_valid_dims(constraints, requested);
  if (!values) return std::nullopt;
  for (size_t i = 0; i < input_dims.size(); ++i) {
    std::ranges::transform(graph.inputs()[i]->shape, input_dims[i].begin(),
                           [&](const Dim& dim) { return dim.is_static() ? dim.value() : values->at(to_string(dim)); });
  }
  return is_valid(graph, input_dims) ? std::optional(input_dims) : std::nullopt;
}

// Chooses an optimization profile whose input shapes pass shape inference: the min, opt and max shapes.
std::array<InputDims, 3> select_profile(const Graph& graph) {
  const std::vector<InputDims> candidates = get_shape_candidates(graph);
  for (const Ints& default_dims : kDefaultDims) {
    std::vector<InputDims> valid;
    for (int level = 0; level < 3; ++level) {
      auto dims = find_valid_shapes(graph, candidates, default_dims, level, level);
      if (!dims) dims = find_valid_shapes(graph, candidates, default_dims, 0, level);
      if (dims && (valid.empty() || is_elementwise_at_least(*dims, valid.back()))) valid.push_back(*dims);
    }
    if (!valid.empty()) return {valid.front(), valid[(valid.size() - 1) / 2], valid.back()};
  }
  const auto found = std::ranges::find_if(candidates, [&](const InputDims& dims) { return is_valid(graph, dims); });
  const InputDims& shapes = found == candidates.end() ? candidates[0] : *found;
  return {shapes, shapes, shapes};
}

std::string format_shapes(const Graph& graph, const InputDims& dims) {
  std::vector<std::string> entries;
  for (size_t i = 0; i < dims.size(); ++i) {
    if (graph.inputs()[i]->is_static()) continue;
    const std::string& name = graph.input_names[i];
    std::vector<std::string> sizes;
    for (const int64_t size : dims[i]) sizes.push_back(std::to_string(size));
    entries.push_back((name.find(':') == std::string::npos ? name : "'" + name + "'") + ":" + join(sizes, "x"));
  }
  return join(entries, ",");
}

std::vector<std::string> get_precision_flags(const Graph& graph, int version) {
  const std::vector<Node*> nodes = graph.body().collect_nodes_recursively();
  const bool has_int8 = std::ranges::any_of(nodes, [](const Node* node) { return node->as<Dequantize>() != nullptr; });
  const bool has_float16 = std::ranges::any_of(
      nodes, [](const Node* node) { return std::ranges::count(node->results, DType::f16, &ValueInfo::dtype) > 0; });
  std::vector<std::string> flags;
  if (version >= kV10 && (has_int8 || has_float16)) return {"--stronglyTyped"};
  if (has_float16) flags.emplace_back("--fp16");
  if (has_int8) flags.emplace_back("--int8");
  return flags;
}

}  // namespace

std::string format_trtexec_command(const Graph& graph, int version, const Path& file) {
  std::vector<std::string> arguments{
      "trtexec", "--onnx=" + quote_for_shell(file.string()),
      "--saveEngine=" + quote_for_shell(Path(file).replace_extension(".engine").string())};
  if (version < kV8) arguments.emplace_back("--explicitBatch");
  // The old default, 16 MB, leaves many layers without a kernel.
  if (version < kV8_4) arguments.emplace_back("--workspace=1024");
  arguments.append_range(get_precision_flags(graph, version));
  if (!std::ranges::all_of(graph.inputs(), &ValueInfo::is_static)) {
    constexpr std::array kFlags{"--minShapes=", "--optShapes=", "--maxShapes="};
    for (const auto& [flag, dims] : std::views::zip(kFlags, select_profile(graph)))
      arguments.push_back(flag + quote_for_shell(format_shapes(graph, dims)));
  }
  return join(arguments, " ");
}

}  // namespace tensorferry::tensorrt
