#include "tools/opt/numerics.h"

#include <cmath>
#include <random>
#include <ranges>

#include "eval/evaluate.h"
#include "support/error.h"

namespace tensorferry::opt {
namespace {

constexpr DiagnosticCode kResultsChanged{"results-changed"};
constexpr int64_t kDynamicDimValue = 6;

Tensor make_input(const ValueInfo& type, std::mt19937& random) {
  Ints dims;
  for (const Dim& dim : type.shape) dims.push_back(evaluate(dim, [](const Atom&) { return kDynamicDimValue; }));
  std::vector<double> numbers(product(dims));
  for (double& number : numbers) {
    number = std::uniform_real_distribution(-2.0, 2.0)(random);
    if (!is_float(type.dtype)) number = type.dtype == DType::boolean ? number > 0 : std::floor(number + 2);
  }
  return Tensor::from_doubles(numbers, type.dtype).reshape(dims);
}

}  // namespace

Tensors evaluate_on_seeded_inputs(const Graph& graph) {
  Tensors inputs;
  for (const auto [index, input] : std::views::enumerate(graph.inputs())) {
    std::mt19937 random(index);
    inputs.push_back(make_input(*input, random));
  }
  return evaluate(graph, inputs);
}

void require_close(const Tensors& actual, const Tensors& expected, double tolerance) {
  require(actual.size() == expected.size(), kResultsChanged, "the number of outputs has changed");
  for (size_t output = 0; output < expected.size(); ++output) {
    require(actual[output].dims() == expected[output].dims(), kResultsChanged, "output {} has shape {}; expected {}",
            output, to_string(actual[output].dims()), to_string(expected[output].dims()));
    for (const auto [x, reference] :
         std::views::zip(actual[output].to_double_vector(), expected[output].to_double_vector())) {
      const bool is_close = std::isfinite(reference)
                                ? std::abs(x - reference) <= tolerance * std::max(1.0, std::abs(reference))
                                : x == reference || (std::isnan(x) && std::isnan(reference));
      require(is_close, kResultsChanged, "output {} has the element {}; expected {}", output, x, reference);
    }
  }
}

}  // namespace tensorferry::opt
