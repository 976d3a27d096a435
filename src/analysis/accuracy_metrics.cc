#include "analysis/accuracy_metrics.h"

#include <algorithm>
#include <cmath>
#include <map>
#include <ranges>

#include "support/error.h"
#include "support/strings.h"

namespace tensorferry {
namespace {

// The accuracy floor. Detectors that keep over 90% of their detections measure 14 to 20 dB.
constexpr double kMinSqnrDb = 12;
constexpr double kMinScoreMapSqnrDb = 9;  // their scores alone measure about 11 dB
constexpr double kMinChannelSqnrDb = 6;
constexpr double kMaxNoiseToVariance = 0.5;
constexpr double kMinAgreement = 0.75;
constexpr double kMinKeptDetections = 0.6;
// Two scores are a near tie if they differ by less than this fraction of the best one's distance from the mean, or of
// the best one itself. If most predictions differ, ties are ignored only above this SQNR.
constexpr double kTieFractionOfSpread = 0.2;
constexpr double kTieFractionOfScore = 0.02;
constexpr double kTieBreakingSqnrDb = 25;
// The foreground of a label map is measured if it has this many elements and this fraction of all.
constexpr int64_t kMinForegroundCount = 64;
constexpr double kMinForegroundFraction = 0.02;
// A detection matches if each of its values is within this tolerance, relative to the largest in its output.
constexpr double kDetectionTolerance = 0.1;

// Returns the class count if exactly one non-batch dimension exceeds 1, or else 0.
int64_t get_class_count(const Tensor& x) {
  const Ints sample_dims = x.rank() > 1 ? drop_front(x.dims(), 1) : x.dims();
  return product(sample_dims) > 1 && contains(sample_dims, product(sample_dims)) ? product(sample_dims) : 0;
}

using Row = std::vector<double>;

// The largest magnitude of the output, but 1 for integers, and for a score or a label after the coordinates of a box.
double get_column_scale(const Row& values, int64_t column, int64_t width) {
  const auto is_integer = [](double x) { return x == std::round(x); };
  if (std::ranges::all_of(values, is_integer)) return 1;
  const auto get_peak = [](auto&& range) {
    return std::ranges::fold_left(range, 0.0, [](double peak, double x) { return std::max(peak, std::abs(x)); });
  };
  auto column_values = values | std::views::drop(column) | std::views::stride(width);
  if (width <= 4) return get_peak(values);
  if (column >= 4 && std::ranges::all_of(column_values, is_integer)) return 1;
  return get_peak(column_values) > 0 && get_peak(column_values) <= 1 ? std::min(get_peak(values), 1.0)
                                                                     : get_peak(values);
}

// A single mismatch among several predictions is tolerated.
bool exceeds_mismatch_limit(int64_t mismatch_count, int64_t count, double min_kept_fraction) {
  return mismatch_count > (count > 1 ? 1 : 0) &&
         static_cast<double>(mismatch_count) > (1 - min_kept_fraction) * static_cast<double>(count);
}

// Returns the normalized detection rows of each image. Integer columns keep scale 1, so they must match exactly.
std::vector<std::vector<Row>> extract_detections(const Tensors& columns, const Tensors& references) {
  const auto is_image_axis = [&](const Tensor& x) { return x.rank() > 1 && x.dim(1) == references[0].dim(1); };
  const bool has_batch =
      std::ranges::all_of(references, is_image_axis) && (references.size() > 1 || references[0].rank() > 2);
  const int64_t length = columns[0].dim(has_batch ? 1 : 0);
  std::vector<std::vector<Row>> images(has_batch ? references[0].dim(0) : 1, std::vector<Row>(length));
  const int64_t count = std::ssize(images) * length;
  for (size_t k = 0; k < columns.size() && count > 0; ++k) {
    const std::vector<double> reference = references[k].to_double_vector();
    const std::vector<double> values = columns[k].to_double_vector();
    const int64_t width = columns[k].size() / count;
    for (int64_t column = 0; column < width; ++column) {
      const double scale = get_column_scale(reference, column, width);
      for (int64_t row = 0; row < count; ++row)
        images[row / length][row % length].push_back(values[row * width + column] / scale);
    }
  }
  return images;
}

// Padding rows repeat at the end, or have no positive value.
void drop_padding(std::vector<Row>& rows) {
  if (rows.size() > 1 && rows.back() == rows[rows.size() - 2]) std::erase(rows, Row(rows.back()));
  std::erase_if(rows, [](const Row& row) { return std::ranges::all_of(row, [](double x) { return x <= 0; }); });
}

bool is_near(const Row& a, const Row& b) {
  return std::ranges::equal(a, b, [](double x, double y) { return std::abs(x - y) <= kDetectionTolerance; });
}

}  // namespace

void SignalStatistics::add(const Tensor& expected, const Tensor& actual) {
  if (expected.dims() != actual.dims()) {
    noise = INFINITY;
    return;
  }
  const Tensor expected_values = expected.cast(DType::f32).materialize();
  const Tensor actual_values = actual.cast(DType::f32).materialize();
  for (int64_t i = 0; i < expected_values.size(); ++i) {
    const double x = expected_values.data<float>()[i];
    const double error = actual_values.data<float>()[i] - x;
    if (is_mask_value(x, actual_values.data<float>()[i])) continue;
    signal += x * x;
    noise += std::isnan(error) ? INFINITY : error * error;
    sum += x;
    ++count;
  }
}

std::string AccuracyMetrics::to_string() const {
  std::vector<std::string> parts;
  if (sqnr_db) parts.push_back(*sqnr_db == INFINITY ? "no error" : fmt::format("signal to noise {:.1f} dB", *sqnr_db));
  if (worst_channel) {
    parts.push_back(fmt::format("{:.1f} dB in the worst channel (index {} of axis {})", worst_channel->sqnr_db,
                                worst_channel->index, worst_channel->axis));
  }
  if (agreement) {
    constexpr std::string_view kPhrases[]{"of the top-1 answers agree", "of the labels agree",
                                          "of the detections are kept"};
    parts.push_back(fmt::format("{:.4g}% {}", std::floor(*agreement * 1000) / 10, kPhrases[agreement_kind]));
  }
  if (differs_only_in_ties) parts.emplace_back("the rest are near ties in the source");
  if (parts.empty()) return is_unacceptable ? violation : "the source detects nothing in these samples";
  return join(parts, ", ") + (violation.empty() ? "" : "; " + violation);
}

void AccuracyAccumulator::OutputStatistics::add_scores(const Tensor& expected, const Tensor& actual) {
  const Tensor reference = expected.cast(DType::f32).materialize();
  const Tensor result = actual.cast(DType::f32).materialize();
  // No format records the channel axis of an output, so both usual ones are measured.
  if (axes.empty() && expected.rank() > 0) {
    axes.emplace_back(expected.rank() - 1, expected.rank() > 2 && expected.dim(-1) > expected.dim(1));
    if (expected.rank() > 2) axes.emplace_back(1, expected.dim(1) > expected.dim(-1));
  }
  is_probability &= std::ranges::all_of(std::span(reference.data<float>(), reference.size()),
                                        [](float x) { return x >= 0 && x <= 1; });
  for (ChannelStatistics& axis : axes) axis.add(reference, result);
  const int64_t width = get_class_count(expected);
  for (int64_t first = 0; width > 0 && first < expected.size(); first += width, ++prediction_count) {
    const std::span scores(reference.data<float>() + first, width);
    const std::span actual_scores(result.data<float>() + first, width);
    const double best = std::ranges::max(scores);
    const int64_t predicted_class = std::ranges::max_element(actual_scores) - actual_scores.begin();
    if (predicted_class == std::ranges::max_element(scores) - scores.begin()) {
      ++match_count;
      continue;
    }
    const double mean = std::ranges::fold_left(scores, 0.0, std::plus()) / static_cast<double>(width);
    const double margin = std::max(kTieFractionOfSpread * (best - mean), kTieFractionOfScore * std::abs(best));
    tie_count += best - scores[predicted_class] <= margin ? 1 : 0;
  }
}

void AccuracyAccumulator::OutputStatistics::add_labels(const Tensor& expected, const Tensor& actual) {
  std::map<double, std::pair<int64_t, int64_t>> counts;  // of all elements and of those that agree, by label
  for (const auto [label, actual_label] : std::views::zip(expected.to_double_vector(), actual.to_double_vector())) {
    ++counts[label].first;
    counts[label].second += label == actual_label ? 1 : 0;
  }
  if (counts.empty()) return;
  const auto [background_count, background_match_count] = std::ranges::max(counts | std::views::values);
  for (const auto& [count, label_match_count] : counts | std::views::values) {
    prediction_count += count;
    match_count += label_match_count;
    foreground_count += count;
    foreground_match_count += label_match_count;
  }
  foreground_count -= background_count;
  foreground_match_count -= background_match_count;
}

std::string AccuracyAccumulator::find_violation(const OutputStatistics& totals, const AccuracyMetrics& output,
                                                double min_sqnr_db) {
  const SignalStatistics& statistics = totals.statistics;
  if (!output.sqnr_db && std::isinf(statistics.noise)) return "the shapes differ";
  if (output.sqnr_db) {
    if (!(*output.sqnr_db >= min_sqnr_db)) return fmt::format("the minimum is {} dB", min_sqnr_db);
    if (output.worst_channel && output.worst_channel->sqnr_db < kMinChannelSqnrDb)
      return fmt::format("the minimum for a channel is {} dB", kMinChannelSqnrDb);
    // The variance of few values is unreliable, so their mean is not subtracted.
    const double variance =
        statistics.signal - (statistics.count < 1000 ? 0 : statistics.sum * statistics.sum / statistics.count);
    if (statistics.noise > kMaxNoiseToVariance * std::max(variance, 1e-4 * statistics.signal))
      return "the noise exceeds half of the output's variance";
  }
  const double minimum = output.agreement_kind == AccuracyMetrics::kDetections ? kMinKeptDetections : kMinAgreement;
  const int64_t mismatch_count = totals.prediction_count - totals.match_count;
  const bool ignores_ties = output.sqnr_db >= kTieBreakingSqnrDb || 2 * mismatch_count <= totals.prediction_count;
  if (exceeds_mismatch_limit(mismatch_count - (ignores_ties ? totals.tie_count : 0), totals.prediction_count, minimum))
    return fmt::format("the minimum is {:.0f}%", 100 * minimum);
  const bool has_foreground = totals.foreground_count >= kMinForegroundCount &&
                              static_cast<double>(totals.foreground_count) >=
                                  kMinForegroundFraction * static_cast<double>(totals.prediction_count);
  if (has_foreground && 2 * totals.foreground_match_count < totals.foreground_count) {
    return fmt::format("only {}% of those other than the most frequent label do, and the minimum is 50%",
                       100 * totals.foreground_match_count / totals.foreground_count);
  }
  return "";
}

void AccuracyAccumulator::add(const Tensors& expected, const Tensors& actual) {
  outputs_.resize(expected.size());
  for (size_t i = 0; i < expected.size(); ++i) {
    OutputStatistics& totals = outputs_[i];
    totals.statistics.add(expected[i], actual[i]);
    totals.is_float = is_float(expected[i].dtype()) || get_element_size(expected[i].dtype()) == 1;
    if (expected[i].dtype() == DType::boolean) totals.is_float = false;
    if (expected[i].dims() != actual[i].dims() || contains(detection_outputs_, static_cast<int64_t>(i))) continue;
    if (totals.is_float) totals.add_scores(expected[i], actual[i]);
    if (!totals.is_float) totals.add_labels(expected[i], actual[i]);
    totals.is_count &= !detection_outputs_.empty() && expected[i].rank() <= 1 &&
                       expected[i].size() <= expected[detection_outputs_[0]].dim(0) &&
                       std::ranges::all_of(expected[i].to_double_vector(), [](double x) { return x == std::round(x); });
  }
  if (detection_outputs_.empty()) return;
  std::vector<std::vector<Row>> expected_values =
      extract_detections(select_elements(expected, detection_outputs_), select_elements(expected, detection_outputs_));
  const std::vector<std::vector<Row>> actual_values =
      extract_detections(select_elements(actual, detection_outputs_), select_elements(expected, detection_outputs_));
  for (size_t image = 0; image < expected_values.size(); ++image) {
    drop_padding(expected_values[image]);
    detections_.prediction_count += std::ssize(expected_values[image]);
    detections_.match_count += std::ranges::count_if(expected_values[image], [&](const Row& row) {
      return std::ranges::any_of(actual_values[image], [&](const Row& other) { return is_near(row, other); });
    });
  }
}

std::vector<AccuracyMetrics> AccuracyAccumulator::compute_metrics() const {
  // The score maps of a detector's heads are channels of one quantity, and a head with no object is mostly noise.
  const auto is_score_map = [](const OutputStatistics& totals) {
    return totals.is_probability && totals.axes.size() > 1;
  };
  SignalStatistics score_maps;
  for (const OutputStatistics& totals : outputs_ | std::views::filter(is_score_map)) {
    score_maps.signal += totals.statistics.signal;
    score_maps.noise += totals.statistics.noise;
  }
  const bool score_maps_pass = -10 * std::log10(score_maps.get_relative_noise()) >= kMinScoreMapSqnrDb;
  std::vector<AccuracyMetrics> metrics;
  for (int64_t i = 0; i < std::ssize(outputs_); ++i) {
    const bool is_detection = contains(detection_outputs_, i);
    const OutputStatistics& totals = is_detection ? detections_ : outputs_[i];
    const SignalStatistics& statistics = totals.statistics;
    AccuracyMetrics& output = metrics.emplace_back();
    output.agreement_kind = is_detection ? AccuracyMetrics::kDetections
                                         : (totals.is_float ? AccuracyMetrics::kTop1 : AccuracyMetrics::kLabels);
    if (totals.prediction_count > 0)
      output.agreement = static_cast<double>(totals.match_count) / static_cast<double>(totals.prediction_count);
    if (totals.is_float && !is_detection) output.sqnr_db = -10 * std::log10(statistics.get_relative_noise());
    for (const ChannelStatistics& axis : totals.axes) {
      const std::optional<ChannelSqnr> worst = axis.find_worst_channel();
      if (worst && (!output.worst_channel || worst->sqnr_db < output.worst_channel->sqnr_db))
        output.worst_channel = worst;
    }
    output.differs_only_in_ties =
        totals.tie_count > 0 && totals.match_count + totals.tie_count == totals.prediction_count;
    if (is_detection || detection_outputs_.empty() || !totals.is_count || std::isinf(statistics.noise)) {
      output.violation =
          find_violation(totals, output, is_score_map(totals) && score_maps_pass ? kMinChannelSqnrDb : kMinSqnrDb);
    } else if (statistics.noise > std::max(kMaxNoiseToVariance * statistics.signal, statistics.count)) {
      // Detections near the score threshold are unstable, so their count need not be exact.
      output.violation = "the number of detections differs by more than 70%";
    }
    output.is_unacceptable = !output.violation.empty();
  }
  return metrics;
}

}  // namespace tensorferry
