"""Convolution, pooling and resizing with seeded attributes; the fusions; and layout."""

import random

import numpy as np
import pytest
from harness import TARGETS, ConvertedModel, assert_outputs_close, make_floats, run_onnx
from onnx_models import Constant, check_onnx, check_op, parse_model
from tf_models import check_tf, tf


def sample_window_attributes(rng, rank, kernel):
    def sample_per_axis(*choices):
        return [rng.choice(choices) for _ in range(rank)]

    if rng.random() < 0.3:
        return {"strides": sample_per_axis(1, 2, 3), "auto_pad": rng.choice(["SAME_UPPER", "SAME_LOWER", "VALID"])}
    return {
        "strides": sample_per_axis(1, 2, 3),
        "dilations": sample_per_axis(1, 1, 2),
        "pads": [rng.randrange(k) for k in kernel * 2],
    }


@pytest.mark.parametrize("op", ["Conv", "ConvTranspose"])
@pytest.mark.parametrize("seed", range(16))
def test_convolutions(op, seed):
    rng = random.Random(seed)
    rank = rng.choice([1, 2, 2, 3])
    groups = rng.choice([1, 2, 4]) if rank < 3 else 1
    kernel = [rng.choice([1, 2, 3]) for _ in range(rank)]
    x = make_floats(2, 4, *(rng.randrange(7, 11) for _ in range(rank)))
    weights = make_floats(*((8, 4 // groups) if op == "Conv" else (4, 8 // groups)), *kernel)
    attributes = sample_window_attributes(rng, rank, kernel)
    check_op(op, x, Constant(weights), Constant(make_floats(8)), group=groups, targets=TARGETS, **attributes)


@pytest.mark.parametrize("op", ["MaxPool", "AveragePool"])
@pytest.mark.parametrize("seed", range(16))
def test_pooling(op, seed):
    rng = random.Random(seed)
    rank = rng.choice([1, 2, 2, 3])
    kernel = [rng.choice([3, 4]) for _ in range(rank)]
    attributes = sample_window_attributes(rng, rank, kernel)
    if "pads" in attributes:
        attributes["ceil_mode"] = rng.randrange(2)
    if op == "AveragePool":
        attributes["count_include_pad"] = rng.randrange(2)
    x = make_floats(2, 3, *(rng.randrange(8, 12) for _ in range(rank)), high=0.5)
    check_op(op, x, opset=19, kernel_shape=kernel, targets=TARGETS, **attributes)


@pytest.mark.parametrize("resize", [tf.image.resize_bilinear, tf.image.resize_nearest_neighbor])
@pytest.mark.parametrize("resize_options", [{}, {"align_corners": True}, {"half_pixel_centers": True}])
@pytest.mark.parametrize("size", [(28, 4), (2, 41), (46, 1)])
def test_tensorflow_resizing(resize, resize_options, size):
    check_tf(lambda x: resize(x, size, **resize_options), make_floats(1, 14, 2, 3), targets=TARGETS)
    check_tf(lambda x: resize(x, size, **resize_options), make_floats(1, 14, 2, 3), shapes=[(None, None, None, 3)])


@pytest.mark.parametrize("seed", range(24))
def test_onnx_resizing(seed):
    rng = random.Random(seed)
    scales = Constant([1, 1, *(rng.choice([0.5, 0.7, 1, 2, 2.5, 3]) for _ in range(2))], "float32")
    sizes = Constant([1, 2, rng.randrange(1, 20), rng.randrange(1, 20)], "int64")
    check_op(
        "Resize",
        make_floats(1, 2, 7, 10),
        None,
        *rng.choice([[scales], [None, sizes]]),
        mode=rng.choice(["nearest", "linear"]),
        coordinate_transformation_mode=rng.choice(["asymmetric", "align_corners", "half_pixel", "pytorch_half_pixel"]),
        nearest_mode=rng.choice(["floor", "ceil", "round_prefer_floor", "round_prefer_ceil"]),
        targets=TARGETS,
    )


def test_padding_bias_batch_norm_and_activation_fuse_into_one_convolution():
    def build_outputs(x):
        y = tf.nn.conv2d(tf.pad(x, [[0, 0], [1, 1], [1, 1], [0, 0]]), make_floats(3, 3, 3, 4), 1, "VALID")
        scale, offset, mean, variance = make_floats(4, 4, low=0.5)
        y = tf.nn.fused_batch_norm(tf.nn.bias_add(y, make_floats(4)), scale, offset, mean, variance, is_training=False)
        return tf.nn.relu6(y[0])

    results = check_tf(build_outputs, make_floats(1, 8, 8, 3))
    assert results["litert"].ops == ["CONV_2D"]
    assert results["onnx"].ops == ["Transpose", "Conv", "Clip", "Transpose"]


@pytest.mark.parametrize("shape", [(1, 9, 10, 3), (None, None, None, 3)])
def test_space_to_batch_pair_folds_into_dilation(shape):
    def build_outputs(x):
        return tf.nn.atrous_conv2d(x, make_floats(3, 3, 3, 4), 2, "SAME")

    results = check_tf(build_outputs, make_floats(1, 9, 10, 3), shapes=[shape])
    assert results["litert"].ops == ["CONV_2D"]


def make_residual_model():
    return parse_model(
        """main (float[N,4,6,6] x) => (float[N,8,6,6] y) {
            a = Conv <pads = [1,1,1,1]> (x, w)
            gate = Sigmoid (a)
            b = Mul (a, gate)
            c = Add (b, x)
            d = Conv <pads = [1,1,1,1]> (c, w)
            y = Concat <axis = 1> (d, b) }""",
        w=make_floats(4, 4, 3, 3),
    )


def test_transposes_remain_only_at_graph_inputs_and_outputs():
    assert check_onnx(make_residual_model(), {"x": make_floats(2, 4, 6, 6)})["litert"].ops.count("TRANSPOSE") == 2


def test_layout_nhwc_permutes_graph_inputs_and_outputs():
    source, x = make_residual_model().SerializeToString(), make_floats(2, 4, 6, 6)
    converted = ConvertedModel(source, "litert", "--layout", "nhwc")
    assert "TRANSPOSE" not in converted.ops
    actual = converted.run({"x": np.moveaxis(x, 1, -1).copy()})
    assert_outputs_close(actual, [np.moveaxis(run_onnx(source, {"x": x})[0], 1, -1)])


def test_tile_between_reshapes_becomes_resize():
    def build_outputs(x):
        return tf.reshape(tf.tile(x[:, :, None, :, None], [1, 1, 2, 1, 2, 1]), [1, 8, 10, 3])

    assert check_tf(build_outputs, make_floats(1, 4, 5, 3))["onnx"].ops == ["Transpose", "Resize", "Transpose"]
