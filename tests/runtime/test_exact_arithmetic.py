"""Operands for which a naive decomposition, or a runtime's own kernel, differs from the source framework."""

import numpy as np
import pytest
from harness import FORMATS, TARGETS, ConvertedModel, get_rejection_message, make_floats, make_ints, run_onnx
from onnx_models import Constant, check_onnx, check_op, make_op_model, parse_model

SPECIAL_VALUES = np.float32([0, -0.0, 1, -1, 0.1, -0.1, 3, 1e-20, 7e5, np.inf, -np.inf, np.nan])


def make_operand_pairs():
    """All pairs of special values, and dividends that are rounded multiples of their divisors."""
    special_x, special_y = (grid.ravel() for grid in np.meshgrid(SPECIAL_VALUES, SPECIAL_VALUES))
    is_moderate = np.abs(special_y) != np.float32(1e-20)
    divisors = make_floats(300)
    dividends = divisors * make_ints(300, low=-5000, high=5000).astype("float32")
    return np.append(special_x[is_moderate], dividends), np.append(special_y[is_moderate], divisors)


def assert_outputs_match(source, arrays, expected, targets=TARGETS, rtol=0.0, arguments=()):
    for target in targets:
        converted = ConvertedModel(source, target, *arguments)
        feeds = {tensor["name"]: x for tensor, x in zip(converted.report["inputs"], arrays, strict=True)}
        for runtime, outputs in converted.run_on_all_runtimes(feeds).items():
            for index, (actual, reference) in enumerate(zip(outputs, expected, strict=True)):
                np.testing.assert_allclose(actual, reference, rtol=rtol, err_msg=f"{runtime}: output {index}")


def check_torch(function, *arrays, **options):
    torch_models = pytest.importorskip("torch_models")
    source = torch_models.serialize_program(torch_models.export_program(function, *arrays))
    assert_outputs_match(source, arrays, torch_models.run_torch(function, arrays), **options)


def test_torch_float_division_is_exact():
    def compute_divisions(x, y):
        return x // y, x % y, x.fmod(y), x.div(y, rounding_mode="trunc"), x // 0.1, x % 0.1, x % 2, x.round()

    check_torch(compute_divisions, *make_operand_pairs())


def test_tensorflow_floors_the_rounded_quotient():
    tf = pytest.importorskip("tensorflow")
    x, y = make_operand_pairs()

    @tf.function
    @tf.function
    def compute_divisions(x, y):
        return tf.stack([tf.math.floordiv(x, y), tf.math.floormod(x, y), tf.truncatemod(x, y)], name="result")

    source = compute_divisions.get_concrete_function(x, y).graph.as_graph_def().SerializeToString()
    assert_outputs_match(source, (x, y), [compute_divisions(x, y).numpy()], arguments=["--input", "x", "--input", "y"])


def test_litert_floors_the_exact_quotient():
    tf = pytest.importorskip("tensorflow")
    from ai_edge_litert.interpreter import Interpreter
    from litert_runner import run_interpreter

    x, y = make_operand_pairs()
    x, y = x[y != 0], y[y != 0]
    function = tf.function(lambda x, y: tf.stack([x // y, x % y])).get_concrete_function(*map(tf.constant, (x, y)))
    source = tf.lite.TFLiteConverter.from_concrete_functions([function]).convert()
    expected = run_interpreter(Interpreter(model_content=source), {"x": x, "y": y})
    assert_outputs_match(source, (x, y), expected, targets=FORMATS)


def test_atan2_of_signed_zeros_infinities_and_nan():
    y, x = (grid.ravel() for grid in np.meshgrid(SPECIAL_VALUES, SPECIAL_VALUES))
    check_torch(lambda y, x: (y.atan2(x), (-y).atan2(-x), y[:12, None].atan2(x[None, ::12])), y, x, rtol=1e-5)


@pytest.mark.parametrize("op", ["Log", "Sigmoid", "Atan", "Acosh", "Asinh", "Atanh", "Cosh", "Sinh", "Softplus"])
def test_unary_function_of_extreme_values(op):
    x = np.float32([0, 1, -1, 89, -89, 1e30, -1e30, np.inf, -np.inf] + [np.nan] * (op != "Sigmoid"))
    model, feeds = make_op_model(op, x)
    source = model.SerializeToString()
    for runtime, (actual,) in ConvertedModel(source, "litert").run_on_all_runtimes(feeds).items():
        np.testing.assert_allclose(actual, run_onnx(source, feeds)[0], rtol=1e-5, atol=1e-6, err_msg=runtime)


@pytest.mark.parametrize(
    ("logits", "is_clamped"),
    [
        ("z = Identity(x)", True),
        ("z = MatMul(x, w)", True),
        ("h = Softmax(x) z = MatMul(h, w)", False),
        ("h = Tanh(x) positive = Less(h, x) z = Where(positive, h, mask)", True),
        ("z = Tanh(x)", False),
    ],
)
def test_sigmoid_is_clamped_only_where_extreme_values_reach_it(logits, is_clamped):
    graph = f"g(float[4,4] x) => (float[4,4] y) {{ {logits} y = Sigmoid(z) }}"
    model = parse_model(graph, w=make_floats(4, 4), mask=np.float32(-1e30))
    ops = check_onnx(model, {"x": make_floats(4, 4, seed=1)}, targets=["litert"])["litert"].ops
    assert ("MAXIMUM" in ops and "MINIMUM" in ops) == is_clamped


def test_silu_after_a_convolution_is_not_clamped():
    graph = "g(float[1,4,6,6] x) => (float[1,8,4,4] y) { h = Conv(x, w) gate = Sigmoid(h) y = Mul(h, gate) }"
    model = parse_model(graph, w=make_floats(8, 4, 3, 3))
    assert "MAXIMUM" not in check_onnx(model, {"x": make_floats(1, 4, 6, 6)}, targets=["litert"])["litert"].ops


@pytest.mark.parametrize("align_corners", [False, True])
def test_torch_interpolation_to_one_pixel(align_corners):
    torch = pytest.importorskip("torch")

    def run_interpolations(x):
        resize = torch.nn.functional.interpolate
        return [resize(x, (1, 1), mode=mode, align_corners=align_corners) for mode in ("bilinear", "bicubic")]

    check_torch(run_interpolations, make_floats(1, 2, 5, 6, low=1), rtol=1e-5)


@pytest.mark.parametrize("coordinate_mode", ["pytorch_half_pixel", "align_corners", "half_pixel"])
@pytest.mark.parametrize("mode", ["linear", "nearest"])
@pytest.mark.parametrize("by_scale", [False, True])
def test_dynamic_resize_to_one_pixel(coordinate_mode, mode, by_scale):
    graph = f"""g(float[1,2,height,width] x) => (float[1,2,?,?] y) {{
        shape = Shape(x) sizes = Div(shape, divisors)
        y = Resize<mode = "{mode}", coordinate_transformation_mode = "{coordinate_mode}">
            (x, {", scales" if by_scale else ", , sizes"}) }}"""
    model = parse_model(graph, divisors=np.int64([1, 1, 4, 4]), scales=np.float32([1, 1, 0.25, 0.25]))
    check_onnx(model, *({"x": make_floats(1, 2, *shape)} for shape in [(4, 7), (5, 13), (16, 6), (12, 9)]))


@pytest.mark.parametrize("depth", [300, 1024, 9000])
@pytest.mark.parametrize("weights", ["constant", "input", "dynamic"])
def test_matmul_integer_sums_above_2_to_24(depth, weights):
    x, w = (make_ints(*shape, low=200, high=256, dtype="uint8") for shape in [(3, depth), (depth, 5)])
    operands = x, Constant(w) if weights == "constant" else w, Constant(3, "uint8"), Constant(1, "uint8")
    check_op("MatMulInteger", *operands, dynamic_dims=[depth] * (weights == "dynamic"), targets=[*FORMATS, "tensorrt"])


def test_conv_integer_sums_above_2_to_24():
    x = make_ints(1, 128, 4, 4, low=0, high=40, dtype="uint8")
    w = make_ints(4, 64, 3, 3, low=200, high=256, dtype="uint8")
    check_op("ConvInteger", x, Constant(w), Constant(250, "uint8"), pads=[1] * 4, group=2)


def test_matmul_integer_with_small_weights_is_one_matmul():
    x, w = make_ints(3, 1024, low=0, high=256, dtype="uint8"), make_ints(1024, 5, low=-60, high=60, dtype="int8")
    assert check_op("MatMulInteger", x, Constant(w))["litert"].ops.count("FULLY_CONNECTED") == 1


def test_dropout_in_training_mode_is_rejected_until_it_is_disabled():
    x = make_floats(8)
    source = make_op_model("Dropout", x, Constant(0.5, "float32"), Constant(True))[0].SerializeToString()
    assert "--set x2=false" in get_rejection_message(source, "onnx")
    np.testing.assert_array_equal(ConvertedModel(source, "onnx", "--set", "x2=false").run({"x0": x})[0], x)


def test_unknown_opset_is_rejected():
    assert "has opset 99" in get_rejection_message(
        make_op_model("Relu", make_floats(2), opset=99)[0].SerializeToString(), "onnx"
    )


def test_float16_quotient_is_rounded_before_floor():
    model = parse_model("g(float16[2] x, float16[2] y) => (float16[2] z) { q = Div(x, y) z = Floor(q) }")
    x, y = np.float16([2, 1]), np.float16([0.2001, 0.3])
    assert_outputs_match(model.SerializeToString(), (x, y), [np.floor(x / y)], targets=["litert"])


def test_empty_broadcast_above_rank_4_avoids_broadcast_to():
    graph = """g(float[2,1,3,1,2] x, float[n] y) => (float[2,?,3,2,2] z) {
        indices = NonZero(y) count = Shape<start = 1>(indices)
        shape = Concat<axis = 0>(front, count, back) z = Expand(x, shape) }"""
    model = parse_model(graph, front=np.int64([2]), back=np.int64([3, 2, 2]))
    feeds = [{"x": make_floats(2, 1, 3, 1, 2), "y": np.float32(y)} for y in ([1, 0, 1], [0, 0, 0])]
    assert "BROADCAST_TO" not in check_onnx(model, *feeds, targets=["litert"])["litert"].ops


@pytest.mark.parametrize("target", ["tensorrt-7.2", "tensorrt-8.2"])
def test_old_tensorrt_gets_only_float32_clip_bounds_and_pad_values(target):
    bounds = Constant(0, "float16"), Constant(6, "float16")
    clip = check_op("Clip", make_floats(8, high=9).astype("float16"), *bounds, targets=[target])
    pad = check_op("Pad", make_ints(4), Constant([1, 2], "int64"), Constant(7, "int32"), targets=[target])
    assert "Clip" not in clip[target].ops
    assert "Pad" not in pad[target].ops
