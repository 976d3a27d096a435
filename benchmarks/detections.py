"""Decodes the raw outputs of published detectors into rows of (x1, y1, x2, y2, score, class)."""

from collections.abc import Callable

import numpy as np

Decoder = Callable[[list[np.ndarray]], np.ndarray]


def make_detection_rows(centers: np.ndarray, sizes: np.ndarray, scores: np.ndarray) -> np.ndarray:
    return np.column_stack([centers - sizes / 2, centers + sizes / 2, scores.max(1), scores.argmax(1)])


def make_grid_coordinates(side: int) -> np.ndarray:
    return np.stack(np.meshgrid(np.arange(side), np.arange(side)), -1).reshape(-1, 2)


def decode_yolox(outputs: list[np.ndarray]) -> np.ndarray:
    y = outputs[0][0]
    grid = np.concatenate([make_grid_coordinates(416 // stride) for stride in (8, 16, 32)])
    strides = np.concatenate([np.full(((416 // stride) ** 2, 1), stride) for stride in (8, 16, 32)])
    return make_detection_rows((y[:, :2] + grid) * strides, np.exp(y[:, 2:4]) * strides, y[:, 4:5] * y[:, 5:])


def decode_fastestdet(outputs: list[np.ndarray]) -> np.ndarray:
    side = outputs[0].shape[-1]
    y = outputs[0][0].reshape(-1, side * side).T
    scores = y[:, :1].clip(0) ** 0.6 * y[:, 5:].clip(0) ** 0.4
    return make_detection_rows(
        (np.tanh(y[:, 1:3]) + make_grid_coordinates(side)) / side, 1 / (1 + np.exp(-y[:, 3:5])), scores
    )


def decode_ultraface(outputs: list[np.ndarray]) -> np.ndarray:
    scores, boxes = outputs[0][0], outputs[1][0]
    return make_detection_rows((boxes[:, :2] + boxes[:, 2:]) / 2, boxes[:, 2:] - boxes[:, :2], scores[:, 1:])


# (decoder, score threshold of the model's upstream demo)
DECODERS: dict[str, tuple[Decoder, float]] = {
    "yolox-nano": (decode_yolox, 0.3),
    "fastestdet": (decode_fastestdet, 0.65),
    "ultraface-rfb320": (decode_ultraface, 0.7),
}


def compute_ious(row: np.ndarray, others: np.ndarray) -> np.ndarray:
    """Returns the IoU of `row` with each row of `others`, or 0 where the classes differ."""
    intersection = (np.minimum(row[2:4], others[:, 2:4]) - np.maximum(row[:2], others[:, :2])).clip(0).prod(1)
    union = (row[2:4] - row[:2]).prod() + (others[:, 2:4] - others[:, :2]).prod(1) - intersection
    return np.where(others[:, 5] == row[5], intersection / union, 0)


def run_nms(candidates: np.ndarray, threshold: float) -> np.ndarray:
    remaining = candidates[candidates[:, 4] > threshold]
    remaining, selected = remaining[np.argsort(-remaining[:, 4])], []
    while len(remaining):
        selected.append(remaining[0])
        remaining = remaining[1:][compute_ious(remaining[0], remaining[1:]) < 0.45]
    return np.reshape(selected, (-1, 6))


def compute_recall(
    decoder: tuple[Decoder, float], expected: list[list[np.ndarray]], actual: list[list[np.ndarray]]
) -> tuple[float, int]:
    """Returns the fraction of the float model's detections that `actual` matches at IoU 0.5, and their count."""
    decode, threshold = decoder
    matches = []
    for expected_output, actual_array in zip(expected, actual, strict=True):
        actual_detections = run_nms(decode(actual_array), threshold)
        matches += [
            (compute_ious(row, actual_detections) >= 0.5).any() for row in run_nms(decode(expected_output), threshold)
        ]
    return float(np.mean(matches)), len(matches)
