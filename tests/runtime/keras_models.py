"""Saves Keras models, converts the files and compares with Keras."""

import warnings

import keras
import numpy as np
import pytest
import tensorflow as tf
import tf_keras
from harness import FORMATS, assert_converts

parametrize_keras_version = pytest.mark.parametrize("package", [tf_keras, keras], ids=["keras2", "keras3"])
parametrize_file_format = pytest.mark.parametrize("suffix", [".h5", ".keras"])


def seed_weights(model):
    """Randomizes all float weights, including constant-initialized ones, so that swapped weights are detected."""
    rng = np.random.default_rng(0)
    for weight in model.weights:
        shape = tuple(weight.shape)
        if "float" not in str(weight.dtype):
            continue
        if "variance" in weight.name or "gamma" in weight.name:
            weight.assign(rng.uniform(0.5, 1.5, shape).astype("float32"))
        else:
            weight.assign(rng.normal(0, max(np.prod(shape[:-1]), 8) ** -0.5, shape).astype("float32"))
    for layer in model._flatten_layers():
        # Normalization caches its mean and variance; finalize_state refreshes the cache.
        if type(layer).__name__ == "Normalization":
            layer.finalize_state()
    return model


def save_model(model, path):
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        model.save(path)
    return path


def run_keras(model, feeds):
    inputs = [tf.constant(x) for x in feeds.values()]
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        return [np.asarray(y) for y in tf.nest.flatten(model(inputs if len(inputs) > 1 else inputs[0], training=False))]


def build_model(package, feeds, body, dynamic_axis_count=1):
    """Builds the model of `body(*inputs)`. The first `dynamic_axis_count` dimensions of each input are dynamic."""
    inputs = [
        package.Input((None,) * (dynamic_axis_count - 1) + x.shape[dynamic_axis_count:], dtype=x.dtype.name, name=n)
        for n, x in feeds.items()
    ]
    return seed_weights(package.Model(inputs if len(inputs) > 1 else inputs[0], tf.nest.flatten(body(*inputs))))


def assert_matches_keras(model, path, feeds, targets=FORMATS, tolerance=1e-4):
    runs = [(feeds, run_keras(model, feeds))]
    return assert_converts(save_model(model, path), runs, targets=targets, tolerance=tolerance)
