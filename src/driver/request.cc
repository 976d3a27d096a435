#include "driver/request.h"

#include <algorithm>
#include <cmath>
#include <ranges>

namespace tensorferry {
namespace {

InputRequest to_input_request(const api::InputSpec& input) {
  if (!input.shape) return {input.name};
  // The parser validates each dimension.
  std::string text = input.name + "=";
  for (const api::Dimension& dimension : *input.shape)
    text += std::visit([](const auto& value) { return fmt::format("{},", value); }, dimension);
  return InputRequest::parse(text);
}

bool has_negative_size(const Ints& shape) {
  return std::ranges::any_of(shape, [](int64_t size) { return size < 0; });
}

ConstantRequest to_constant_request(const api::ConstantSpec& constant) {
  if (has_negative_size(constant.shape) || product(constant.shape) != std::ssize(constant.values)) {
    fail<UsageError>(kInvalidOption, "the constant '{}' has {} values, which do not fill its shape {}", constant.name,
                     constant.values.size(), to_string(to_shape(constant.shape)));
  }
  return {constant.name, Tensor::from_doubles(constant.values, DType::f64).reshape(constant.shape)};
}

NamedArrays to_named_arrays(const api::ArraySet& set) {
  NamedArrays arrays;
  for (const auto& [index, view] : std::views::enumerate(set)) {
    const std::string name = view.name.empty() ? fmt::format("arr_{}", index) : view.name;
    const DType dtype = parse_dtype(view.dtype).value_or(DType::none);
    require(dtype != DType::none, kInvalidSamples, "the array '{}' has the unknown dtype '{}'", name, view.dtype);
    require(!has_negative_size(view.shape), kInvalidSamples, "the array '{}' has a negative dimension", name);
    const auto size = static_cast<size_t>(checked_mul(product(view.shape), get_element_size(dtype)));
    require(view.data || size == 0, kInvalidSamples, "the array '{}' has a null data pointer", name);
    const NpyArray array(dtype, view.shape, {Bytes(static_cast<const std::byte*>(view.data), size), nullptr});
    require(arrays.emplace(name, array).second, kInvalidSamples, "two arrays in a set are named '{}'", name);
  }
  return arrays;
}

void reset_ignored_options(Request::Command command, api::ConvertOptions& options) {
  const api::ConvertOptions defaults;
  const auto reset_members = [&](auto... members) { ((options.*members = defaults.*members), ...); };
  using Options = api::ConvertOptions;
  if (command != Request::kInspect) reset_members(&Options::ir);
  if (command != Request::kConvert)
    reset_members(&Options::quantize, &Options::calibrate, &Options::io_type, &Options::max_error, &Options::verify);
  if (command == Request::kVerify) {
    reset_members(&Options::target, &Options::opset, &Options::layout, &Options::nms, &Options::allow_narrowing,
                  &Options::repro);
  }
  if (command == Request::kInspect) {
    reset_members(&Options::tolerance, &Options::data, &Options::real, &Options::image_scale, &Options::image_mean,
                  &Options::image_std, &Options::image_bgr);
  }
}

}  // namespace

Selection Request::get_selection() const {
  return {.inputs = options.inputs | std::views::transform(to_input_request) | std::ranges::to<std::vector>(),
          .outputs = options.outputs,
          .constants = options.constants | std::views::transform(to_constant_request) | std::ranges::to<std::vector>(),
          .signature = options.signature,
          .tags = options.tags};
}

void Request::set_selection(const Selection& selection) {
  const auto convert_all = std::views::transform([](const auto& item) { return to_api(item); });
  options.inputs = selection.inputs | convert_all | std::ranges::to<std::vector>();
  options.outputs = selection.outputs;
  options.constants = selection.constants | convert_all | std::ranges::to<std::vector>();
  options.signature = selection.signature;
  options.tags = selection.tags;
}

SampleOptions Request::get_sample_options(const api::SampleSource& source) const {
  SampleOptions samples;
  samples.set_normalization({options.image_scale, options.image_mean, options.image_std});
  samples.bgr = options.image_bgr;
  samples.path = get_path(source);
  if (const auto* sets = std::get_if<std::vector<api::ArraySet>>(&source)) {
    require(!sets->empty(), kInvalidSamples, "<option:data> or <option:calibrate> has no samples");
    samples.arrays = *sets | std::views::transform(to_named_arrays) | std::ranges::to<std::vector>();
  }
  return samples;
}

void Request::set_normalization(const ImageNormalization& normalization) {
  options.image_scale = normalization.scale;
  options.image_mean = normalization.mean;
  options.image_std = normalization.deviation;
}

void validate_options(Request& request) {
  api::ConvertOptions& options = request.options;
  reset_ignored_options(request.command, options);
  request.get_selection();
  if (!(options.tolerance >= 0) || std::isinf(options.tolerance))
    fail<UsageError>(kInvalidOption, "<option:tolerance> must be finite and at least 0, but is {}", options.tolerance);
  if (options.max_error && !(*options.max_error > 0))
    fail<UsageError>(kInvalidOption, "<option:max-error> must be positive, but is {}", *options.max_error);
  if (options.image_scale && !std::isnormal(*options.image_scale))
    fail<UsageError>(kInvalidOption, "<option:image-scale> must be finite and nonzero, but is {}",
                     *options.image_scale);
  if (!options.verify && (options.real || has_samples(options.data)))
    fail<UsageError>(kInvalidOption,
                     "<option:no-verify> skips the verification that <option:data> and <option:real> are for");
}

Path get_path(const api::SampleSource& source) {
  const Path* path = std::get_if<Path>(&source);
  return path ? *path : Path();
}

bool has_samples(const api::SampleSource& source) {
  return !std::holds_alternative<Path>(source) || !get_path(source).empty();
}

api::InputSpec to_api(const InputRequest& input) {
  return {input.name, input.shape.transform([](const Shape& shape) { return to_api(shape); })};
}

api::ConstantSpec to_api(const ConstantRequest& constant) {
  return {constant.name, constant.value.to_double_vector(), constant.value.dims()};
}

std::vector<api::Dimension> to_api(const Shape& shape) {
  const auto to_dimension = [](const Dim& dim) -> api::Dimension {
    if (dim.is_static()) return dim.value();
    if (dim.depends_on_data()) return api::kUnknownDimension;
    return to_string(dim);
  };
  return shape | std::views::transform(to_dimension) | std::ranges::to<std::vector>();
}

}  // namespace tensorferry
