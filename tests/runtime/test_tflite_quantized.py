"""Quantized and float16 TFLite models keep their types and match the source's outputs."""

import numpy as np
import pytest
from ai_edge_litert.interpreter import Interpreter
from harness import ConvertedModel, make_floats, make_ints, run_onnx
from onnx import helper, numpy_helper
from tflite_models import (
    RELU,
    RELU6,
    SAME,
    TANH,
    VALID,
    ModelBuilder,
    TensorSpec,
    assert_within_steps,
    check_tflite,
    list_ops,
    make_constant,
    make_input,
    make_op_model,
    make_options,
    make_table,
    make_variable,
    schema,
)

SCALE = 0.02


def make_quantized_values(*shape, dtype="int8", seed=0):
    return (make_ints(*shape, low=-127, high=128, seed=seed) + (128 if dtype == "uint8" else 0)).astype(dtype)


def make_weights_and_bias(*shape, axis=0, dtype="int8", per_channel=True):
    """Returns quantized weights and a bias for an input whose scale is SCALE."""
    count = shape[axis]
    scale = make_floats(count, low=0.001, high=0.004) if per_channel and dtype == "int8" else np.float32(0.003)
    weights = make_constant(
        make_quantized_values(*shape, dtype=dtype, seed=3), scale, 120 if dtype == "uint8" else 0, axis
    )
    return weights, make_constant(make_ints(count, low=-9000, high=9000), scale * np.float32(SCALE))


def generate_integer_cases(dtype):
    def get_zero_point(signed):
        return signed + (128 if dtype == "uint8" else 0)

    def make_quantized_input(*shape, scale=SCALE, seed=0):
        return make_input(make_quantized_values(*shape, dtype=dtype, seed=seed), scale, get_zero_point(-9))

    def make_output(scale=SCALE, signed=-9):
        return TensorSpec(dtype, scale, get_zero_point(signed))

    def make_case(name, *inputs, **keywords):
        return pytest.param(make_op_model(name, *inputs, **{"out": make_output()} | keywords), id=f"{name}-{dtype}")

    window = {"padding": SAME, "stride_h": 2, "stride_w": 1}
    fused = window | {"fused_activation_function": RELU6}
    image, rescaled_output = (1, 6, 5, 4), make_output(0.031, -20)
    yield make_case(
        "CONV_2D",
        make_quantized_input(*image),
        *make_weights_and_bias(3, 3, 2, 4, dtype=dtype),
        out=rescaled_output,
        options=make_options("Conv2D", **fused),
    )
    depthwise = make_options("DepthwiseConv2D", depth_multiplier=2, dilation_w_factor=2, **fused)
    yield make_case(
        "DEPTHWISE_CONV_2D",
        make_quantized_input(*image),
        *make_weights_and_bias(1, 3, 2, 8, axis=3, dtype=dtype),
        out=rescaled_output,
        options=depthwise,
    )
    weights, bias = make_weights_and_bias(3, 3, 2, 4, dtype=dtype)
    transposed = make_options("TransposeConv", **window)
    yield make_case(
        "TRANSPOSE_CONV",
        [1, 12, 5, 3],
        weights,
        make_quantized_input(*image),
        bias,
        out=rescaled_output,
        options=transposed,
    )
    for per_channel in (False, True):
        dense = make_options("FullyConnected", fused_activation_function=RELU)
        weights = make_weights_and_bias(5, 12, dtype=dtype, per_channel=per_channel)
        yield make_case("FULLY_CONNECTED", make_quantized_input(2, 3, 4), *weights, out=rescaled_output, options=dense)
    for name in ("ADD", "SUB", "MUL"):
        op_options = make_options(name.title(), fused_activation_function=RELU)
        yield make_case(
            name,
            make_quantized_input(*image),
            make_quantized_input(4, scale=0.013, seed=1),
            out=rescaled_output,
            options=op_options,
        )
        yield make_case(
            name,
            make_quantized_input(*image),
            make_constant(make_quantized_values(4, dtype=dtype), 0.01, get_zero_point(5)),
            out=rescaled_output,
        )
    yield make_case(
        "MUL",
        make_quantized_input(*image),
        make_constant(make_quantized_values(dtype=dtype), 0.01, get_zero_point(5)),
        out=rescaled_output,
    )
    yield make_case(
        "PRELU",
        make_quantized_input(*image),
        make_constant(make_quantized_values(1, 1, 4, dtype=dtype), 0.004, get_zero_point(0)),
        out=rescaled_output,
    )
    yield make_case(
        "LEAKY_RELU", make_quantized_input(*image), out=rescaled_output, options=make_options("LeakyRelu", alpha=0.2)
    )
    for name in ("RELU", "RELU6", "RELU_N1_TO_1", "HARD_SWISH"):
        yield make_case(name, make_quantized_input(*image), out=rescaled_output)
    for name in ("MEAN", "SUM"):
        yield make_case(
            name,
            make_quantized_input(*image),
            [1, 2],
            out=make_output(0.01 if name == "MEAN" else 0.2),
            options=make_options("Reducer"),
        )
    yield make_case("REDUCE_MAX", make_quantized_input(*image), [1], options=make_options("Reducer", keep_dims=True))
    for name in ("MAX_POOL_2D", "AVERAGE_POOL_2D"):
        yield make_case(
            name, make_quantized_input(*image), options=make_options("Pool2D", filter_height=3, filter_width=2, **fused)
        )
    yield make_case(
        "RESIZE_BILINEAR",
        make_quantized_input(*image),
        [9, 7],
        options=make_options("ResizeBilinear", half_pixel_centers=True),
    )
    yield make_case(
        "RESIZE_NEAREST_NEIGHBOR", make_quantized_input(*image), [9, 7], options=make_options("ResizeNearestNeighbor")
    )
    yield make_case("LOGISTIC", make_quantized_input(*image), out=make_output(1 / 256, -128))
    yield make_case("TANH", make_quantized_input(*image), out=make_output(1 / 128, 0))
    yield make_case(
        "SOFTMAX",
        make_quantized_input(*image),
        out=make_output(1 / 256, -128),
        options=make_options("Softmax", beta=1.0),
    )
    yield make_case("LOG_SOFTMAX", make_quantized_input(*image), out=make_output(1 / 16, 127))
    yield make_case("MAXIMUM", make_quantized_input(*image), make_quantized_input(4, seed=1))
    yield make_case(
        "CONCATENATION",
        make_quantized_input(2, 3),
        make_quantized_input(2, 4),
        options=make_options("Concatenation", axis=1),
    )
    yield make_case("PAD", make_quantized_input(*image), [[0, 0], [1, 2], [0, 1], [0, 0]])
    yield make_case(
        "PADV2",
        make_quantized_input(2, 3),
        [[1, 2], [0, 1]],
        make_constant(make_quantized_values(dtype=dtype), SCALE, get_zero_point(-9)),
    )
    yield make_case("MIRROR_PAD", make_quantized_input(3, 4), [[1, 2], [0, 1]], options=make_options("MirrorPad"))
    yield make_case("RESHAPE", make_quantized_input(*image), [4, -1])
    yield make_case("RESHAPE", make_quantized_input(*image), [4, -1], out=rescaled_output)
    yield make_case("TRANSPOSE", make_quantized_input(*image), [0, 3, 1, 2])
    yield make_case("STRIDED_SLICE", make_quantized_input(9), [7], [0], [-2], options=make_options("StridedSlice"))
    yield make_case(
        "GATHER",
        make_constant(make_quantized_values(50, 4, dtype=dtype), SCALE, get_zero_point(-9)),
        make_input([4, 0, 49]),
    )
    yield make_case("TILE", make_quantized_input(2, 3), [2, 2])
    yield make_case("DEPTH_TO_SPACE", make_quantized_input(*image), options=make_options("DepthToSpace", block_size=2))
    yield make_case(
        "ARG_MAX", make_quantized_input(*image), 3, out="int32", options=make_options("ArgMax", output_type=2)
    )
    if dtype == "uint8":
        yield make_case(
            "CONCATENATION",
            make_quantized_input(2, 3),
            make_quantized_input(2, 4, scale=0.013),
            options=make_options("Concatenation", axis=1),
        )
        return
    yield make_case(
        "BATCH_MATMUL",
        make_quantized_input(2, 3, 4),
        make_quantized_input(2, 4, 5),
        out=make_output(0.1),
        options=make_options("BatchMatMul"),
    )
    yield make_case("GELU", make_quantized_input(*image), out=rescaled_output, options=make_options("Gelu"))
    for name in ("ABS", "ELU", "EXP"):
        yield make_case(name, make_quantized_input(*image), out=rescaled_output)


def assert_all_integer(file):
    assert not [op for op in list_ops(file) if "float32" in op or op[0] in ("DEQUANTIZE", "CAST")]


def get_io_quantization(file):
    interpreter = Interpreter(model_content=file)
    return [detail["quantization"] for detail in interpreter.get_input_details() + interpreter.get_output_details()]


@pytest.mark.parametrize("model", [*generate_integer_cases("int8"), *generate_integer_cases("uint8")])
def test_integer_op(model):
    file = check_tflite(model, steps=1)["litert"].bytes
    assert_all_integer(file)
    assert get_io_quantization(file)[-1] == get_io_quantization(model.bytes)[-1]


def test_op_without_integer_kernel_falls_back_to_float():
    model = ModelBuilder()
    y = model.add_op("QUANTIZE", make_input(make_floats(1, 4, 4, 2)), out=TensorSpec("int8", SCALE))
    y = model.add_op(
        "CONV_2D",
        y,
        *make_weights_and_bias(3, 1, 1, 2),
        out=TensorSpec("int8", 0.01),
        options=make_conv_options("Conv2D"),
    )
    y = model.add_op("SIN", model.add_op("DEQUANTIZE", y, out="float32"))
    model.set_outputs(model.add_op("QUANTIZE", y, out=TensorSpec("uint8", 0.01, 128)))
    file = check_tflite(model, steps=1)["litert"].bytes
    assert list_ops(file) == list_ops(model.bytes)
    assert get_io_quantization(file) == get_io_quantization(model.bytes)


def make_conv_options(kind, **fields):
    return make_options(kind, padding=VALID, stride_h=1, stride_w=1, **fields)


def test_sixteen_bit_activations():
    weights, _ = make_weights_and_bias(3, 2, 2, 4)
    data = make_input(make_ints(1, 4, 4, 4, low=-30000, high=30000, dtype="int16"), 1e-4)
    bias = make_constant(make_ints(3, low=-(10**6), high=10**6, dtype="int64"), weights.scale * np.float32(1e-4))
    check_tflite(
        make_op_model(
            "CONV_2D", data, weights, bias, out=TensorSpec("int16", 3e-4), options=make_conv_options("Conv2D")
        ),
        steps=2,
    )


@pytest.mark.parametrize("per_channel", [False, True])
@pytest.mark.parametrize("name", ["CONV_2D", "DEPTHWISE_CONV_2D", "FULLY_CONNECTED"])
def test_dynamic_range(name, per_channel):
    shape, axis, op_options = {
        "CONV_2D": ((8, 3, 3, 8), 0, make_conv_options("Conv2D", dilation_h_factor=2, fused_activation_function=RELU)),
        "DEPTHWISE_CONV_2D": ((1, 3, 3, 8), 3, make_conv_options("DepthwiseConv2D", depth_multiplier=1)),
        "FULLY_CONNECTED": (
            (8, 8),
            0,
            make_options("FullyConnected", keep_num_dims=True, fused_activation_function=RELU),
        ),
    }[name]
    weights, _ = make_weights_and_bias(*shape, axis=axis, per_channel=per_channel or axis == 3)
    model = make_op_model(name, make_input(make_floats(2, 6, 6, 8)), weights, make_floats(8), options=op_options)
    converted = check_tflite(model, tolerance=0.02)["litert"]
    assert list_ops(converted.bytes)[0] == (name, "float32", "int8", "float32")
    assert "dynamic range" in str(converted.report["notes"])


def test_legacy_dynamic_range_weights_typed_uint8_are_signed():
    weights = make_constant(make_quantized_values(8, 8).view("uint8"), 0.003)
    model = make_op_model(
        "FULLY_CONNECTED",
        make_input(make_floats(2, 8)),
        weights,
        make_floats(8),
        options=make_options("FullyConnected"),
    )
    check_tflite(model, tolerance=0.02)


def test_dynamic_range_lstm_keeps_its_int8_weights():
    matrices = [make_constant(make_quantized_values(16, 16, seed=k), 0.002 + k * 1e-4) for k in range(8)]
    inputs = (
        *matrices,
        *[None] * 3,
        *(make_floats(16, seed=k) for k in range(4)),
        None,
        None,
        make_variable(1, 16),
        make_variable(1, 16),
    )
    op_options = make_options(
        "UnidirectionalSequenceLSTM", fused_activation_function=TANH, asymmetric_quantize_inputs=True
    )
    model = make_op_model(
        "UNIDIRECTIONAL_SEQUENCE_LSTM", make_input(make_floats(1, 3, 16)), *inputs, options=op_options
    )
    file = check_tflite(model, tolerance=0.02)["litert"].bytes
    assert {op[2] for op in list_ops(file) if op[0] == "FULLY_CONNECTED"} == {"int8"}


@pytest.mark.parametrize("per_row", [False, True])
def test_embedding_table_stays_int8(per_row):
    rows = make_constant(make_quantized_values(200, 32), make_floats(200, low=0.01, high=0.02) if per_row else 0.01)
    model = make_op_model("EMBEDDING_LOOKUP", make_input([3, 199, 0]), rows, out="float32")
    assert len(check_tflite(model)["litert"].bytes) < 2 * rows.data.size


def pack_nibbles(numbers):
    low, high = (numbers.reshape(-1, 2) & 15).T
    return (low | high << 4).astype("uint8")


def test_four_bit_weights():
    numbers = make_ints(4, 8, low=-7, high=8)
    weights = make_constant(pack_nibbles(numbers), 0.05, shape=[4, 8], type=schema.TensorType.INT4)
    bias = make_constant(make_ints(4), 0.05 * SCALE)
    dense = make_options("FullyConnected")
    model = make_op_model(
        "FULLY_CONNECTED",
        make_input(make_quantized_values(2, 8), SCALE),
        weights,
        bias,
        out=TensorSpec("int8", 0.03),
        options=dense,
    )
    assert_all_integer(check_tflite(model, steps=1)["litert"].bytes)


def test_weights_in_blocks():
    model = ModelBuilder()
    scales = model.add_tensor(make_constant(make_floats(4, 2, low=0.01, high=0.1).astype("float16")))
    blocks = make_table("BlockwiseQuantization", scales=scales, zero_points=-1, block_size=32)
    details = make_table("QuantizationParameters", details_type=2, details=blocks)
    numbers = pack_nibbles(make_ints(4, 64, low=-7, high=8))
    weights = make_constant(numbers, shape=[4, 64], type=schema.TensorType.INT4, quantization=details)
    model.set_outputs(
        model.add_op(
            "FULLY_CONNECTED",
            make_input(make_floats(2, 64)),
            weights,
            make_floats(4),
            options=make_options("FullyConnected"),
        )
    )
    check_tflite(model, tolerance=0.02)


def test_half_precision_weights_stay_half():
    model = ModelBuilder()

    def make_weights(*shape):
        return model.add_op("DEQUANTIZE", make_floats(*shape).astype("float16"), out="float32")

    y = model.add_op(
        "CONV_2D",
        make_input(make_floats(1, 5, 5, 4)),
        make_weights(8, 3, 3, 4),
        make_weights(8),
        options=make_conv_options("Conv2D"),
    )
    depthwise = make_conv_options("DepthwiseConv2D", depth_multiplier=1)
    model.set_outputs(
        model.add_op("DEPTHWISE_CONV_2D", y, make_weights(1, 3, 3, 8), make_weights(8), options=depthwise)
    )
    assert list_ops(check_tflite(model)["litert"].bytes).count(("DEQUANTIZE", "float16")) == 2


class QdqGraphBuilder:
    """An ONNX graph in the form that ONNX Runtime's quantizer writes."""

    def __init__(self, data):
        self.data, self.nodes, self.constants = data, [], []

    def add_op(self, kind, *inputs, **attributes):
        names = [x if isinstance(x, str) else self.add_constant(x) for x in inputs]
        self.nodes.append(helper.make_node(kind, names, [f"v{len(self.nodes)}"], **attributes))
        return self.nodes[-1].output[0]

    def add_constant(self, x):
        self.constants.append(numpy_helper.from_array(np.asarray(x), f"c{len(self.constants)}"))
        return self.constants[-1].name

    def add_qdq(self, x, scale, zero):
        return self.add_op(
            "DequantizeLinear", self.add_op("QuantizeLinear", x, np.float32(scale), zero), np.float32(scale), zero
        )

    def check_conversion(self, y, tolerance):
        x = helper.make_tensor_value_info("x", helper.np_dtype_to_tensor_dtype(self.data.dtype), self.data.shape)
        graph = helper.make_graph(self.nodes, "qdq", [x], [helper.make_empty_tensor_value_info(y)], self.constants)
        source = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 13)], ir_version=8).SerializeToString()
        converted = ConvertedModel(source, "litert")
        for runtime, actual in converted.run_on_all_runtimes({"x": self.data}).items():
            assert_within_steps(actual, run_onnx(source, {"x": self.data}), runtime, 0, tolerance)
        return list_ops(converted.bytes)


def test_channels_first_uint8_with_int8_weights():
    g = QdqGraphBuilder(make_floats(1, 3, 8, 8))
    scales = make_floats(4, low=0.001, high=0.004)
    weights = g.add_op("DequantizeLinear", make_quantized_values(4, 3, 3, 3), scales, np.zeros(4, "int8"), axis=0)
    y = g.add_op("Conv", g.add_qdq("x", SCALE, np.uint8(120)), weights, make_floats(4), pads=[1] * 4, strides=[2, 2])
    y = g.add_qdq(g.add_op("Relu", y), SCALE, np.uint8(0))
    y = g.add_op("MaxPool", y, kernel_shape=[3, 3], pads=[1] * 4, strides=[2, 2])
    y = g.add_op("Flatten", g.add_qdq(y, SCALE, np.uint8(0)))
    y = g.add_op("MatMul", y, g.add_op("DequantizeLinear", make_quantized_values(16, 5), np.float32(0.002), np.int8(0)))
    ops = g.check_conversion(g.add_qdq(y, SCALE, np.uint8(128)), 0.02)
    assert {op[0] for op in ops if "float32" in op} <= {"QUANTIZE", "TRANSPOSE", "PAD"}
    assert [op[0] for op in ops].count("DEQUANTIZE") == 1


def test_no_quantization_is_added_to_float_tensors():
    g = QdqGraphBuilder(make_floats(1, 2, 4, 4))
    y = g.add_op("AveragePool", g.add_qdq("x", 0.5, np.int8(0)), kernel_shape=[2, 2])
    y = g.add_op("Sigmoid", g.add_qdq(y, 1 / 64, np.int8(0)))
    y = g.add_op("MaxPool", g.add_qdq(y, 0.007, np.int8(-100)), kernel_shape=[2, 2])
    g.check_conversion(g.add_op("Clip", y, np.float32(0.3), np.float32(0.6)), 1e-5)


def test_quantized_tensor_also_used_as_plain_integers():
    g = QdqGraphBuilder(make_quantized_values(2, 4, dtype="uint8"))
    requantized = g.add_op(
        "QuantizeLinear", g.add_op("DequantizeLinear", "x", np.float32(0.1), np.uint8(7)), np.float32(0.05), np.uint8(9)
    )
    concatenated = g.add_op("Cast", g.add_op("Concat", "x", requantized, axis=0), to=1)
    other = g.add_op("DequantizeLinear", requantized, np.float32(0.7), np.uint8(1))
    g.check_conversion(g.add_op("Concat", concatenated, other, axis=0), 1e-5)
