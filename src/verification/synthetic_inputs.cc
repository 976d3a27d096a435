#include "verification/synthetic_inputs.h"

#include <algorithm>
#include <map>
#include <numeric>
#include <set>

#include "ir/preconditions.h"
#include "ops/ops.h"
#include "support/strided.h"
#include "verification/input_hints.h"

namespace tensorferry {
namespace {

constexpr int64_t kMaxSmallTensorSize = 4;
// For a shape with more than kMaxSmallTensorSize dimensions, where larger ones would use up the search budget in one
// run.
constexpr ValueRange kHighRankDimRange{1, 4};
constexpr int64_t kMinPatternedSize = 1000;
constexpr int kPatchCount = 48;
constexpr double kMaxElementCount = 4e6;
// Each random shape costs an import, so their number times the graph's nodes is limited too.
constexpr int64_t kMaxRandomShapes = 1000;
constexpr int64_t kMaxImportedNodes = 50'000;
constexpr int64_t kMaxRandomSize = 64;
// The upper end of a declared range is tried if it is at most this.
constexpr int64_t kMaxRangeEnd = 1024;

using DimBindings = std::map<std::string, int64_t>;

// The dynamic dimensions whose values are determined by weight shapes or by `known`.
DimBindings infer_required_dims(const Graph& graph, const std::vector<Shape>& known) {
  DimBindings sizes;
  const auto require_equal = [&](const Dim& dynamic_dim, const Dim& static_dim) {
    if (dynamic_dim.terms().size() != 1 || dynamic_dim.terms()[0].factors.size() != 1 || !static_dim.is_static())
      return;
    const Term& term = dynamic_dim.terms()[0];
    const int64_t size = floor_div(static_dim.value() - dynamic_dim.constant(), term.coefficient);
    if (size > 0) sizes[term.factors[0]->name] = size;
  };
  for (const Node* node : graph.body().collect_nodes_recursively()) {
    if (const Conv* conv = node->as<Conv>() ? node->as<Conv>() : node->as<ConvTranspose>()) {
      const int64_t axis = conv->window.get_channel_axis();
      require_equal(node->operand(0)->dim(axis), node->operand(1)->dim(axis) * conv->groups);
    }
    if (node->as<MatMul>() || node->as<Dense>())
      require_equal(node->operand(0)->dim(-1), node->operand(1)->dim(node->as<Dense>() ? -1 : -2));
  }
  for (size_t i = 0; i < known.size(); ++i) {
    for (size_t axis = 0; axis < known[i].size(); ++axis) require_equal(graph.inputs()[i]->shape[axis], known[i][axis]);
  }
  return sizes;
}

// With `has_states`, the inputs after the first are treated as states, whose only dynamic dimension is the batch. With
// `at_range_ends`, a dimension with a small declared range takes its upper bound.
std::vector<Ints> make_input_shapes(const Graph& graph, const DimBindings& required, const DynamicDims& sizes,
                                    bool has_states, bool at_range_ends = false) {
  DimBindings chosen = required;
  for (size_t i = 0; i < graph.inputs().size(); ++i) {
    const Shape& shape = graph.inputs()[i]->shape;
    const bool is_unbatched_image = shape.size() == 3 && !shape[1].is_static() && shape[2] == 3;
    for (size_t axis = 0; axis < shape.size(); ++axis) {
      const bool is_batch = (axis == 0 && (shape.size() > 1 || i > 0) && !is_unbatched_image) || (has_states && i > 0);
      const int64_t size = is_batch ? sizes.batch : (axis == (is_unbatched_image ? 1 : 2) ? sizes.width : sizes.height);
      evaluate(shape[axis], [&](const Atom& atom) {
        const Interval range = get_dim_range(graph.shape_constraints, atom.name);
        const bool takes_end = at_range_ends && range.high <= kMaxRangeEnd;
        return chosen.try_emplace(atom.name, takes_end ? range.high : size).first->second;
      });
    }
  }
  chosen = find_valid_dims(graph.shape_constraints, chosen).value_or(chosen);
  std::vector<Ints> shapes;
  for (const Value* input : graph.inputs()) {
    Ints& dims = shapes.emplace_back();
    for (const Dim& dim : input->shape)
      dims.push_back(evaluate(dim, [&](const Atom& atom) { return chosen.at(atom.name); }));
  }
  return shapes;
}

ValueRange get_value_range(const Value& input, const InputHints& hints, const InputDistribution& distribution) {
  if (hints.index_range) return *hints.index_range;
  if (is_float(input.dtype))
    return input.size() == 1 && !distribution.has_integral_floats ? ValueRange{0.5, 1} : distribution.floats;
  if (input.dtype == DType::boolean) return {0, 1};
  if (get_element_size(input.dtype) == 1 && !distribution.has_integral_floats)
    return {get_lowest_value(input.dtype), get_highest_value(input.dtype)};
  if (hints.is_broadcast_shape && input.size().value() > kMaxSmallTensorSize) return kHighRankDimRange;
  const ValueRange range = input.size().value() <= kMaxSmallTensorSize ? distribution.small_tensor_integers
                                                                       : distribution.large_tensor_integers;
  return {std::max(range.low, get_lowest_value(input.dtype)), range.high};
}

// A random shape of `rank` dimensions with `element_count` elements.
Ints generate_random_shape(int64_t element_count, int64_t rank, RandomGenerator& random) {
  Ints dims(rank, 1);
  for (int64_t factor = 2; factor * factor <= element_count; ++factor) {
    for (; element_count % factor == 0; element_count /= factor) dims[random.generate_index(rank)] *= factor;
  }
  dims[random.generate_index(rank)] *= element_count;
  return dims;
}

// Replaces some values with the constants that the graph compares them with, so that both outcomes occur.
void insert_compared_values(std::span<double> values, const InputHints& hints, const InputDistribution& distribution,
                            RandomGenerator& random) {
  const bool is_setting = values.size() == 1 && !hints.keys.empty() && !distribution.has_integral_floats;
  const bool is_lookup = hints.keys.size() > 2 && !hints.index_range;
  // An input with few elements tends to be a size, which a boundary may make invalid or huge.
  const bool is_data = distribution.has_compared_values &&
                       (std::ssize(values) > kMaxSmallTensorSize || distribution.has_integral_floats);
  const std::vector<double> candidates =
      is_setting || is_lookup ? hints.keys
                              : (is_data ? concat_vectors(hints.keys, hints.boundaries) : std::vector<double>());
  for (double& value : candidates.empty() ? std::span<double>() : values) {
    if (is_setting || is_lookup || random.generate_uniform() < 0.25)
      value = candidates[random.generate_index(std::ssize(candidates))];
  }
}

// A deep network averages white noise to a constant, so the noise is added to a pattern. Patterns are in [0, 1].
void fill_with_waves(Tensor& tensor) {
  const Ints strides = compute_row_major_strides(tensor.dims());
  const double slow = 5.3 / static_cast<double>(tensor.size());
  const double fast = tensor.rank() > 2 ? 2.1 / static_cast<double>(strides[tensor.rank() - 3]) : 0.37;
  const auto wave = [](double phase) { return std::abs(phase - std::floor(phase) - 0.5) * 2; };
  for (int64_t i = 0; i < tensor.size(); ++i) {
    const auto at = static_cast<double>(i);
    tensor.mutable_data<float>()[i] = static_cast<float>(wave(at * slow) * wave(at * fast));
  }
}

// Draws rectangles of decreasing size, each in one color. Axes of at most 4 elements are treated as channels.
void fill_with_patches(Tensor& tensor, RandomGenerator& random) {
  const Ints strides = compute_row_major_strides(tensor.dims());
  for (int patch = 0; patch < kPatchCount; ++patch) {
    Ints box, color_dims;
    StridedLayout destination{strides};
    for (int64_t axis = 0; axis < tensor.rank(); ++axis) {
      const int64_t length = tensor.dim(axis);
      const bool is_short = length <= 4;
      box.push_back(is_short || patch == 0 ? length : 1 + random.generate_index(length * 8 / (patch + 8)));
      color_dims.push_back(is_short ? length : 1);
      destination.offset += random.generate_index(length - box.back() + 1) * strides[axis];
    }
    Tensor color = Tensor::allocate(DType::f32, color_dims);
    std::generate_n(color.mutable_data<float>(), color.size(), [&] { return random.generate_uniform(); });
    copy_strided(box, color, {compute_broadcast_strides(color_dims, tensor.rank())}, tensor, destination);
  }
}

Tensor generate_input(const Value& input, const InputDistribution& distribution, RandomGenerator& random) {
  const InputHints hints = input.dtype == DType::boolean ? InputHints() : derive_input_hints(input);
  if (hints.element_count && input.rank() == 1 && input.size() != 0)
    return Tensor::from_ints(generate_random_shape(*hints.element_count, input.size().value(), random), input.dtype);
  const ValueRange range = get_value_range(input, hints, distribution);
  const bool is_integral = !is_float(input.dtype) || hints.index_range || distribution.has_integral_floats;
  Tensor fractions = Tensor::make_splat(DType::f32, to_ints(input.shape), 0);
  const bool has_pattern = fractions.size() >= kMinPatternedSize && (!is_integral || range.high - range.low > 100);
  if (has_pattern)
    distribution.pattern == InputDistribution::kWaves ? fill_with_waves(fractions)
                                                      : fill_with_patches(fractions, random);
  const double noise_weight = has_pattern ? (distribution.pattern == InputDistribution::kWaves ? 0.4 : 0.15) : 1;
  const auto add_noise = [&](float pattern) {
    return noise_weight * random.generate_uniform() + (1 - noise_weight) * pattern;
  };
  if (!is_integral) {
    for (float& value : std::span(fractions.mutable_data<float>(), fractions.size()))
      value = static_cast<float>(range.low + add_noise(value) * (range.high - range.low));
    return fractions.cast(input.dtype);
  }
  Tensor integers = fractions.cast(DType::f64);
  const std::span values(integers.mutable_data<double>(), integers.size());
  for (double& value : values)
    value = std::min(range.low + std::floor(add_noise(static_cast<float>(value)) * (range.high - range.low + 1)),
                     range.high);
  insert_compared_values(values, hints, distribution, random);
  return integers.cast(input.dtype);
}

// Divides the height and width by 4 while an input exceeds kMaxElementCount.
std::vector<Ints> make_bounded_input_shapes(const Graph& graph, const DimBindings& required, DynamicDims sizes,
                                            bool has_states) {
  const auto is_large = [](const Ints& dims) {
    return std::accumulate(dims.begin(), dims.end(), 1.0, std::multiplies()) > kMaxElementCount;
  };
  for (;; sizes = {sizes.batch, ceil_div(sizes.height, 4), ceil_div(sizes.width, 4)}) {
    std::vector<Ints> shapes = make_input_shapes(graph, required, sizes, has_states);
    if (sizes.height <= 8 || std::ranges::none_of(shapes, is_large)) return shapes;
  }
}

}  // namespace

std::vector<std::vector<Ints>> get_shape_candidates(const Graph& graph, const std::vector<Shape>& known,
                                                    std::span<const DynamicDims> dim_candidates) {
  const DimBindings required = infer_required_dims(graph, known);
  std::vector<std::vector<Ints>> candidates;
  for (const DynamicDims& sizes : dim_candidates) {
    for (const bool has_states : {false, true}) {
      const std::vector<Ints> shapes = make_bounded_input_shapes(graph, required, sizes, has_states);
      if (!std::ranges::contains(candidates, shapes)) candidates.push_back(shapes);
    }
  }
  return candidates;
}

std::vector<std::vector<Ints>> generate_random_shape_candidates(const Graph& graph, const std::vector<Shape>& known) {
  const std::vector<Node*> nodes = graph.body().collect_nodes_recursively();
  Ints sizes = iota(1, 9);
  for (const Node* node : nodes) {
    for (const Value* value : node->results) {
      for (const Dim& dim : value->shape) {
        if (dim.is_static() && dim.value() > 1 && dim.value() <= kMaxRandomSize) sizes.push_back(dim.value());
      }
    }
  }
  const DimBindings required = infer_required_dims(graph, known);
  RandomGenerator random;
  std::set<std::vector<Ints>> candidates;
  for (int64_t count = std::min(kMaxRandomShapes, kMaxImportedNodes / std::ssize(nodes)); count > 0; --count) {
    DimBindings chosen = required;
    for (const Value* input : graph.inputs()) {
      for (const Dim& dim : input->shape) {
        for (const std::string& name : get_symbol_names(dim))
          chosen.try_emplace(
              name, count % 2 == 0 ? 1 + random.generate_index(8) : sizes[random.generate_index(std::ssize(sizes))]);
      }
    }
    candidates.insert(make_input_shapes(graph, chosen, {}, false));
  }
  return {candidates.begin(), candidates.end()};
}

std::vector<Ints> get_range_end_shapes(const Graph& graph, const std::vector<Shape>& known) {
  return make_input_shapes(graph, infer_required_dims(graph, known), kSmallDims[0], false, true);
}

Tensors generate_inputs(const Graph& graph, const InputDistribution& distribution) {
  RandomGenerator random(static_cast<uint64_t>(distribution.floats.high - distribution.floats.low) +
                         1000 * distribution.seed);
  Tensors inputs;
  for (const Value* input : graph.inputs()) inputs.push_back(generate_input(*input, distribution, random));
  return inputs;
}

}  // namespace tensorferry
