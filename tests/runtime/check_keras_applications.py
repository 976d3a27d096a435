"""Compares full-size models of keras.applications, with seeded weights, with their conversions.

Too slow for the default run: python tests/runtime/check_keras_applications.py [MODEL...]
"""

import sys
import tempfile
from pathlib import Path

import keras
import numpy as np
import tf_keras
from harness import ConvertedModel, make_floats
from keras_models import run_keras, save_model, seed_weights

MODELS = ("MobileNetV3Small", "MobileNetV3Large", "EfficientNetB0", "ResNet50", "ConvNeXtTiny")
TOLERANCE = 1e-3


def build_seeded_model(package, name, images):
    """Fits the batch norm statistics to `images`; otherwise a deep model's output barely depends on its input."""
    model = seed_weights(getattr(package.applications, name)(weights=None, classifier_activation=None))
    norms = [layer for layer in model.layers if isinstance(layer, package.layers.BatchNormalization)]
    for layer in norms:
        layer.momentum = 0.0
    if norms:
        model(images, training=True)
    return model


def check_model(package, suffix, name, directory):
    """Prints the errors and the difference between two images' outputs, relative to the maximum output magnitude."""
    images = make_floats(2, 224, 224, 3, low=0, high=255) * make_floats(2, 1, 224, 3, low=0.2, high=1)
    model = build_seeded_model(package, name, images)
    [expected] = run_keras(model, {"images": images})
    scale = np.abs(expected).max()
    path = save_model(model, directory / f"model{suffix}")
    errors = {}
    for target in ("litert", "onnx", "tensorrt"):
        converted = ConvertedModel(path, target)
        [actual] = converted.run({converted.report["inputs"][0]["name"]: images})
        errors[target] = np.abs(actual - expected).max() / scale
    spread = np.abs(expected[0] - expected[1]).max() / scale
    error_text = " ".join(f"{target}={error:.1e}" for target, error in errors.items())
    print(f"{name:18}{package.__name__:10}{suffix:8}{error_text} between_images={spread:.1e}", flush=True)
    return max(errors.values()) < TOLERANCE < spread


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as directory:
        files = ((keras, ".keras"), (tf_keras, ".h5"))
        passed = [check_model(*file, name, Path(directory)) for name in sys.argv[1:] or MODELS for file in files]
    sys.exit(0 if all(passed) else 1)
