// The custom ops of TensorFlow's detection models and of MediaPipe.

// Avoids a link dependency on the FlatBuffers library.
#define FLATBUFFERS_LOCALE_INDEPENDENT 0
#include <flatbuffers/flexbuffers.h>

#include <cfloat>
#include <cstring>

#include "decompositions/detection.h"
#include "frontends/tflite/node.h"

namespace tensorferry::tflite {
namespace {

flexbuffers::Map parse_custom_options(N n) {
  const Bytes bytes = n.get_custom_options();
  const auto* data = reinterpret_cast<const uint8_t*>(bytes.data());
  require(!bytes.empty() && flexbuffers::VerifyBuffer(data, bytes.size()), kMalformedFile,
          "the custom options ({} bytes) are not a valid FlexBuffer", bytes.size());
  return flexbuffers::GetRoot(data, bytes.size()).AsMap();
}

// Decodes box encodings against anchors, both as (center y, center x, height, width), to corner coordinates.
Value* decode_boxes(Value* encodings, Value* anchors, const flexbuffers::Map& options, Builder& b) {
  const auto scaled = [&](int64_t first, const char* y_key, const char* x_key) {
    const auto scales = tensorferry::Tensor::from_doubles({options[y_key].AsFloat(), options[x_key].AsFloat()});
    return b.div(b.slice(encodings, 2, first, first + 2), b.constant(scales));
  };
  const Values anchor = b.split(anchors, -1, {2, 2});
  Value* centers = b.add(b.mul(scaled(0, "y_scale", "x_scale"), anchor[1]), anchor[0]);
  Value* half_sizes = b.mul(b.unary(Unary::kExp, scaled(2, "h_scale", "w_scale")), b.mul(anchor[1], 0.5));
  Value* first = b.sub(centers, half_sizes);
  return b.concat({first, b.add(centers, half_sizes)}, 2);
}

// Class-agnostic NMS on each anchor's maximum score. Each selected anchor yields its top `classes_per_detection`
// classes, one per row.
Detections build_fast_nms(Value* boxes, Value* scores, const NmsThresholds& thresholds, int64_t max_detections,
                          int64_t classes_per_detection, Builder& b) {
  Detections detections =
      build_combined_nms(b, boxes, b.reduce(Reduce::kMax, scores, {2}), thresholds, max_detections, max_detections);
  const int64_t class_count = std::min(classes_per_detection, scores->dim(2).value());
  const Values top = b.apply_all(
      TopK{2}, {b.gather_nd(scores, b.unsqueeze(detections.indices, {2}), 1), b.materialize_dim(class_count)});
  const auto rows = [&](Value* x) {
    return b.reshape(b.pad(x, {2}, {0}, {classes_per_detection - class_count}),
                     concat_vectors({x->dim(0), max_detections * classes_per_detection}, drop_front(x->shape, 3)));
  };
  Value* is_valid = b.unsqueeze(detections.is_valid, {2});
  detections.scores = rows(b.select(is_valid, top[0], 0));
  detections.classes = rows(b.select(is_valid, top[1], 0));
  detections.boxes =
      rows(b.broadcast(b.unsqueeze(detections.boxes, {2}), {boxes->dim(0), max_detections, class_count, 4}));
  return detections;
}

// Rows beyond the detection count, which the kernel leaves uninitialized, are zero.
Results import_detection(N n, Builder& b) {
  constexpr int64_t kDefaultDetectionsPerClass = 100;
  const flexbuffers::Map options = parse_custom_options(n);
  const int64_t max_detections = options["max_detections"].AsInt32();
  const int64_t classes_per_detection = options["max_classes_per_detection"].AsInt32();
  const int64_t classes = options["num_classes"].AsInt32();
  require(n[0]->rank() == 3 && n[1]->rank() == 3, kInvalidOperand,
          "the box encodings and scores have ranks {} and {}; expected 3", n[0]->rank(), n[1]->rank());
  require(max_detections > 0 && classes_per_detection > 0 && classes > 0, kInvalidAttribute,
          "max_detections, max_classes_per_detection and num_classes are {}, {} and {}; expected positive values",
          max_detections, classes_per_detection, classes);
  const Dim background = n[1]->dim(2) - classes;
  if (background != 0 && background != 1)
    fail(kInvalidOperand, "the scores are {}; expected {} or {} classes", format_type(*n[1]), classes, classes + 1);
  Value* scores = b.slice(n[1], 2, background, Slice::kMaxBound);
  Value* boxes = b.unsqueeze(decode_boxes(n[0], n[2], options, b), {2});
  // The score threshold is inclusive.
  const float score_threshold = options["nms_score_threshold"].AsFloat();
  const NmsThresholds thresholds{options["nms_iou_threshold"].AsFloat(),
                                 std::min(std::nextafter(score_threshold, -INFINITY), score_threshold - FLT_MIN)};
  const flexbuffers::Reference detections_per_class = options["detections_per_class"];
  const Detections detections =
      options["use_regular_nms"].AsBool()
          ? build_combined_nms(
                b, boxes, scores, thresholds,
                detections_per_class.IsNull() ? kDefaultDetectionsPerClass : detections_per_class.AsInt32(),
                max_detections)
          : build_fast_nms(boxes, scores, thresholds, max_detections, classes_per_detection, b);
  const auto padded = [&](Value* x) {
    return b.pad(b.cast(x, DType::f32), {1}, {0}, {max_detections * classes_per_detection - x->dim(1)});
  };
  return Values{padded(detections.boxes), padded(detections.classes), padded(detections.scores),
                b.cast(detections.counts, DType::f32)};
}

// MediaPipe's custom options are a raw C struct. For a convolution, it ends after the strides.
struct PoolParameters {
  PoolParameters(N n, size_t count) {
    require(n.get_custom_options().size() >= count * sizeof(int32_t), kMalformedFile,
            "the custom options have {} bytes; expected at least {}", n.get_custom_options().size(),
            count * sizeof(int32_t));
    std::memcpy(fields.data(), n.get_custom_options().data(), count * sizeof(int32_t));
  }
  Window get_window() const {
    return make_window(fields[0] == 1 ? Padding::SAME : Padding::VALID, {fields[2], fields[1]});
  }
  Activation get_activation() const { return static_cast<Activation>(fields[5]); }
  Ints get_filter_size() const {
    const Ints size{fields[4], fields[3]};
    require(size == get_window().strides, kUnsupportedFeature,
            "MediaPipe pooling with a {}x{} window and {}x{} strides is not supported; they must be equal", fields[4],
            fields[3], fields[2], fields[1]);
    return size;
  }

  std::array<int32_t, 6> fields{};  // padding, stride w and h, filter w and h, activation
};

// With SAME padding, each output dimension is the input's times the stride, unless the file declares a smaller one.
Results import_conv_transpose_with_bias(N n, Builder& b) {
  const Window window = PoolParameters(n, 3).get_window();
  require(n[0]->rank() == 4 && n[1]->rank() == 4 && n.get_output_count() == 1, kInvalidOperand,
          "the input and weights have ranks {} and {}, and there are {} outputs; expected rank 4 and 1 output",
          n[0]->rank(), n[1]->rank(), n.get_output_count());
  if (!window.is_padded()) return b.apply(ConvTranspose{{window}}, {n[0], n[1], n[2]});
  window.check_attributes(*n[0], Conv{window}.get_kernel_shape(*n[1]));
  const Ints declared = to_ints(n.scope.get_tensor(n.op.outputs()->Get(0)).shape());
  Shape shape = n[0]->shape;
  for (const int64_t axis : {1, 2}) {
    const int64_t stride = window.strides[axis - 1];
    const bool is_declared = declared.size() == 4 && shape[axis] == ceil_div(declared[axis], stride);
    shape[axis] = is_declared ? declared[axis] : shape[axis] * stride;
  }
  return build_conv_transpose(b, window, n[0], n[1], n[2], b.materialize_shape(shape, {n[0]}));
}

// Output 1 is the index of each maximum within its window, as a float with 0.1 added.
Results import_max_pool_with_argmax(N n, Builder& b) {
  const PoolParameters parameters(n, 6);
  const Ints tile = parameters.get_filter_size();
  Value* maxima = b.apply(Pool{Pool::kMax, tile, parameters.get_window()}, {n[0]});
  const Shape& shape = maxima->shape;
  const Window::Pads margins = parameters.get_window().compute_pads(n[0]->shape, tile);
  Value* x = b.pad(n[0], {1, 2}, margins.before, margins.after, -INFINITY);
  for (const int64_t i : {0, 1}) x = b.slice(x, i + 1, 0, shape[i + 1] * tile[i]);
  x = b.transpose(b.reshape(x, {shape[0] * shape[1], tile[0], shape[2], tile[1], shape[3]}), {0, 2, 4, 1, 3});
  Value* indices =
      build_arg_reduce(b, ArgReduce::kMax, b.reshape(x, concat_vectors(shape, {product(tile)})), 4, DType::i32);
  return Values{apply_activation(maxima, parameters.get_activation(), b), b.add(b.cast(indices, DType::f32), 0.1)};
}

Results import_unpool(N n, Builder& b) {
  const PoolParameters parameters(n, 6);
  const Ints tile = parameters.get_filter_size();
  parameters.get_window().check_attributes(*n[0], tile);
  const Shape& shape = n[0]->shape;
  const auto add_window_axes = [&](Value* x) { return b.reshape(x, {shape[0] * shape[1], 1, shape[2], 1, shape[3]}); };
  Value* indices = b.reshape(b.cast(b.iota(product(tile)), DType::f32), {1, tile[0], 1, tile[1], 1});
  Value* unpooled = b.select(b.equal(add_window_axes(b.unary(Unary::kFloor, n[1])), indices), add_window_axes(n[0]), 0);
  return b.reshape(unpooled, {shape[0], shape[1] * tile[0], shape[2] * tile[1], shape[3]});
}

}  // namespace

const std::map<std::string, Importer>& get_custom_importers() {
  static const std::map<std::string, Importer> kImporters{
      {"TFLite_Detection_PostProcess", import_detection},
      {"Convolution2DTransposeBias", import_conv_transpose_with_bias},
      {"MaxPoolingWithArgmax2D", import_max_pool_with_argmax},
      {"MaxUnpooling2D", import_unpool},
  };
  return kImporters;
}

}  // namespace tensorferry::tflite
