// Propagates the output channels of weighted ops through the graph, to find those that must share a scale factor.
#pragma once

#include "quantization/gate_rescale.h"
#include "quantization/union_find.h"

namespace tensorferry::quantization {

// Assigns each tensor element to an equivalence class. Scaling a class by a positive factor affects only the inputs of
// the weighted ops that consume it, and the upper bounds of clamps. The class kFixed cannot be scaled.
class ChannelClasses {
 public:
  using ClassIds = std::vector<int32_t>;
  static constexpr int32_t kFixed = 0;

  ChannelClasses(const Graph& graph, const PrecisionPlan& plan, const std::vector<SharedWeights>& weight_sets,
                 const GateRescales& gate_rescales, const RangeObservers& observers);

  int32_t get_class_count() const { return union_find_.size(); }
  // These return the class of each channel of an observed value, or of a set of weights.
  ClassIds get_classes(const Value* value) { return find_roots(observed_classes_.at(value)); }
  ClassIds get_input_classes(const SharedWeights& weight_set) {
    return find_roots(weight_classes_.at(&weight_set).inputs);
  }
  ClassIds get_output_classes(const SharedWeights& weight_set) {
    return find_roots(weight_classes_.at(&weight_set).outputs);
  }

 private:
  struct WeightClasses {
    ClassIds inputs, outputs;
  };

  ClassIds find_roots(ClassIds classes);
  void merge_classes(const ClassIds& a, const ClassIds& b);
  void mark_fixed(const Value* value);
  ClassIds reduce_to_channels(const Value* value);
  void set_channel_classes(const Value* value, const ClassIds& classes);
  void propagate_weighted_op(const Node& node, const SharedWeights& weight_set);
  bool propagate_per_channel(const Node& node);
  bool propagate_per_element(const Node& node);

  const PrecisionPlan& plan_;
  const RangeObservers& observers_;
  UnionFind union_find_;
  std::unordered_map<const Value*, Tensor> classes_;  // broadcast to the value's shape; all fixed if absent
  std::unordered_map<const Value*, ClassIds> observed_classes_;
  std::unordered_map<const SharedWeights*, WeightClasses> weight_classes_;
};

}  // namespace tensorferry::quantization
