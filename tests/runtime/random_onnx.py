"""The steps of random ONNX graphs. Each picks its operands and returns a function that adds nodes for them."""

import numpy as np
import onnx
from harness import run_onnx
from onnx import helper, numpy_helper
from onnxruntime.capi import onnxruntime_pybind11_state as errors
from random_graphs import StepNotApplicableError

NONSCALAR_RANKS = range(1, 7)


class GraphBuilder:
    """`g.Add(x, array)` adds a node and returns its output name. Equal arrays share one initializer."""

    def __init__(self):
        self.nodes, self.constants = [], {}

    def get_name(self, operand):
        if isinstance(operand, str):
            return operand
        array = np.asarray(operand)
        key = array.dtype, array.shape, array.tobytes()
        return self.constants.setdefault(key, numpy_helper.from_array(array, f"c{len(self.constants)}")).name

    def __getattr__(self, op):
        def add_node(*operands, outputs=1, **attributes):
            names = [f"t{len(self.nodes)}_{k}" for k in range(outputs)]
            self.nodes.append(helper.make_node(op, list(map(self.get_name, operands)), names, **attributes))
            return names if outputs > 1 else names[0]

        return add_node

    def serialize_model(self, inputs, outputs):
        input_infos = [
            helper.make_tensor_value_info(f"x{i}", helper.np_dtype_to_tensor_dtype(x.dtype), shape)
            for i, (x, shape) in enumerate(inputs)
        ]
        results = [onnx.ValueInfoProto(name=name) for name in outputs]
        graph = helper.make_graph(self.nodes, "random", input_infos, results, self.constants.values())
        return helper.make_model(graph, ir_version=9, opset_imports=[helper.make_opsetid("", 19)]).SerializeToString()


def make_action(op, *constants, **attributes):
    return lambda g, *operands: getattr(g, op)(*operands, *constants, **attributes)


def sample_smooth_unary(sampler):
    sampler.pick_operand()
    return make_action(
        sampler.choice(["Tanh", "Sigmoid", "Elu", "Softplus", "Cos", "Erf", "HardSwish", "HardSigmoid", "Atan"])
    )


def sample_piecewise_linear(sampler):
    sampler.pick_operand()
    clip = make_action("Clip", np.float32(sampler.choice([-1, 0])), np.float32(sampler.choice([0.5, 1, 6])))
    return sampler.choice(
        [make_action("Relu"), make_action("Abs"), make_action("Neg"), make_action("LeakyRelu", alpha=0.25), clip]
    )


def sample_rounding(sampler):
    sampler.pick_operand(exact=True)
    return make_action(sampler.choice(["Floor", "Ceil", "Round", "Sign"]))


def sample_arithmetic(sampler):
    x, op = sampler.pick_operand("fi"), sampler.choice(["Add", "Sub", "Mul", "Min", "Max"])
    if sampler.random() < 0.5:
        sampler.pick_broadcastable(x)
        return make_action(op)
    constant = sampler.sample_constant(x)
    return sampler.choice([make_action(op, constant), lambda g, x: g.Mul(getattr(g, op)(constant, x), constant)])


def sample_division(sampler):
    divisor = sampler.sample_constant(sampler.pick_operand("i"))
    return make_action(sampler.choice(["Div", "Mod"]), np.where(divisor == 0, divisor + 2, divisor))


def sample_comparison(sampler):
    sampler.pick_broadcastable(sampler.pick_operand("fi", exact=True), exact=True)
    return make_action(sampler.choice(["Less", "GreaterOrEqual", "Equal"]))


def sample_logical_op(sampler):
    sampler.pick_broadcastable(sampler.pick_operand("b"))
    return sampler.choice([make_action("And"), make_action("Or"), lambda g, a, b: g.And(a, g.Not(b))])


def sample_select(sampler):
    sampler.pick_broadcastable(sampler.pick_operand("b"), "fi")
    return lambda g, condition, x: g.Where(condition, x, g.Neg(x))


def sample_unused_nan(sampler):
    sampler.pick_operand(exact=True)
    op = sampler.choice(["Log", "Sqrt", "Reciprocal"])
    return lambda g, x: g.Where(g.Greater(x, np.float32(0)), getattr(g, op)(x), x)


def sample_cast(sampler):
    sampler.pick_operand("fib", exact=True)
    return make_action(
        "Cast", to=sampler.choice([onnx.TensorProto.FLOAT, onnx.TensorProto.INT32, onnx.TensorProto.BOOL])
    )


def sample_transpose(sampler):
    return make_action(
        "Transpose", perm=sampler.sample(range(rank := sampler.pick_operand("fib", NONSCALAR_RANKS).rank), rank)
    )


def sample_reshape(sampler):
    x = sampler.pick_operand("fib", NONSCALAR_RANKS, non_empty=True)
    shape, axis = sampler.sample_shape(x.value.size), sampler.sample_axis(x)
    return sampler.choice(
        [
            make_action("Reshape", [-1, *shape[1:]]),
            make_action("Reshape", [0, -1]),
            lambda g, x: g.Reshape(x, g.Slice(g.Shape(x), [-1], [-9], [0], [-1])),
            make_action("Flatten", axis=axis),
            make_action("Unsqueeze", [axis]),
            make_action("Squeeze", [axis]),
        ]
    )


def sample_strided_slice(sampler):
    axes = sampler.sample_axes(sampler.pick_operand("fib", NONSCALAR_RANKS, non_empty=True))
    steps = [sampler.choice([1, 1, 1, 2, -1, -2]) for _ in axes]
    begin = [sampler.choice([0 if step > 0 else -1] * 2 + [sampler.randint(-7, 4)]) for step in steps]
    end = [sampler.choice([2**62 if step > 0 else -(2**63)] * 2 + [sampler.randint(-4, 4)]) for step in steps]
    return make_action("Slice", begin, end, axes, steps)


def sample_concat(sampler):
    x = sampler.pick_operand("fib", NONSCALAR_RANKS)
    sampler.pick_operand(x.value.dtype.kind, where=lambda y: y.shape == x.shape)
    return make_action("Concat", axis=sampler.sample_axis(x))


def sample_split_concat(sampler):
    axis = sampler.sample_axis(sampler.pick_operand("fi", NONSCALAR_RANKS, non_empty=True))
    return lambda g, x: g.Concat(*g.Split(x, axis=axis, num_outputs=2, outputs=2)[::-1], axis=axis)


def sample_pad(sampler):
    x, mode = (
        sampler.pick_operand("fi", NONSCALAR_RANKS, non_empty=True),
        sampler.choice(["constant", "constant", "reflect", "edge"]),
    )
    pads = [min(sampler.choice([0, 0, 1, 2]), size - 1 if mode == "reflect" else 2) for size in x.shape * 2]
    return make_action("Pad", pads, x.value.dtype.type(sampler.choice([0, 0, -1])), mode=mode)


def sample_tile(sampler):
    x = sampler.pick_operand("fib", NONSCALAR_RANKS)
    expanded_shape = [2] + [3 if size == 1 else 1 for size in x.shape]
    return sampler.choice(
        [make_action("Tile", [sampler.choice([1, 1, 2]) for _ in x.shape]), make_action("Expand", expanded_shape)]
    )


def sample_gather(sampler):
    x = sampler.pick_operand("fib", NONSCALAR_RANKS)
    axis = sampler.sample_axis(x)
    return make_action(
        "Gather",
        sampler.sample_indices(sampler.choice([(), (1,), (3,), (2, 2)]), -x.shape[axis], x.shape[axis]),
        axis=axis,
    )


def sample_scatter(sampler):
    x = sampler.pick_operand("fi", NONSCALAR_RANKS, non_empty=True)
    rows = sampler.sample(range(x.shape[0]), sampler.randint(1, x.shape[0]))
    updates = sampler.sample_array((len(rows), *x.shape[1:]), x.value.dtype.name)
    return make_action(
        "ScatterND", np.reshape(rows, (-1, 1)), updates, reduction=sampler.choice(["none", "add", "max"])
    )


def sample_reduction(sampler):
    op = sampler.choice(["ReduceSum", "ReduceMax", "ReduceMin"])
    return make_action(
        op,
        sampler.sample_axes(sampler.pick_operand("fi", NONSCALAR_RANKS, non_empty=True)),
        keepdims=sampler.randrange(2),
    )


def sample_normalization(sampler):
    x = sampler.pick_operand("f", NONSCALAR_RANKS, non_empty=True)
    axes, axis = sampler.sample_axes(x), sampler.sample_axis(x)
    layer_norm = make_action("LayerNormalization", sampler.sample_array(x.shape[-1:]), epsilon=0.1)
    return sampler.choice([lambda g, x: g.Sub(x, g.ReduceMean(x, axes)), make_action("Softmax", axis=axis), layer_norm])


def sample_argmax_or_top_k(sampler):
    x = sampler.pick_operand("fi", NONSCALAR_RANKS, exact=True, non_empty=True)
    axis, flag = sampler.sample_axis(x), sampler.randrange(2)
    k, arg = (
        sampler.randint(1, x.shape[axis]),
        make_action(sampler.choice(["ArgMax", "ArgMin"]), axis=axis, select_last_index=flag),
    )
    return sampler.choice(
        [
            lambda g, x: g.Cast(arg(g, x), to=onnx.TensorProto.INT32),
            lambda g, x: g.TopK(x, [k], axis=axis, largest=flag, outputs=2)[0],
        ]
    )


def sample_cumsum(sampler):
    return make_action(
        "CumSum",
        sampler.sample_axis(sampler.pick_operand("fi", NONSCALAR_RANKS)),
        exclusive=sampler.randrange(2),
        reverse=sampler.randrange(2),
    )


def sample_matmul(sampler):
    x = sampler.pick_operand("f", NONSCALAR_RANKS, non_empty=True)
    return make_action(
        "MatMul", sampler.sample_array(sampler.choice([(x.shape[-1],), (x.shape[-1], 3), (2, x.shape[-1], 2)]))
    )


def sample_window_attributes(sampler, x):
    kernel = [sampler.randint(1, min(size, 3)) for size in x.shape[2:]]
    return {
        "kernel_shape": kernel,
        "strides": [sampler.choice([1, 1, 2]) for _ in kernel],
        "pads": [sampler.randrange(k) for k in kernel * 2],
    }


def sample_convolution(sampler):
    x = sampler.pick_operand("f", [3, 4], non_empty=True)
    attributes, channels = sample_window_attributes(sampler, x), x.shape[1]
    groups, kernel = sampler.choice([1, channels]), attributes["kernel_shape"]
    if sampler.random() < 0.25:
        return make_action(
            "ConvTranspose", sampler.sample_array((channels, 2, *kernel)), group=groups, strides=attributes["strides"]
        )
    count = groups * sampler.choice([1, 2])
    return make_action(
        "Conv",
        sampler.sample_array((count, channels // groups, *kernel)),
        sampler.sample_array([count]),
        group=groups,
        **attributes,
    )


def sample_batch_norm(sampler):
    channels = sampler.pick_operand("f", [2, 3, 4], non_empty=True).shape[1]
    return make_action(
        "BatchNormalization", *sampler.sample_array((3, channels)), np.abs(sampler.sample_array([channels])) + 0.5
    )


def sample_pooling(sampler):
    return make_action(
        sampler.choice(["MaxPool", "AveragePool"]),
        **sample_window_attributes(sampler, sampler.pick_operand("f", [3, 4], non_empty=True)),
    )


def sample_resize(sampler):
    sampler.pick_operand("f", [4], non_empty=True)
    scales = np.float32([1, 1, sampler.choice([1, 2, 3]), sampler.choice([1, 1.5, 2])])
    coordinate_mode = sampler.choice(["asymmetric", "half_pixel", "align_corners"])
    return make_action(
        "Resize", "", scales, mode=sampler.choice(["nearest", "linear"]), coordinate_transformation_mode=coordinate_mode
    )


def sample_boolean_mask(sampler):
    sampler.pick_operand("f", NONSCALAR_RANKS, exact=True, non_empty=True)
    consumer = make_action(sampler.choice(["Identity", "ReduceSum"]))
    return lambda g, x: consumer(g, g.Gather(flat := g.Reshape(x, [-1]), g.NonZero(g.Greater(flat, np.float32(0)))))


INEXACT = [
    sample_smooth_unary,
    sample_unused_nan,
    sample_normalization,
    sample_batch_norm,
    sample_pooling,
    sample_resize,
]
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
    *[sample_scatter, sample_reduction, sample_argmax_or_top_k, sample_cumsum, sample_matmul, sample_boolean_mask],
]


def run_action(action, operands):
    g, feeds = GraphBuilder(), {f"x{i}": x for i, x in enumerate(operands)}
    result = action(g, *feeds)
    try:
        return run_onnx(g.serialize_model([(x, x.shape) for x in operands], [result]), feeds)[0]
    except (errors.Fail, errors.InvalidArgument, errors.RuntimeException) as error:
        raise StepNotApplicableError from error


def assemble_model(steps, inputs, outputs, feeds):
    g, names = GraphBuilder(), list(feeds)
    for action, operands in steps:
        names.append(action(g, *(names[index] for index in operands)))
    source = g.serialize_model(inputs, [names[index] for index in outputs])
    return source, [], run_onnx(source, feeds)
