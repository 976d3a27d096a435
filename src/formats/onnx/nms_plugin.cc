#include "formats/onnx/nms_plugin.h"

namespace tensorferry::onnx {

void export_nms_plugin(Match<NmsPlugin> plugin, Emitter& e) {
  if (plugin->kind == NmsPlugin::kEfficient) {
    return e.emit_result(kEfficientNmsOpType, e[plugin.operands()],
                         {{"score_threshold", plugin->score_threshold},
                          {"iou_threshold", plugin->iou_threshold},
                          {"max_output_boxes", plugin->max_output_boxes},
                          {"background_class", -1},
                          {"score_activation", 0},
                          {"box_coding", 0}});
  }
  // With isNormalized = 0, the plugin adds one pixel to each box's width and height.
  e.emit_result(kBatchedNmsOpType, e[plugin.operands()],
                {{"scoreThreshold", plugin->score_threshold},
                 {"iouThreshold", plugin->iou_threshold},
                 {"keepTopK", plugin->max_output_boxes},
                 {"topK", plugin->max_candidates},
                 {"numClasses", plugin[1]->dim(2).value()},
                 {"backgroundLabelId", -1},
                 {"shareLocation", 1},
                 {"isNormalized", 1},
                 {"clipBoxes", 0}});
}

}  // namespace tensorferry::onnx
