// quantize OUTPUT < MODEL: quantizes a model with float32 inputs to int8. The model and its samples stay in memory.
#include <tensorferry/tensorferry.h>

#include <iostream>
#include <iterator>
#include <random>

namespace {

constexpr std::int64_t kSampleCount = 32;

int report_result(const tensorferry::CallResult& result) {
  for (const tensorferry::Diagnostic& diagnostic : result.diagnostics) {
    std::cerr << (diagnostic.severity == tensorferry::Severity::kError ? "error" : "note") << " [" << diagnostic.code
              << "]: " << diagnostic.message << '\n';
    if (!diagnostic.fixit.empty()) std::cerr << "  try: " << diagnostic.fixit << '\n';
  }
  return static_cast<int>(result.status);
}

// Stands in for real inputs. Each dynamic dimension is 1.
tensorferry::ArrayView make_samples(const tensorferry::TensorInfo& input, std::vector<float>& storage) {
  std::vector<std::int64_t> shape{kSampleCount};
  std::int64_t element_count = kSampleCount;
  for (const tensorferry::Dimension& dimension : input.shape) {
    const auto* size = std::get_if<std::int64_t>(&dimension);
    element_count *= shape.emplace_back(size ? *size : 1);
  }
  std::mt19937 generator(element_count);
  std::uniform_real_distribution<float> distribution(-1, 1);
  for (std::int64_t i = 0; i < element_count; ++i) storage.push_back(distribution(generator));
  return {input.name, "f32", shape, storage.data()};
}

}  // namespace

int main(int argc, char** argv) {
  if (argc != 2) return static_cast<int>(tensorferry::Status::kUsageError);
  const std::string bytes(std::istreambuf_iterator<char>(std::cin), {});
  const tensorferry::ModelBytes model{bytes.data(), bytes.size()};

  const tensorferry::InspectionResult inspection = tensorferry::inspect_model(model);
  if (!inspection.summary) return report_result(inspection);
  std::map<std::string, std::vector<float>> storage;
  tensorferry::ArraySet samples;
  for (const tensorferry::TensorInfo& input : inspection.summary->inputs)
    samples.push_back(make_samples(input, storage[input.name]));

  tensorferry::ConvertOptions options;
  options.quantize = tensorferry::QuantizationMode::kInt8;
  options.calibrate = std::vector<tensorferry::ArraySet>{samples};
  const tensorferry::ConversionResult result = tensorferry::convert_model(model, argv[1], options);
  if (result.verification) {
    for (const tensorferry::OutputComparison& output : result.verification->outputs) {
      if (output.sqnr_decibels) std::cout << output.name << ": SQNR " << *output.sqnr_decibels << " dB\n";
    }
  }
  return report_result(result);
}
