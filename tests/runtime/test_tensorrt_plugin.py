"""--nms plugin. The plugins require a GPU, so these tests use reference implementations from NVIDIA's docs."""

import numpy as np
import onnx
import pytest
from detector import build_detector
from harness import ConvertedModel, assert_outputs_close, make_floats, make_ints, run_tensorferry
from onnx.reference import ReferenceEvaluator
from onnx.reference.op_run import OpRun
from onnx_models import parse_model
from tensorrt_checks import call_with_temporary_file, get_notes, get_rejections
from tf_models import run_tensorflow


def compute_iou(a, b):
    intersection = np.prod(np.maximum(np.minimum(a[2:], b[2:]) - np.maximum(a[:2], b[:2]), 0))
    return intersection and intersection / (np.prod(a[2:] - a[:2]) + np.prod(b[2:] - b[:2]) - intersection)


def run_reference_nms(boxes, scores, max_output_boxes, is_candidate, is_suppressed, padding_label):
    results = [
        np.zeros((len(boxes), *shape), "float32")
        for shape in ((1,), (max_output_boxes, 4), (max_output_boxes,), (max_output_boxes,))
    ]
    results[3] += padding_label
    for image, (image_boxes, image_scores) in enumerate(zip(boxes[:, :, 0], scores, strict=True)):
        selected = []
        for box, label in sorted(np.ndindex(image_scores.shape), key=lambda index: -image_scores[index]):
            same_class_boxes = (image_boxes[other] for other, other_label in selected if other_label == label)
            if len(selected) == max_output_boxes or not is_candidate(image_scores[box, label]):
                break
            if not any(is_suppressed(compute_iou(image_boxes[box], other_box)) for other_box in same_class_boxes):
                for result, value in zip(results[1:], (image_boxes[box], image_scores[box, label], label), strict=True):
                    result[image, len(selected)] = value
                selected.append((box, label))
        results[0][image] = len(selected)
    return results[0].astype("int32"), *results[1:]


class EfficientNMS_TRT(OpRun):
    op_domain = "trt.plugins"

    def _run(self, boxes, scores, *, score_threshold, iou_threshold, max_output_boxes, **attributes):
        assert attributes == {"background_class": -1, "score_activation": 0, "box_coding": 0}
        detections = run_reference_nms(
            boxes, scores, max_output_boxes, lambda s: s >= score_threshold, lambda o: o >= iou_threshold, 0
        )
        return *detections[:3], detections[3].astype("int32")


class BatchedNMS_TRT(OpRun):
    op_domain = "trt.plugins"

    def _run(self, boxes, scores, *, scoreThreshold, iouThreshold, keepTopK, topK, numClasses, **attributes):
        assert attributes == {"shareLocation": 1, "backgroundLabelId": -1, "isNormalized": 1, "clipBoxes": 0}
        assert keepTopK <= topK == scores.shape[1] and numClasses == scores.shape[2]
        return run_reference_nms(boxes, scores, keepTopK, lambda s: s > scoreThreshold, lambda o: o > iouThreshold, -1)


@pytest.mark.parametrize(("batch", "threshold"), [(1, 0.3), (2, 0.9), (1, 1.0)])
@pytest.mark.parametrize(("target", "plugin"), [("tensorrt", EfficientNMS_TRT), ("tensorrt-7.2", BatchedNMS_TRT)])
def test_detector_keeps_its_outputs(batch, threshold, target, plugin):
    graph = build_detector(batch, threshold)
    image = make_ints(batch, 60, 80, 3, low=0, high=256, dtype="uint8")
    converted = ConvertedModel(graph.SerializeToString(), target, "--nms", "plugin")
    assert converted.ops.count(plugin.__name__) == 1 and "Loop" not in converted.ops
    assert f"{plugin.__name__}, which differs from the source" in get_notes(converted)
    assert converted.report["check"]["verdict"] != "failed"
    assert get_rejections(converted.bytes, target) == []
    runtime = ReferenceEvaluator(onnx.load_from_string(converted.bytes), new_ops=[plugin])
    actual = runtime.run(None, {"image": image if target == "tensorrt" else image.astype("float32")})
    assert_outputs_close(actual, run_tensorflow(graph, {"image": image}, ["boxes", "scores", "labels", "count"]))


def convert_with_plugin(model, target):
    arguments = ["--target", target, "--nms", "plugin"]
    return call_with_temporary_file(
        model.SerializeToString(), lambda path: run_tensorferry("convert", path, "-o", path + ".out", *arguments)
    )


def test_verification_fails_if_plugin_drops_detections():
    graph = "g (float[1,50,4] b, float[1,3,50] s) => (rows) { rows = NonMaxSuppression(b, s, most, overlap) }"
    process = convert_with_plugin(
        parse_model(graph, most=np.array([4]), overlap=np.array([0.5], "float32")), "tensorrt"
    )
    assert process.returncode == 3 and "4 boxes in all, not of each class" in process.stdout + process.stderr


def test_plugin_requires_a_tensorrt_target():
    process = convert_with_plugin(parse_model("g (float[4] x) => (y) { y = Add(x, c) }", c=make_floats(4)), "onnx")
    assert process.returncode == 2 and "TensorRT" in process.stderr
