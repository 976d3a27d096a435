"""Rewrites that make the converted model faster."""

import numpy as np
import pytest
from ai_edge_litert.interpreter import Interpreter
from harness import make_floats, make_ints
from onnx_models import Constant, check_onnx, check_op, parse_model
from tf_models import check_tf, tf

GELU_FACTOR = 0.7978845608


@pytest.mark.parametrize(
    ("expression", "op"),
    [
        (lambda x: 0.5 * x * (1 + tf.erf(x / 1.4142135)), "GELU"),
        (lambda x: x * (tf.erf(x * 0.70710678) + 1) * 0.5, "GELU"),
        (lambda x: x * (0.5 * (1 + tf.tanh(GELU_FACTOR * (x + 0.044715 * tf.pow(x, 3.0))))), "GELU"),
        (lambda x: x * tf.nn.relu6(x + 3) / 6, "HARD_SWISH"),
        (lambda x: tf.clip_by_value(x * (1 / 6) + 0.5, 0, 1) * x, "HARD_SWISH"),
    ],
)
def test_decomposed_activations_are_fused(expression, op):
    assert check_tf(expression, make_floats(50, low=-5, high=5))["litert"].ops[0] == op


def test_activation_with_different_constant_is_not_fused():
    assert "HARD_SWISH" not in check_tf(lambda x: x * tf.nn.relu6(x + 2.5) / 6, make_floats(50, low=-5))["litert"].ops


def test_slice_is_pushed_to_graph_input():
    def build_outputs(x):
        hidden = x + tf.nn.relu(x @ make_floats(8, 8))
        return (hidden * tf.sigmoid(hidden @ make_floats(8, 8)))[:, 0]

    assert check_tf(build_outputs, make_floats(1, 9, 8))["litert"].ops[0] == "SLICE"


def test_split_qkv_projection_becomes_three_matmuls():
    def build_outputs(x):
        return tf.unstack(tf.transpose(tf.reshape(x @ make_floats(8, 24), [5, 3, 2, 4]), [1, 2, 0, 3]))

    ops = check_tf(build_outputs, make_floats(5, 8))["litert"].ops
    assert ops.count("FULLY_CONNECTED") == 3 and "SLICE" not in ops


def test_padding_only_taps_are_trimmed():
    weights = Constant(make_floats(16, 16, 3, 3))
    results = check_op("Conv", make_floats(1, 16, 4, 9), weights, dilations=[6, 6], pads=[6] * 4)
    assert len(results["onnx"].bytes) < weights.value.nbytes / 2


def test_channel_shuffle_and_flatten_add_no_transposes():
    model = parse_model(
        """main (float[1,6,4,5] x) => (float[1,7] y) {
            a = Conv (x, w)
            groups = Reshape (a, split)
            mixed = Transpose <perm = [0,2,1,3,4]> (groups)
            b = Reshape (mixed, whole)
            c = Conv (b, w)
            flat = Flatten (c)
            y = MatMul (flat, dense) }""",
        w=make_floats(6, 6, 1, 1),
        dense=make_floats(120, 7),
        split=np.array([1, 2, 3, 4, 5]),
        whole=np.array([1, 6, 4, 5]),
    )
    assert check_onnx(model, {"x": make_floats(1, 6, 4, 5)})["litert"].ops.count("TRANSPOSE") == 2


@pytest.mark.parametrize("channels", [3, 16])
def test_conv1x1_is_hoisted_above_nearest_upsample(channels):
    def build_outputs(x):
        return tf.nn.relu(
            tf.nn.conv2d(tf.image.resize_nearest_neighbor(x, (6, 12)), make_floats(1, 1, 5, channels), 1, "SAME")
        )

    ops = check_tf(build_outputs, make_floats(2, 3, 4, 5))["litert"].ops
    assert ops[0] == "CONV_2D" and not {"RESIZE_NEAREST_NEIGHBOR", "RELU"} & set(ops)


def test_shared_weights_are_stored_once():
    def build_outputs(x):
        weights = tf.constant(make_floats(3, 3, 32, 32))
        return tf.nn.conv2d(tf.nn.relu(tf.nn.conv2d(x, weights, 1, "SAME")), weights, 1, "SAME")

    for converted in check_tf(build_outputs, make_floats(1, 4, 4, 32)).values():
        assert len(converted.bytes) < 1.2 * make_floats(3, 3, 32, 32).nbytes


@pytest.mark.parametrize(
    ("op", "x", "shape"), [("MatMul", make_floats(2, 64), (64, 64)), ("Conv", make_floats(1, 32, 4, 4), (32, 32, 1, 1))]
)
def test_weight_only_int8_does_not_quantize_activations(op, x, shape):
    tensor_type = f"float{list(x.shape)}"
    model = parse_model(
        f"main ({tensor_type} x) => ({tensor_type} y) {{ w = DequantizeLinear (q, scale) y = {op} (x, w) }}",
        q=(make_floats(*shape) * 60).astype("int8"),
        scale=np.array(0.01, "float32"),
    )
    assert "DEQUANTIZE" in check_onnx(model, {"x": x})["litert"].ops


@pytest.mark.parametrize(
    ("kernel", "attributes"),
    [
        ((7, 7), {"pads": [3] * 4}),
        ((7, 7), {"pads": [0, 1, 2, 3], "strides": [2, 3]}),
        ((9, 5), {"pads": [8, 2, 8, 2], "dilations": [2, 1]}),
        ((1, 61), {"pads": [0, 30, 0, 30]}),
        ((6, 27), {"auto_pad": "SAME_UPPER", "strides": [2, 2]}),
    ],
)
def test_large_depthwise_kernel_is_split(kernel, attributes):
    constants = Constant(make_floats(4, 1, *kernel)), Constant(make_floats(4))
    results = check_op("Conv", make_floats(2, 4, 13, 35), *constants, group=4, dynamic_dims=[2], **attributes)
    assert results["litert"].ops.count("DEPTHWISE_CONV_2D") > 1


@pytest.mark.parametrize("seed", range(8))
def test_conv_with_few_output_channels_computes_multiple_pixels(seed):
    outputs, kernel, stride, *pads = make_ints(
        7, low=[1, 5, 1, 0, 0, 0, 0], high=[5, 9, 3, 4, 4, 4, 4], seed=seed
    ).tolist()
    constants = Constant(make_floats(outputs, 16, 3, kernel)), Constant(make_floats(outputs))
    converted = check_op("Conv", make_floats(1, 16, 40, 61 + seed), *constants, pads=pads, strides=[1, stride])[
        "litert"
    ]
    shapes = [tensor["shape"].tolist() for tensor in Interpreter(model_content=converted.bytes).get_tensor_details()]
    assert [outputs, 3, kernel, 16] not in shapes


@pytest.mark.parametrize(
    ("factors", "kernel", "padding"),
    [((2, 2), 3, "SAME"), ((3, 1), 4, "SAME"), ((2, 4), 2, "VALID"), ((2, 3), 3, "REFLECT")],
)
def test_conv_of_nearest_upsample_runs_at_input_resolution(factors, kernel, padding):
    def build_outputs(x):
        x = tf.image.resize_nearest_neighbor(x, (4 * factors[0], 5 * factors[1]), half_pixel_centers=True)
        x = tf.pad(x, [[0, 0], [1, 1], [1, 1], [0, 0]], padding) if padding == "REFLECT" else x
        return tf.nn.conv2d(x, make_floats(kernel, kernel, 3, 6), 1, padding.replace("REFLECT", "VALID")) + make_floats(
            6
        )

    ops = check_tf(build_outputs, make_floats(2, 4, 5, 3))["litert"].ops
    assert {"DEPTH_TO_SPACE", "TRANSPOSE"} & set(ops[ops.index("CONV_2D") :])


@pytest.mark.parametrize("seed", range(12))
def test_conv_transpose_is_lowered_to_conv(seed):
    kernel, strides = make_ints(2, low=1, high=7, seed=seed).tolist(), [2 + seed % 2, 2 + seed % 3]
    pads = [int(x) % k for x, k in zip(make_ints(4, low=0, high=6, seed=seed), kernel * 2, strict=True)]
    constants = Constant(make_floats(3, 2, *kernel)), Constant(make_floats(2))
    dynamic_dims = [5] if strides[0] == strides[1] else []
    attributes = dict(strides=strides, pads=pads, output_padding=[seed % 2, 0], dynamic_dims=dynamic_dims)
    assert (
        "TRANSPOSE_CONV"
        not in check_op("ConvTranspose", make_floats(2, 3, 5, 6), *constants, **attributes)["litert"].ops
    )


@pytest.mark.parametrize("kernel", [1, 3])
def test_conv_of_concat_is_split_and_hoisted_above_upsample(kernel):
    def build_outputs(small, skip):
        concatenated = tf.concat([tf.image.resize_nearest_neighbor(small, (6, 8)), skip], 3)
        return tf.nn.relu(tf.nn.conv2d(concatenated, make_floats(kernel, kernel, 13, 16), 1, "SAME") + make_floats(16))

    ops = check_tf(build_outputs, make_floats(1, 3, 4, 8), make_floats(1, 6, 8, 5))["litert"].ops
    assert sum("CONV" in op for op in ops) == 2 and ops[-1] == "ADD"


@pytest.mark.parametrize(
    "average", [lambda x: tf.nn.avg_pool2d(x, 2, 2, "VALID"), lambda x: tf.reduce_mean(x, [1, 2], keepdims=True)]
)
def test_conv1x1_is_sunk_below_average_pool(average):
    results = check_tf(
        lambda x: average(tf.nn.conv2d(x, make_floats(1, 1, 3, 8), 1, "SAME") + 1), make_floats(2, 5, 6, 3)
    )
    assert results["litert"].ops[-1] == "CONV_2D"


@pytest.mark.parametrize(
    "transform",
    [
        lambda x: tf.pad(x, [[0, 0], [2, 1], [0, 3], [0, 0]], "REFLECT"),
        lambda x: tf.pad(x, [[0, 0], [1, 0], [2, 2], [1, 1]], "SYMMETRIC"),
        lambda x: tf.pad(x, [[0, 0], [1, 2], [2, 0], [0, 0]], constant_values=0.5),
        lambda x: x[:, 1::2, 2:8:3],
        lambda x: x[:, :5:2, 3::4, 1:],
    ],
)
def test_pad_and_strided_slice_are_lowered_to_xnnpack_ops(transform):
    assert set(check_tf(transform, make_floats(2, 6, 9, 3))["litert"].ops) <= {"SLICE", "CONCATENATION", "RESHAPE"}


@pytest.mark.parametrize(("activation", "padding"), [("Relu", "PAD"), ("Tanh", "CONCATENATION")])
def test_max_pool_uses_zero_padding_only_after_relu(activation, padding):
    model = parse_model(
        f"""main (float[1,2,8,8] x) => (float[1,2,4,4] y) {{
            a = {activation} (x)
            y = MaxPool <kernel_shape = [3,3], strides = [2,2], pads = [1,1,1,1]> (a) }}"""
    )
    assert padding in check_onnx(model, {"x": make_floats(1, 2, 8, 8, low=-9, high=1)})["litert"].ops


def test_float16_is_upcast_once_for_litert():
    model = parse_model("main (float16[9] x) => (float16[9] y) { a = Tanh (x) b = Mul (a, x) y = Exp (b) }")
    results = check_onnx(model, {"x": make_floats(9).astype("float16")}, tolerance=3e-3)
    assert results["litert"].ops.count("CAST") == 2


@pytest.mark.parametrize(
    ("axes", "parameter_shape", "first_op"),
    [
        ([3], [8], "LayerNormalization"),
        ([2, 3], [3, 1, 1], "InstanceNormalization"),
        ([2, 3], [8], "InstanceNormalization"),
        ([2], [8], "ReduceMean"),
    ],
)
def test_decomposed_normalization_is_fused(axes, parameter_shape, first_op):
    def build_outputs(x):
        deviation = x - tf.reduce_mean(x, axes, True)
        variance = tf.reduce_mean(tf.square(deviation), axes, True)
        return deviation / tf.sqrt(variance + 0.01) * make_floats(*parameter_shape) + make_floats(
            *parameter_shape, seed=1
        )

    ops = check_tf(build_outputs, make_floats(2, 3, 4, 8))["onnx"].ops
    assert ops[0] == first_op and (len(ops) == 1) == (axes == [3] or len(parameter_shape) == 3)


def test_attention_scale_is_folded_into_query_weights():
    def build_outputs(x):
        return tf.matmul(x @ make_floats(4, 4), x, transpose_b=True) / 2

    assert not {"DIV", "MUL"} & set(check_tf(build_outputs, make_floats(2, 9, 4))["litert"].ops)


def test_instance_norm_is_preserved_or_lowered_with_one_scaling():
    results = check_op(
        "InstanceNormalization", make_floats(1, 3, 8, 8), Constant(make_floats(3)), Constant(make_floats(3, seed=1))
    )
    interpreter = Interpreter(model_content=results["litert"].bytes)
    sizes = [tensor["shape"].prod() for tensor in interpreter.get_tensor_details()]
    products = [sizes[op["outputs"][0]] for op in interpreter._get_ops_details() if op["op_name"] == "MUL"]
    assert products == [192, 3, 192] and results["onnx"].ops == ["InstanceNormalization"]


@pytest.mark.parametrize(
    ("expression", "op"),
    [
        (lambda x: tf.nn.relu(x) + make_floats(6) * (x - abs(x)) * 0.5, "PRELU"),
        (lambda x: -make_floats(6) * tf.nn.relu(-x) + tf.nn.relu(x), "PRELU"),
        (lambda x: tf.nn.relu(x) - 0.3 * tf.nn.relu(-x), "LEAKY_RELU"),
        (lambda x: tf.maximum(x, 0) + make_floats(6) * tf.minimum(x, 0), "PRELU"),
        (lambda x: tf.maximum(0.2 * x, x), "LEAKY_RELU"),
        (lambda x: tf.maximum(1.2 * x, x), "MUL"),
    ],
)
def test_decomposed_prelu_is_fused(expression, op):
    assert check_tf(expression, make_floats(5, 6))["litert"].ops[0] == op


def test_bias_and_relu_after_depth_to_space_are_fused_into_conv():
    def build_outputs(x):
        return tf.nn.relu(tf.depth_to_space(tf.nn.conv2d(x, make_floats(1, 1, 3, 8), 1, "SAME"), 2) + 0.5)

    assert check_tf(build_outputs, make_floats(1, 4, 4, 3))["litert"].ops == ["CONV_2D", "DEPTH_TO_SPACE"]


def test_column_vector_is_reshaped_to_row_for_onnx_runtime():
    assert check_tf(lambda x: 2 - x * 3, make_floats(600, 1))["onnx"].ops == ["Reshape", "Mul", "Sub", "Reshape"]


@pytest.mark.parametrize(("dilations", "pads", "count"), [([6, 8], [6, 8, 6, 8], 9), ([5, 1], [7, 1, 4, 0], 3)])
def test_dilated_conv_is_split_to_skip_padding(dilations, pads, count):
    constants = Constant(make_floats(64, 4, 3, 3)), Constant(make_floats(64))
    results = check_op("Conv", make_floats(2, 4, 9, 11), *constants, dilations=dilations, pads=pads)
    assert results["litert"].ops.count("CONV_2D") == count


@pytest.mark.parametrize(("low", "high", "last_op"), [(0.1, 1, "Max"), (-2, 2, "Add")])
def test_prelu_is_decomposed_for_onnx_runtime(low, high, last_op):
    slopes = Constant(make_floats(6, 1, low=low, high=high))
    assert check_op("PRelu", make_floats(2, 6, 5), slopes)["onnx"].ops[-1] == last_op
