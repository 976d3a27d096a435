"""--quantize, measured in the target runtimes on small networks with the range imbalances of trained models."""

import numpy as np
import onnx
import pytest
from ai_edge_litert.interpreter import Interpreter
from harness import ConvertedModel, make_floats, make_ints, run_onnx, run_tensorferry
from onnx import numpy_helper
from onnx_models import parse_model

INT8_TARGETS = ("litert", "onnx", "tensorrt", "tensorrt-8.2")


def draw_normal(*shape, seed=0):
    return (np.random.default_rng([seed, *shape]).normal(size=shape) / np.sqrt(np.prod(shape[1:]))).astype("float32")


def make_network(spread=1.0):
    """A residual block with a depthwise conv and a channel shuffle. `spread` is the max/min channel range ratio."""
    channel_scales = np.geomspace(1, 1 / spread, 32, dtype="float32")[:, None, None, None]
    return parse_model(
        """network (float[N, 3, 12, 12] x) => (float[N, 10] y) {
            a = Conv <pads = [1, 1, 1, 1]> (x, w1)
            b = Relu (a)
            c = Conv <pads = [1, 1, 1, 1], group = 32> (b, w2, b2)
            d = Clip (c, zero, six)
            e = Reshape (d, halves)
            f = Transpose <perm = [0, 2, 1, 3, 4]> (e)
            g = Reshape (f, whole)
            h = Conv (g, w3)
            i = Add (h, b)
            j = MaxPool <kernel_shape = [3, 3], strides = [2, 2], pads = [1, 1, 1, 1]> (i)
            k = Flatten (j)
            y = Gemm <transB = 1> (k, w4)
        }""",
        w1=draw_normal(32, 3, 3, 3) * channel_scales,
        w2=draw_normal(32, 1, 3, 3),
        b2=0.1 * channel_scales.ravel(),
        w3=draw_normal(32, 32, 1, 1) * channel_scales / channel_scales.reshape(2, 16).T.reshape(1, 32, 1, 1),
        w4=draw_normal(10, 32 * 36) / np.repeat(channel_scales.ravel(), 36),
        zero=np.float32(0),
        six=np.float32(6),
        halves=np.array([-1, 2, 16, 12, 12]),
        whole=np.array([-1, 32, 12, 12]),
    ).SerializeToString()


@pytest.fixture
def make_int8_flags(tmp_path):
    def make_flags(*shape, **range):
        np.save(tmp_path / "samples.npy", make_floats(64, *shape, **range))
        return "--quantize", "int8", "--calibrate", tmp_path / "samples.npy"

    return make_flags


def compute_sqnr(actual, expected):
    return 10 * np.log10((expected**2).sum() / max(((actual - expected) ** 2).sum(), 1e-20))


def measure_min_sqnr(converted, source, feeds):
    return min(map(compute_sqnr, converted.run(feeds), run_onnx(source, feeds)))


def get_weighted_op_types(converted):
    """Returns (input dtype, weight dtype) for each weighted op in a LiteRT file."""
    interpreter = Interpreter(model_content=converted.bytes)
    types = {tensor["index"]: tensor["dtype"].__name__ for tensor in interpreter.get_tensor_details()}
    layers = [op for op in interpreter._get_ops_details() if op["op_name"].endswith(("CONV_2D", "CONNECTED"))]
    return [(types[op["inputs"][0]], types[op["inputs"][1]]) for op in layers]


FEEDS = {"x": make_floats(16, 3, 12, 12, seed=1)}


@pytest.mark.parametrize("target", INT8_TARGETS)
def test_int8_is_accurate_with_unequal_channel_ranges(target, make_int8_flags):
    source = make_network(spread=30)
    converted = ConvertedModel(source, target, *make_int8_flags(3, 12, 12))
    assert measure_min_sqnr(converted, source, FEEDS) > 27
    if target == "litert":
        assert get_weighted_op_types(converted).count(("int8", "int8")) >= 3
    if target != "tensorrt-8.2":
        assert len(converted.bytes) < 0.5 * len(source)
    if target.startswith("tensorrt"):
        model = onnx.load_from_string(converted.bytes)
        constants = {tensor.name: numpy_helper.to_array(tensor) for tensor in model.graph.initializer}
        zero_points = [constants[node.input[2]] for node in model.graph.node if node.op_type == "DequantizeLinear"]
        assert zero_points and all(zero.dtype == "int8" and not zero.any() for zero in zero_points)


@pytest.mark.parametrize("target", ["litert", "onnx"])
@pytest.mark.parametrize("activation", ["b = HardSwish (a)", "s = Sigmoid (a) b = Mul (a, s)"])
@pytest.mark.parametrize(("max_error", "min_sqnr"), [(0.5, 30), (1e-6, 100)])
def test_channels_are_equalized_through_gated_activations(target, activation, max_error, min_sqnr, make_int8_flags):
    channel_scales = np.geomspace(60, 0.5, 32, dtype="float32")[:, None, None, None]
    source = parse_model(
        f"g (float[1, 8, 9, 9] x) => (float[1, 8, 9, 9] y) {{ a = Conv (x, w1) {activation} y = Conv (b, w2) }}",
        w1=draw_normal(32, 8, 1, 1) * channel_scales,
        w2=draw_normal(8, 32, 1, 1) / channel_scales.reshape(1, 32, 1, 1),
    ).SerializeToString()
    converted = ConvertedModel(source, target, *make_int8_flags(8, 9, 9), "--max-error", max_error)
    assert measure_min_sqnr(converted, source, {"x": make_floats(1, 8, 9, 9, seed=1)}) > min_sqnr


@pytest.mark.parametrize(
    ("target", "mode", "size", "min_sqnr"),
    [("litert", "fp16", 0.65, 60), ("litert", "dynamic", 0.45, 33), ("onnx", "dynamic", 0.45, 30)],
)
def test_weight_quantization_needs_no_calibration_data(target, mode, size, min_sqnr):
    source = make_network()
    converted = ConvertedModel(source, target, "--quantize", mode)
    assert len(converted.bytes) < size * len(source)
    assert measure_min_sqnr(converted, source, FEEDS) > min_sqnr


@pytest.mark.parametrize("target", ["litert", "onnx"])
def test_embedding_has_per_row_scales(target):
    table = draw_normal(600, 32) * np.geomspace(1, 1e-3, 600, dtype="float32")[:, None]
    source = parse_model(
        "g (int32[9] i) => (float[9, 32] y) { y = Gather (table, i) }", table=table
    ).SerializeToString()
    converted, indices = ConvertedModel(source, target, "--quantize", "dynamic"), make_ints(9, low=500, high=600)
    assert len(converted.bytes) < 0.33 * len(source)
    assert compute_sqnr(converted.run({"i": indices})[0], table[indices]) > 40


@pytest.mark.parametrize("max_error", [0.01, 1e-5])
def test_max_error_is_met_and_float_fallback_ops_are_listed(max_error, make_int8_flags):
    source = make_network()
    converted = ConvertedModel(source, "litert", *make_int8_flags(3, 12, 12), "--max-error", max_error)
    assert measure_min_sqnr(converted, source, FEEDS) > -20 * np.log10(max_error)
    [note] = [note for note in converted.report["notes"] if "stay float" in note["text"]]
    assert len(note["nodes"]) == get_weighted_op_types(converted).count(("float32", "float32")) > 0


def test_large_max_error_needs_no_float_fallback(make_int8_flags):
    converted = ConvertedModel(make_network(), "litert", *make_int8_flags(3, 12, 12), "--max-error", 0.2)
    assert set(get_weighted_op_types(converted)) == {("int8", "int8")}
    assert [op for op in converted.ops if "QUANTIZE" in op] == ["QUANTIZE", "DEQUANTIZE"]


def test_boxes_and_scores_do_not_share_a_scale(make_int8_flags):
    source = parse_model(
        """g (float[1, 8, 6, 6] x) => (float[1, 7, 6, 6] y) {
            boxes = Conv (x, w1)
            logits = Conv (x, w2)
            scores = Sigmoid (logits)
            y = Concat <axis = 1> (boxes, scores)
        }""",
        w1=500 * draw_normal(4, 8, 1, 1),
        w2=draw_normal(3, 8, 1, 1),
    ).SerializeToString()
    feeds = {"x": make_floats(1, 8, 6, 6, seed=1)}
    [actual_array], [expected_array] = (
        ConvertedModel(source, "litert", *make_int8_flags(8, 6, 6)).run(feeds),
        run_onnx(source, feeds),
    )
    assert compute_sqnr(actual_array[:, :4], expected_array[:, :4]) > 35
    assert compute_sqnr(actual_array[:, 4:], expected_array[:, 4:]) > 35


@pytest.mark.parametrize("target", ["litert", "onnx"])
def test_boxes_and_scores_from_one_layer_do_not_share_a_scale(target, make_int8_flags):
    weights = draw_normal(64, 64, 1, 1)
    weights[:4] *= 500
    source = parse_model(
        "g (float[1, 64, 6, 6] x) => (float[1, 64, 6, 6] y) { y = Conv (x, w) }", w=weights
    ).SerializeToString()
    converted, feeds = (
        ConvertedModel(source, target, *make_int8_flags(64, 6, 6)),
        {"x": make_floats(1, 64, 6, 6, seed=1)},
    )
    [actual_array], [expected_array] = converted.run(feeds), run_onnx(source, feeds)
    assert compute_sqnr(actual_array[:, :4], expected_array[:, :4]) > 35
    assert compute_sqnr(actual_array[:, 4:], expected_array[:, 4:]) > 35
    assert len(converted.bytes) < 0.45 * len(source)


@pytest.mark.parametrize("mode", ["int8", "dynamic"])
def test_shared_weights_are_stored_once(mode, make_int8_flags):
    source = parse_model(
        """g (float[1, 64, 8, 8] x) => (float[1, 64, 6, 6] y, float[1, 64, 2, 2] z) {
            small = AveragePool <kernel_shape = [2, 2], strides = [2, 2]> (x)
            y = Conv (x, w, b)
            z = Conv (small, w, b)
        }""",
        w=draw_normal(64, 64, 3, 3),
        b=make_floats(64),
    ).SerializeToString()
    converted = ConvertedModel(
        source, "litert", *(make_int8_flags(64, 8, 8) if mode == "int8" else ("--quantize", mode))
    )
    assert len(converted.bytes) < 0.33 * len(source)
    assert measure_min_sqnr(converted, source, {"x": make_floats(1, 64, 8, 8, seed=1)}) > 33


@pytest.mark.parametrize("dtype", ["int8", "uint8"])
def test_integer_inputs_and_outputs_have_quantization_parameters(dtype, make_int8_flags):
    source = make_network()
    converted = ConvertedModel(source, "litert", *make_int8_flags(3, 12, 12), "--io-type", dtype)
    interpreter = Interpreter(model_content=converted.bytes)
    [first], [last] = interpreter.get_input_details(), interpreter.get_output_details()
    assert first["dtype"] == last["dtype"] == np.dtype(dtype)
    limits, (scale, zero_point) = np.iinfo(dtype), first["quantization"]
    [actual_array] = converted.run(
        {"x": np.round(FEEDS["x"] / scale + zero_point).clip(limits.min, limits.max).astype(dtype)}
    )
    scale, zero_point = last["quantization"]
    assert compute_sqnr((actual_array.astype("float32") - zero_point) * scale, run_onnx(source, FEEDS)[0]) > 25


def test_qat_quantization_parameters_are_preserved():
    source = parse_model(
        """g (float[1, 32] x) => (float[1, 8] y) {
            q = QuantizeLinear (x, s, z)
            a = DequantizeLinear (q, s, z)
            b = Gemm <transB = 1> (a, w, bias)
            r = QuantizeLinear (b, t, z)
            y = DequantizeLinear (r, t, z)
        }""",
        w=draw_normal(8, 32),
        bias=make_floats(8),
        s=np.float32(1 / 32),
        t=np.float32(1 / 16),
        z=np.int8(3),
    ).SerializeToString()
    converted, feeds = ConvertedModel(source, "litert", "--quantize", "int8"), {"x": make_floats(1, 32)}
    assert get_weighted_op_types(converted) == [("int8", "int8")]
    quantization_parameters = {
        tensor["quantization"] for tensor in Interpreter(model_content=converted.bytes).get_tensor_details()
    }
    assert {(1 / 32, 3), (1 / 16, 3)} <= quantization_parameters
    np.testing.assert_allclose(converted.run(feeds)[0], run_onnx(source, feeds)[0], atol=1 / 16)


def test_fake_quantization_in_tensorflow_needs_no_data():
    import tensorflow as tf

    def fake_quantize(x, max_value):
        return tf.quantization.fake_quant_with_min_max_vars(x, -max_value, max_value * 127 / 128)

    def build_conv(x):
        weights = tf.quantization.fake_quant_with_min_max_vars(draw_normal(3, 3, 4, 8), -0.5, 0.5, narrow_range=True)
        return tf.identity(
            fake_quantize(tf.nn.conv2d(fake_quantize(x, 2.0), weights, 1, "SAME") + make_floats(8), 8.0), "y"
        )

    x = make_floats(1, 6, 6, 4)
    graph = tf.function(build_conv).get_concrete_function(tf.TensorSpec(x.shape, name="x")).graph.as_graph_def()
    converted = ConvertedModel(graph.SerializeToString(), "litert", "--quantize", "int8")
    assert get_weighted_op_types(converted) == [("int8", "int8")]
    np.testing.assert_allclose(converted.run({"x": x})[0], build_conv(x), atol=1 / 16)


def test_output_is_independent_of_thread_count(make_int8_flags, monkeypatch):
    files = set()
    for thread_count in "13":
        monkeypatch.setenv("OMP_NUM_THREADS", thread_count)
        files.add(ConvertedModel(make_network(spread=30), "litert", *make_int8_flags(3, 12, 12)).bytes)
    assert len(files) == 1


def run_conversion(tmp_path, source, *arguments):
    (tmp_path / "model.onnx").write_bytes(source)
    return run_tensorferry("convert", "model.onnx", "-o", "out.tflite", *arguments, cwd=tmp_path)


def test_verification_reports_sqnr_and_top1_agreement(tmp_path, make_int8_flags):
    process = run_conversion(tmp_path, make_network(), *make_int8_flags(3, 12, 12))
    assert process.returncode == 0
    assert "signal to noise" in process.stdout + process.stderr
    assert "top-1 answers agree" in process.stdout + process.stderr


def test_catastrophic_cancellation_fails_verification(tmp_path, make_int8_flags):
    """The output is the small difference of two large sums (catastrophic cancellation)."""
    first = draw_normal(64, 64)
    source = parse_model(
        "g (float[1, 64] x) => (float[1, 64] y) { a = MatMul (x, v) b = MatMul (x, w) y = Sub (a, b) }",
        v=first,
        w=first + 1e-4 * draw_normal(64, 64, seed=1),
    ).SerializeToString()
    assert run_conversion(tmp_path, source, *make_int8_flags(64)).returncode == 3
    assert not (tmp_path / "out.tflite").exists()


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("--quantize int8", "--calibrate"),
        ("--quantize dynamic --io-type int8", "--io-type requires --quantize int8"),
        ("--max-error 0.1", "--max-error requires --quantize int8"),
    ],
)
def test_invalid_flag_combinations_are_usage_errors(tmp_path, arguments, message):
    process = run_conversion(tmp_path, make_network(), *arguments.split())
    assert process.returncode == 2
    assert message in process.stderr
