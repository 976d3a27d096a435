"""Detection post-processing, converted from the graph itself."""

import numpy as np
import onnx
import pytest
from detector import MAX_DETECTIONS, build_detector
from harness import TARGETS, assert_converts, make_floats, make_ints
from onnx_models import Constant, check_onnx, check_op, parse_model
from tf_models import build_graph_def, check_tf, run_tensorflow, tf

OUTPUTS = ["boxes", "scores", "labels", "count"]


def run_detector(graph, batch):
    feeds = {"image": make_ints(batch, 60, 80, 3, low=0, high=256, dtype="uint8")}
    return feeds, run_tensorflow(graph, feeds, OUTPUTS)


@pytest.mark.parametrize(
    ("batch", "threshold", "min_count", "max_count"),
    [(1, 0.3, MAX_DETECTIONS, MAX_DETECTIONS), (3, 0.75, 0, MAX_DETECTIONS - 1), (2, 1.0, 0, 0)],
)
def test_detector_has_static_outputs_and_no_loops_over_the_batch(batch, threshold, min_count, max_count):
    graph = build_detector(batch, threshold)
    feeds, expected = run_detector(graph, batch)
    assert min_count <= expected[3].min() and expected[3].max() <= max_count
    results = assert_converts(graph.SerializeToString(), [(feeds, expected)], targets=TARGETS)
    for converted in results.values():
        assert [tensor["name"] for tensor in converted.report["outputs"]] == OUTPUTS
        assert converted.report["outputs"][0]["shape"] == [batch, MAX_DETECTIONS, 4]
    assert not {"WHILE", "WHERE", "SPACE_TO_BATCH_ND"} & set(results["litert"].ops)
    assert not {"NonZero", "NonMaxSuppression"} & set(results["tensorrt-7.2"].ops)


def test_detector_keeps_dynamic_batch():
    graph = build_detector(batch=None)
    assert_converts(graph.SerializeToString(), [run_detector(graph, 1), run_detector(graph, 3)])


def make_padded_nms(iou_threshold):
    def run_nms(boxes, scores):
        selected = tf.image.non_max_suppression(boxes, scores, 8, iou_threshold, 0.25)
        return tf.pad(selected, [[0, 8 - tf.size(selected)]], constant_values=-1)

    return run_nms


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize("iou_threshold", [0.0, 0.5])
def test_nms_is_exact_for_ties_flipped_corners_and_iou_at_threshold(seed, iou_threshold):
    boxes = make_ints(30, 4, low=0, high=5, seed=seed).astype("float32")
    scores = (make_ints(30, low=0, high=5, seed=seed) / 4).astype("float32")
    check_tf(make_padded_nms(iou_threshold), boxes, scores, extra_inputs=[(boxes, scores * 0)], targets=TARGETS)


def test_data_dependent_output_dimension_is_preserved():
    x = make_floats(12, 3)
    check_tf(
        lambda x: tf.boolean_mask(x, x[:, 0] > 0),
        x,
        extra_inputs=[(-np.abs(x),)],
        targets=("litert", "onnx", "tensorrt"),
    )


@pytest.mark.parametrize(
    "consumer",
    [
        tf.reduce_sum,
        lambda selected: tf.cast(tf.size(selected), tf.float32),
        lambda selected: tf.pad(tf.cumsum(selected), [[0, 12 - tf.size(selected)]]),
        lambda selected: tf.concat([selected[1:], tf.zeros(12)], 0)[:12],
    ],
)
def test_filtered_tensors_get_static_shapes(consumer):
    x = make_floats(12)
    check_tf(
        lambda x: consumer(tf.boolean_mask(x, x > 0)), x, extra_inputs=[(-np.abs(x),), (np.abs(x),)], targets=TARGETS
    )


def test_unbounded_nms_takes_max_output_boxes_from_following_slice():
    """The pattern of exported PyTorch detectors: the per-class top-k results are concatenated and passed to one NMS."""
    classes = range(12)
    per_class_template = """
        scores{0} = Gather <axis = 1> (scores, class{0})
        passes{0} = Greater (scores{0}, threshold)
        passing{0} = Compress (scores{0}, passes{0})
        count{0} = Shape (passing{0})
        k{0} = Min (count{0}, five)
        best{0}, places{0} = TopK (passing{0}, k{0})
        candidates{0} = Compress <axis = 0> (boxes, passes{0})
        boxes{0} = Gather (candidates{0}, places{0})"""
    model = parse_model(
        f"""main (float[30,4] boxes, float[30,12] scores) => (float[?] kept) {{
            {"".join(map(per_class_template.format, classes))}
            all_boxes = Concat <axis = 0> ({", ".join(f"boxes{i}" for i in classes)})
            all_scores = Concat <axis = 0> ({", ".join(f"best{i}" for i in classes)})
            batch = Unsqueeze (all_boxes, zero)
            groups = Unsqueeze (all_scores, front)
            rows = NonMaxSuppression (batch, groups, no_limit, threshold)
            positions = Gather <axis = 1> (rows, class2)
            first = Slice (positions, zero, five)
            kept = Gather (all_scores, first) }}""",
        threshold=np.array(0.5, "float32"),
        **{name: np.array(x) for name, x in dict(zero=[0], five=[5], front=[0, 1], no_limit=[2**63 - 1]).items()},
        **{f"class{i}": np.array(i) for i in classes},
    )
    feeds = [{"boxes": make_floats(30, 4), "scores": make_floats(30, 12, low=0, high=high)} for high in (1, 0.505, 0.4)]
    written = onnx.load_from_string(check_onnx(model, *feeds, targets=("litert", "onnx", "tensorrt"))["onnx"].bytes)
    (limit,) = (node.input[2] for node in written.graph.node if node.op_type == "NonMaxSuppression")
    assert [onnx.numpy_helper.to_array(x).item() for x in written.graph.initializer if x.name == limit] == [5]


@pytest.mark.parametrize("opset", [11, 17])
def test_per_class_nms_ops_are_fused(opset):
    def build_outputs(boxes, scores):
        selected = []
        for column in tf.unstack(scores, axis=1):
            class_boxes, class_scores = (tf.boolean_mask(x, column > 0.8) for x in (boxes, column))
            selected.append(tf.gather(class_scores, tf.image.non_max_suppression(class_boxes, class_scores, 4)))
        return tf.concat(selected, 0)

    graph, outputs = build_graph_def(build_outputs, make_floats(20, 4), make_floats(20, 9))
    feeds = [{"x0": make_floats(20, 4), "x1": make_floats(20, 9, low=0, high=high)} for high in (2, 0.9, 0.5)]
    runs = [(sample_feeds, run_tensorflow(graph, sample_feeds, outputs)) for sample_feeds in feeds]
    converted = assert_converts(graph.SerializeToString(), runs, "--opset", opset, targets=["onnx"])["onnx"]
    assert converted.ops.count("NonMaxSuppression") == 1


def test_negative_infinity_score_follows_source_framework():
    boxes, scores = np.cumsum(np.ones((3, 4), "float32")).reshape(3, 4), np.array([1, -np.inf, 2], "float32")
    check_tf(lambda boxes, scores: tf.image.non_max_suppression(boxes, scores, 3), boxes, scores)
    check_op("NonMaxSuppression", boxes[None], scores[None, None], Constant([3]), Constant([0.5], "float32"))
