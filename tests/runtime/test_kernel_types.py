"""Every op, in every element type, either runs in the target runtime with the right result or is rejected."""

import numpy as np
import onnx
import pytest
from harness import ConvertedModel, get_rejection_message, make_floats, make_ints, run_litert, run_onnx
from onnx import helper
from onnx_models import parse_model

FLOAT_TYPES = ["float16", "bfloat16", "float", "double"]
INTEGER_TYPES = ["int8", "uint8", "int16", "uint16", "int32", "uint32", "int64", "uint64"]
TARGET_ARGUMENTS = [("litert",), ("onnx", "--opset", 11), ("onnx", "--opset", 13), ("onnx",), ("onnx", "--opset", 22)]

# Expressions of `x` and `y`, which have the type under test and the shape [1,4,2,2], and of CONSTANTS.
DATA_MOVEMENT = [
    "Reshape(x, flat)",
    "Transpose<perm = [0,2,3,1]>(x)",
    "Expand(x, expanded)",
    "Tile(x, repeats)",
    "Concat<axis = 1>(x, y)",
    "Slice(x, zero, one, one)",
    "Gather<axis = 1>(x, indices)",
    "Pad(x, pads)",
    'Pad<mode = "reflect">(x, pads)',
    "DepthToSpace<blocksize = 2>(x)",
    "SpaceToDepth<blocksize = 2>(x)",
    "ScatterND(x, origin, y)",
    "Where(condition, x, y)",
    "Resize(x, , scales)",
    "NonZero(x)",
    "Equal(x, y)",
]
ARITHMETIC = [
    *(f"{op}(x, y)" for op in ["Add", "Mul", "Div", "Min", "Max", "Less", "LessOrEqual", "Pow", "PRelu"]),
    *(f"{op}(x)" for op in ["Abs", "Sign", "Relu"]),
    "Sub(total, y)",
    "Mod<fmod = 1>(x, y)",
    "MatMul(x, y)",
    "CumSum(x, axis)",
    "ReduceSum(x, one)",
    "ReduceProd<axes = [3]>(x)",
    *(f'ScatterND<reduction = "{reduction}">(x, origin, y)' for reduction in ["add", "mul"]),
]
ORDERING = [
    *(f"{op}<axes = [1]>(x)" for op in ["ReduceMin", "ReduceMax", "ReduceMean"]),
    *(f"{op}<axis = 1>(x)" for op in ["ArgMin", "ArgMax"]),
    "TopK<axis = 1>(x, one)",
]
FLOAT_FUNCTIONS = [
    *(f"{op}(x)" for op in ["Neg", "Floor", "Ceil", "Round", "Sqrt", "Exp", "Log", "Sin", "Cos", "Tan", "Tanh"]),
    *(f"{op}(x)" for op in ["Sigmoid", "Asin", "Acos", "Atan", "Sinh", "Cosh", "Asinh", "Acosh", "Atanh", "Elu"]),
    *(f"{op}(x)" for op in ["Softplus", "HardSwish", "HardSigmoid", "LeakyRelu", "Softmax", "LogSoftmax"]),
    *(f"{op}<kernel_shape = [2,1]>(x)" for op in ["MaxPool", "AveragePool"]),
    "GlobalAveragePool(x)",
    "LayerNormalization<axis = 1>(x, y)",
    "InstanceNormalization(x, factors, factors)",
    'Resize<mode = "linear">(x, , scales)',
]
FLOAT32_KERNELS = ["Erf(x)", "Conv(x, y)", "ConvTranspose(x, kernel)"]
CONSTANTS = {
    "flat": np.int64([-1]),
    "expanded": np.int64([3, 4, 2, 2]),
    "repeats": np.int64([1, 2, 1, 3]),
    "zero": np.int64([0]),
    "one": np.int64([1]),
    "axis": np.int64(1),
    "indices": np.int64([3, 0, 0]),
    "origin": np.int64([[0]]),
    "pads": np.int64([0, 0, 1, 0, 0, 0, 0, 1]),
    "scales": np.float32([1, 1, 2, 2]),
    "condition": np.array([True, False]),
    "factors32": np.float32([1, 2, 3, 4]),
    "kernel32": np.ones((4, 1, 1, 1), "float32"),
}


def make_model(expressions, element_type):
    """The inputs and outputs are float32, so that every runtime's Python binding can take them."""
    code = onnx.TensorProto.DataType.Value(element_type.upper())
    lines = [f"{name} = Cast<to = {code}>({name}32)" for name in ("x", "y", "factors", "kernel")]
    lines += ["total = Add(x, y)"] * ("Sub(total, y)" in expressions)
    for i, expression in enumerate(expressions):
        results = f"r{i}, unused{i}" if expression.startswith("TopK") else f"r{i}"
        lines.append(f"{results} = {expression} z{i} = Cast<to = 1>(r{i})")
    graph = f"g(float[1,4,2,2] x32, float[1,4,2,2] y32) => () {{ {' '.join(lines)} }}"
    model = parse_model(graph, **CONSTANTS)
    model.graph.output.extend(
        helper.make_tensor_value_info(f"z{i}", onnx.TensorProto.FLOAT, None) for i in range(len(expressions))
    )
    return model.SerializeToString()


def check_expressions(expressions, element_type, arguments):
    is_float = element_type in FLOAT_TYPES
    x, y = make_ints(1, 4, 2, 2, low=0, high=5), make_ints(1, 4, 2, 2, low=1, high=4, seed=1)
    if element_type == "bool":
        x, y = x % 2, y % 2
    feeds = {"x32": np.float32(x * 0.375 if is_float else x), "y32": np.float32(y)}
    expected = run_onnx(make_model(expressions, "float"), feeds)
    converted = ConvertedModel(make_model(expressions, element_type), *arguments, "--no-verify")
    if element_type == "bfloat16" and arguments[0] == "litert":  # TensorFlow Lite 2.14 has no bfloat16.
        results = {"litert": run_litert(converted.bytes, feeds)}
    else:
        results = converted.run_on_all_runtimes(feeds)
    tolerance = {"float16": 2e-3, "bfloat16": 2e-2}.get(element_type, 1e-5)
    for runtime, outputs in results.items():
        for expression, actual, reference in zip(expressions, outputs, expected, strict=True):
            reference = reference if is_float else np.trunc(reference)
            np.testing.assert_allclose(actual, reference, tolerance, tolerance, err_msg=f"{runtime}: {expression}")


@pytest.mark.parametrize("arguments", TARGET_ARGUMENTS, ids=str)
@pytest.mark.parametrize("element_type", ["bool", *INTEGER_TYPES, *FLOAT_TYPES])
def test_every_op_has_a_kernel(element_type, arguments):
    expressions = DATA_MOVEMENT + (ARITHMETIC + ORDERING) * (element_type != "bool")
    expressions += (FLOAT_FUNCTIONS + FLOAT32_KERNELS) * (element_type in FLOAT_TYPES)
    rejected, cause = [], ""
    if element_type == "uint64":
        rejected, cause = expressions if arguments[0] == "litert" else ORDERING, "uint64"
    elif element_type == "double":
        rejected, cause = expressions if arguments[0] == "litert" else FLOAT32_KERNELS, "--allow-narrowing"
        check_expressions(rejected, element_type, (*arguments, "--allow-narrowing"))
    elif element_type == "bfloat16" and arguments[-1] == 11:
        rejected, cause = expressions, "--opset 13"
    if element_type in INTEGER_TYPES and arguments[-1] == 11:
        assert "opset 12" in get_rejection_message(make_model(["Pow(x, y)"], element_type), *arguments, "--no-verify")
        expressions.remove("Pow(x, y)")
    for expression in rejected[-6:]:
        assert cause in get_rejection_message(make_model([expression], element_type), *arguments)
    if accepted := [expression for expression in expressions if expression not in rejected]:
        check_expressions(accepted, element_type, arguments)


def test_float64_decompositions_keep_double_precision():
    functions = {"Atan": np.arctan, "Asin": np.arcsin, "Tan": np.tan, "Sinh": np.sinh, "Atanh": np.arctanh}
    x = make_floats(32, low=-1, high=1).astype("float64")
    for op, function in functions.items():
        source = parse_model(f"g(double[32] x) => (double[32] y) {{ y = {op}(x) }}").SerializeToString()
        np.testing.assert_allclose(ConvertedModel(source, "onnx").run({"x": x})[0], function(x), rtol=1e-12, err_msg=op)


@pytest.mark.parametrize("target", ["litert", "onnx"])
@pytest.mark.parametrize(
    ("expression", "function"),
    [
        ("ReduceSum(x)", lambda x: x.sum(keepdims=True)),
        ("ReduceProd(x)", lambda x: x.prod(keepdims=True)),
        ("ReduceMax(x)", lambda x: x.max(keepdims=True)),
        ("Pow(x, cube)", lambda x: x**3),
    ],
)
def test_int64_results_above_2_to_53_are_exact(expression, function, target):
    x = np.int64([2**55 + 1, 3, 7])
    model = parse_model(f"g(int64[3] x) => (int64[?] y) {{ y = {expression} }}", cube=np.int64(3))
    np.testing.assert_array_equal(ConvertedModel(model.SerializeToString(), target).run({"x": x})[0], function(x))
