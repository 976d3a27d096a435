// A model flattened to a topologically sorted list of layer calls, with nested models inlined.
#pragma once

#include <map>

#include "frontends/keras/call.h"

namespace tensorferry::keras {

class ExecutionPlan {
 public:
  // (step index, output index).
  using TensorId = std::pair<int64_t, int64_t>;
  struct NamedTensor {
    std::string name;
    TensorId id;
  };

  // `prefix` is prepended to every step name.
  ExecutionPlan(const Layer& model, Version version, const std::string& prefix = "", bool is_training = false);

  std::vector<NamedTensor> inputs;
  std::vector<NamedTensor> outputs;

  // Tensors are named after their layer: `dense`, `inner/dense`, `lstm:1` (output index 1) or `dense@1` (call index 1).
  TensorId find_tensor(const std::string& name) const;
  // Returns the possibly empty config of the InputLayer that produces `id`, or null.
  const ConfigValue* find_input_config(TensorId id) const;
  // Imports the steps that compute `output_ids` from `values`. A result that failed to import has a null value.
  std::vector<ConfigValue> import_steps(std::map<TensorId, ConfigValue> values, const std::vector<TensorId>& output_ids,
                                        const ModelContext& context, Builder& b) const;

 private:
  struct Step {
    const Layer* layer;  // null for an implicit input
    std::string name;
    Arguments arguments;  // in a tensor reference, `call_index` is a step index
  };
  // The results of a call: the outputs of one step or of an inlined model.
  struct CallResults {
    int64_t step = -1;
    std::vector<NamedTensor> tensors;
    TensorId get_output(int64_t output) const;
  };
  struct Scope {
    std::string prefix;
    const Arguments* arguments = nullptr;  // null for the outermost model
    bool is_training = false;
  };

  std::vector<NamedTensor> add_model(const Layer& model, const Scope& scope);
  std::vector<NamedTensor> add_sequential_model(const Layer& model, const Scope& scope);
  CallResults add_input(const Layer* layer, const std::string& name, const ConfigValue& argument, const Scope& scope);
  CallResults add_call(const Layer& layer, const std::string& name, Arguments arguments, const Scope& scope);

  Version version_;
  bool last_training_;
  std::vector<Step> steps_;
  std::map<std::string, CallResults> call_results_;
  std::map<int64_t, ConfigValue> input_configs_;
};

}  // namespace tensorferry::keras
