// Importers for layers and ops that pad, crop or resize images.
#include <algorithm>
#include <map>

#include "decompositions/sampling.h"
#include "frontends/keras/call.h"
#include "support/error.h"

namespace tensorferry::keras {
namespace {

// Follows the semantics of tf.image.resize.
Value* emit_resize(Builder& b, Value* x, const Ints& axes, Value* sizes, const std::string& method,
                   bool antialias = false) {
  if (method == "nearest") return b.apply(Resize{Resize::kNearest, axes, Resize::kHalfPixelForNearest}, {x, sizes});
  x = b.cast(x, DType::f32);
  if (method == "bilinear" && !antialias) return b.apply(Resize{Resize::kLinear, axes, Resize::kHalfPixel}, {x, sizes});
  static const std::map<std::string, ResampleFilter::Kind> kinds{
      {"bilinear", ResampleFilter::kLinear},        {"bicubic", ResampleFilter::kCubic},
      {"mitchellcubic", ResampleFilter::kMitchell}, {"gaussian", ResampleFilter::kGaussian},
      {"lanczos3", ResampleFilter::kLanczos3},      {"lanczos5", ResampleFilter::kLanczos5}};
  if (!kinds.contains(method))
    fail(kUnsupportedFeature, "interpolation '{}' is not supported; {}", method, kPythonApiHint);
  for (int64_t i = 0; i < std::ssize(axes); ++i) {
    Value* size = b.select_index(sizes, 0, i);
    Value* step = b.div(b.cast(b.materialize_axis_dim(x, axes[i]), DType::f32), b.cast(size, DType::f32));
    Value* coordinates = b.sub(b.mul(b.add(b.cast(b.apply(Iota{}, {size}), DType::f32), 0.5), step), 0.5);
    // TensorFlow reads bicubic coefficients from a lookup table, which quantizes the coordinates.
    constexpr int kTableSize = 1024;
    if (method == "bicubic" && !antialias)
      coordinates = b.div(b.unary(Unary::kRound, b.mul(coordinates, kTableSize)), kTableSize);
    const double kernel_scale =
        antialias ? std::max(1.0, get_constant_scalar(step, "the scale of antialiased resizing")) : 1;
    x = build_resample(b, x, axes[i], coordinates, {kinds.at(method), -0.5, kernel_scale, true});
  }
  return x;
}

Ints get_spatial_axes(const LayerCall& n, const Value* x) {
  require(x->rank() > 2, kInvalidOperand, "input 0 has rank {}; expected at least 3", x->rank());
  return Window::make_default(x->rank() - 2, n.is_channels_last()).get_spatial_axes();
}

// Returns the height and width axes of a batched or unbatched image.
Ints get_image_axes(const LayerCall& n, const Value* x) {
  require(x->rank() == 3 || x->rank() == 4, kInvalidOperand, "the image has rank {}; expected 3 or 4", x->rank());
  return add_offset({0, 1}, x->rank() - (n.is_channels_last() ? 3 : 2));
}

Value* emit_center_crop(Builder& b, Value* x, const Ints& axes, const Shape& sizes) {
  for (const int i : {0, 1}) {
    const Dim start = floor_div(x->shape[axes[i]] - sizes[i], 2);
    x = b.slice(x, axes[i], start, start + sizes[i]);
  }
  return x;
}

// Returns the largest center crop that has the aspect ratio of `size`.
Value* crop_to_aspect_ratio(Builder& b, Value* x, const Ints& axes, const Ints& size) {
  const Shape input_dims = select_elements(x->shape, axes);
  return emit_center_crop(b, x, axes,
                          {min(input_dims[0], floor_div(input_dims[1] * size[0], size[1])),
                           min(input_dims[1], floor_div(input_dims[0] * size[1], size[0]))});
}

Ints get_target_size(const LayerCall& n) {
  return {n.get_required_config("height").get_int(), n.get_required_config("width").get_int()};
}

Value* emit_configured_resize(const LayerCall& n, Builder& b, Value* x, const ConfigValue& size) {
  const Ints axes = get_image_axes(n, x);
  require(!n["pad_to_aspect_ratio"].get_bool(), kUnsupportedFeature, "pad_to_aspect_ratio=True is not supported");
  if (n["crop_to_aspect_ratio"].get_bool()) x = crop_to_aspect_ratio(b, x, axes, size.get_ints(2));
  return emit_resize(b, x, axes, size.to_tensor(b, DType::i32), n["interpolation method"].get_string("bilinear"),
                     n["antialias"].get_bool());
}

Results import_resizing(LayerCall& n, Builder& b) {
  return b.cast(emit_configured_resize(n, b, n.get_float_input(), ConfigValue::from_tensor(b.ints(get_target_size(n)))),
                n.dtype);
}

Results import_resize(LayerCall& n, Builder& b) {
  n.mark_ignored("fill_mode fill_value");
  return emit_configured_resize(n, b, n.get_argument(0, "images").to_tensor(b), n.get_argument(1, "size"));
}

Value* emit_crop_then_resize(const LayerCall& n, Builder& b, Value* x) {
  const Ints axes = get_image_axes(n, x);
  const Ints size = get_target_size(n);
  return b.cast(emit_resize(b, crop_to_aspect_ratio(b, x, axes, size), axes, b.ints(size), "bilinear"), n.dtype);
}

Results import_center_crop(LayerCall& n, Builder& b) {
  Value* x = n.get_float_input();
  const Ints axes = get_image_axes(n, x);
  const Ints size = get_target_size(n);
  const Shape input_dims = select_elements(x->shape, axes);
  require(is_static(input_dims), kStaticShapeRequired,
          "CenterCrop needs a static height and width, because it resizes images smaller than the crop");
  if (input_dims[0].value() < size[0] || input_dims[1].value() < size[1]) return emit_crop_then_resize(n, b, x);
  return emit_center_crop(b, x, axes, to_shape(size));
}

Results import_random_crop(LayerCall& n, Builder& b) {
  if (n.version >= kKeras3)
    fail(kUnsupportedFeature, "the inference behavior of RandomCrop differs between Keras 3 releases; {}",
         kPythonApiHint);
  return emit_crop_then_resize(n, b, n.get_float_input());
}

Results import_upsampling(LayerCall& n, Builder& b) {
  Value* x = n.get_input();
  const Ints axes = get_spatial_axes(n, x);
  const Ints factors = n.get_required_config("size").get_ints(std::ssize(axes));
  Shape sizes;
  for (size_t i = 0; i < axes.size(); ++i) sizes.push_back(x->shape[axes[i]] * factors[i]);
  return emit_resize(b, x, axes, b.materialize_shape(sizes, {x}), n["interpolation"].get_string("nearest"));
}

// The config entry `key` holds a (before, after) pair for each spatial axis.
Importer make_pad_or_crop_importer(std::string_view key) {
  return [key](LayerCall& n, Builder& b) {
    Value* x = n.get_input();
    const Ints axes = get_spatial_axes(n, x);
    const Ints margins = n.get_required_config(key).get_ints(2 * std::ssize(axes));
    Shape before;
    Shape after;
    for (size_t i = 0; i < axes.size(); ++i) {
      before.emplace_back(margins[2 * i]);
      after.emplace_back(margins[2 * i + 1]);
      if (key == "cropping") x = b.slice(x, axes[i], before[i], after[i] == 0 ? Dim(Slice::kMaxBound) : -after[i]);
    }
    return key == "cropping" ? x : b.pad(x, axes, before, after);
  };
}

Results import_rescaling(LayerCall& n, Builder& b) {
  return b.add(b.mul(n.get_float_input(), n.get_required_config("scale").to_tensor(b, n.dtype)),
               n.get_required_config("offset").to_tensor(b, n.dtype));
}

// Rejects integer dtype policies, under which Keras rounds the layer's result.
Importer require_float_policy(Results (*import)(LayerCall&, Builder&)) {
  return [import](LayerCall& n, Builder& b) {
    if (is_integer(to_dtype(n.layer.get_dtype_policy())))
      fail(kUnsupportedFeature, "{} with integer dtype {} is not supported; {}", n.layer.kind,
           n.layer.get_dtype_policy(), kPythonApiHint);
    return import(n, b);
  };
}

Importer make_space_to_depth_importer(bool inverse) {
  return [inverse](LayerCall& n, Builder& b) {
    const std::string format = n["data_format"].get_string("NHWC");
    return b.apply(SpaceToDepth{n["block_size"].get_int(), format == "NHWC" || format == "channels_last", inverse},
                   {n.get_argument(0, "input").to_tensor(b)});
  };
}

}  // namespace

LayerTypes get_image_layers() {
  return {
      {"ZeroPadding1D ZeroPadding2D ZeroPadding3D", make_pad_or_crop_importer("padding")},
      {"Cropping1D Cropping2D Cropping3D", make_pad_or_crop_importer("cropping")},
      {"UpSampling1D UpSampling2D UpSampling3D", import_upsampling},
      {"Resizing", require_float_policy(import_resizing)},
      {"CenterCrop", require_float_policy(import_center_crop)},
      {"RandomCrop", require_float_policy(import_random_crop)},
      {"Rescaling", require_float_policy(import_rescaling), LayerType::kPropagatesMask},
  };
}

LayerTypes get_image_ops() {
  return {
      {"Resize image.resize", import_resize},
      {"nn.depth_to_space compat.v1.depth_to_space", make_space_to_depth_importer(true)},
      {"nn.space_to_depth compat.v1.space_to_depth", make_space_to_depth_importer(false)},
  };
}

}  // namespace tensorferry::keras
