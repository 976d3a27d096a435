#include "driver/image_range.h"

#include <algorithm>
#include <cmath>
#include <ranges>

#include "analysis/accuracy_metrics.h"
#include "driver/command_line.h"
#include "eval/quantized.h"
#include "ops/ops.h"
#include "quantization/calibration.h"
#include "rewrite/pass_manager.h"
#include "support/strided.h"
#include "transforms/passes.h"
#include "verification/synthetic_inputs.h"

namespace tensorferry {
namespace {

const ImageNormalization kUnitRange{1.0 / 255};
const ImageNormalization kPixelRange{1};
const ImageNormalization kSignedRange{1, {127.5}, {127.5}};
const ImageNormalization kImageNet{1.0 / 255, {0.485, 0.456, 0.406}, {0.229, 0.224, 0.225}};

constexpr int64_t kRankingSampleCount = 4;
// After batch normalization, a channel's standard deviation is its gamma, which is typically near this.
constexpr double kTypicalStandardDeviation = 0.8;

bool is_near(double value, double reference) { return std::abs(value / reference - 1) < 0.02; }

std::optional<ImageNormalization> match_quantized_range(const quantization::Range& range) {
  if (range.low == 0 && is_near(range.high, 1)) return kUnitRange;
  if (range.low == 0 && is_near(range.high, 255)) return kPixelRange;
  if (is_near(range.low, -1) && is_near(range.high, 1)) return kSignedRange;
  return std::nullopt;
}

// The graph computes `gain * input + offset`. A normalization maps mid-gray to zero, or converts between the ranges.
std::optional<ImageNormalization> match_affine_map(double gain, double offset) {
  const double center = -offset / gain;
  if (offset == 0 && is_near(gain, 1.0 / 255)) return kPixelRange;
  if (offset == 0 && is_near(gain, 255)) return kUnitRange;
  if (center > 90 && center < 140 && gain > 0 && gain <= 1) return kPixelRange;
  if (center > 0.35 && center < 0.55 && gain >= 1) return kUnitRange;
  if (is_near(gain, 127.5) && is_near(center, -1)) return kSignedRange;
  return std::nullopt;
}

// The mean of a float constant with one value, or one for each color channel.
std::optional<double> get_channel_mean(const Value& value) {
  if (!value.constant || !is_float(value.dtype) || !contains({1, 3}, value.constant.size())) return std::nullopt;
  return std::ranges::fold_left(value.constant.to_double_vector(), 0.0, std::plus()) /
         static_cast<double>(value.constant.size());
}

// Applies `node` to the map `gain * input + offset` that `x` holds. Returns false if the result is not affine.
bool apply_affine_op(const Node& node, const Value* x, double& gain, double& offset) {
  const auto* binary = node.as<Binary>();
  if (!binary) {
    const bool is_float_cast = node.as<Cast>() && is_float(node.result()->dtype);
    return node.operand(0) == x &&
           (node.op.traits().is_data_movement || node.as<Resize>() || node.as<Pad>() || is_float_cast);
  }
  const bool is_left = node.operand(0) == x;
  const std::optional<double> constant = get_channel_mean(*node.operand(is_left ? 1 : 0));
  if (!constant) return false;
  if (binary->kind == Binary::kAdd || (binary->kind == Binary::kSub && is_left)) {
    offset += binary->kind == Binary::kAdd ? *constant : -*constant;
    return true;
  }
  if (binary->kind != Binary::kMul && (binary->kind != Binary::kDiv || !is_left)) return false;
  const double factor = binary->kind == Binary::kMul ? *constant : 1 / *constant;
  gain *= factor;
  offset *= factor;
  return true;
}

// The only node that reads the elements of `x`, or null.
const Node* get_single_data_user(const Value& x) {
  std::vector<Use> uses = x.uses;
  std::erase_if(uses, [](const Use& use) { return use.node->as<ShapeOf>(); });
  return uses.size() == 1 && !uses[0].node->results.empty() ? uses[0].node : nullptr;
}

// Ends the evaluation, since the later ops are not needed.
struct FirstConvolution {
  Tensor result;
  int64_t channel_axis;
};

// How far the channels of the first convolution are from the zero mean and unit variance that training gives them.
double measure_activation_mismatch(const Graph& graph, const Samples& samples) {
  std::vector<SignalStatistics> channels;
  for (int64_t sample = 0; sample < samples.size(); ++sample) {
    try {
      quantization::evaluate_sample(graph, samples[sample], [](const Value* value, Tensor& x) {
        if (const auto* conv = value->get_defining_op<Conv>())
          throw FirstConvolution{x.materialize(), conv->window.get_channel_axis()};
      });
    } catch (const FirstConvolution& first) {
      channels.resize(first.result.dim(first.channel_axis));
      for (int64_t c = 0; c < std::ssize(channels); ++c) {
        const Tensor channel = gather_tensor(first.result, first.channel_axis, {c});
        channels[c].add(channel, channel);
      }
    }
  }
  double mean_sum = 0;
  double deviation_sum = 0;
  for (const SignalStatistics& channel : channels) {
    const double mean = channel.sum / channel.count;
    mean_sum += std::abs(mean);
    deviation_sum += std::sqrt(std::max(channel.signal / channel.count - mean * mean, 0.0));
  }
  if (!(deviation_sum > 0)) return INFINITY;
  const double deviation = deviation_sum / static_cast<double>(channels.size());
  return std::abs(std::log(deviation / kTypicalStandardDeviation)) + std::log1p(mean_sum / deviation_sum);
}

}  // namespace

bool needs_image_range(const SampleOptions& data, const Graph& graph) {
  return !data.get_scale() && graph.inputs().size() == 1 && is_float(graph.inputs()[0]->dtype);
}

std::string describe_unknown_image_range(const Graph& graph) {
  return fmt::format(
      "the model does not state the pixel range of its input {}, and quantization is only valid for the right one; "
      "give the preprocessing that it was trained with (the likeliest is listed first)",
      graph.input_names[0]);
}

std::optional<ImageNormalization> infer_image_normalization(const Graph& source) {
  if (source.inputs().size() != 1) return std::nullopt;
  double gain = 1;
  double offset = 0;
  for (const Value* x = source.inputs()[0]; const Node* user = get_single_data_user(*x); x = user->result()) {
    if (const auto params = match_8_bit_params(user); params && gain == 1 && offset == 0)
      return match_quantized_range(quantization::get_representable_range(*params));
    if (!apply_affine_op(*user, x, gain, offset)) break;
    if (const auto normalization = match_affine_map(gain, offset)) return normalization;
  }
  return std::nullopt;
}

std::vector<api::Suggestion> suggest_image_normalizations(const Request& request, const api::SampleSource& images,
                                                          const Graph& graph, const Graph& interface) {
  const std::pair<const char*, ImageNormalization> conventions[]{
      {"for pixels in [0, 1]", kUnitRange},
      {"for pixels in [0, 255]", kPixelRange},
      {"for pixels in [-1, 1]", kSignedRange},
      {"for ImageNet's mean and standard deviation", kImageNet},
  };
  std::multimap<double, api::Suggestion> ranked;
  for (const auto& [description, normalization] : conventions) {
    Request candidate = request;
    candidate.set_normalization(normalization);
    try {
      const Samples samples =
          Samples(candidate.get_sample_options(images), interface).select_evenly(kRankingSampleCount);
      ranked.emplace(measure_activation_mismatch(graph, samples),
                     api::Suggestion{description, format_command(candidate)});
    } catch (const UsageError&) {
      // Three means do not suit a grayscale input.
      if (normalization.mean.size() != 3) throw;
    }
  }
  return ranked | std::views::values | std::ranges::to<std::vector>();
}

std::optional<Samples> make_pixel_range_samples(const Graph& graph) {
  if (!needs_image_range({}, graph) || graph.inputs()[0]->rank() < 3) return std::nullopt;
  try {
    Graph interface;
    interface.add_input("", graph.inputs()[0]->dtype, to_shape(get_shape_candidates(graph, {}, kExampleDims).at(0)[0]));
    const auto make_samples = [&](ValueRange range) {
      std::vector<Tensors> samples;
      for (const uint64_t seed : {1, 2, 3})
        samples.push_back(
            generate_inputs(interface, {.pattern = InputDistribution::kPatches, .floats = range, .seed = seed}));
      return Samples(samples);
    };
    const Samples pixels = make_samples({0, 255});
    if (measure_activation_mismatch(graph, pixels) < measure_activation_mismatch(graph, make_samples({-1, 1})))
      return pixels;
  } catch (const Error&) {
    // The graph does not run on this shape.
  }
  return std::nullopt;
}

void require_image_range_for_verification(const Request& request, const Model& source, const Model& converted,
                                          SampleOptions& data) {
  if (data.get_scale() || !contains_images(data.path)) return;
  Report ignored;
  const auto is_quantized = [](const Node* node) {
    return node->as<Dequantize>() || has_weight_only_quantization(*node);
  };
  const Graph quantized = converted.import_graph({}, ignored);
  if (std::ranges::none_of(quantized.body().collect_nodes_recursively(), is_quantized)) return;
  Graph graph = source.import_graph(request.get_selection(), ignored);
  if (!needs_image_range(data, graph)) return;
  const auto inferred = infer_image_normalization(graph);
  if (inferred && !data.scales_images()) return data.set_normalization(*inferred);
  Report report;
  PassManager(report).run(graph, {make_simplify_pass()});
  throw FixitError({Error(kUnknownImageRange, describe_unknown_image_range(graph))},
                   suggest_image_normalizations(request, request.options.data, graph, graph));
}

}  // namespace tensorferry
