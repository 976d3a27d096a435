#include "verification/trials.h"

#include <algorithm>
#include <numeric>
#include <utility>

#include "data/npy.h"
#include "ops/window.h"
#include "support/strided.h"
#include "verification/io_mapping.h"
#include "verification/output_comparison.h"

namespace tensorferry {
namespace {

constexpr int64_t kThoroughTrialCount = 3;
// A model that computes at most this many elements gets more trials: each is cheap, and has little coverage.
constexpr int64_t kMaxSmallModelElements = 100'000;
constexpr int64_t kSmallModelTrialCount = 12;
// Above this cost, a model with dynamic dimensions runs at smaller sizes.
constexpr EvaluationCost kPreferredRunCost{.steps = 1'000'000, .operations = 3e10, .bytes = int64_t{512} << 20};
// Further inputs are searched for while all runs together stay below this many operations.
constexpr double kMaxSearchOperations = 1e9;
constexpr int64_t kMaxSearchTrials = 100;
// A resized trial may always take this many operations, and otherwise as many as the first trial.
constexpr double kCheapRunOperations = 2e9;
// The cost of generating an input element, and the overhead of one node.
constexpr double kOperationsPerInputElement = 100;
constexpr double kOperationsPerStep = 1e4;
// Whether a loop ends may depend on the inputs, so this many are tried.
constexpr int64_t kMaxLimitErrors = 2;

bool is_finite(const Tensor& x) {
  if (!is_float(x.dtype())) return true;
  const Tensor floats = x.materialize().cast(DType::f32);
  return std::all_of(floats.data<float>(), floats.data<float>() + x.size(), [](float n) { return std::isfinite(n); });
}

double count_elements(const std::vector<Ints>& shapes) {
  double count = 1;
  for (const Ints& dims : shapes) count += std::accumulate(dims.begin(), dims.end(), 1.0, std::multiplies());
  return count;
}

// Crops or repeats `x` along each axis, which keeps its values valid.
Tensor resize_by_tiling(Tensor x, const Ints& dims) {
  for (int64_t axis = 0; axis < x.rank(); ++axis) {
    if (x.dim(axis) == dims[axis]) continue;
    require(x.dim(axis) > 0, kInvalidSamples, "axis {} of the sample is empty, so it cannot be resized to {}", axis,
            dims[axis]);
    Ints indices = iota(dims[axis]);
    for (int64_t& index : indices) index %= x.dim(axis);
    x = gather_tensor(x.materialize(), axis, indices);
  }
  return x;
}

// The frameworks reject a window that is larger than its input, where the evaluator returns an empty tensor.
bool has_oversized_window(const Node& node) {
  return (node.as<Conv>() || node.as<Pool>()) && node.result()->size() == 0 && node.operand(0)->size() != 0;
}

// The arrays called `names`, if `data` is one .npz file or its in-memory equivalent and has them all. Otherwise empty.
Tensors read_named_arrays(const SampleOptions& data, const std::vector<std::string>& names) {
  Tensors arrays;
  if (!data.arrays.empty()) {
    for (const std::string& name : names) {
      if (data.arrays.size() > 1 || !data.arrays[0].contains(name)) return {};
      arrays.push_back(data.arrays[0].at(name).read_all());
    }
    return arrays;
  }
  if (std::error_code ignored; !std::filesystem::is_regular_file(data.path, ignored)) return {};
  const auto file = std::make_shared<const MappedFile>(data.path);
  if (!is_zip(as_text(file->bytes()))) return {};
  const ZipArchive archive(file);
  for (const std::string& name : names) {
    if (!archive.contains(name + ".npy")) return {};
    arrays.push_back(NpyArray(archive.read(name + ".npy")).read_all());
  }
  return arrays;
}

// The inputs and then the outputs of one run, if `data` has an array named after each. Otherwise empty.
Tensors load_recorded_run(const SampleOptions& data, const Graph& graph) {
  Tensors arrays = read_named_arrays(data, concat_vectors(graph.input_names, graph.output_names));
  for (size_t i = 0; !arrays.empty() && i < graph.inputs().size(); ++i) {
    const Value& input = *graph.inputs()[i];
    if (!std::ranges::equal(input.shape, to_shape(arrays[i].dims()), std::not_fn(is_provably_unequal))) {
      fail(kInvalidSamples, "{} records a run, so its array {} must be {}, but it is {}",
           data.arrays.empty() ? data.path.string() : "the data", graph.input_names[i], format_type(input),
           format_type(ValueInfo::from_constant(arrays[i])));
    }
    arrays[i] = arrays[i].cast(input.dtype);
  }
  return arrays;
}

}  // namespace

TrialGenerator::TrialGenerator(ModelUnderTest& source, const std::vector<Shape>& shapes,
                               const VerificationOptions& options, bool is_thorough, int64_t max_sample_count)
    : source_(source),
      options_(options),
      known_shapes_(shapes),
      shapes_(get_shape_candidates(source.declared, shapes)) {
  if (!options.data.has_samples()) {
    get_inputs_ = [this](int64_t i) {
      return generate_inputs(source_.get_static_graph(shapes_[0]), get_distribution(i));
    };
    can_shrink_ = can_randomize_shapes_ = shapes_.size() > 1;
    input_count_ = source.declared.inputs().empty() ? 1 : std::ssize(kDistributions);
    requested_count_ = is_thorough && !options.uses_frameworks ? kThoroughTrialCount : 1;
    return;
  }
  if (const Tensors arrays = load_recorded_run(options.data, source.declared); !arrays.empty()) {
    const int64_t inputs = std::ssize(source.declared.inputs());
    get_inputs_ = [recorded_inputs = slice_vector(arrays, 0, inputs)](int64_t /*i*/) { return recorded_inputs; };
    recorded_ = drop_front(arrays, inputs);
    input_count_ = 1;
    is_synthetic_ = false;
  } else {
    const Samples all(options.data, shapes_.size() == 1 ? source.get_static_graph(shapes_[0]) : source.declared);
    use_samples(all.select_evenly(options.uses_frameworks ? 1 : max_sample_count), {});
    data_description_ = "the data is " + all.get_description();
    if (input_count_ < all.size()) data_description_ += fmt::format(", of which {} were used", input_count_);
  }
  shapes_.resize(1);
}

void TrialGenerator::use_samples(const Samples& samples, const std::vector<Ints>& permutations) {
  get_inputs_ = [samples, permutations](int64_t index) {
    Tensors inputs = samples[index];
    for (size_t i = 0; !permutations.empty() && i < inputs.size(); ++i)
      inputs[i] = transpose_if_needed(inputs[i], invert_permutation(permutations[i]));
    return inputs;
  };
  requested_count_ = input_count_ = samples.size();
  is_synthetic_ = can_shrink_ = can_randomize_shapes_ = false;
  shapes_.resize(1);
}

InputDistribution TrialGenerator::get_distribution(int64_t index) const {
  if (index < std::ssize(kDistributions)) return kDistributions[index];
  InputDistribution distribution =
      accepted_count_ > 0 ? base_distribution_ : kFallbackDistributions[index % std::ssize(kFallbackDistributions)];
  distribution.seed = index;
  return distribution;
}

Trial TrialGenerator::run_source(Tensors inputs, const EvaluationCost& limit) {
  const Run source_run{source_.get_static_graph(get_shapes(inputs)), std::move(inputs)};
  int64_t element_count = 0;
  EvaluationBudget budget{limit};
  total_operations_ += kOperationsPerInputElement * count_elements(get_shapes(source_run.inputs));
  const double operations_before = total_operations_;
  const Observer count_cost = [&](const Node& /*node*/, Tensors& results) {
    element_count += results[0].size();
    last_operations_ = budget.used.operations + kOperationsPerStep * static_cast<double>(budget.used.steps);
    total_operations_ = operations_before + last_operations_;
  };
  Tensors outputs = source_run.compute_outputs("Running the source", options_.progress, count_cost, budget);
  if (accepted_count_ == 0 && element_count <= kMaxSmallModelElements && is_synthetic_ && !options_.uses_frameworks &&
      input_count_ > 1) {
    requested_count_ = requested_count_ >= kThoroughTrialCount ? kSmallModelTrialCount : 2;
    input_count_ = std::max(input_count_, requested_count_);
  }
  const bool is_non_degenerate = are_outputs_non_degenerate(source_run.graph, outputs);
  return {source_run.inputs, std::move(outputs), recorded_, is_non_degenerate};
}

void TrialGenerator::switch_to_small_shapes() {
  shapes_ = concat_vectors(get_shape_candidates(source_.declared, known_shapes_, kSmallDims), shapes_);
  can_shrink_ = has_run_ = false;
  tried_count_ = 0;
}

// Keeps the first shapes that the source accepts.
std::optional<Trial> TrialGenerator::generate_unfiltered_trial() {
  std::optional<Error> failure;
  const auto has_inputs_left = [&] {
    const bool can_search =
        is_synthetic_ && input_count_ > 1 && accepted_count_ == 0 && total_operations_ < kMaxSearchOperations;
    return limit_error_count_ < kMaxLimitErrors && tried_count_ < (can_search ? kMaxSearchTrials : input_count_);
  };
  while (!shapes_.empty()) {
    while (has_inputs_left()) {
      Tensors inputs;
      const bool can_shrink = can_shrink_ && accepted_count_ == 0;
      try {
        inputs = get_inputs_(tried_count_++);
        Trial trial = run_source(inputs, can_shrink ? kPreferredRunCost : kMaxRunCost);
        has_run_ = true;
        return trial;
      } catch (const EvaluationLimitError&) {
        if (can_shrink) {
          switch_to_small_shapes();
        } else if ((++limit_error_count_ == kMaxLimitErrors || !has_inputs_left()) && !has_run_) {
          throw;
        }
      } catch (const Error& error) {
        if (inputs.empty() && !is_synthetic_) throw;
        if (!failure) failure = error;
        if (inputs.empty()) break;
      }
    }
    if (has_run_) return std::nullopt;
    shapes_.erase(shapes_.begin());
    if (shapes_.empty() && std::exchange(can_randomize_shapes_, false))
      shapes_ = generate_random_shape_candidates(source_.declared, known_shapes_);
    tried_count_ = 0;
  }
  throw SourceEvaluationError(failure ? failure->code() : kInvalidSamples,
                              failure ? failure->what() : "there are no inputs to try");
}

std::set<TrialGenerator::SizeClass> TrialGenerator::classify_sizes(const std::vector<Ints>& shapes) {
  std::set<SizeClass> classes;
  for (size_t i = 0; i < shapes.size(); ++i) {
    for (size_t axis = 0; axis < shapes[i].size(); ++axis)
      classes.emplace(i, axis, shapes[i][axis] == 1 ? -1 : shapes[i][axis] % 2);
  }
  return classes;
}

void TrialGenerator::accept_trial(const Trial& trial) {
  covered_.merge(classify_sizes(get_shapes(trial.inputs)));
  tried_shapes_.insert(get_shapes(trial.inputs));
  if (accepted_count_++ > 0) return;
  base_inputs_ = trial.inputs;
  base_operations_ = last_operations_;
}

// Non-finite outputs usually mean that the inputs are outside the model's domain.
std::optional<Trial> TrialGenerator::generate_trial() {
  while (accepted_count_ < requested_count_) {
    std::optional<Trial> trial = generate_unfiltered_trial();
    if (!trial) break;
    const bool has_finite_outputs = std::ranges::all_of(trial->outputs, is_finite);
    if (!is_synthetic_ || (trial->is_non_degenerate && has_finite_outputs)) {
      if (accepted_count_ == 0 && is_synthetic_) base_distribution_ = get_distribution(tried_count_ - 1);
      degenerate_.clear();
      accept_trial(*trial);
      return trial;
    }
    if (accepted_count_ > 0 || (!degenerate_.empty() && degenerate_[0].is_non_degenerate)) continue;
    if (trial->is_non_degenerate) degenerate_.clear();
    const bool is_cheap = total_operations_ < kMaxSearchOperations && !options_.uses_frameworks;
    if (degenerate_.empty() || (is_cheap && has_finite_outputs)) degenerate_.push_back(*trial);
  }
  if (degenerate_.empty()) return std::nullopt;
  requested_count_ = 0;
  Trial trial = std::move(degenerate_.front());
  degenerate_.pop_front();
  accept_trial(trial);
  return trial;
}

std::optional<Trial> TrialGenerator::generate_resized_trial() {
  const Graph& graph = source_.declared;
  if (accepted_count_ == 0 || std::ranges::all_of(graph.inputs(), &ValueInfo::is_static)) return std::nullopt;
  const std::vector<Ints> range_ends = get_range_end_shapes(graph, known_shapes_);
  const std::vector<Ints> range_starts =
      get_shape_candidates(graph, known_shapes_, std::array{DynamicDims{1, 1, 1}})[0];
  const bool has_ranges = !graph.shape_constraints.ranges.empty();
  if (!resized_shapes_) {
    resized_shapes_.emplace(std::from_range, get_shape_candidates(graph, known_shapes_, kCoverageDims));
    if (has_ranges) resized_shapes_->insert(resized_shapes_->begin(), {range_starts, range_ends});
  }
  // However expensive the model is, it gets a second size: a batch of 2 after a batch of 1.
  const double max_operations = std::max(base_operations_ * (tried_shapes_.size() == 1 ? 2 : 1), kCheapRunOperations);
  while (!resized_shapes_->empty()) {
    const std::vector<Ints> shapes = std::move(resized_shapes_->front());
    resized_shapes_->pop_front();
    const bool is_range_end = has_ranges && (shapes == range_starts || shapes == range_ends);
    const double growth = count_elements(shapes) / count_elements(get_shapes(base_inputs_));
    if (!is_range_end && std::ranges::includes(covered_, classify_sizes(shapes))) continue;
    if (growth * base_operations_ > max_operations || !tried_shapes_.insert(shapes).second) continue;
    try {
      const Graph& static_graph = source_.get_static_graph(shapes);
      if (has_node(static_graph, has_oversized_window)) continue;
      Tensors inputs = is_synthetic_ ? generate_inputs(static_graph, base_distribution_) : base_inputs_;
      for (size_t i = 0; i < inputs.size(); ++i) inputs[i] = resize_by_tiling(inputs[i], shapes[i]);
      Trial trial = run_source(std::move(inputs), {.operations = 2 * max_operations, .bytes = kMaxRunCost.bytes});
      trial.recorded.clear();
      accept_trial(trial);
      return trial;
    } catch (const Error&) {
      // The source rejects these sizes, or they are too expensive.
    }
  }
  return std::nullopt;
}

}  // namespace tensorferry
