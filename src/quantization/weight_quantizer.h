// Per-channel int8 weight quantization, with error compensation as in GPTQ.
#pragma once

#include "ir/graph.h"

namespace tensorferry::quantization {

// Whether the node is a 1-D or 2-D convolution or a dense op, with a float32 activation and constant weights and bias.
bool is_weighted_op(const Node& node);

// First and second moments of the input patches of weighted ops. The second moments are block-diagonal.
struct Moments {
  int64_t count = 0;
  std::vector<float> sums;      // by input channel, then by tap
  std::vector<float> products;  // a square matrix for each block
};

// A range of patch elements, ordered by channel and then by tap, whose weights are quantized jointly.
struct Block {
  int64_t first;
  int64_t size;
  int64_t offset;  // into Moments::products
};

// Symmetric int8 weights, with a scale for each output channel.
struct QuantizedWeights {
  Tensor integers;
  Tensor scales;
  Tensor bias_corrections;  // compensate for the mean quantization error
};

QuantizedWeights quantize_to_nearest(const Tensor& weights, int max_weight, const std::vector<float>& min_scales = {});

// A weight tensor, and the ops that share it.
class SharedWeights {
 public:
  explicit SharedWeights(Node* weighted_op);

  std::vector<Node*> ops;
  Moments moments;

  const Tensor& get_tensor() const { return ops[0]->operand(1)->constant; }
  int64_t get_output_channel_count() const { return output_channel_count_; }
  int64_t get_input_channel_count() const { return depth_ * group_count_; }
  bool is_depthwise() const { return depth_ == 1 && group_count_ > 1; }
  // Calls `visit(output_channel, input_channel, flat_index)` for each weight.
  template <class Visit>
  void for_each_weight(Visit visit) const {
    for (int64_t output = 0; output < output_channel_count_; ++output) {
      const int64_t first_input = output / (output_channel_count_ / group_count_) * depth_;
      for (int64_t tap = 0; tap < tap_count_; ++tap) {
        for (int64_t c = 0; c < depth_; ++c)
          visit(output, first_input + c, output * depth_ * tap_count_ + get_weight_offset(c, tap));
      }
    }
  }

  // Returns up to `max_count` randomly sampled im2col patches of `x`, as columns.
  Tensor sample_patches(const Node& weighted_op, const Tensor& x, int64_t max_count, uint32_t seed) const;
  void accumulate_moments(const Tensor& patches);
  // Adapts the weights, biases and moments to input and output channels that are multiplied by these factors.
  void rescale(const std::vector<float>& input_factors, const std::vector<float>& output_factors, Graph& graph);

  // If there are moments, each weight compensates for the errors of those quantized before it. `input_scale` is 0 for a
  // float input.
  QuantizedWeights quantize(int max_weight, float input_scale) const;

 private:
  int64_t get_weight_offset(int64_t channel, int64_t tap) const {
    return channels_last_ ? tap * depth_ + channel : channel * tap_count_ + tap;
  }
  std::vector<Block> make_blocks() const;
  std::vector<float> compute_min_scales(float input_scale) const;
  void quantize_block(const Block& block, const Tensor& weights, int max_weight, float input_scale,
                      QuantizedWeights& result) const;

  int64_t output_channel_count_;
  int64_t group_count_ = 1;
  int64_t depth_;  // input channels in each group
  int64_t tap_count_;
  bool channels_last_ = true;
};

// Assigns consecutive indices to tensors. Equal tensors with the same `role` get the same index.
class TensorInterner {
 public:
  size_t intern(const Tensor& tensor, std::string_view role = "");

 private:
  std::unordered_map<std::string, size_t> indices_;
  Tensors tensors_;
};

// Ops with equal weights share one SharedWeights.
std::vector<SharedWeights> group_by_weights(const std::vector<Node*>& weighted_ops);
std::unordered_map<const Node*, const SharedWeights*> index_by_op(const std::vector<SharedWeights>& weight_sets);

}  // namespace tensorferry::quantization
