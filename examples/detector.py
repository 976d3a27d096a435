"""Writes a small frozen TensorFlow 1 detector with seeded weights: `python detector.py detector.pb`.

It has constructs that converters often reject: a uint8 input, while loops over the batch, TensorArrays, an assertion,
batch norm, a space-to-batch pair, and per-class NMS with a data-dependent output shape.
"""

import os
import sys
from pathlib import Path
from typing import Any

import numpy as np

os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")
os.environ.setdefault("TF_ENABLE_ONEDNN_OPTS", "0")
import tensorflow.compat.v1 as tf  # noqa: E402

HEIGHT, WIDTH, STRIDE = 48, 64, 8
CLASS_COUNT, MAX_DETECTIONS = 3, 20


def build_conv(x: Any, channels: int, rng: np.random.Generator, stride: int = 1, rate: int = 1) -> Any:
    inputs = x.shape[-1]
    weights = rng.normal(0, (2 / (9 * inputs)) ** 0.5, (3, 3, inputs, channels)).astype("float32")
    return tf.nn.atrous_conv2d(x, weights, rate, "SAME") if rate > 1 else tf.nn.conv2d(x, weights, stride, "SAME")


def build_block(x: Any, channels: int, rng: np.random.Generator, stride: int = 1, rate: int = 1) -> Any:
    scale, offset, mean, variance = rng.uniform(0.5, 1.5, (4, channels)).astype("float32")
    y = build_conv(x, channels, rng, stride, rate)
    return tf.nn.relu6(tf.nn.fused_batch_norm(y, scale, offset, mean, variance, is_training=False)[0])


def decode_boxes(box_encodings: Any) -> Any:
    rows, columns = np.mgrid[STRIDE / 2 : HEIGHT : STRIDE, STRIDE / 2 : WIDTH : STRIDE]
    anchors = np.stack([rows / HEIGHT, columns / WIDTH], -1).reshape(-1, 2).astype("float32")
    centers, half_sizes = anchors + 0.05 * box_encodings[..., :2], 0.15 * tf.exp(0.2 * box_encodings[..., 2:])
    return tf.concat([centers - half_sizes, centers + half_sizes], -1)


def select_detections(boxes: Any, scores: Any, threshold: float) -> tuple[Any, Any, Any, Any]:
    """Returns one image's top detections, padded to MAX_DETECTIONS, and their count."""
    detections = []
    for label in range(CLASS_COUNT):
        candidates = tf.where(scores[:, label] > threshold)[:, 0]
        class_boxes, class_scores = tf.gather(boxes, candidates), tf.gather(scores[:, label], candidates)
        selected = tf.image.non_max_suppression(class_boxes, class_scores, MAX_DETECTIONS, 0.5)
        detections.append(
            (tf.gather(class_boxes, selected), tf.gather(class_scores, selected), tf.fill(tf.shape(selected), label))
        )
    all_boxes, all_scores, labels = (tf.concat(column, 0) for column in zip(*detections, strict=True))
    count = tf.minimum(tf.size(all_scores), MAX_DETECTIONS)
    top_scores, top_indices = tf.nn.top_k(all_scores, count)
    pad_count = MAX_DETECTIONS - count
    return (
        tf.pad(tf.gather(all_boxes, top_indices), [[0, pad_count], [0, 0]]),
        tf.pad(top_scores, [[0, pad_count]]),
        tf.pad(tf.gather(labels, top_indices), [[0, pad_count]], constant_values=-1),
        count,
    )


def build_detector(batch: int | None = 1, threshold: float = 0.6) -> Any:
    """Returns a GraphDef with input `image` and outputs `boxes`, `scores`, `labels` and `count`."""
    rng = np.random.default_rng(1)
    tf.disable_control_flow_v2()
    with tf.Graph().as_default() as graph:
        image = tf.placeholder(tf.uint8, [batch, 60, 80, 3], "image")
        with tf.control_dependencies([tf.assert_positive(tf.shape(image))]):
            x = tf.cast(image, tf.float32) / 127.5 - 1
        x = tf.map_fn(lambda element: tf.image.resize_bilinear(element[None], (HEIGHT, WIDTH))[0], x)
        for channels in (8, 16, 32):
            x = build_block(x, channels, rng, stride=2)
        x = build_block(x, 32, rng, rate=2)
        count = tf.shape(x)[0]
        boxes = decode_boxes(tf.reshape(build_conv(x, 4, rng), [count, -1, 4]))
        scores = tf.sigmoid(tf.reshape(build_conv(x, CLASS_COUNT, rng), [count, -1, CLASS_COUNT]))
        types = (tf.float32, tf.float32, tf.int32, tf.int32)
        results = tf.map_fn(
            lambda element: select_detections(element[0], element[1], threshold),
            (boxes, scores),
            fn_output_signature=types,
        )
        for name, result in zip(("boxes", "scores", "labels", "count"), results, strict=True):
            tf.identity(result, name)
    tf.enable_control_flow_v2()
    return graph.as_graph_def()


if __name__ == "__main__":
    tf.logging.set_verbosity(tf.logging.ERROR)
    path = Path(sys.argv[1])
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(build_detector().SerializeToString())
    print(f"Wrote {path}")
