"""Converted files stay within the rank and element type limits of old LiteRT kernels."""

import numpy as np
import pytest
from harness import make_floats, make_ints
from onnx_models import Constant, check_op
from tf_models import check_tf, tf

LITERT = ["litert"]


def check_litert(function, *inputs):
    return check_tf(function, *inputs, targets=LITERT)


def make_interleaved_operands(rank, dtype):
    """Returns two operands that broadcast along alternating axes, so that no two axes can be merged."""
    shapes = [[2 if axis % 2 == side else 1 for axis in range(rank)] for side in (0, 1)]
    return [make_ints(*shape, low=1, high=9, seed=side).astype(dtype) for side, shape in enumerate(shapes)]


@pytest.mark.parametrize("dtype", ["float32", "int32"])
@pytest.mark.parametrize("rank", [5, 6, 7])
def test_broadcasting(rank, dtype):
    x, y = make_interleaved_operands(rank, dtype)
    for op in ("Add", "Sub", "Mul", "Div", "Max", "Pow", "Less", "Equal"):
        check_op(op, x, y, targets=LITERT)
    check_op("Where", x > 4, y, -x, targets=LITERT)


@pytest.mark.parametrize("rank", [5, 6, 7])
def test_high_ranks(rank):
    def build_outputs(x, y):
        return [
            tf.transpose(x),
            x[(slice(1, None),) * rank],
            x[(slice(None, None, -2),) * rank],
            tf.pad(x, [[axis % 2 == 0, 0] for axis in range(rank)] * np.int32(1)) if rank < 7 else x,
            tf.tile(x, [2, 1] + [1] * (rank - 3) + [2]),
            tf.concat([x, y], 1),
            tf.gather(x, [1, 0], axis=2),
            tf.reduce_mean(x, [0, 2, 4]),
            tf.reduce_max(x, [1, 3]),
            tf.argmax(x, 1),
            tf.cumsum(x, 2),
            tf.nn.softmax(x),
            tf.nn.leaky_relu(x),
            tf.nn.top_k(x, 2)[0],
            tf.matmul(x, y[:1]),
            x + y,
            x / y,
            x < y,
            x * 3,
            tf.maximum(x, 0.5),
        ]

    shape = [2] * (rank - 2) + [3, 3]
    check_litert(build_outputs, make_floats(*shape), make_floats(*shape, seed=1))


@pytest.mark.parametrize("dtype", ["bool", "int8", "uint8", "int16", "uint16", "int32", "uint32", "int64", "float16"])
def test_data_movement_for_every_type(dtype):
    def build_outputs(x, mask, count):
        x = tf.cast(x, dtype)  # The old runtime's Python binding has no uint16 inputs or outputs.
        results = [
            tf.transpose(x, [0, 2, 1, 3]),
            x[:, 1:],
            x[:, ::-1],
            tf.pad(x, [[0, 0], [1, 0], [0, 2], [0, 0]]),
            x if dtype == "uint16" else tf.tile(x, [1, 2, 1, 1]),
            tf.concat([x, x[:, :1]], 1),
            tf.gather(x, [3, 0], axis=2),
            tf.reshape(x, [4, -1]),
            tf.broadcast_to(x, [2, 2, 4, 3]),
            tf.fill([count], x[0, 0, 0, 0]),
            tf.where_v2(mask, x, x[:, :1]),
            tf.space_to_depth(x, 2),
            tf.cast(x, "float32"),
            tf.cast(mask, dtype),
        ]
        return [tf.cast(y, "int32") for y in results] if dtype == "uint16" else results

    check_litert(build_outputs, make_ints(1, 2, 4, 3, low=0, high=3), make_floats(3) > 0, np.asarray(3, "int32"))


@pytest.mark.parametrize("dtype", ["int8", "uint8", "int16", "int32", "int64"])
def test_integer_arithmetic(dtype):
    def build_outputs(x, y):
        results = [x + y, x - y, x * y, x // y, x % y, tf.minimum(x, y), tf.maximum(x, y), x < y, tf.equal(x, y)]
        results += [tf.reduce_sum(x, 0), tf.reduce_prod(y, 0), tf.reduce_max(x, 1), tf.reduce_mean(x, 1)]
        results += [tf.cumsum(x, 1), tf.argmax(x, 1), *tf.nn.top_k(x, 2), tf.pad(x, [[1, 0], [0, 2]], "REFLECT")]
        return results + ([] if dtype == "uint8" else [-x, tf.abs(x), tf.sign(x)])

    check_litert(
        build_outputs,
        make_ints(3, 4, low=0 if dtype == "uint8" else -9, dtype=dtype),
        make_ints(4, low=1, high=4, dtype=dtype),
    )


def test_out_of_range_float_cast_wraps_as_in_tensorflow():
    check_litert(lambda x: tf.cast(x, "uint8"), np.float32([-1, 3.7, 300]))


def test_grouped_3d_convolution():
    inputs = make_floats(2, 4, 6, 4, 5), Constant(make_floats(6, 2, 2, 3, 2)), Constant(make_floats(6))
    check_op("Conv", *inputs, group=2, pads=[1, 0, 1, 1, 1, 0], strides=[2, 1, 1], dilations=[2, 1, 2], targets=LITERT)


@pytest.mark.parametrize("dynamic_dims", [(), (5,)])
def test_transposed_convolution_with_same_padding_is_one_op_for_the_gpu(dynamic_dims):
    inputs = make_floats(1, 2, 5, 4), Constant(make_floats(2, 3, 4, 3))
    converted = check_op(
        "ConvTranspose", *inputs, strides=[2, 2], pads=[1, 0, 1, 1], dynamic_dims=dynamic_dims, targets=["litert-gpu"]
    )
    assert not {"SLICE", "STRIDED_SLICE", "PAD"} & set(converted["litert-gpu"].ops)


@pytest.mark.parametrize("dynamic_dims", [(), (3000,)])
@pytest.mark.parametrize("reduction", ["none", "add", "mul"])
def test_large_scatter_does_not_compare_every_pair(reduction, dynamic_dims):
    indices = np.random.default_rng(0).choice(3000, (1000, 1), replace=reduction != "none")
    inputs = make_floats(3000, 2), indices, make_floats(1000, 2)
    converted = check_op("ScatterND", *inputs, reduction=reduction, dynamic_dims=dynamic_dims, targets=LITERT)
    assert "EQUAL" not in converted["litert"].ops


@pytest.mark.parametrize("values", [np.array(True), make_floats(1, 5), make_floats(1, 5) > 0])
def test_empty_broadcast_avoids_broadcast_to(values):
    def build_outputs(x, y):
        return tf.broadcast_to(y, [tf.size(x[3:]), 5])

    results = check_tf(
        build_outputs, make_floats(3), values, shapes=[[None], values.shape], extra_inputs=[(make_floats(5), values)]
    )
    assert "BROADCAST_TO" not in results["litert"].ops


def test_empty_slice_broadcasts_with_size_1():
    def build_outputs(x, y):
        return tf.shape(x[4:] + y)

    check_tf(
        build_outputs,
        make_floats(4),
        make_floats(1),
        shapes=[[None], [None]],
        extra_inputs=[(make_floats(5), make_floats(3))],
    )


@pytest.mark.parametrize(
    "function",
    [tf.truncatediv, tf.floordiv, lambda x, y: tf.pow(y, abs(x) % 5), lambda x, y: tf.argmax(tf.stack([x, x + y]))],
)
@pytest.mark.parametrize("bits", [12, 45, 62])
def test_int64_is_exact_beyond_int32(function, bits):
    divisors = make_ints(64, low=1, high=2**12, dtype="int64") * make_ints(64, low=0, high=2).astype("int64").choose(
        [-1, 1]
    )
    check_litert(function, make_ints(64, low=-(2**bits), high=2**bits, dtype="int64"), divisors)
