#include "quantization/weight_quantizer.h"

#include <algorithm>
#include <numeric>
#include <random>

#include "ops/matmul.h"
#include "ops/window.h"
#include "quantization/params.h"
#include "support/error.h"
#include "support/file.h"

namespace tensorferry::quantization {
namespace {

constexpr int64_t kBlockSize = 144;
// Regularizes the covariance, so that the compensation does not overfit the samples.
constexpr double kDamping = 0.01;
// The bias is an int32 with scale input_scale * weight_scale, and the accumulator needs headroom above it.
constexpr float kMaxQuantizedBias = 0x1p29;
constexpr float kMinScale = 1e-9;

const Conv* get_conv_attributes(const Node& node) {
  return node.as<Conv>() ? node.as<Conv>() : node.as<ConvTranspose>();
}

// Returns the covariance of a block's inputs. The diagonal adds their quantization noise, damping, and shrinkage for a
// small sample count.
std::vector<double> compute_covariance(const Moments& moments, const Block& block, float input_scale) {
  const int64_t n = block.size;
  const auto count = static_cast<double>(moments.count);
  const float* sums = moments.sums.data() + block.first;
  const float* products = moments.products.data() + block.offset;
  std::vector<double> matrix(n * n);
  for (int64_t i = 0; i < n * n; ++i) matrix[i] = (products[i] - double{sums[i / n]} * sums[i % n] / count) / count;
  double mean_square = 0;
  for (int64_t i = 0; i < n; ++i) mean_square += products[i * n + i] / count / static_cast<double>(n);
  for (int64_t i = 0; i < n; ++i) {
    double& diagonal = matrix[i * n + i];
    diagonal = std::max(diagonal, 0.0) * (1 + static_cast<double>(n) / count / 4) + kDamping * mean_square +
               input_scale * input_scale / 12;
  }
  return matrix;
}

// Factors a symmetric matrix as L D L', in place, with L below the diagonal.
void factorize_ldl(std::vector<double>& matrix, int64_t n) {
  std::vector<double> column(n);
  for (int64_t k = 0; k < n; ++k) {
    const double pivot = matrix[k * n + k];
    for (int64_t i = k + 1; i < n; ++i) {
      double* row = &matrix[i * n];
      column[i] = row[k];
      const double multiplier = row[k] = pivot > 0 ? row[k] / pivot : 0;
#pragma omp simd
      for (int64_t j = k + 1; j <= i; ++j) row[j] -= multiplier * column[j];
    }
  }
}

int8_t round_and_saturate(float value, int max_weight) {
  const auto limit = static_cast<float>(max_weight);
  return static_cast<int8_t>(round_half_to_even(std::max(-limit, std::min(limit, value))));
}

}  // namespace

bool is_weighted_op(const Node& node) {
  const Conv* conv = get_conv_attributes(node);
  if (conv ? conv->window.get_spatial_rank() > 2 : !node.as<Dense>()) return false;
  return node.operand(0)->dtype == DType::f32 && !node.operand(0)->is_literal() && node.operand(1)->constant &&
         node.operand(2)->constant && node.operand(1)->size() != 0;
}

SharedWeights::SharedWeights(Node* weighted_op) : ops{weighted_op}, output_channel_count_(get_tensor().dim(0)) {
  if (const Conv* conv = get_conv_attributes(*weighted_op)) {
    group_count_ = conv->groups;
    channels_last_ = conv->window.channels_last;
  }
  depth_ = get_tensor().dim(channels_last_ ? -1 : 1);
  tap_count_ = get_tensor().size() / output_channel_count_ / depth_;
}

std::vector<Block> SharedWeights::make_blocks() const {
  const int64_t width = depth_ * tap_count_;
  const int64_t size = tap_count_ > kBlockSize ? kBlockSize : kBlockSize / tap_count_ * tap_count_;
  std::vector<Block> blocks;
  for (int64_t first = 0, offset = 0; first < group_count_ * width; first += blocks.back().size) {
    blocks.push_back({first, std::min(size, width - first % width), offset});
    offset += blocks.back().size * blocks.back().size;
  }
  return blocks;
}

Tensor SharedWeights::sample_patches(const Node& weighted_op, const Tensor& x, int64_t max_count, uint32_t seed) const {
  if (weighted_op.as<ConvTranspose>()) return Tensor::allocate(DType::f32, {get_input_channel_count() * tap_count_, 0});
  // A dense op is treated as a 1-D convolution with one tap.
  const bool is_dense = weighted_op.as<Dense>() != nullptr;
  const Window window = is_dense ? Window::make_default(1, true) : weighted_op.as<Conv>()->window;
  const Ints dims = is_dense ? Ints{x.size() / depth_, 1, depth_} : x.dims();
  const Ints axes = window.get_spatial_axes();
  const Ints kernel_shape = is_dense ? Ints{1} : select_elements(get_tensor().dims(), axes);
  const Ints strides = compute_row_major_strides(dims);
  const Ints before = to_ints(window.compute_pads(to_shape(dims), kernel_shape).before);
  const Ints output_dims =
      select_elements(to_ints(window.infer_result_shape({DType::f32, to_shape(dims)}, kernel_shape)), axes);
  const int64_t window_count = dims[0] * product(output_dims);
  const int64_t count = std::min(max_count, window_count);
  const int64_t channel_stride = strides[window.get_channel_axis()];

  Ints offsets(tap_count_ * count);
  std::mt19937 random(seed);
  for (int64_t i = 0; i < count; ++i) {
    const int64_t window_index = count == window_count ? i : static_cast<int64_t>(random() % window_count);
    for (int64_t tap = 0; tap < tap_count_; ++tap) {
      int64_t offset = window_index / product(output_dims) * strides[0];
      bool is_inside = true;
      for (int64_t k = std::ssize(axes) - 1, remainder = window_index, step = tap; k >= 0;
           remainder /= output_dims[k], step /= kernel_shape[k], --k) {
        const int64_t coordinate =
            remainder % output_dims[k] * window.strides[k] - before[k] + step % kernel_shape[k] * window.dilations[k];
        is_inside = is_inside && coordinate >= 0 && coordinate < dims[axes[k]];
        offset += coordinate * strides[axes[k]];
      }
      offsets[tap * count + i] = is_inside ? offset : -1;
    }
  }
  Tensor columns = Tensor::allocate(DType::f32, {get_input_channel_count() * tap_count_, count});
  auto* out = columns.mutable_data<float>();
  for (int64_t c = 0; c < get_input_channel_count(); ++c) {
    for (const int64_t offset : offsets) *out++ = offset < 0 ? 0 : x.data<float>()[offset + c * channel_stride];
  }
  return columns;
}

void SharedWeights::accumulate_moments(const Tensor& patches) {
  const int64_t count = patches.dim(1);
  const std::vector<Block> blocks = make_blocks();
  moments.count += count;
  moments.sums.resize(patches.dim(0));
  moments.products.resize(blocks.back().offset + blocks.back().size * blocks.back().size);
  for (int64_t k = 0; k < patches.dim(0); ++k) {
    const float* row = patches.data<float>() + k * count;
    moments.sums[k] += static_cast<float>(std::accumulate(row, row + count, 0.0));
  }
  for (const Block& block : blocks) {
    const float* rows = patches.data<float>() + block.first * count;
    Gemm{block.size, block.size, count, true}.accumulate_into(&moments.products[block.offset], block.size, rows, count,
                                                              rows);
  }
}

void SharedWeights::rescale(const std::vector<float>& input_factors, const std::vector<float>& output_factors,
                            Graph& graph) {
  const Tensor old = get_tensor().materialize();
  Tensor scaled = Tensor::allocate(DType::f32, old.dims());
  for_each_weight([&, in = old.data<float>(), out = scaled.mutable_data<float>()](int64_t o, int64_t c, int64_t index) {
    out[index] = in[index] * output_factors[o] / input_factors[c];
  });
  Value* shared = graph.get_literal(ValueInfo::from_constant(scaled));
  for (Node* weighted_op : ops) {
    std::vector<double> bias = weighted_op->operand(2)->constant.to_double_vector();
    std::ranges::transform(bias, output_factors, bias.begin(), std::multiplies<>());
    graph.set_operands(weighted_op, {weighted_op->operand(0), shared,
                                     graph.get_literal(ValueInfo::from_constant(Tensor::from_doubles(bias)))});
  }
  for (const Block& block : moments.count > 0 ? make_blocks() : std::vector<Block>()) {
    std::vector<float> factors;
    for (int64_t i = 0; i < block.size; ++i) factors.push_back(input_factors[(block.first + i) / tap_count_]);
    for (int64_t i = 0; i < block.size; ++i) {
      moments.sums[block.first + i] *= factors[i];
      for (int64_t j = 0; j < block.size; ++j)
        moments.products[block.offset + i * block.size + j] *= factors[i] * factors[j];
    }
  }
}

std::vector<float> SharedWeights::compute_min_scales(float input_scale) const {
  std::vector<float> scales(output_channel_count_);
  for (const Node* weighted_op : input_scale > 0 ? ops : std::vector<Node*>()) {
    const std::vector<double> bias = weighted_op->operand(2)->constant.to_double_vector();
    for (int64_t o = 0; o < output_channel_count_; ++o) {
      scales[o] = std::max(scales[o], static_cast<float>(std::abs(bias[o])) / input_scale / kMaxQuantizedBias);
    }
  }
  return scales;
}

// With the covariance as L D L', the output's error is the sum over k of D[k] (e[k] + sum of L[j][k] e[j], j > k)^2.
// In reverse order, each weight is rounded to minimize its own term.
void SharedWeights::quantize_block(const Block& block, const Tensor& weights, int max_weight, float input_scale,
                                   QuantizedWeights& result) const {
  std::vector<double> lower = compute_covariance(moments, block, input_scale);
  factorize_ldl(lower, block.size);
  const int64_t width = depth_ * tap_count_;
  const int64_t count = output_channel_count_ / group_count_;
  const int64_t first = block.first / width * count;
  const float* scales = result.scales.data<float>() + first;
  std::vector<float> error_feedback(block.size * count);
  std::vector<float> errors(count);
  for (int64_t j = block.size - 1; j >= 0; --j) {
    const int64_t k = (block.first + j) % width;
    const int64_t start = first * width + get_weight_offset(k / tap_count_, k % tap_count_);
    const float mean = moments.sums[block.first + j] / static_cast<float>(moments.count);
    for (int64_t o = 0; o < count; ++o) {
      const float weight = weights.data<float>()[start + o * width];
      const int8_t integer = round_and_saturate((weight + error_feedback[j * count + o]) / scales[o], max_weight);
      result.integers.mutable_data<int8_t>()[start + o * width] = integer;
      errors[o] = weight - static_cast<float>(integer) * scales[o];
      result.bias_corrections.mutable_data<float>()[first + o] += errors[o] * mean;
    }
    for (int64_t i = 0; i < j; ++i) {
      const auto multiplier = static_cast<float>(lower[j * block.size + i]);
#pragma omp simd
      for (int64_t o = 0; o < count; ++o) error_feedback[i * count + o] += multiplier * errors[o];
    }
  }
}

QuantizedWeights SharedWeights::quantize(int max_weight, float input_scale) const {
  const Tensor floats = get_tensor().materialize();
  QuantizedWeights result = quantize_to_nearest(floats, max_weight, compute_min_scales(input_scale));
  for (const Block& block : moments.count > 0 ? make_blocks() : std::vector<Block>()) {
    quantize_block(block, floats, max_weight, input_scale, result);
  }
  return result;
}

QuantizedWeights quantize_to_nearest(const Tensor& weights, int max_weight, const std::vector<float>& min_scales) {
  const int64_t rows = weights.dim(0);
  const int64_t width = weights.size() / rows;
  QuantizedWeights result{Tensor::allocate(DType::i8, weights.dims()), Tensor::allocate(DType::f32, {rows}),
                          Tensor::make_splat(DType::f32, {rows}, 0)};
  for (int64_t o = 0; o < rows; ++o) {
    const float* row = weights.data<float>() + o * width;
    int8_t* integers = result.integers.mutable_data<int8_t>() + o * width;
    float peak = 0;
#pragma omp simd reduction(max : peak)
    for (int64_t k = 0; k < width; ++k) peak = std::abs(row[k]) > peak ? std::abs(row[k]) : peak;
    const float min_scale = min_scales.empty() ? 0 : min_scales[o];
    const float scale = std::max({peak / static_cast<float>(max_weight), min_scale, kMinScale});
    result.scales.mutable_data<float>()[o] = scale;
#pragma omp simd
    for (int64_t k = 0; k < width; ++k) integers[k] = round_and_saturate(row[k] / scale, max_weight);
  }
  return result;
}

size_t TensorInterner::intern(const Tensor& tensor, std::string_view role) {
  const size_t hash = std::hash<std::string_view>{}(as_text(tensor.compute().bytes()));
  const auto [entry, is_new] =
      indices_.try_emplace(fmt::format("{} {} {}", role, to_string(tensor.dims()), hash), tensors_.size());
  if (!is_new && tensors_[entry->second].is_bitwise_equal(tensor)) return entry->second;
  tensors_.push_back(tensor);
  return tensors_.size() - 1;
}

std::vector<SharedWeights> group_by_weights(const std::vector<Node*>& weighted_ops) {
  std::vector<SharedWeights> weight_sets;
  TensorInterner interner;
  for (Node* weighted_op : weighted_ops) {
    const SharedWeights candidate(weighted_op);
    const size_t index = interner.intern(
        candidate.get_tensor(), fmt::format("{} {}", weighted_op->op.name(), candidate.get_input_channel_count()));
    index == weight_sets.size() ? weight_sets.push_back(candidate) : weight_sets[index].ops.push_back(weighted_op);
  }
  return weight_sets;
}

std::unordered_map<const Node*, const SharedWeights*> index_by_op(const std::vector<SharedWeights>& weight_sets) {
  std::unordered_map<const Node*, const SharedWeights*> weights_by_op;
  for (const SharedWeights& weight_set : weight_sets) {
    for (const Node* weighted_op : weight_set.ops) weights_by_op[weighted_op] = &weight_set;
  }
  return weights_by_op;
}

}  // namespace tensorferry::quantization
