// Importers for image color space and color adjustment ops.
#include "frontends/tensorflow/node.h"

namespace tensorferry::tf {
namespace {

// Each component has a trailing dimension of 1.
struct HsvColor {
  Value* hue;
  Value* saturation;
  Value* value;
  Value* chroma;  // max(r, g, b) - min(r, g, b)
};

HsvColor convert_rgb_to_hsv(Value* rgb, Builder& b) {
  const Values channel = b.split(rgb, -1, {1, 1, 1});
  Value* value = b.reduce(Reduce::kMax, rgb, {-1});
  Value* chroma = b.sub(value, b.reduce(Reduce::kMin, rgb, {-1}));
  const auto emit_sector_hue = [&](int k) {
    return b.add(b.div(b.sub(channel[(k + 1) % 3], channel[(k + 2) % 3]), b.mul(chroma, 6)), k / 3.0);
  };
  Value* hue = b.select(b.equal(channel[0], value), emit_sector_hue(0),
                        b.select(b.equal(channel[1], value), emit_sector_hue(1), emit_sector_hue(2)));
  hue = b.select(b.less(0, chroma), b.select(b.less(hue, 0), b.add(hue, 1), hue), 0);
  return {hue, b.select(b.less(0, value), b.div(chroma, value), 0), value, chroma};
}

// Each channel is `value` minus a fraction of `chroma` that grows with the distance between `hue` and the channel's
// hue.
Value* convert_to_rgb(Value* hue, Value* value, Value* chroma, Builder& b) {
  const auto make_constant = [&](const std::vector<double>& values) {
    return b.constant(Tensor::from_doubles(values, hue->dtype));
  };
  Value* distance = b.unary(Unary::kAbs, b.sub(b.mul(hue, 6), make_constant({3, 2, 4})));
  Value* attenuation = b.clamp(b.add(b.mul(distance, make_constant({-1, 1, 1})), make_constant({2, -1, -1})), 0, 1);
  return b.sub(value, b.mul(attenuation, chroma));
}

Results import_rgb_to_hsv(N n, Builder& b) {
  const HsvColor color = convert_rgb_to_hsv(n[0], b);
  return b.concat({color.hue, color.saturation, color.value}, -1);
}

Results import_hsv_to_rgb(N n, Builder& b) {
  const Values hsv = b.split(n[0], -1, {1, 1, 1});
  return convert_to_rgb(hsv[0], hsv[2], b.mul(hsv[1], hsv[2]), b);
}

Results import_adjust_hue(N n, Builder& b) {
  const HsvColor color = convert_rgb_to_hsv(n[0], b);
  Value* hue = b.add(color.hue, b.cast(n[1], n[0]->dtype));
  return convert_to_rgb(b.sub(hue, b.unary(Unary::kFloor, hue)), color.value, color.chroma, b);
}

Results import_adjust_saturation(N n, Builder& b) {
  const HsvColor color = convert_rgb_to_hsv(n[0], b);
  Value* saturation = b.clamp(b.mul(color.saturation, b.cast(n[1], n[0]->dtype)), 0, 1);
  return convert_to_rgb(color.hue, color.value, b.mul(saturation, color.value), b);
}

Results import_adjust_contrast(N n, Builder& b) {
  Value* mean = b.reduce(Reduce::kMean, n[0], {-3, -2});
  return b.add(b.mul(b.sub(n[0], mean), b.cast(n[1], n[0]->dtype)), mean);
}

}  // namespace

Importers get_color_importers() {
  return {
      {"RGBToHSV", import_rgb_to_hsv},
      {"HSVToRGB", import_hsv_to_rgb},
      {"AdjustHue", import_adjust_hue},
      {"AdjustSaturation", import_adjust_saturation},
      {"AdjustContrastv2", import_adjust_contrast},
  };
}

}  // namespace tensorferry::tf
