#include "driver/convert.h"

#include <array>
#include <ranges>
#include <utility>

#include "driver/accuracy.h"
#include "driver/command_line.h"
#include "driver/fixits.h"
#include "driver/image_range.h"
#include "driver/prepare.h"
#include "driver/reproducer/reproducer.h"
#include "driver/results.h"
#include "driver/suggestions.h"
#include "eval/quantized.h"
#include "frontends/unsupported_files.h"
#include "ops/quantize.h"
#include "quantization/quantize.h"
#include "report/html_report.h"
#include "rewrite/pass_manager.h"
#include "verification/verify.h"

namespace tensorferry {
namespace {

// A note on the samples that calibration or verification used.
constexpr DiagnosticCode kSamplesUsed{"samples-used"};
// A note that the weights are in a file beside the output.
constexpr DiagnosticCode kExternalDataWritten{"external-data-written"};

constexpr int64_t kMaxVerificationSamples = 16;

QuantizationOptions make_quantization_options(const api::ConvertOptions& options) {
  using enum QuantizationOptions::Mode;
  return {std::array{kNone, kFloat16, kDynamic, kInt8}.at(std::to_underlying(options.quantize)),
          std::array{DType::f32, DType::i8, DType::u8}.at(std::to_underlying(options.io_type)), options.max_error};
}

VerificationOptions make_verification_options(const Request& request) {
  return {.selection = request.get_selection(),
          .tolerance = request.options.tolerance,
          .data = request.get_sample_options(request.options.data),
          .uses_frameworks = request.options.real,
          .measures_layer_errors = !request.options.report.empty(),
          .progress = request.progress};
}

// For each runtime that reads the format of `converted`.
std::vector<GraphTransform> get_lowerings(const Model& converted) {
  std::vector<GraphTransform> lowerings;
  for (const BackendPtr& backend : find_backends_for_format(converted.get_format_name())) {
    lowerings.emplace_back([backend](Graph& graph) {
      Report ignored;
      PassManager(ignored).run(graph, concat_vectors({make_simplify_pass()}, backend->build_pipeline()));
    });
  }
  return lowerings;
}

// The state of one request. Its output file is committed last.
class Job {
 public:
  explicit Job(Request request)
      : request_(std::move(request)), backend_(select_backend(request_)), model_(request_.model) {
    reject_file_conflicts(request_, model_);
    if (!options_.report.empty()) html_report_.emplace(options_.report);
  }

  api::InspectionResult inspect_model() {
    summarize_model(prepare_graph_with_any_output());
    if (backend_) result_.summary->rejections = to_api(backend_->audit_source(model_, get_selection(), report_.errors));
    finish_result(!backend_ || report_.errors.empty());
    write_html_report<api::InspectionResult>(result_);
    return std::move(result_);
  }

  api::ConversionResult convert_model() {
    validate_quantization_options(quantization_, backend_->get_quantization_scheme());
    if (!is_lossy() && has_samples(options_.calibrate))
      fail<UsageError>(kInvalidOption, "<option:calibrate> goes with <option:quantize>");
    OutputFile file(request_.output);
    result_.output = request_.output;
    if (convert_to_file(file)) {
      verify_file(file);
      if (pixel_range_samples_ && !is_successful()) verify_in_pixel_range(file);
      if (needs_accuracy_fallback()) {
        info_.precision = ConversionInfo::kReduced;
        verify_file(file);
      }
    }
    if (is_successful()) result_.bytes_written = file.size();
    if (!is_successful()) result_.trtexec.clear();
    finish_result(is_successful());
    write_html_report(result_);
    if (is_successful()) file.commit();
    return std::move(result_);
  }

  api::VerificationResult verify_model() {
    const Model converted(request_.output);
    require_image_range_for_verification(request_, model_, converted, verification_options_.data);
    const ForeignModelHooks hooks{[&](Graph& graph) { simulate_added_quantization(graph, converted); },
                                  get_lowerings(converted)};
    const VerificationResult verification = verify_models(model_, converted, verification_options_, hooks);
    api::VerificationResult result;
    result.verification = to_api(verification);
    result.status =
        std::array{api::Status::kSuccess, api::Status::kFailure, api::Status::kMismatch}.at(verification.verdict);
    if (html_report_) {
      Report ignored;
      html_report_->set_source_graph(model_.import_graph(get_selection(), ignored));
      html_report_->set_converted_graph(converted.import_graph({}, ignored));
    }
    write_html_report(result);
    return result;
  }

 private:
  const Selection& get_selection() const { return verification_options_.selection; }
  bool is_lossy() const { return quantization_.mode != QuantizationOptions::kNone; }
  bool has_verdict(VerificationResult::Verdict verdict) const {
    return verification_ && verification_->verdict == verdict;
  }
  bool is_successful() const {
    return report_.errors.empty() && (!verification_ || has_verdict(VerificationResult::kPassed));
  }

  // The default synthetic inputs are nearly black to a model for pixels in [0, 255], which exaggerates its error.
  void verify_in_pixel_range(OutputFile& file) {
    const std::optional<VerificationResult> first_verification = verification_;
    info_.samples = pixel_range_samples_;
    verify_file(file);
    if (is_successful()) report_.notes.add(kSamplesUsed, "the samples are synthetic images with pixels in [0, 255]");
    if (!is_successful()) verification_ = first_verification;
  }

  // Where a quantized source runs in float, single rounding differences can grow until no tolerance applies.
  bool needs_accuracy_fallback() const {
    const SampleOptions& data = verification_options_.data;
    return is_source_quantized_ && backend_->dequantizes_source() && !is_lossy() &&
           has_verdict(VerificationResult::kInconclusive) &&
           !(contains_images(data.path) && needs_image_range(data, interface_));
  }

  // For a file from any tool. Dynamic quantization that the source has too is simulated on neither side.
  void simulate_added_quantization(Graph& graph, const Model& converted) const {
    const std::vector<BackendPtr> backends = find_backends_for_format(converted.get_format_name());
    if (backends.empty() || !has_node(graph, has_weight_only_quantization)) return;
    const Backend& backend = *backends.front();
    Report source_report;
    Report converted_report;
    const Graph source = model_.import_graph(get_selection(), source_report);
    converted.import_graph({}, converted_report);
    if (backend.has_dynamic_quantization(graph, converted_report) &&
        !backend.has_dynamic_quantization(source, source_report))
      backend.simulate_dynamic_quantization(graph);
  }

  Graph prepare_graph() {
    request_.progress("Reading", 0);
    Graph graph = model_.import_graph(get_selection(), report_);
    if (html_report_) html_report_->set_source_graph(graph);
    is_source_quantized_ = has_node(graph, [](const Node& node) { return node.as<Quantize>() != nullptr; });
    // Simplification folds a normalization into the first convolution.
    if (is_lossy()) inferred_normalization_ = infer_image_normalization(graph);
    const auto record_interface = [&](const Graph& simplified) {
      for (const auto& [name, input] : std::views::zip(simplified.input_names, simplified.inputs()))
        interface_.add_input(name, input->dtype, input->shape);
    };
    const auto record_step = [&](const RewriteStep& step) {
      request_.progress("Converting", 0);
      if (html_report_) html_report_->record_step(step);
    };
    info_.permutations = lower_graph(graph, backend_, options_.layout, report_, record_interface, record_step);
    return graph;
  }

  // Inspection takes the most likely output where a conversion requires the user to select one.
  Graph prepare_graph_with_any_output() {
    try {
      return prepare_graph();
    } catch (const AmbiguousOutputError& error) {
      verification_options_.selection.outputs = request_.options.outputs = {error.suggestion.name};
      return prepare_graph();
    }
  }

  void summarize_model(const Graph& graph) {
    if (html_report_ && backend_) html_report_->set_converted_graph(graph);
    result_.summary = api::ModelSummary{.model = request_.get_model_name(),
                                        .format = std::string(model_.get_format_name()),
                                        .producer = report_.producer,
                                        .target = backend_ ? backend_->get_name() : "",
                                        .likely_outputs = report_.likely_outputs,
                                        .source_ops = report_.source_ops};
    summarize_graph(graph, options_.ir, *result_.summary);
  }

  // Returns whether it wrote the file. The graph is freed before verification needs the memory.
  bool convert_to_file(OutputFile& file) {
    Graph graph = prepare_graph();
    if (is_successful() && is_lossy()) verify_and_quantize(graph);
    summarize_model(graph);
    if (!is_successful()) return false;
    // Precision is lost only where an option requests it, or where the source loses it too.
    serialize_graph(graph, file, quantization_.has_int8_weights() || report_.has_dynamic_quantization, report_.notes);
    if (const OutputFile* data = file.get_external_data_file()) {
      const std::string path = data->destination().string();
      if (model_.contains_file(path))
        fail<UsageError>(kFileConflict, "the output's weights would replace {}, which is part of the source", path);
      report_.notes.add(kExternalDataWritten, "the weights are too large for one ONNX file, and are in " + path);
    }
    result_.trtexec = backend_->format_build_command(graph, request_.output);
    return true;
  }

  void serialize_graph(const Graph& graph, OutputFile& file, bool quantizes_dynamically, Diagnostics& notes) const {
    request_.progress("Writing", 0);
    backend_->serialize(graph, file, quantizes_dynamically, notes);
  }

  void verify_file(OutputFile& file) {
    if (!options_.verify) return;
    info_.run_pipeline = [this](Graph& graph, const RewriteListener& listener) {
      Report ignored;
      lower_graph(graph, backend_, options_.layout, ignored, {}, listener);
    };
    verification_ = verify_conversion(model_, file.flush_temporary_file(), info_, verification_options_);
    if (info_.precision == ConversionInfo::kReduced)
      apply_accuracy_requirements(*verification_, quantization_, info_.samples || has_samples(options_.data));
  }

  // Returns how to read the calibration samples, and completes the options of the verification samples likewise. If
  // the pixel range of images is unknown, it reports an error with a suggestion for each convention instead.
  SampleOptions resolve_image_range(const Graph& graph) {
    SampleOptions& data = verification_options_.data;
    SampleOptions calibration = request_.get_sample_options(options_.calibrate);
    const bool calibrates_on_images = contains_images(calibration.path);
    const bool verifies_on_images = contains_images(data.path);
    if (!calibrates_on_images && !verifies_on_images) return calibration;
    if (needs_image_range(data, interface_)) {
      if (!inferred_normalization_ || data.scales_images()) {
        const api::SampleSource& images = calibrates_on_images ? options_.calibrate : options_.data;
        result_.suggestions = suggest_image_normalizations(request_, images, graph, interface_);
        report_.errors.add(kUnknownImageRange, describe_unknown_image_range(interface_));
        return calibration;
      }
      calibration.set_normalization(*inferred_normalization_);
      data.set_normalization(*inferred_normalization_);
    }
    if (!verifies_on_images || !calibrates_on_images) {
      SampleOptions& arrays = verifies_on_images ? calibration : data;
      arrays.set_normalization({});
      arrays.bgr = false;
    }
    return calibration;
  }

  // Quantization noise would hide a small conversion error, so the float model is verified first.
  void verify_and_quantize(Graph& graph) {
    require_calibration_ranges(graph, request_);
    const SampleOptions calibration = resolve_image_range(graph);
    if (!is_successful()) return;
    std::optional<Samples> samples;
    if (calibration.has_samples()) samples.emplace(calibration, interface_);
    if (samples) report_.notes.add(kSamplesUsed, "calibrating on " + samples->get_description());
    const bool has_data = has_samples(options_.data);
    std::error_code ignored;
    const bool verifies_on_samples =
        samples && (!has_data || std::filesystem::equivalent(get_path(options_.data), calibration.path, ignored));
    const bool holds_out_samples = verifies_on_samples && quantization_.mode == QuantizationOptions::kInt8;
    if (options_.verify && holds_out_samples && samples->size() == 1) {
      fail(kInvalidSamples,
           "{} holds 1 sample, and accuracy must be measured on another; add samples, give others with <option:data>, "
           "or accept an unmeasured result with <option:no-verify>",
           calibration.path.empty() ? "<option:calibrate>" : calibration.path.string());
    }
    if (options_.verify) {
      OutputFile float_file(request_.output);
      Diagnostics ignored_notes;
      serialize_graph(graph, float_file, report_.has_dynamic_quantization, ignored_notes);
      verify_file(float_file);
      // Synthetic inputs may be invalid or degenerate for a model that accepts the samples.
      if (verifies_on_samples && has_verdict(VerificationResult::kInconclusive)) {
        info_.samples = samples->select_evenly(kMaxVerificationSamples);
        verify_file(float_file);
      }
    }
    if (!is_successful()) return;
    if (options_.verify && !samples && !has_data) pixel_range_samples_ = make_pixel_range_samples(graph);
    quantize_graph(graph, backend_->get_quantization_scheme(), quantization_, samples ? &*samples : nullptr,
                   report_.notes, request_.progress);
    info_.precision = ConversionInfo::kReduced;
    if (verifies_on_samples)
      info_.samples = holds_out_samples ? samples->select_held_out() : samples->select_evenly(kMaxVerificationSamples);
    if (quantization_.has_int8_weights())
      info_.simulate_runtime = [this](Graph& converted) { backend_->simulate_dynamic_quantization(converted); };
  }

  void finish_result(bool is_success) {
    const api::Status failure =
        has_verdict(VerificationResult::kFailed) ? api::Status::kMismatch : api::Status::kFailure;
    result_.status = is_success ? api::Status::kSuccess : failure;
    if (verification_) result_.verification = to_api(*verification_);
    if (!report_.errors.empty() && request_.searches_workarounds && result_.suggestions.empty())
      result_.suggestions = find_workarounds(model_, request_, report_.errors);
    result_.diagnostics = to_api(report_.notes);
    for (api::Diagnostic& error : to_api(report_.errors)) {
      if (!result_.suggestions.empty()) error.fixit = result_.suggestions[0].command;
      result_.diagnostics.push_back(std::move(error));
    }
    if (!options_.repro.empty()) write_reproducer(model_, request_, result_);
  }

  template <class Result>
  void write_html_report(const Result& result) {
    if (!html_report_) return;
    html_report_->write(request_.get_model_name(), format_command(request_), render_result(result, request_));
  }

  Request request_;
  const api::ConvertOptions& options_ = request_.options;
  const BackendPtr backend_;
  const Model model_;
  const QuantizationOptions quantization_ = make_quantization_options(options_);
  VerificationOptions verification_options_ = make_verification_options(request_);
  std::optional<HtmlReport> html_report_;
  ConversionInfo info_;
  Graph interface_;  // the inputs that samples must match, before legalization changes their types
  bool is_source_quantized_ = false;
  std::optional<Samples> pixel_range_samples_;
  std::optional<ImageNormalization> inferred_normalization_;
  Report report_;
  std::optional<VerificationResult> verification_;
  api::ConversionResult result_;
};

}  // namespace

api::InspectionResult run_inspection(const Request& request) { return Job(request).inspect_model(); }
api::ConversionResult run_conversion(const Request& request) { return Job(request).convert_model(); }
api::VerificationResult run_verification(const Request& request) { return Job(request).verify_model(); }

}  // namespace tensorferry
