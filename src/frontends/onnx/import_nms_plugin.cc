// TensorRT's NMS plugins.
#include "formats/onnx/nms_plugin.h"
#include "frontends/onnx/node.h"
#include "support/error.h"

namespace tensorferry::onnx {
namespace {

Results import_efficient_nms(const SourceNode& n, Builder& b) {
  const bool is_supported = !n.get_optional_input(2) && n.get_int_attribute("background_class", -1) == -1 &&
                            !n.get_bool_attribute("score_activation") && !n.get_bool_attribute("box_coding") &&
                            !n.get_bool_attribute("class_agnostic");
  require(is_supported, kUnsupportedFeature,
          "EfficientNMS_TRT requires background_class = -1, score_activation = 0, box_coding = 0, class_agnostic = 0 "
          "and no anchors input");
  const NmsPlugin plugin{NmsPlugin::kEfficient, n.get_float_attribute("iou_threshold", 0),
                         n.get_float_attribute("score_threshold", 0), n.get_int_attribute("max_output_boxes")};
  return b.apply_all(plugin, {n[0]->rank() == 3 ? b.unsqueeze(n[0], {2}) : n[0], n[1]});
}

Results import_batched_nms(const SourceNode& n, Builder& b) {
  const bool is_supported = n.get_int_attribute("backgroundLabelId", -1) == -1 &&
                            n.get_bool_attribute("isNormalized") && !n.get_bool_attribute("clipBoxes", true);
  require(is_supported, kUnsupportedFeature,
          "BatchedNMS_TRT requires backgroundLabelId = -1, isNormalized = 1 and clipBoxes = 0");
  return b.apply_all(NmsPlugin{NmsPlugin::kBatched, n.get_float_attribute("iouThreshold", 0),
                               n.get_float_attribute("scoreThreshold", 0), n.get_int_attribute("keepTopK"),
                               n.get_int_attribute("topK")},
                     {n[0], n[1]});
}

}  // namespace

Importers get_plugin_importers() {
  return {{kEfficientNmsOpType, import_efficient_nms}, {kBatchedNmsOpType, import_batched_nms}};
}

}  // namespace tensorferry::onnx
