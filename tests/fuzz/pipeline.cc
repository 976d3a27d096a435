#include "pipeline.h"

#include <unistd.h>

#include <numeric>

#include "driver/prepare.h"
#include "eval/evaluate.h"
#include "files.h"

namespace tensorferry::fuzz {
namespace {

constexpr int64_t kDynamicDimValue = 4;
constexpr int64_t kMaxElements = 1 << 15;
constexpr int64_t kMaxSteps = 500;

class TemporaryDirectory {
 public:
  TemporaryDirectory() { std::filesystem::create_directories(path); }
  TemporaryDirectory(const TemporaryDirectory&) = delete;
  TemporaryDirectory& operator=(const TemporaryDirectory&) = delete;
  ~TemporaryDirectory() { std::filesystem::remove_all(path); }

  const Path path = std::filesystem::temp_directory_path() / fmt::format("tensorferry-fuzz-{}", getpid());
};

Ints get_sample_dims(const Shape& shape) {
  Ints dims;
  for (const Dim& dim : shape) dims.push_back(evaluate(dim, [](const Atom&) { return kDynamicDimValue; }));
  return dims;
}

void check_element_counts(const Values& values) {
  for (const Value* value : values)
    require(product(get_sample_dims(value->shape)) <= kMaxElements, kLimitExceeded,
            "a tensor has more than {} elements", kMaxElements);
}

Tensor make_sample_input(const Value* input) {
  const Ints dims = get_sample_dims(input->shape);
  Ints numbers = iota(product(dims));
  for (int64_t& number : numbers) number = (number + 1) % 3;
  return Tensor::from_ints(numbers).cast(input->dtype).reshape(dims);
}

void evaluate_if_small(const Graph& graph) {
  try {
    check_element_counts(graph.inputs());
    for (const Node* node : graph.body().collect_nodes_recursively())
      check_element_counts(concat_vectors(node->operands(), node->results));
    Tensors inputs;
    for (const Value* input : graph.inputs()) inputs.push_back(make_sample_input(input));
    int64_t steps = 0;
    evaluate(graph, inputs, [&](const Node&, Tensors&) {
      require(++steps < kMaxSteps, kLimitExceeded, "evaluation reached the limit of {} steps", kMaxSteps);
    });
  } catch (const Error&) {
    // Evaluation errors do not affect the conversion.
  }
}

BackendPtr select_target(std::string_view input) {
  const std::vector<std::string> names = concat_vectors(get_backend_names(), {"litert", "litert", "onnx"});
  return create_backend(names[std::accumulate(input.begin(), input.end(), 0U) % names.size()]);
}

void convert_model(const Model& model, const BackendPtr& target, const Path& output) {
  Report report;
  Graph graph = model.import_graph({}, report);
  if (report.errors.empty()) evaluate_if_small(graph);
  lower_graph(graph, target, api::Layout::kKeep, report);
  if (!report.errors.empty()) return;
  OutputFile file(output);
  target->serialize(graph, file, /*quantizes_dynamically=*/false, report.notes);
  evaluate_if_small(graph);
}

}  // namespace

void convert_input(std::string_view input, std::string_view format) {
  const TemporaryDirectory directory;
  const auto write = format == "Keras" || format == "PyTorch" ? write_zip_archive : write_files;
  try {
    const Model model(write(unpack_files(input), directory.path));
    if (model.get_format_name().starts_with(format))
      convert_model(model, select_target(input), directory.path / "converted");
  } catch (const Error&) {
    // The input was rejected with a diagnostic.
  } catch (const std::bad_alloc&) {
    // Also a rejection: the CLI reports insufficient memory.
  }
}

}  // namespace tensorferry::fuzz
