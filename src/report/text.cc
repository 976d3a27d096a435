#include <fmt/core.h>

#include <algorithm>
#include <ranges>
#include <span>
#include <sstream>

#include "api/results.h"
#include "report/render.h"
#include "support/strings.h"

namespace tensorferry {
namespace {

constexpr size_t kMaxNodesShown = 3;

std::string format_nodes(std::span<const std::string> nodes) {
  const auto shown = nodes | std::views::take(kMaxNodesShown) | std::ranges::to<std::vector>();
  const size_t omitted_count = nodes.size() - shown.size();
  return join(shown, ", ") + (omitted_count > 0 ? fmt::format(" and {} more", omitted_count) : "");
}

// As in `3.47 M`, before a unit.
std::string format_with_si_prefix(int64_t count) {
  auto value = static_cast<double>(count);
  size_t power = 0;
  for (; value >= 999.5; value /= 1000) ++power;
  return fmt::format("{:.3g} {}", value, std::array{"", "k", "M", "G", "T", "P", "E"}[power]);
}

std::string format_count(int64_t count, std::string_view noun) {
  return fmt::format("{}{}{}", format_with_si_prefix(count), count < 1000 ? "" : " ", noun);
}

// The most frequent op comes first.
std::vector<std::string> format_op_column(const std::string& heading, const std::map<std::string, int64_t>& counts) {
  std::vector<std::pair<std::string, int64_t>> sorted(counts.begin(), counts.end());
  std::ranges::stable_sort(sorted, std::greater(), [](const auto& entry) { return entry.second; });
  std::vector<std::string> lines{heading};
  for (const auto& [op, count] : sorted) lines.push_back(fmt::format("{:6}  {}", count, op));
  return lines;
}

std::string format_comparison(const api::OutputComparison& output) {
  if (!output.limit) return output.accuracy_description;
  const double agreement = 100 * (1 - output.distance);
  switch (output.measure) {
    using enum api::OutputComparison::Measure;
    case kRelativeError: return fmt::format("relative error {:.2g} (limit {:.2g})", output.distance, *output.limit);
    case kDifferingValues: return fmt::format("{:.4g}% of the values agree", agreement);
    case kUnmatchedRows: return fmt::format("{:.4g}% of the rows agree, in any order", agreement);
    default: return "the shapes differ";
  }
}

// As in `image: f32[1,N,?]`.
std::string format_tensor(const api::TensorInfo& info) {
  std::vector<std::string> dims;
  for (const api::Dimension& dimension : info.shape) {
    const auto format_value = [](const auto& value) { return fmt::format("{}", value); };
    dims.push_back(dimension == api::Dimension(api::kUnknownDimension) ? "?" : std::visit(format_value, dimension));
  }
  return fmt::format("{}: {}[{}]", info.name, info.dtype, join(dims, ","));
}

std::string format_tensors(const std::vector<api::TensorInfo>& infos) {
  return join(infos | std::views::transform(format_tensor) | std::ranges::to<std::vector>(), ", ");
}

// Every line passes through here, so no name from a model reaches the terminal unescaped.
class TextWriter {
 public:
  enum AnsiColor { kDefault = 0, kRed = 31, kGreen = 32, kYellow = 33, kCyan = 36 };

  explicit TextWriter(ColorMode mode) : mode_(mode) {}

  std::string text;

  void write_line(AnsiColor color, std::string_view label, std::string_view line) {
    const bool is_colored = mode_ == ColorMode::kTerminal && color != kDefault;
    text += is_colored ? fmt::format("\x1b[1;{}m{}\x1b[0m", static_cast<int>(color), label) : std::string(label);
    text += escape_unprintable(line) + "\n";
  }
  void write_line(std::string_view line) { write_line(kDefault, "", line); }

  void write_diagnostics(AnsiColor color, std::string_view label, const std::vector<api::Diagnostic>& diagnostics) {
    for (const api::Diagnostic& diagnostic : diagnostics) {
      write_line(color, label, diagnostic.message);
      if (!diagnostic.nodes.empty()) write_line("  at " + format_nodes(diagnostic.nodes));
    }
  }

  void write_notes(const api::CallResult& result) {
    write_diagnostics(kCyan, "note: ", get_diagnostics(result, api::Severity::kNote));
  }

  void write_errors(const api::CallResult& result, std::string_view label = "error: ") {
    write_diagnostics(kRed, label, get_diagnostics(result, api::Severity::kError));
    for (const api::Suggestion& suggestion : result.suggestions) {
      write_line(kGreen, "help: ", suggestion.text);
      write_line("  " + suggestion.command);
    }
  }

  void write_interface(const api::ModelSummary& summary) {
    for (const api::TensorInfo& input : summary.inputs) write_line("  input   " + format_tensor(input));
    for (const api::TensorInfo& output : summary.outputs) write_line("  output  " + format_tensor(output));
  }

  void write_likely_outputs(const std::vector<std::string>& names) {
    if (names.empty()) return;
    write_line("  the file declares no outputs; candidates, the most likely first:");
    for (const auto& [i, name] : std::views::enumerate(names)) write_line(fmt::format("  {:6}. {}", i + 1, name));
  }

  void write_op_counts(const api::ModelSummary& summary) {
    const auto left = format_op_column("ops in the file", summary.source_ops);
    const auto right = format_op_column(summary.target.empty() ? "as read" : "as written", summary.ops);
    const size_t width = std::ranges::max(left, {}, &std::string::size).size();
    for (size_t i = 0; i < std::max(left.size(), right.size()); ++i) {
      const std::string first = i < left.size() ? left[i] : "";
      write_line("  " + (i < right.size() ? fmt::format("{:{}}    {}", first, width, right[i]) : first));
    }
  }

  void write_costs(const api::ModelSummary& summary) {
    std::vector<std::string> costs{format_count(summary.parameters, "parameters")};
    if (summary.multiply_adds) costs.push_back(format_count(*summary.multiply_adds, "multiply-adds"));
    if (summary.peak_activation_bytes)
      costs.push_back(format_with_si_prefix(*summary.peak_activation_bytes) + "B peak activation memory");
    const bool is_complete = summary.multiply_adds && summary.peak_activation_bytes;
    write_line("  " + join(costs, ", ") + (is_complete ? "" : "; the other costs depend on dynamic dimensions"));
  }

  void write_verification(const api::Verification& verification) {
    const std::string inputs = format_tensors(verification.inputs);
    std::string method =
        verification.source_runtime == verification.converted_runtime
            ? " in " + verification.source_runtime
            : fmt::format(" between {} and {}", verification.source_runtime, verification.converted_runtime);
    method = verification.outputs.empty() ? "" : method + (inputs.empty() ? "" : ", with " + inputs);
    switch (verification.verdict) {
      case api::Verdict::kPassed: write_line(kGreen, "Verified", method); break;
      case api::Verdict::kInconclusive: write_line(kYellow, "Not verified", method); break;
      case api::Verdict::kFailed: write_line(kRed, "error: ", "the numbers differ" + method); break;
    }
    for (const api::OutputComparison& output : verification.outputs) {
      write_line(output.passed ? kGreen : kRed, output.passed ? "  ok      " : "  FAILED  ",
                 output.name + ": " + format_comparison(output));
    }
    for (const auto& other : verification.other_inputs) write_line("  also with " + format_tensors(other));
    if (!verification.remark.empty()) write_line("  " + verification.remark);
    if (verification.divergence) write_divergence(*verification.divergence);
    if (!verification.cause.empty()) write_line(kCyan, "cause: ", verification.cause);
  }

 private:
  void write_divergence(const api::Divergence& divergence) {
    write_line(kCyan, "first difference: ", divergence.nodes[0]);
    if (divergence.nodes.size() > 1)
      write_line("  or in a node fused with it: " + format_nodes(std::span(divergence.nodes).subspan(1)));
    write_line("  source     " + divergence.op);
    if (divergence.converted_op.empty()) return;
    write_line(fmt::format("  converted  {}, at {}", divergence.converted_op, divergence.converted_node));
    if (divergence.error > 0)
      write_line(fmt::format("  the operands match, and the result has a relative error of {:.2g}", divergence.error));
  }

  ColorMode mode_;
};

}  // namespace

std::string to_text(const api::CallResult& result, ColorMode color) {
  TextWriter writer(color);
  writer.write_errors(result);
  return writer.text;
}

std::string to_text(const api::InspectionResult& result, ColorMode color) {
  if (!result.summary) return to_text(api::CallResult(result), color);
  const api::ModelSummary& summary = *result.summary;
  TextWriter writer(color);
  writer.write_line(summary.format + (summary.producer.empty() ? "" : ": " + summary.producer) +
                    (summary.target.empty() ? "" : "; as converted for " + summary.target));
  writer.write_interface(summary);
  writer.write_likely_outputs(summary.likely_outputs);
  writer.write_costs(summary);
  writer.write_op_counts(summary);
  std::istringstream ir(summary.ir);
  for (std::string line; std::getline(ir, line);) writer.write_line(line);
  writer.write_notes(result);
  writer.write_diagnostics(TextWriter::kRed, "as it is: ", summary.rejections);
  writer.write_errors(result, "obstacle: ");
  if (!summary.target.empty() && result) writer.write_line(TextWriter::kGreen, "No obstacles", "");
  return writer.text;
}

std::string to_text(const api::ConversionResult& result, ColorMode color) {
  TextWriter writer(color);
  if (result.summary && result.bytes_written) {
    const api::ModelSummary& summary = *result.summary;
    const int64_t op_count = std::ranges::fold_left(summary.ops | std::views::values, int64_t{0}, std::plus());
    writer.write_line(
        TextWriter::kGreen, "Converted",
        fmt::format(" {} ({}) to {} ({}): {} op{}, {}B", summary.model, summary.format, result.output.string(),
                    summary.target, op_count, op_count == 1 ? "" : "s", format_with_si_prefix(*result.bytes_written)));
    writer.write_interface(summary);
  }
  writer.write_notes(result);
  if (result.verification) writer.write_verification(*result.verification);
  writer.write_errors(result);
  if (!result.trtexec.empty()) writer.write_line(TextWriter::kCyan, "Build the engine with: ", result.trtexec);
  if (result.summary && !result.bytes_written) writer.write_line(result.output.string() + " was not written.");
  return writer.text;
}

std::string to_text(const api::VerificationResult& result, ColorMode color) {
  TextWriter writer(color);
  if (result.verification) writer.write_verification(*result.verification);
  writer.write_errors(result);
  return writer.text;
}

}  // namespace tensorferry
