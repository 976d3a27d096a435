"""The steps of random TensorFlow graphs. Each picks its operands and returns a function that applies an op to them."""

import numpy as np
from random_graphs import StepNotApplicableError
from tf_models import build_graph_def, run_tensorflow, tf

NONSCALAR_RANKS = range(1, 7)


def sample_smooth_unary(sampler):
    sampler.pick_operand()
    return sampler.choice(
        [tf.tanh, tf.sigmoid, tf.nn.elu, tf.nn.softplus, tf.sin, tf.erf, lambda x: tf.rsqrt(x * x + 1)]
    )


def sample_piecewise_linear(sampler):
    sampler.pick_operand()
    return sampler.choice([tf.nn.relu, tf.nn.relu6, tf.abs, tf.negative, lambda x: tf.nn.leaky_relu(x, 0.25)])


def sample_rounding(sampler):
    sampler.pick_operand(exact=True)
    return sampler.choice([tf.floor, tf.ceil, tf.round, tf.sign])


def sample_arithmetic(sampler):
    x, op = sampler.pick_operand("fi"), sampler.choice([tf.add, tf.subtract, tf.multiply, tf.minimum, tf.maximum])
    if sampler.random() < 0.5:
        sampler.pick_broadcastable(x)
        return op
    constant = sampler.sample_constant(x)
    return sampler.choice([lambda x: op(x, constant), lambda x: op(constant, x), lambda x: op(x, constant) * constant])


def sample_division(sampler):
    divisor = sampler.sample_constant(sampler.pick_operand("fi", exact=True))
    op = sampler.choice([tf.floordiv, tf.floormod])
    return lambda x: op(x, np.where(divisor == 0, divisor + 2, divisor))


def sample_comparison(sampler):
    sampler.pick_broadcastable(sampler.pick_operand("fi", exact=True), exact=True)
    return sampler.choice([tf.less, tf.greater_equal, tf.equal, tf.not_equal])


def sample_logical_op(sampler):
    sampler.pick_broadcastable(sampler.pick_operand("b"))
    return sampler.choice([tf.logical_and, tf.logical_or, lambda a, b: a & ~b])


def sample_select(sampler):
    sampler.pick_broadcastable(sampler.pick_operand("b"), "fi")
    return lambda condition, x: tf.where_v2(condition, x, -x + 1)


def sample_unused_nan(sampler):
    sampler.pick_operand(exact=True)
    return sampler.choice([lambda x: tf.where_v2(x > 0, tf.log(x), x), lambda x: tf.where_v2(tf.equal(x, 0), x, 1 / x)])


def sample_cast(sampler):
    sampler.pick_operand("fib", exact=True)
    dtype = sampler.choice([tf.float32, tf.int32, tf.bool])
    return lambda x: tf.cast(x, dtype)


def sample_transpose(sampler):
    permutation = sampler.sample(range(rank := sampler.pick_operand("fib", NONSCALAR_RANKS).rank), rank)
    return lambda x: tf.transpose(x, permutation)


def sample_reshape(sampler):
    x = sampler.pick_operand("fib", NONSCALAR_RANKS, non_empty=True)
    shape, axis = sampler.sample_shape(x.value.size), sampler.sample_axis(x)
    return sampler.choice(
        [
            lambda x: tf.reshape(x, [-1, *shape[1:]]),
            lambda x: tf.reshape(x, [tf.shape(x)[0], -1]),
            lambda x: tf.reshape(x, tf.reverse(tf.shape(x), [0])),
            lambda x: tf.expand_dims(x, axis),
            lambda x: tf.squeeze(x, [axis]),
        ]
    )


def sample_strided_slice(sampler):
    def sample_bound():
        return sampler.choice([None, None, sampler.randint(-4, 4)])

    def sample_index():
        return sampler.choice(
            [slice(sample_bound(), sample_bound(), sampler.choice([1, 1, 1, 2, -1, -2]))] * 3
            + [sampler.randint(-1, 1), None]
        )

    index = [sample_index() for _ in range(sampler.randint(1, sampler.pick_operand("fib", NONSCALAR_RANKS).rank))]
    if sampler.random() < 0.3:
        index.insert(sampler.randrange(len(index)), ...)
    return lambda x: x[tuple(index)]


def sample_concat(sampler):
    x = sampler.pick_operand("fib", NONSCALAR_RANKS)
    sampler.pick_operand(x.value.dtype.kind, where=lambda y: y.shape == x.shape)
    axis, op = sampler.sample_axis(x), sampler.choice([tf.concat, tf.concat, tf.stack])
    return lambda x, y: op([x, y], axis)


def sample_split_concat(sampler):
    axis = sampler.sample_axis(sampler.pick_operand("fi", NONSCALAR_RANKS))
    return lambda x: tf.concat(tf.split(x, 2, axis)[::-1], axis)


def sample_pad(sampler):
    pads = [
        [sampler.choice([0, 0, 1]), sampler.choice([0, 0, 1, 2])]
        for _ in sampler.pick_operand("fi", range(1, 6), non_empty=True).shape
    ]
    mode, value = sampler.choice(["CONSTANT", "CONSTANT", "REFLECT", "SYMMETRIC"]), sampler.choice([0, 0, -1])
    return lambda x: tf.pad(x, pads, mode, constant_values=value)


def sample_tile(sampler):
    repeats = [sampler.choice([1, 1, 2]) for _ in sampler.pick_operand("fib", NONSCALAR_RANKS).shape]
    return sampler.choice(
        [lambda x: tf.tile(x, repeats), lambda x: tf.broadcast_to(x, tf.concat([[2], tf.shape(x)], 0))]
    )


def sample_gather(sampler):
    x = sampler.pick_operand("fib", NONSCALAR_RANKS)
    axis = sampler.sample_axis(x)
    indices = sampler.sample_indices(sampler.choice([(), (1,), (3,), (2, 2)]), 0, x.shape[axis])
    return lambda x: tf.gather(x, indices, axis=axis)


def sample_reduction(sampler):
    op = sampler.choice([tf.reduce_sum, tf.reduce_max, tf.reduce_min])
    axes, keep = (
        sampler.sample_axes(sampler.pick_operand("fi", NONSCALAR_RANKS, non_empty=op is not tf.reduce_sum)),
        sampler.random() < 0.5,
    )
    return lambda x: op(x, axes, keep)


def sample_mean_or_softmax(sampler):
    x = sampler.pick_operand("f", NONSCALAR_RANKS, non_empty=True)
    axes, axis = sampler.sample_axes(x), sampler.sample_axis(x)
    return sampler.choice([lambda x: x - tf.reduce_mean(x, axes, True), lambda x: tf.nn.softmax(x, axis)])


def sample_argmax_or_top_k(sampler):
    x = sampler.pick_operand("fi", range(1, 6), exact=True, non_empty=True)
    axis, k, result_index = sampler.sample_axis(x), sampler.randint(1, x.shape[-1]), sampler.randrange(2)
    return sampler.choice(
        [lambda x: tf.argmax(x, axis, output_type=tf.int32), lambda x: tf.nn.top_k(x, k)[result_index]]
    )


def sample_cumsum(sampler):
    axis, exclusive, reverse = (
        sampler.sample_axis(sampler.pick_operand("fi", NONSCALAR_RANKS)),
        sampler.random() < 0.5,
        sampler.random() < 0.5,
    )
    return lambda x: tf.cumsum(x, axis, exclusive, reverse)


def sample_matmul(sampler):
    weights = sampler.sample_array((sampler.pick_operand("f", range(2, 7)).shape[-1], sampler.randint(1, 4)))
    return sampler.choice([lambda x: x @ weights, lambda x: tf.matmul(x, x, transpose_b=True)])


def sample_convolution(sampler):
    channels = sampler.pick_operand("f", [4], non_empty=True).shape[3]
    weights = sampler.sample_array(
        (sampler.randint(1, 3), sampler.randint(1, 3), channels, sampler.choice([1, 2, channels]))
    )
    stride, padding = sampler.choice([1, 1, 2]), sampler.choice(["SAME", "VALID"])
    return sampler.choice(
        [
            lambda x: tf.nn.conv2d(x, weights, stride, padding),
            lambda x: tf.nn.depthwise_conv2d(x, weights, [1, stride, stride, 1], padding),
            lambda x: tf.nn.atrous_conv2d(x, weights, 2, "SAME"),
        ]
    )


def sample_pooling(sampler):
    sampler.pick_operand("f", [4], non_empty=True)
    op, window = sampler.choice([tf.nn.max_pool2d, tf.nn.avg_pool2d]), [sampler.randint(1, 3), sampler.randint(1, 3)]
    stride, padding = sampler.choice([1, 2]), sampler.choice(["SAME", "VALID"])
    return lambda x: op(x, window, stride, padding)


def sample_resize(sampler):
    sampler.pick_operand("f", [4], non_empty=True)
    op = sampler.choice([tf.image.resize_bilinear, tf.image.resize_nearest_neighbor])
    resize_options = sampler.choice([{}, {"align_corners": True}, {"half_pixel_centers": True}])
    size = sampler.choice([None, (sampler.randint(1, 7), sampler.randint(1, 7))])
    return lambda x: op(x, size or tf.shape(x)[1:3] * 2, **resize_options)


def sample_boolean_mask(sampler):
    sampler.pick_operand("f", NONSCALAR_RANKS, exact=True, non_empty=True)
    consumer = sampler.choice([tf.identity, tf.reduce_sum, lambda kept: tf.pad(kept[:3], [[0, 3 - tf.size(kept[:3])]])])
    return lambda x: consumer(tf.boolean_mask(x, x > 0))


def sample_control_flow(sampler):
    sampler.pick_operand("f", NONSCALAR_RANKS, exact=True, non_empty=True)
    trip_count = sampler.randint(0, 3)
    return sampler.choice(
        [
            lambda x: tf.cond(tf.reduce_sum(x) > 0, lambda: x * 2, lambda: x[::-1]),
            lambda x: tf.while_loop(lambda i, y: i < trip_count, lambda i, y: (i + 1, y * 0.5 + x), (0, x))[1],
            lambda x: tf.map_fn(lambda row: row - tf.reduce_max(row), x),
            lambda x: tf.scan(lambda state, row: tf.maximum(state, row), x),
        ]
    )


INEXACT = [sample_smooth_unary, sample_unused_nan, sample_mean_or_softmax, sample_pooling, sample_resize]
STEPS = [
    *INEXACT,
    *[sample_arithmetic, sample_transpose, sample_reshape, sample_strided_slice, sample_convolution] * 2,
    *[
        sample_piecewise_linear,
        sample_rounding,
        sample_division,
        sample_comparison,
        sample_logical_op,
        sample_select,
        sample_cast,
        sample_concat,
        sample_split_concat,
        sample_pad,
        sample_tile,
        sample_gather,
    ],
    *[sample_reduction, sample_argmax_or_top_k, sample_cumsum, sample_matmul, sample_boolean_mask, sample_control_flow],
]


def run_action(action, operands):
    try:
        result = np.asarray(action(*map(tf.constant, operands)))
    except (tf.errors.OpError, ValueError) as error:
        raise StepNotApplicableError from error
    # TensorFlow allows a window larger than the input, which other runtimes reject.
    if result.size == 0 and action.__qualname__.startswith(("sample_conv", "sample_pool")):
        raise StepNotApplicableError
    return result


def assemble_model(steps, inputs, outputs, feeds):
    def build_outputs(*tensors):
        tensors = list(tensors)
        for action, operands in steps:
            tensors.append(action(*(tensors[index] for index in operands)))
        return [tensors[index] for index in outputs]

    shapes = [[None if isinstance(size, str) else size for size in shape] for _, shape in inputs]
    graph, names = build_graph_def(build_outputs, *feeds.values(), shapes=shapes, frames=len(steps) % 2 == 0)
    arguments = [f"--input={name}" for name in feeds] + [f"--output={name}" for name in names]
    return graph.SerializeToString(), arguments, list(map(np.asarray, run_tensorflow(graph, feeds, names)))
