// Accuracy of a reduced-precision model relative to its source, accumulated over samples.
#pragma once

#include <optional>
#include <string>

#include "analysis/channel_sqnr.h"

namespace tensorferry {

// The signal and noise energy of an output.
struct SignalStatistics {
  double signal = 0;
  double noise = 0;
  double sum = 0;
  double count = 0;

  void add(const Tensor& expected, const Tensor& actual);
  double get_relative_noise() const { return noise == 0 ? 0 : noise / signal; }
};

struct AccuracyMetrics {
  enum AgreementKind { kTop1, kLabels, kDetections };
  std::optional<double> sqnr_db;    // of a float output
  std::optional<double> agreement;  // the fraction of equal predictions
  AgreementKind agreement_kind = kTop1;
  std::optional<ChannelSqnr> worst_channel;
  bool differs_only_in_ties = false;  // every top-1 mismatch was a near tie in the source
  bool is_unacceptable = false;
  std::string violation;  // the accuracy requirement that an unacceptable output fails

  // As in `signal to noise 31.2 dB, 98% of the top-1 answers agree`.
  std::string to_string() const;
};

class AccuracyAccumulator {
 public:
  // `detection_outputs` has the indices of the outputs that together list detections, one in each row.
  explicit AccuracyAccumulator(Ints detection_outputs) : detection_outputs_(std::move(detection_outputs)) {}

  void add(const Tensors& expected, const Tensors& actual);
  std::vector<AccuracyMetrics> compute_metrics() const;

 private:
  struct OutputStatistics {
    SignalStatistics statistics;
    bool is_float = true;
    bool is_probability = true;  // all values are in [0, 1]
    bool is_count = true;        // the output is the number of detections in each image
    int64_t match_count = 0;
    int64_t prediction_count = 0;
    int64_t tie_count = 0;
    // Of the labels other than the most frequent one of their tensor.
    int64_t foreground_count = 0;
    int64_t foreground_match_count = 0;
    std::vector<ChannelStatistics> axes;

    void add_scores(const Tensor& expected, const Tensor& actual);
    void add_labels(const Tensor& expected, const Tensor& actual);
  };

  static std::string find_violation(const OutputStatistics& totals, const AccuracyMetrics& output, double min_sqnr_db);

  Ints detection_outputs_;
  std::vector<OutputStatistics> outputs_;
  OutputStatistics detections_;
};

}  // namespace tensorferry
