// Selects the nodes that run on integers, and thus the tensors that are quantized.
#pragma once

#include "quantization/params.h"

namespace tensorferry::quantization {

// Quantized tensors that share parameters, because only data movement, pooling or resizing connects them.
struct SharedParamsGroup {
  Values values;
  Values sources;  // the values that other ops produce
  std::optional<QuantizationParams> params;
  bool has_source_params = false;  // the source model specifies `params`
};

// Weighted ops run on integers, and so does the simple arithmetic between them. Preprocessing and postprocessing, such
// as box decoding and NMS, stay float.
class PrecisionPlan {
 public:
  PrecisionPlan(const Graph& graph, const QuantizationScheme& scheme);

  const QuantizationScheme& scheme() const { return scheme_; }
  bool is_integer(const Node* node) const { return integer_nodes_.contains(node); }
  // In topological order.
  std::vector<Node*> get_integer_nodes() const;
  std::vector<Node*> get_weighted_ops() const;
  bool quantizes_result(const Node* node) const {
    return scheme_.quantizes_results && is_integer(node) && !float_result_nodes_.contains(node);
  }
  bool is_quantized(const Value* value) const;
  std::vector<SharedParamsGroup> compute_groups() const;
  // Whether a weighted op depends on `value`.
  bool reaches_weighted_op(const Value* value) const { return backbone_values_->contains(value); }

  // Returns the plan in which all producers and users of the group's tensors are float.
  PrecisionPlan fall_back_to_float(const SharedParamsGroup& group) const;

  // Leaves `result` unquantized. The input and the weights of its producer stay quantized.
  void keep_result_float(const Value* result);

  // Returns the axis along which ranges are observed separately. Any axis is correct; the channel axis is the most
  // accurate.
  std::optional<int64_t> get_channel_axis(const Value* value) const;

 private:
  bool is_already_quantized(const Value* value) const;
  bool can_remain_integer(const Node& node) const;
  bool can_quantize_operands(const Node& node) const;
  void propagate_precision();

  QuantizationScheme scheme_;
  int64_t image_rank_ = 4;
  std::shared_ptr<const std::vector<Node*>> nodes_;
  std::shared_ptr<const std::unordered_set<const Value*>> backbone_values_;
  std::unordered_set<const Node*> integer_nodes_;
  std::unordered_set<const Node*> float_result_nodes_;
};

// Returns the result of the clamp that fuses into `node`, or else the node's own.
Value* get_fused_result(const Node& node);
// Returns the non-constant float32 operands.
Values get_activations(const Node& node);
// Returns the parameters of the Dequantize that produces `value`, or of the Quantize that is its only user.
std::optional<QuantizationParams> find_source_params(const Value* value);
// Whether each element of the result is one of the operands' elements or zero.
bool copies_elements(const Node& node);

}  // namespace tensorferry::quantization
