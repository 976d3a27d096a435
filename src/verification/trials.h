// Generates inputs that the source accepts, and on which its outputs are non-degenerate.
#pragma once

#include <deque>
#include <set>

#include "support/error.h"
#include "verification/model_under_test.h"
#include "verification/result.h"
#include "verification/synthetic_inputs.h"

namespace tensorferry {

struct Trial {
  Tensors inputs;
  Tensors outputs;   // the source's, in the built-in evaluator
  Tensors recorded;  // the source's in its own framework, if the data holds them
  bool is_non_degenerate = false;
};

struct SourceEvaluationError : Error {
  using Error::Error;
};

class TrialGenerator {
 public:
  // `shapes` further constrains the input shapes. Throws if the user's data does not match the source's inputs.
  TrialGenerator(ModelUnderTest& source, const std::vector<Shape>& shapes, const VerificationOptions& options,
                 bool is_thorough, int64_t max_sample_count = 8);

  // Replaces all other inputs with `samples`. `permutations` map the source's layout to theirs.
  void use_samples(const Samples& samples, const std::vector<Ints>& permutations);

  // Returns the user's samples, or a cost-dependent number of non-degenerate trials, or else some degenerate ones.
  // Throws SourceEvaluationError if the source rejects every input, EvaluationLimitError if a run exceeds its budget,
  // and Error if a sample cannot be read.
  std::optional<Trial> generate_trial();
  // Once `generate_trial` is exhausted: trials at other values of the dynamic dimensions. Skips sizes that the source
  // rejects.
  std::optional<Trial> generate_resized_trial();
  // Empty for synthetic inputs.
  const std::string& get_data_description() const { return data_description_; }

 private:
  // An input's index, an axis, and whether the dimension is 1 (-1), even (0) or odd (1).
  using SizeClass = std::tuple<size_t, size_t, int64_t>;

  InputDistribution get_distribution(int64_t index) const;
  std::optional<Trial> generate_unfiltered_trial();
  void switch_to_small_shapes();
  Trial run_source(Tensors inputs, const EvaluationCost& limit);
  void accept_trial(const Trial& trial);
  static std::set<SizeClass> classify_sizes(const std::vector<Ints>& shapes);

  ModelUnderTest& source_;
  const VerificationOptions& options_;
  const std::vector<Shape> known_shapes_;
  std::vector<std::vector<Ints>> shapes_;  // the remaining candidates
  std::function<Tensors(int64_t)> get_inputs_;
  Tensors recorded_;
  std::string data_description_;
  int64_t input_count_ = 0;
  int64_t requested_count_ = 1;
  int64_t tried_count_ = 0;
  int64_t accepted_count_ = 0;
  bool has_run_ = false;
  bool is_synthetic_ = true;
  bool can_shrink_ = false;            // whether smaller shapes are left to try
  bool can_randomize_shapes_ = false;  // whether random shapes are left to try
  double last_operations_ = 0;         // of the latest run
  double total_operations_ = 0;        // of all runs, failed ones included
  int64_t limit_error_count_ = 0;      // runs that exceeded kMaxRunCost
  std::deque<Trial> degenerate_;       // returned if no other trial is found

  // The first accepted trial, which the resized ones are derived from.
  Tensors base_inputs_;
  InputDistribution base_distribution_ = kDistributions[0];
  double base_operations_ = 0;
  std::set<SizeClass> covered_;
  std::optional<std::deque<std::vector<Ints>>> resized_shapes_;  // the remaining candidates
  std::set<std::vector<Ints>> tried_shapes_;
};

}  // namespace tensorferry
