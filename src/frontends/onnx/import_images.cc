#include "decompositions/sampling.h"
#include "frontends/common/torch_decompositions.h"
#include "frontends/onnx/node.h"
#include "support/error.h"

namespace tensorferry::onnx {
namespace {

Importer make_block_shuffle_importer(bool to_depth) {
  return [to_depth](N n, Builder& b) {
    const int64_t block = n.get_int_attribute("blocksize");
    if (n.get_enum_attribute("mode", "DCR", {"DCR", "CRD"}) == 1) return build_pixel_shuffle(b, n[0], block, to_depth);
    return b.apply(SpaceToDepth{block, false, !to_depth}, {n[0]});
  };
}

Results import_crop(N n, Builder& b) {
  const Ints border = n.get_ints_attribute("border");
  const Ints size = n.get_ints_attribute("scale");
  require(border.size() == 4 && (size.empty() || size.size() == 2), kInvalidAttribute,
          "attributes 'border' and 'scale' have {} and {} elements; expected 4, and 0 or 2", border.size(),
          size.size());
  Value* x = n[0];
  for (const int spatial_axis : {0, 1}) {
    const Dim begin = border[1 - spatial_axis];
    x = b.slice(x, spatial_axis + 2, begin,
                size.empty() ? x->dim(spatial_axis + 2) - border[3 - spatial_axis] : begin + size[spatial_axis]);
  }
  return x;
}

Results import_image_scaler(N n, Builder& b) {
  Value* y = b.mul(n[0], n.get_float_attribute("scale", 1));
  return n.has_attribute("bias")
             ? b.add(y, b.reshape_to_axis(b.constant(Tensor::from_doubles(n.get_floats_attribute("bias"), y->dtype)), 1,
                                          y->rank()))
             : y;
}

Results import_grid_sample(N n, Builder& b) {
  const int mode =
      n.get_enum_attribute("mode", "linear", {"nearest", "linear", "cubic", "", "bilinear", "bicubic"}) % 3;
  const int padding_mode = n.get_enum_attribute("padding_mode", "zeros", {"zeros", "border", "reflection"});
  const GridSampleOptions options{static_cast<GridSampleOptions::Mode>(mode),
                                  static_cast<GridSampleOptions::PaddingMode>(padding_mode),
                                  n.get_bool_attribute("align_corners")};
  return b.cast(build_grid_sample(b, is_float(n[0]->dtype) ? n[0] : b.cast(n[0], DType::f32), n[1], options),
                n[0]->dtype);
}

// Sums, over the spatial axes, that axis's column of theta times its normalized coordinates in [-1, 1].
Results import_affine_grid(N n, Builder& b) {
  const int64_t rank = n[0]->dim(1).value();
  if (n[0]->rank() != 3 || n[0]->dim(2) != rank + 1 || n[1]->size() != rank + 2)
    fail(kInvalidOperand, "'theta' is {} and 'size' is {}; expected shapes [N,{},{}] and [{}]", format_type(*n[0]),
         format_type(*n[1]), rank, rank + 1, rank + 2);
  const auto column = [&](int64_t k) { return b.unsqueeze(b.select_index(n[0], 2, k), iota(1, rank + 1)); };
  Value* grid = column(rank);
  for (int64_t axis = 0; axis < rank; ++axis) {
    Value* size = b.cast(b.select_index(n[1], 0, axis + 2), DType::i32);
    Value* doubled = b.cast(b.mul(b.apply(Iota{}, {size}), 2), n[0]->dtype);
    Value* length = b.cast(size, n[0]->dtype);
    Value* coordinates = n.get_bool_attribute("align_corners") ? b.div(doubled, b.max(b.sub(length, 1), 1))
                                                               : b.div(b.add(doubled, 1), length);
    grid = b.add(grid, b.mul(b.reshape_to_axis(b.sub(coordinates, 1), axis + 1, rank + 2), column(rank - 1 - axis)));
  }
  return grid;
}

Results import_roi_align(N n, Builder& b) {
  const char* default_mode = n.opset < 16 ? "output_half_pixel" : "half_pixel";
  const RoiAlignOptions options{
      {n.get_int_attribute("output_height", 1), n.get_int_attribute("output_width", 1)},
      n.get_int_attribute("sampling_ratio", 0),
      n.get_float_attribute("spatial_scale", 1),
      n.get_enum_attribute("coordinate_transformation_mode", default_mode, {"half_pixel", "output_half_pixel"}) == 0,
      n.get_enum_attribute("mode", "avg", {"avg", "max"}) == 1};
  return build_roi_align(b, n[0], n[1], n[2], options);
}

// Masks the pixels outside each bin and reduces, one spatial axis at a time. An empty bin yields 0.
Results import_max_roi_pool(N n, Builder& b) {
  const Ints size = n.get_ints_attribute("pooled_shape");
  require(size.size() == 2 && n[0]->rank() == 4, kInvalidOperand,
          "input 0 has rank {} and 'pooled_shape' has {} elements; expected 4 and 2", n[0]->rank(), size.size());
  Value* scaled = b.mul(b.slice(n[1], 1, 1, 5), n.get_float_attribute("spatial_scale", 1));
  Value* corners =
      b.mul(b.unary(Unary::kFloor, b.add(b.unary(Unary::kAbs, scaled), 0.5)), b.unary(Unary::kSign, scaled));
  Value* x = b.gather(n[0], b.cast(b.select_index(n[1], 1, 0), DType::i32));
  Value* is_nonempty = b.scalar(DType::boolean, 1);
  for (const int spatial_axis : {0, 1}) {
    const auto make_indices = [&](const Dim& count, int64_t axis) {
      return b.reshape_to_axis(b.cast(b.iota(count, {x}), x->dtype), axis, 5);
    };
    Value* low = b.reshape_to_axis(b.select_index(corners, 1, 1 - spatial_axis), 0, 5);
    Value* bin =
        b.div(b.max(b.add(b.sub(b.reshape_to_axis(b.select_index(corners, 1, 3 - spatial_axis), 0, 5), low), 1), 1),
              size[spatial_axis]);
    Value* bins = make_indices(size[spatial_axis], spatial_axis + 2);
    Value* pixels = b.sub(make_indices(x->dim(spatial_axis + 2), spatial_axis + 3), low);
    Value* inside = b.logical_and(b.less_equal(b.unary(Unary::kFloor, b.mul(bins, bin)), pixels),
                                  b.less(pixels, b.unary(Unary::kCeil, b.mul(b.add(bins, 1), bin))));
    is_nonempty = b.logical_and(b.reduce(Reduce::kMax, inside, {spatial_axis + 3}, false), is_nonempty);
    x = b.reduce(Reduce::kMax, b.select(inside, b.unsqueeze(x, {spatial_axis + 2}), -INFINITY), {spatial_axis + 3},
                 false);
  }
  return b.select(is_nonempty, x, 0);
}

Results import_nms(N n, Builder& b) {
  NmsThresholds thresholds;
  if (n.get_optional_input(3))
    thresholds.iou_threshold = static_cast<float>(n.get_constant_input(3, "iou_threshold").to_double());
  if (n.get_optional_input(4))
    thresholds.score_threshold = static_cast<float>(n.get_constant_input(4, "score_threshold").to_double());
  Value* boxes = n[0];
  if (n.get_bool_attribute("center_point_box")) {
    const Values parts = b.split(boxes, -1, {2, 2});
    Value* half = b.mul(parts[1], 0.5);
    boxes = b.concat({b.sub(parts[0], half), b.add(parts[0], half)}, -1);
  }
  // Without score_threshold, boxes with a score of -inf are selected too.
  Value* scores = n.get_optional_input(4) ? n[1] : b.max(n[1], -0x1.fffffep127);
  const Values selected =
      b.apply_all(Nms{thresholds}, {boxes, scores, n.get_optional_input(2) ? n[2] : b.materialize_dim(0)});
  return b.cast(b.stack(selected, 1), DType::i64);
}

}  // namespace

Importers get_image_importers() {
  return {
      {"SpaceToDepth", make_block_shuffle_importer(true)},
      {"DepthToSpace", make_block_shuffle_importer(false)},
      {"Crop", import_crop},
      {"ImageScaler", import_image_scaler},
      {"GridSample", import_grid_sample},
      {"com.microsoft.GridSample", import_grid_sample},
      {"AffineGrid", import_affine_grid},
      {"RoiAlign", import_roi_align},
      {"MaxRoiPool", import_max_roi_pool},
      {"NonMaxSuppression", import_nms},
  };
}

}  // namespace tensorferry::onnx
