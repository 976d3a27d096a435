#include "verification/verify.h"

#include <algorithm>
#include <ranges>

#include "support/error.h"
#include "support/strings.h"
#include "verification/model_comparator.h"
#include "verification/trials.h"

namespace tensorferry {
namespace {

Selection select_static_shapes(const Graph& converted, ModelUnderTest source, const VerificationOptions& options,
                               const Permutations& permutations) {
  const std::vector<Ints> shapes =
      get_shapes(TrialGenerator(source, {}, options, false).generate_trial().value().inputs);
  Selection selection;
  for (size_t i = 0; i < std::min(shapes.size(), converted.inputs().size()); ++i)
    selection.inputs.push_back(
        {converted.input_names[i],
         to_shape(permutations.empty() ? shapes[i] : select_elements(shapes[i], permutations[i]))});
  return selection;
}

// Some files fail type inference with dynamic dimensions. They are imported with the shapes of the source's first
// trial.
std::unique_ptr<ModelUnderTest> import_converted_model(const Model& converted, const Model& source,
                                                       const VerificationOptions& options,
                                                       const Permutations& permutations,
                                                       const GraphTransform& simulate_runtime) {
  try {
    return std::make_unique<ModelUnderTest>(converted, Selection(), simulate_runtime);
  } catch (const Error&) {
    Report ignored;
    const Graph graph = converted.import_graph({}, ignored);
    if (std::ranges::all_of(graph.inputs(), &ValueInfo::is_static)) throw;
    return std::make_unique<ModelUnderTest>(
        converted, select_static_shapes(graph, ModelUnderTest(source, options.selection), options, permutations),
        simulate_runtime);
  }
}

// The converted model may be a subgraph of the source, or have static shapes where the source's are dynamic. These
// selections derive that from its inputs and outputs.
std::vector<Selection> get_candidate_selections(const Graph& converted, const Selection& requested) {
  Selection with_outputs = requested;
  if (requested.outputs.empty()) with_outputs.outputs = converted.output_names;
  std::vector<Selection> selections{requested, with_outputs, with_outputs, requested};
  for (size_t i = 0; requested.inputs.empty() && i < converted.inputs().size(); ++i) {
    const std::string& name = converted.input_names[i];
    if (std::ranges::contains(requested.constants, name, &ConstantRequest::name)) continue;
    for (Selection& selection : std::span(selections).last(2))
      selection.inputs.push_back({name, converted.inputs()[i]->shape});
  }
  return selections;
}

VerificationResult compare_conversion(const Model& source, const Path& converted_path, const ConversionInfo& info,
                                      const VerificationOptions& options) {
  ModelUnderTest tested_source(source, options.selection);
  std::optional<Model> model;
  std::unique_ptr<ModelUnderTest> tested_converted;
  std::vector<IoMapping> mappings;
  try {
    model.emplace(converted_path);
    tested_converted = import_converted_model(*model, source, options, info.permutations, info.simulate_runtime);
    mappings.push_back(
        IoMapping::make_positional(tested_source.declared, tested_converted->declared, info.permutations));
  } catch (const EvaluationLimitError&) {
    throw;
  } catch (const SourceEvaluationError& error) {
    return {.verdict = VerificationResult::kInconclusive,
            .remark = fmt::format("the source runs on no synthetic input: {}", error.what())};
  } catch (const Error& error) {
    return {.verdict = VerificationResult::kFailed,
            .remark = fmt::format("the converted file cannot be imported: {}", error.what())};
  }
  const ModelPair models{tested_source, *tested_converted, mappings, &info};
  // An explicit tolerance applies to lossy conversions too.
  if (info.precision == ConversionInfo::kPreserved || options.tolerance != kDefaultTolerance)
    return verify_equivalence(models, options);
  const VerificationResult exact =
      info.precision == ConversionInfo::kRoundingRemoved ? verify_equivalence(models, options) : VerificationResult();
  return exact.verdict == VerificationResult::kPassed ? exact : verify_accuracy(models, options);
}

VerificationResult compare_models(const Model& source, const Model& converted, const VerificationOptions& options,
                                  const ForeignModelHooks& hooks) {
  std::unique_ptr<ModelUnderTest> tested_converted;
  try {
    tested_converted = import_converted_model(converted, source, options, {}, hooks.simulate_runtime);
  } catch (const EvaluationLimitError&) {
    throw;
  } catch (const Error& error) {
    fail(error.code(), "cannot read {}: {}", converted.path().string(), error.what());
  }
  // Uses the first selection whose names match, or else the first for which a mapping exists.
  std::unique_ptr<ModelUnderTest> tested_source;
  std::vector<IoMapping> mappings;
  Remarks remarks;
  std::exception_ptr failure;
  const Graph& graph = tested_converted->declared;
  for (const Selection& selection : get_candidate_selections(graph, options.selection)) {
    const bool is_requested = !tested_source && !failure;
    try {
      auto candidate = std::make_unique<ModelUnderTest>(source, selection);
      std::vector<IoMapping> candidate_mappings =
          IoMapping::infer_candidates(candidate->declared, graph, selection.constants);
      const bool names_match = contains_all_names(candidate->declared.output_names, graph.output_names) &&
                               contains_all_names(candidate->declared.input_names, graph.input_names);
      if (tested_source && !names_match) continue;
      tested_source = std::move(candidate);
      mappings = std::move(candidate_mappings);
      if (!is_requested)
        remarks.add(fmt::format("the converted model was compared with the source's subgraph from {} to {}",
                                join(tested_source->declared.input_names, ", "),
                                join(tested_source->declared.output_names, ", ")));
      if (names_match) break;
    } catch (const Error& error) {
      if (is_requested && dynamic_cast<const UsageError*>(&error)) throw;
      if (is_requested) failure = std::current_exception();
    }
  }
  if (!tested_source) std::rethrow_exception(failure);
  return verify_equivalence({*tested_source, *tested_converted, mappings, nullptr, remarks, hooks.lowerings}, options);
}

// Exceeding a resource limit is inconclusive. `advice` is appended to the remark of an inconclusive verdict.
VerificationResult run_comparison(const std::function<VerificationResult()>& compare, std::string_view advice) {
  VerificationResult result;
  try {
    result = compare();
  } catch (const EvaluationLimitError& error) {
    result.remark = describe_resource_limit(error);
  } catch (const std::bad_alloc& error) {
    result.remark = describe_resource_limit(error);
  }
  if (result.verdict == VerificationResult::kInconclusive)
    result.remark += fmt::format("{}{}", result.remark.empty() ? "" : "; ", advice);
  return result;
}

}  // namespace

std::vector<TensorSpec> get_tensor_specs(const std::vector<std::string>& names, const Values& values) {
  std::vector<TensorSpec> specs;
  for (const auto& [name, value] : std::views::zip(names, values))
    specs.push_back({name, {value->dtype, value->shape}});
  return specs;
}

VerificationResult verify_conversion(const Model& source, const Path& converted_path, const ConversionInfo& info,
                                     const VerificationOptions& options) {
  return run_comparison([&] { return compare_conversion(source, converted_path, info, options); },
                        "give representative inputs with <option:data>, or skip verification with <option:no-verify>");
}

VerificationResult verify_models(const Model& source, const Model& converted, const VerificationOptions& options,
                                 const ForeignModelHooks& hooks) {
  return run_comparison([&] { return compare_models(source, converted, options, hooks); },
                        "give representative inputs with <option:data>");
}

}  // namespace tensorferry
