#include "eval/evaluate.h"

#include <algorithm>
#include <cstring>

#include "ops/ops.h"

namespace tensorferry {
namespace {

// Inside a loop, a node costs one extra step per this many elements read or written.
constexpr int64_t kElementsPerStep = 16384;
// Reading or writing an element takes about as long as this many multiply-adds of a GEMM.
constexpr double kOperationsPerElement = 32;

int64_t count_elements(const Tensors& tensors) {
  int64_t count = 0;
  for (const Tensor& tensor : tensors) count += tensor.size();
  return count;
}

// Infers the result types without running the node.
ValueInfos infer_results(const Node& node, const Tensors& operands) {
  ValueInfos types;
  if (std::ranges::all_of(node.results, &ValueInfo::is_static)) {
    for (const Value* result : node.results) types.push_back({result->dtype, result->shape});
    return types;
  }
  std::vector<const ValueInfo*> pointers;
  types.reserve(operands.size());
  for (const Tensor& operand : operands)
    pointers.push_back(&types.emplace_back(
        ValueInfo::from_constant(operand.size() <= ValueInfo::kMaxSymbolicElements ? operand.materialize() : operand)));
  return node.op.infer_types(InferContext(pointers, {}, 0));
}

int64_t count_multiply_adds_per_element(const Node& node, const Tensors& operands) {
  if (node.as<MatMul>() || node.as<Dense>()) return operands[0].dim(-1);
  if (node.as<Conv>() || node.as<ConvTranspose>()) return operands[1].size() / std::max<int64_t>(operands[1].dim(0), 1);
  if (const auto* recurrent = node.as<Recurrent>())
    return std::ssize(recurrent->get_gate_order()) * (operands[1].dim(-1) + operands[2].dim(-1));
  return 0;
}

// A loop that writes one row of its output in each iteration would otherwise copy that output every time.
class InPlaceScatter {
 public:
  // Returns an equal tensor whose references are counted.
  Tensor track_references(const Tensor& tensor) {
    const auto owner = std::make_shared<const Tensor>(tensor);
    owners_[tensor.bytes().data()] = owner;
    return Tensor::make_view(tensor.dtype(), tensor.dims(), tensor.bytes(), owner);
  }

  // Updates operand 0, if it is the only reference to a tracked buffer and the other operands are valid.
  bool try_update(const Scatter& op, Tensors& operands) const {
    Tensor& target = operands[0];
    const auto owner = owners_.find(target.bytes().data());
    if (op.kind != Scatter::kReplace || owner == owners_.end() || owner->second.use_count() != 1) return false;
    const Ints rows = operands[1].to_int_vector();
    const auto is_in_range = [&](int64_t row) { return row >= 0 && row < target.dim(0); };
    if (rows.empty() || !std::ranges::all_of(rows, is_in_range) ||
        operands[2].dims() != concat_vectors({std::ssize(rows)}, drop_front(target.dims(), 1)))
      return false;
    const Tensor updates = operands[2].materialize();
    const int64_t row_bytes = target.byte_size() / target.dim(0);
    for (int64_t i = 0; i < std::ssize(rows); ++i) {
      std::memcpy(target.mutable_data<std::byte>() + rows[i] * row_bytes, updates.data<std::byte>() + i * row_bytes,
                  row_bytes);
    }
    return true;
  }

 private:
  std::unordered_map<const std::byte*, std::weak_ptr<const Tensor>> owners_;
};

class Evaluator {
 public:
  Evaluator(const Graph& graph, const Tensors& inputs, const Observer& observer, EvaluationBudget& budget)
      : observer_(observer), limit_(budget.limit), used_(budget.used) {
    for (size_t i = 0; i < inputs.size(); ++i) {
      const Value& input = *graph.inputs().at(i);
      if (inputs[i].dtype() != input.dtype || inputs[i].rank() != input.rank())
        fail(kInvalidSamples, "input {} is {} of rank {}; expected {} of rank {}", i, get_dtype_name(inputs[i].dtype()),
             inputs[i].rank(), get_dtype_name(input.dtype), input.rank());
      for (int64_t axis = 0; axis < input.rank(); ++axis) {
        if (const Atom* symbol = input.shape[axis].as_atom()) symbol_values_[symbol->name] = inputs[i].dim(axis);
      }
    }
  }

  Tensors run(const Region& region, Tensors arguments) {
    for (size_t i = 0; i < arguments.size(); ++i) store_value(region.parameters[i], std::move(arguments[i]));
    for (const Step& step : get_schedule(region)) {
      Tensors results = run(step);
      for (size_t i = 0; i < results.size(); ++i) store_value(step.node->results[i], std::move(results[i]));
      for (const Value* value : step.last_uses) release_value(value);
    }
    Tensors results = get_tensor(region.results());
    for (const Value* result : region.results()) {
      if (result->region == &region) release_value(result);
    }
    return results;
  }

 private:
  struct Step {
    const Node* node;
    Values last_uses;
  };

  const std::vector<Step>& get_schedule(const Region& region) {
    const auto [entry, is_new] = schedules_.try_emplace(&region);
    std::vector<Step>& steps = entry->second;
    if (!is_new) return steps;
    for (const Node* node : region.nodes()) steps.push_back({node, {}});
    std::unordered_set<const Value*> needed_later(region.results().begin(), region.results().end());
    for (auto step = steps.rbegin(); step != steps.rend(); ++step) {
      for (Value* value : concat_vectors(step->node->get_dependencies(), step->node->results)) {
        if (value->region == &region && needed_later.insert(value).second) step->last_uses.push_back(value);
      }
    }
    return steps;
  }

  void store_value(const Value* value, Tensor tensor) {
    if (value->uses.empty()) return;
    release_value(value);
    live_bytes_ += tensor.byte_size();
    live_[value] = std::move(tensor);
  }

  void release_value(const Value* value) {
    if (const auto entry = live_.extract(value)) live_bytes_ -= entry.mapped().byte_size();
  }

  Tensor get_tensor(const Value* value) {
    if (const auto found = live_.find(value); found != live_.end()) return found->second;
    if (value->constant) {
      if (loop_depth_ == 0) return value->constant;
      Tensor& cached = loop_constants_[value];
      return cached ? cached : cached = value->constant.materialize();
    }
    Ints elements;
    for (const Dim& element : value->elements) {
      elements.push_back(evaluate(element, [&](const Atom& symbol) { return symbol_values_.at(symbol.name); }));
    }
    return Tensor::from_ints(elements, value->dtype).reshape(to_ints(value->shape));
  }

  Tensors get_tensor(const Values& values) {
    Tensors tensors;
    for (const Value* value : values) tensors.push_back(get_tensor(value));
    return tensors;
  }

  Tensors run(const Step& step) {
    const Node& node = *step.node;
    count_step();
    Tensors operands = get_tensor(node.operands());
    if (node.as<If>()) return run(*node.regions[operands[0].to_int() != 0 ? 0 : 1], {});
    if (node.as<While>()) return run_loop(*node.regions[0], operands);
    try {
      Tensors results = run_kernel(step, std::move(operands));
      if (observer_) observer_(node, results);
      return results;
    } catch (const EvaluationLimitError&) {
      throw;
    } catch (const std::bad_alloc&) {
      fail<EvaluationLimitError>(kOutOfMemory, "there is not enough memory to evaluate {}", node.source);
    } catch (const Error& error) {
      fail(error.code(), "{} (at {})", error.what(), node.source);
    }
  }

  Tensors run_kernel(const Step& step, Tensors operands) {
    const Node& node = *step.node;
    const Scatter* scatter = loop_depth_ > 0 ? node.as<Scatter>() : nullptr;
    if (scatter) {
      for (const Value* value : step.last_uses) release_value(value);
      if (in_place_scatter_.try_update(*scatter, operands)) return {std::move(operands[0])};
    }
    count_cost(node, operands);
    Tensors results = run_op(node.op, std::move(operands));
    if (scatter) results[0] = in_place_scatter_.track_references(results[0]);
    return results;
  }

  Tensors run_loop(const Region& body, const Tensors& operands) {
    Tensors state = drop_front(operands, 1);
    ++loop_depth_;
    for (int64_t iteration = 0; iteration < operands[0].to_int() && state[0].to_int() != 0; ++iteration) {
      count_step();
      state[0] = Tensor::make_scalar(DType::i32, static_cast<double>(iteration));
      state = run(body, std::move(state));
    }
    --loop_depth_;
    return drop_front(state, 1);
  }

  void count_step() {
    if (++used_.steps > limit_.steps)
      fail<EvaluationLimitError>(kLimitExceeded, "a loop did not terminate within {} evaluation steps", limit_.steps);
  }

  void count_cost(const Node& node, const Tensors& operands) {
    int64_t elements = 0;
    int64_t bytes = live_bytes_;
    for (const ValueInfo& result : infer_results(node, operands)) {
      const int64_t size = result.size().is_static() ? result.size().value() : 0;
      elements = checked_add(elements, size);
      bytes = checked_add(bytes, checked_mul(size, get_element_size(result.dtype)));
    }
    // A data movement op reads no more elements than it writes, regardless of its operand size.
    const int64_t read_count = node.op.traits().is_data_movement ? 0 : count_elements(operands);
    const double accessed = static_cast<double>(read_count) + static_cast<double>(elements);
    if (loop_depth_ > 0) used_.steps += static_cast<int64_t>(accessed / kElementsPerStep);
    used_.operations +=
        kOperationsPerElement * accessed +
        static_cast<double>(elements) * static_cast<double>(count_multiply_adds_per_element(node, operands));
    used_.bytes = std::max(used_.bytes, bytes);
    if (used_.bytes > limit_.bytes) {
      fail<EvaluationLimitError>(kLimitExceeded, "the live values at {} would take {} MiB, above the limit of {} MiB",
                                 node.source, bytes >> 20, limit_.bytes >> 20);
    }
    if (used_.operations > limit_.operations)
      fail<EvaluationLimitError>(kLimitExceeded, "one run exceeds the limit of {:.0e} operations at {}",
                                 limit_.operations, node.source);
  }

  const Observer& observer_;
  const EvaluationCost limit_;
  EvaluationCost& used_;
  std::unordered_map<std::string, int64_t> symbol_values_;
  std::unordered_map<const Value*, Tensor> live_;
  std::unordered_map<const Value*, Tensor> loop_constants_;
  std::unordered_map<const Region*, std::vector<Step>> schedules_;
  InPlaceScatter in_place_scatter_;
  int64_t live_bytes_ = 0;
  int loop_depth_ = 0;
};

}  // namespace

Tensors evaluate(const Graph& graph, const Tensors& inputs, const Observer& observer) {
  EvaluationBudget budget;
  return evaluate(graph, inputs, observer, budget);
}

Tensors evaluate(const Graph& graph, const Tensors& inputs, const Observer& observer, EvaluationBudget& budget) {
  return Evaluator(graph, inputs, observer, budget).run(graph.body(), inputs);
}

}  // namespace tensorferry
