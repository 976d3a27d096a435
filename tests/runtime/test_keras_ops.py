"""The ops that Keras records when a model is built with tf or keras.ops functions."""

import keras
import numpy as np
import pytest
import tensorflow as tf
import tf_keras
from harness import make_floats
from keras import ops
from keras_models import assert_matches_keras, build_model, parametrize_file_format

FEEDS = {"x": make_floats(2, 3, 4), "y": make_floats(2, 3, 4, low=0.1, high=0.9, seed=1)}
ROW = np.array([1, -2, 3, 0], "float32")


def call_each(module, names, *arguments, **options):
    return [getattr(module, name)(*arguments, **options) for name in names.split()]


def build_operators(x, y):
    return [
        [x + y, 2 - x, x * ROW, x / y, 1 / y, x // y, x % y, y**2, -x, abs(x), x @ np.eye(4, 2, dtype="float32")],
        [(x < y) & ~(x >= 0), (x > y) | (x <= -1), (x < 0) ^ (y < 0.5)],
        [x[:, 1], x[:, -1:, None, ::2], x[:, ::-1, 1:-1]],
    ]


def build_tf_math(x, y):
    m = tf.math
    unary = (
        "floor ceil round sign square sqrt rsqrt reciprocal exp log log1p expm1 erf sin cos tan asin acos atan sinh "
    )
    unary += "cosh tanh sigmoid log_sigmoid softplus is_nan is_inf is_finite"
    reductions = "reduce_sum reduce_mean reduce_prod reduce_min reduce_max reduce_variance reduce_std reduce_logsumexp"
    return [
        build_operators(x, y),
        call_each(m, unary, y),
        call_each(m, "add divide atan2 minimum maximum squared_difference equal not_equal", x, y),
        call_each(m, reductions, x, axis=[1, 2]),
        call_each(m, "reduce_all reduce_any", x > 0, axis=-1, keepdims=True),
        call_each(m, "argmax argmin", x, 1),
        call_each(tf.nn, "relu relu6 leaky_relu elu selu gelu silu softsign softmax log_softmax", x),
        [tf.nn.gelu(x, approximate=True), tf.nn.leaky_relu(x, 0.1), tf.nn.softmax(x, 1)],
        [m.divide_no_nan(x, ROW), tf.clip_by_value(x, -1, 1), tf.where(x > 0, x, 0.0), tf.add_n([x, y, x])],
        [tf.matmul(x, y, transpose_b=True), tf.norm(x, axis=1), m.l2_normalize(x, -1)],
        [tf.cumsum(x, 1, exclusive=True, reverse=True), *m.top_k(x, 2)],
    ]


def build_tf_array_ops(x, y):
    batch, ids = tf.shape(x)[0], tf.cast(y * 3, tf.int32)
    return [
        [tf.reshape(x, [batch, -1]), tf.reshape(x, (-1, 6, 2)), tf.transpose(x, [0, 2, 1]), tf.identity(x)],
        [tf.squeeze(tf.expand_dims(x, 1), 1), tf.broadcast_to(x[:, :1], [batch, 2, 4]), tf.stop_gradient(x)],
        [
            tf.concat([x, y], -1),
            tf.stack([x, y], 1),
            tf.split(x, 2, -1),
            tf.split(x, [1, -1], 1),
            tf.unstack(x, axis=1),
        ],
        [tf.slice(x, [0, 1, 0], [-1, 2, 3]), tf.tile(x, [1, 2, 1]), tf.repeat(x, 2, axis=1), tf.reverse(x, [1])],
        [tf.pad(x, [[0, 0], [1, 0], [0, 2]], constant_values=3), tf.pad(x, [[0, 0], [1, 2], [0, 0]], "REFLECT")],
        [tf.roll(x, 1, 2), tf.gather(x, [2, 0], axis=1), tf.gather(x, ids[:, 0], batch_dims=1)],
        [tf.one_hot(ids, 3), tf.one_hot(ids, 2, 5.0, -1.0, axis=1), tf.zeros_like(x), tf.ones_like(ids)],
        [tf.zeros([batch, 2]), tf.ones([batch]), tf.range(batch), tf.range(1, batch + 5, 2)],
        [tf.image.resize(x[:, :, :, None], (5, 6)), tf.image.resize(x[:, :, :, None], tf.shape(x)[1:] * 2, "nearest")],
        tf.nn.space_to_depth(tf.nn.depth_to_space(x[:, None], 2)[:, :, :4], 2),
    ]


def build_keras_math(x, y):
    unary = "floor ceil round sign square sqrt rsqrt reciprocal exp log log2 log10 log1p expm1 erf sin cos tan arcsin "
    unary += "arccos arctan sinh cosh tanh isnan isinf isfinite abs"
    functions = "relu relu6 leaky_relu elu selu celu gelu glu silu hard_silu sigmoid hard_sigmoid log_sigmoid "
    functions += (
        "sparse_sigmoid hard_tanh tanh_shrink soft_shrink hard_shrink softplus squareplus sparse_plus softsign "
    )
    functions += "softmax log_softmax"
    return [
        build_operators(x, y),
        call_each(ops, unary, y),
        call_each(ops, functions, 2 * x),
        call_each(ops, "divide arctan2 minimum maximum equal not_equal", x, y),
        call_each(ops, "sum mean prod min amin max amax var std logsumexp", x, axis=(1, 2)),
        call_each(ops, "all any sum mean", x > 0, axis=-1, keepdims=True),
        call_each(ops, "argmax argmin average cumsum norm normalize", x, axis=1),
        [keras.activations.relu(x, 0.1, 1.0), ops.cast(x, "int32") * 0.5],
        [ops.divide_no_nan(x, ROW), ops.clip(x, -1, 1), ops.where(x > 0, x, 0), ops.minimum(x, np.inf)],
        [ops.einsum("bij,bkj->bik", x, y), ops.dot(x, ROW), *ops.top_k(x, 2)],
    ]


def build_keras_array_ops(x, y):
    ids = ops.cast(y * 5, "int32") - 2
    return [
        [ops.reshape(x, (-1, 6, 2)), ops.ravel(x), ops.transpose(x), ops.swapaxes(x, 1, 2), ops.moveaxis(x, 0, -1)],
        [ops.squeeze(ops.expand_dims(x, 1), 1), ops.broadcast_to(x[:1, :1], (2, 2, 4)), x[..., 0]],
        [ops.concatenate([x, y], -1), ops.stack([x, y], 1), ops.split(x, 2, -1), ops.split(x, [1, 3], 2)],
        [ops.unstack(x, axis=1), ops.tile(x, (1, 2, 1)), ops.repeat(x, 2, axis=1), ops.flip(x, 1), ops.roll(x, 1, 2)],
        [ops.pad(x, [[0, 0], [1, 0], [0, 2]], constant_values=3), ops.pad(x, [[0, 0], [1, 2], [0, 0]], "symmetric")],
        [ops.take(x, [2, -1], axis=1), ops.take_along_axis(x, ids, 1), ops.one_hot(ops.abs(ids), 3)],
        call_each(ops, "zeros_like ones_like copy stop_gradient convert_to_tensor", x),
        ops.image.resize(x[..., None], (5, 6)),
    ]


@pytest.mark.parametrize("case", [build_tf_math, build_tf_array_ops])
def test_keras_2(case, tmp_path):
    assert_matches_keras(build_model(tf_keras, FEEDS, case), tmp_path / "m.h5", FEEDS)


@pytest.mark.parametrize("case", [build_keras_math, build_keras_array_ops])
def test_keras_3(case, tmp_path):
    assert_matches_keras(build_model(keras, FEEDS, case), tmp_path / "m.keras", FEEDS)


def test_keras_2_archive(tmp_path):
    def build_outputs(x, y):
        return tf.constant(ROW) * x[:, 1:], tf.reshape(y, (tf.shape(y)[0], -1)), tf.minimum(x, np.inf)

    assert_matches_keras(build_model(tf_keras, FEEDS, build_outputs), tmp_path / "m.keras", FEEDS)


@parametrize_file_format
def test_ops_and_layers_with_same_name_are_distinguished(suffix, tmp_path):
    def build_outputs(x, y):
        layers = keras.layers
        return ops.average(x, 1), layers.Average()([x, y]), ops.reshape(x, (-1, 2)), layers.Reshape((-1, 2))(x)

    assert_matches_keras(build_model(keras, FEEDS, build_outputs), tmp_path / f"m{suffix}", FEEDS)
