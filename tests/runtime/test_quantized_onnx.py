"""ONNX models that are already quantized, against ONNX Runtime."""

import numpy as np
import onnx
import pytest
from harness import ConvertedModel, make_floats, make_ints, run_onnx
from onnx import helper, numpy_helper

f32, i8, u8 = np.float32, np.int8, np.uint8
STEP = 0.05


def make_model(nodes, feeds, opset=19, **constants):
    """A node is (op, inputs, outputs[, attributes]). The last node's outputs are the graph outputs."""

    def make_node(op, inputs, outputs, attributes=None):
        domain, _, name = op.rpartition(".")
        inputs = ["" if item == "_" else item for item in inputs.split()]
        return helper.make_node(name, inputs, outputs.split(), domain=domain and "com.microsoft", **attributes or {})

    graph = helper.make_graph(
        [make_node(*item) for item in nodes],
        "quantized",
        [helper.make_tensor_value_info(n, helper.np_dtype_to_tensor_dtype(x.dtype), x.shape) for n, x in feeds.items()],
        [onnx.ValueInfoProto(name=name) for name in nodes[-1][2].split()],
        [numpy_helper.from_array(np.asarray(x), name) for name, x in constants.items()],
    )
    opsets = [helper.make_opsetid("", opset), helper.make_opsetid("com.microsoft", 1)]
    return helper.make_model(graph, ir_version=10, opset_imports=opsets).SerializeToString()


def assert_within_tolerance(tolerance, source, feeds, targets=("litert", "onnx", "tensorrt")):
    """Runtimes round differently, so `tolerance` may need to be one quantization step."""
    expected, results = run_onnx(source, feeds), {target: ConvertedModel(source, target) for target in targets}
    for target, converted in results.items():
        for actual_array, expected_array in zip(converted.run(feeds), expected, strict=True):
            assert (actual_array.shape, actual_array.dtype) == (expected_array.shape, expected_array.dtype), target
            np.testing.assert_allclose(
                actual_array.astype("float64"), expected_array, rtol=1e-5, atol=tolerance, err_msg=target
            )
    return results


@pytest.mark.parametrize("dtype", [i8, u8, np.int16])
@pytest.mark.parametrize(
    ("shape", "attributes"), [((), {}), ((4,), {}), ((6,), {"axis": -1}), ((2, 4, 2), {"axis": 2, "block_size": 4})]
)
def test_quantize_and_dequantize(dtype, shape, attributes):
    feeds = {"x": make_floats(2, 4, 6, low=-9, high=9)}
    nodes = [("QuantizeLinear", "x s z", "q", attributes), ("DequantizeLinear", "q s z", "y", attributes)]
    source = make_model(
        nodes, feeds, 21, s=make_floats(*shape, low=0.03, high=0.1), z=make_ints(*shape, low=0, high=99, dtype=dtype)
    )
    assert_within_tolerance(1e-5, source, feeds, targets=("litert", "onnx"))


def test_dynamic_quantization_with_integer_conv_and_matmul():
    feeds = {"x": make_floats(1, 3, 6, 6)}
    nodes = [
        ("DynamicQuantizeLinear", "x", "q s z"),
        ("ConvInteger", "q w z wz", "sums", {"pads": [1, 1, 1, 1]}),
        ("MatMulInteger", "q m z mz", "products"),
        ("Add", "sums products", "y"),
    ]
    weights = {"w": make_ints(3, 3, 3, 3, low=0, high=256, dtype=u8), "wz": u8(120)}
    source = make_model(
        nodes, feeds, **weights, m=make_ints(6, 6, low=-60, high=60, dtype=i8), mz=make_ints(6, dtype=i8)
    )
    assert_within_tolerance(0, source, feeds, targets=("litert", "onnx"))


WEIGHTS = {
    "w": make_ints(4, 4, 3, 3, low=-60, high=60, dtype=i8),
    "m": make_ints(6, 4, low=-60, high=60, dtype=i8),
    "ws": make_floats(4, low=0.002, high=0.004),
    "wz": np.zeros(4, i8),
    "bias": make_ints(4, low=-3000, high=3000),
}


@pytest.mark.parametrize(
    ("op", "inputs", "attributes"),
    [
        ("QLinearConv", "q s z w ws wz t u bias", {"strides": [2, 1], "pads": [1, 0, 0, 1]}),
        ("QLinearMatMul", "q s z m ws wz t u", {}),
        ("ms.QLinearAdd", "q s z q t u t u", {}),
        ("ms.QLinearMul", "q s z q t u t u", {}),
        ("ms.QLinearSigmoid", "q s z t u", {}),
        ("ms.QLinearLeakyRelu", "q s z t u", {"alpha": 0.3}),
        ("ms.QLinearSoftmax", "q s z t u", {"axis": 1, "opset": 13}),
        ("ms.QLinearAveragePool", "q s z t u", {"kernel_shape": [2, 2]}),
        ("ms.QLinearGlobalAveragePool", "q s z t u", {"channels_last": 1}),
        ("ms.QLinearConcat", "t u q s z q t u", {"axis": 1}),
    ],
)
def test_integer_ops(op, inputs, attributes):
    feeds = {"x": make_floats(1, 4, 6, 6)}
    nodes = [("QuantizeLinear", "x s z", "q"), (op, inputs, "r", attributes), ("DequantizeLinear", "r t u", "y")]
    source = make_model(nodes, feeds, s=f32(0.02), z=u8(120), t=f32(STEP), u=u8(100), **WEIGHTS)
    assert_within_tolerance(1.01 * STEP, source, feeds, targets=("litert", "onnx"))


@pytest.mark.parametrize(
    ("op", "inputs", "attributes"),
    [
        ("ms.QGemm", "q s z m ws wz bias", {"alpha": 0.5}),
        ("ms.MatMulIntegerToFloat", "q m s ws z wz ws", {}),
        ("ms.DynamicQuantizeMatMul", "x m ws wz ws", {}),
    ],
)
def test_integer_matmuls_with_float_output(op, inputs, attributes):
    feeds = {"x": make_floats(5, 6)}
    source = make_model(
        [("QuantizeLinear", "x s z", "q"), (op, inputs, "y", attributes)], feeds, s=f32(0.02), z=u8(120), **WEIGHTS
    )
    # LiteRT's hybrid kernel quantizes the input with its own dynamic range.
    assert_within_tolerance(0.01 if "Dynamic" in op else 1e-4, source, feeds, targets=("litert", "onnx"))


@pytest.mark.parametrize("zero_points", ["", "z"])
def test_weights_packed_in_blocks(zero_points):
    feeds = {"x": make_floats(2, 40)}
    node = ("ms.MatMulNBits", f"x w s {zero_points}", "y", {"K": 40, "N": 5, "bits": 4, "block_size": 16})
    packed = {"w": make_ints(5, 3, 8, low=0, high=256, dtype=u8), "z": make_ints(10, low=0, high=256, dtype=u8)}
    assert_within_tolerance(1e-4, make_model([node], feeds, **packed, s=make_floats(15)), feeds)


def make_network(zero_point):
    """Two quantized convolutions with an integer MaxPool and Transpose between them."""
    feeds = {"x": make_floats(1, 4, 10, 10)}
    nodes = [
        ("QuantizeLinear", "x s z", "q"),
        ("QLinearConv", "q s z w ws wz t z bias", "a"),
        ("MaxPool", "a", "b", {"kernel_shape": [2, 2], "strides": [2, 2]}),
        ("Transpose", "b", "c", {"perm": [0, 2, 1, 3]}),
        ("QLinearConv", "c t z w ws wz t z bias", "d"),
        ("DequantizeLinear", "d t z", "y"),
    ]
    return make_model(nodes, feeds, s=f32(0.02), t=f32(STEP), z=zero_point, **WEIGHTS), feeds


def get_weight_types(converted):
    model = onnx.load_from_string(converted.bytes)
    types = {tensor.name: numpy_helper.to_array(tensor).dtype.name for tensor in model.graph.initializer}
    return {types.get(node.input[0]) for node in model.graph.node if node.op_type == "DequantizeLinear"} - {None}


def test_quantized_model_stays_quantized():
    results = assert_within_tolerance(1.01 * STEP, *make_network(u8(100)), targets=("litert", "onnx"))
    assert results["litert"].ops.count("DEQUANTIZE") == 1
    assert get_weight_types(results["onnx"]) == {"int8", "int32"}


@pytest.mark.parametrize("zero_point", [i8(0), u8(128)])
def test_tensorrt_keeps_symmetric_int8_with_a_float_bias(zero_point):
    converted = assert_within_tolerance(1.01 * STEP, *make_network(zero_point), targets=["tensorrt"])["tensorrt"]
    assert get_weight_types(converted) == {"int8"}
    assert "dequantized" not in str(converted.report["notes"])


@pytest.mark.parametrize(("target", "zero_point"), [("tensorrt", u8(0)), ("tensorrt-7.2", i8(0))])
def test_unsupported_quantization_is_dequantized_for_tensorrt(target, zero_point):
    converted = assert_within_tolerance(2 * STEP, *make_network(zero_point), targets=[target])[target]
    assert not {"QuantizeLinear", "DequantizeLinear"} & set(converted.ops)
    assert "dequantized to float" in str(converted.report["notes"])


@pytest.mark.parametrize("dtype", [i8, u8])
def test_integer_inputs_and_outputs_keep_their_type(dtype):
    feeds = {"x": make_ints(2, 9, low=0, high=127, dtype=dtype)}
    nodes = [("DequantizeLinear", "x s z", "a"), ("Tanh", "a", "b"), ("QuantizeLinear", "b s z", "y")]
    assert_within_tolerance(1, make_model(nodes, feeds, s=f32(0.02), z=dtype(60)), feeds)
