"""A source whose weights do not match their stored checksum is rejected."""

import keras
import pytest
import tensorflow as tf
import torch
from harness import assert_outputs_close, make_floats, run_onnx, run_tensorferry

WEIGHTS = make_floats(24, 40)


def save_checkpoint(directory):
    with tf.Graph().as_default(), tf.compat.v1.Session() as session:
        kernel = tf.Variable(tf.zeros(WEIGHTS.shape))
        tf.matmul(tf.compat.v1.placeholder("float32", (1, 24), "x"), kernel)
        kernel.load(WEIGHTS, session)
        return tf.compat.v1.train.Saver().save(session, str(directory / "model"))


def save_saved_model(directory):
    root = tf.Module()
    root.kernel = tf.Variable(WEIGHTS)
    signature = tf.function(lambda x: x @ root.kernel).get_concrete_function(tf.TensorSpec((1, 24), name="x"))
    tf.saved_model.save(root, str(directory), signature)
    return directory


def save_keras(directory):
    x = keras.Input((24,), name="x")
    model = keras.Model(x, keras.layers.Dense(40, use_bias=False)(x))
    model.set_weights([WEIGHTS])
    model.save(directory / "model.keras")
    return directory / "model.keras"


def save_pt2(directory):
    class Projection(torch.nn.Module):
        def forward(self, x):
            return x @ self.kernel

    module = Projection()
    module.kernel = torch.nn.Parameter(torch.tensor(WEIGHTS))
    torch.export.save(torch.export.export(module, (torch.ones(1, 24),)), directory / "model.pt2")
    return directory / "model.pt2"


def flip_bit(directory, marker):
    """Flips the lowest bit of the first byte of `marker`, in the one file that contains it."""
    [path] = [path for path in directory.rglob("*") if path.is_file() and marker in path.read_bytes()]
    path.write_bytes(path.read_bytes().replace(marker, bytes([marker[0] ^ 1]) + marker[1:]))


@pytest.mark.parametrize("save_model", [save_checkpoint, save_saved_model, save_keras, save_pt2])
def test_flipped_weight_bit_is_rejected(tmp_path, save_model):
    (directory := tmp_path / "source").mkdir()
    source, output, x = save_model(directory), tmp_path / "out.onnx", make_floats(1, 24)
    assert run_tensorferry("convert", source, "-o", output).returncode == 0
    assert_outputs_close(run_onnx(output, {"x": x}), [x @ WEIGHTS])

    flip_bit(directory, WEIGHTS[11].tobytes())
    result = run_tensorferry("convert", source, "-o", output)
    assert result.returncode == 1 and "checksum" in result.stderr


def test_corrupt_checkpoint_index_is_rejected(tmp_path):
    source = save_checkpoint(tmp_path)
    index = tmp_path / "model.index"
    index.write_bytes(index.read_bytes().replace(b"Variable", b"Wariable"))
    result = run_tensorferry("convert", source, "-o", tmp_path / "out.onnx")
    assert result.returncode == 1 and "checksum" in result.stderr


def test_pt2_saved_without_checksums_converts(tmp_path):
    torch.serialization.set_crc32_options(False)
    try:
        source = save_pt2(tmp_path)
    finally:
        torch.serialization.set_crc32_options(True)
    assert run_tensorferry("convert", source, "-o", tmp_path / "out.onnx").returncode == 0
