"""A layer that is called with training=True is random in inference too, and must not be dropped."""

import json
import zipfile

import keras
import pytest
import tensorflow as tf
import tf_keras
from harness import assert_converts, get_rejection_message, make_floats, run_tensorferry
from keras_models import (
    assert_matches_keras,
    build_model,
    parametrize_file_format,
    parametrize_keras_version,
    save_model,
)

FEEDS = {"x": make_floats(2, 5, 4)}
RANDOM_CALLS = {
    "dropout": lambda k, x: k.layers.Dropout(0.3)(x, training=True),
    "spatial": lambda k, x: k.layers.SpatialDropout1D(0.3)(x, training=True),
    "gaussian": lambda k, x: k.layers.GaussianDropout(0.3)(x, training=True),
    "alpha": lambda k, x: k.layers.AlphaDropout(0.3)(x, training=True),
    "noise": lambda k, x: k.layers.GaussianNoise(0.3)(x, training=True),
    "augmentation": lambda k, x: k.layers.RandomFlip()(k.layers.Reshape((5, 4, 1))(x), training=True),
    "recurrent": lambda k, x: k.layers.GRU(3, recurrent_dropout=0.3)(x, training=True),
    "bidirectional": lambda k, x: k.layers.Bidirectional(k.layers.LSTM(3, dropout=0.3))(x, training=True),
    "cell": lambda k, x: k.layers.RNN(k.layers.SimpleRNNCell(3, dropout=0.3))(x, training=True),
    "attention": lambda k, x: k.layers.MultiHeadAttention(2, 2, dropout=0.3)(x, x, training=True),
    "nested": lambda k, x: k.Sequential([k.layers.Dense(3), k.layers.Dropout(0.3)])(x, training=True),
    "distributed": lambda k, x: k.layers.TimeDistributed(k.Sequential([k.layers.Dropout(0.3)]))(x, training=True),
}


@parametrize_keras_version
@pytest.mark.parametrize("name", RANDOM_CALLS)
def test_random_layer_in_training_mode_is_rejected(package, name, tmp_path):
    model = build_model(package, FEEDS, lambda x: RANDOM_CALLS[name](package, x))
    assert "training=True" in get_rejection_message(save_model(model, tmp_path / "m.keras").read_bytes(), "onnx")


@parametrize_keras_version
@parametrize_file_format
def test_deterministic_layers_in_training_mode_convert(package, suffix, tmp_path):
    def build_outputs(x):
        x = package.layers.Dropout(0.5)(x, training=False)
        return package.layers.LSTM(3)(package.layers.Dropout(0.0)(x, training=True), training=True)

    assert_matches_keras(build_model(package, FEEDS, build_outputs), tmp_path / f"m{suffix}", FEEDS)


@parametrize_keras_version
def test_training_argument_reaches_later_layers_as_in_keras(package, tmp_path):
    def build_outputs(x):
        x = package.layers.BatchNormalization()(x, training=True)
        return package.layers.BatchNormalization()(package.layers.Dense(3)(x))

    assert_matches_keras(build_model(package, FEEDS, build_outputs), tmp_path / "m.keras", FEEDS)


@pytest.mark.parametrize(("name", "exit_status"), [("dropout", 1), ("nested", 1), ("augmentation", 0)])
def test_older_keras_3_saves_training_true_for_augmentation_by_default(name, exit_status, tmp_path):
    path = save_model(build_model(keras, FEEDS, lambda x: RANDOM_CALLS[name](keras, x)), tmp_path / "m.keras")
    with zipfile.ZipFile(path) as source, zipfile.ZipFile(tmp_path / "old.keras", "w") as archive:
        archive.writestr("metadata.json", json.dumps({"keras_version": "3.9.0"}))
        for member in ("config.json", "model.weights.h5"):
            archive.writestr(member, source.read(member))
    assert run_tensorferry("convert", tmp_path / "old.keras", "-o", tmp_path / "m.onnx").returncode == exit_status


def test_saved_model_with_monte_carlo_dropout_is_rejected(tmp_path):
    build_model(tf_keras, FEEDS, lambda x: RANDOM_CALLS["dropout"](tf_keras, x)).save(tmp_path / "model")
    process = run_tensorferry("convert", tmp_path / "model", "-o", tmp_path / "m.onnx")
    assert process.returncode == 1 and "Monte Carlo" in process.stderr


def test_saved_model_dropout_in_training_branch_is_removed(tmp_path):
    @tf.function(input_signature=[tf.TensorSpec([2, 5, 4], name="x"), tf.TensorSpec([], "bool", "training")])
    def run_inference(x, training):
        return tf.sin(tf.cond(training, lambda: tf.nn.dropout(x, 0.3), lambda: x))

    tf.saved_model.save(tf.Module(), str(tmp_path), run_inference)
    assert_converts(tmp_path, [(FEEDS, [run_inference(FEEDS["x"], False)])], "--set=training=false")
