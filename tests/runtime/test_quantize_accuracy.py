"""Quantization fails instead of writing an unusable model, and reports what the real runtime computes."""

import json
import shlex

import numpy as np
import pytest
import tflite_models
from harness import ConvertedModel, make_floats, make_ints, run_onnx, run_tensorferry
from onnx_models import parse_model
from PIL import Image

INT8_FLAGS = ("--quantize", "int8", "--calibrate")


@pytest.fixture(autouse=True)
def change_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def draw_normal(*shape, seed=0):
    return np.random.default_rng([seed, *shape]).normal(size=shape).astype("float32")


def save_model(graph, **constants):
    source = parse_model(graph, **constants).SerializeToString()
    with open("model.onnx", "wb") as file:
        file.write(source)
    return source


def convert_model(*flags):
    process = run_tensorferry("convert", "model.onnx", "-o", "out.tflite", "--json", *flags)
    return process.returncode, json.loads(process.stdout)


def measure_sqnr(actual, expected):
    return 10 * np.log10(np.sum(expected**2) / np.sum((actual - expected) ** 2))


def save_image_model(directory, preprocessing="p = Identity (x)", weight_scale=1.0, **constants):
    (directory / "images").mkdir()
    for seed in range(8):
        Image.fromarray(make_ints(12, 12, 3, low=0, high=256, seed=seed, dtype="uint8")).save(f"images/{seed}.png")
    save_model(
        f"g (float[1, 3, 12, 12] x) => (float[1, 8, 10, 10] y) {{ {preprocessing} y = Conv (p, w) }}",
        w=draw_normal(8, 3, 3, 3) * np.float32(weight_scale / np.sqrt(27)),
        **{name: np.float32(value) for name, value in constants.items()},
    )


@pytest.mark.parametrize(
    ("preprocessing", "constants", "expected_range"),
    [
        ("p = Div (x, a)", {"a": 255}, "[0, 255]"),
        ("q = Mul (x, a) p = Sub (q, b)", {"a": 1 / 127.5, "b": 1}, "[0, 255]"),
        ("p = Sub (x, a)", {"a": [[[104]], [[117]], [[124]]]}, "[0, 255]"),
        ("q = Sub (x, a) p = Div (q, b)", {"a": 0.45, "b": 0.225}, "[0, 1]"),
    ],
)
def test_image_range_is_read_from_the_model(tmp_path, preprocessing, constants, expected_range):
    save_image_model(tmp_path, preprocessing, **constants)
    exit_code, report = convert_model(*INT8_FLAGS, "images")
    assert exit_code == 0 and f"scaled to {expected_range}" in str(report["notes"])


@pytest.mark.parametrize("flags", [(*INT8_FLAGS, "images"), ("--quantize", "dynamic", "--data", "images")])
@pytest.mark.parametrize(("weight_scale", "expected_first_range"), [(1 / 90, "[0, 255]"), (1.4, "[-1, 1]")])
def test_unknown_image_range_fails_with_ranked_commands(tmp_path, flags, weight_scale, expected_first_range):
    save_image_model(tmp_path, weight_scale=weight_scale)
    exit_code, report = convert_model(*flags)
    assert exit_code == 1 and not (tmp_path / "out.tflite").exists()
    assert len(report["suggestions"]) == 4 and expected_first_range in report["suggestions"][0]["text"]
    for suggestion in report["suggestions"]:
        assert run_tensorferry(*shlex.split(suggestion["command"])[1:]).returncode == 0


def test_verify_needs_the_image_range_for_a_quantized_file(tmp_path):
    save_image_model(tmp_path)
    assert convert_model(*INT8_FLAGS, "images", "--image-mean=127.5", "--image-std=127.5")[0] == 0
    arguments = ("verify", "model.onnx", "out.tflite", "--data=images", "--tolerance=0.2")
    process = run_tensorferry(*arguments)
    assert process.returncode == 2 and "--image-scale 1/255" in process.stderr
    assert run_tensorferry(*arguments, "--image-scale=1/255").returncode == 0


@pytest.mark.parametrize("sample_count", [2, 64])
@pytest.mark.parametrize("channel_axis", [1, 2])
def test_int8_output_that_zeroes_scores_beside_boxes_fails(sample_count, channel_axis):
    shape, permutation = ("[1, 7, 50]", "[0, 2, 1]") if channel_axis == 1 else ("[1, 50, 7]", "[0, 1, 2]")
    save_model(
        f"""g (float[1, 50, 16] x) => (float{shape} y) {{
            logits = MatMul (x, w) unit = Sigmoid (logits) scaled = Mul (unit, scales)
            y = Transpose <perm = {permutation}> (scaled) }}""",
        w=draw_normal(16, 7) / 4,
        scales=np.float32([640] * 4 + [1] * 3),
    )
    np.save("samples.npy", draw_normal(sample_count, 50, 16))
    assert convert_model(*INT8_FLAGS, "samples.npy")[0] == 0
    process = run_tensorferry("convert", "model.onnx", "-o", "io.tflite", *INT8_FLAGS, "samples.npy", "--io-type=int8")
    assert process.returncode == 3 and "omit --io-type" in process.stderr
    assert any(f"0.0 dB in the worst channel (index {i} of axis {channel_axis})" in process.stderr for i in (4, 5, 6))
    assert convert_model(*INT8_FLAGS, "samples.npy", "--io-type=int8", "--tolerance=2")[0] == 0


def test_one_calibration_sample_cannot_verify_itself():
    save_model("g (float[1, 32] x) => (float[1, 32] y) { y = MatMul (x, w) }", w=draw_normal(32, 32))
    np.save("one.npy", make_floats(1, 32))
    np.save("others.npy", make_floats(4, 32, low=-1.5, high=1.5))
    for flags in ((), ("--data", "one.npy")):
        exit_code, report = convert_model(*INT8_FLAGS, "one.npy", *flags)
        assert exit_code == 1 and "--data" in report["error"]
    assert convert_model(*INT8_FLAGS, "one.npy", "--data", "others.npy")[0] == 0


def test_changed_top1_answers_fail_at_a_high_sqnr():
    """The two large logits saturate at the end of the calibrated range, or are equal after rounding."""
    weights = np.zeros((32, 4), "float32")
    weights[:, 0], weights[:, 1] = 1, 1.15
    save_model("g (float[1, 32] x) => (float[1, 4] y) { y = MatMul (x, w) }", w=weights)
    np.save("samples.npy", np.eye(32, dtype="float32") + 1)
    np.save("larger.npy", make_floats(8, 32, low=1.2, high=1.25))
    process = run_tensorferry(
        "convert", "model.onnx", "-o", "a.tflite", *INT8_FLAGS, "samples.npy", "--data=larger.npy"
    )
    assert process.returncode == 3 and "0% of the top-1 answers agree" in process.stderr and "75%" in process.stderr


@pytest.mark.parametrize("target", ["litert", "onnx"])
@pytest.mark.parametrize(
    ("shape", "op", "weight_shape"),
    [((1, 80), "MatMul", (80, 80)), ((1, 5, 80), "MatMul", (80, 80)), ((1, 80, 4, 4), "Conv", (80, 80, 1, 1))],
)
def test_reported_dynamic_sqnr_matches_the_runtime(target, shape, op, weight_shape):
    weights, samples = draw_normal(*weight_shape), draw_normal(8, *shape)
    # An outlier feature with small weights makes activation quantization the dominant error.
    np.moveaxis(samples, 2 if op == "Conv" else -1, 0)[3] += 40
    np.moveaxis(weights, 1 if op == "Conv" else 0, 0)[3] *= 1e-3
    source = save_model(f"g (float{list(shape)} x) => (float{list(shape)} y) {{ y = {op} (x, w) }}", w=weights)
    np.save("samples.npy", samples)
    converted = ConvertedModel(source, target, "--quantize=dynamic", "--data=samples.npy")
    actual = np.array([converted.run({"x": x})[0] for x in samples])
    expected = np.array([run_onnx(source, {"x": x})[0] for x in samples])
    assert converted.report["check"]["outputs"][0]["decibels"] == pytest.approx(measure_sqnr(actual, expected), abs=1)


def test_dynamic_quantization_of_an_outlier_feature_fails():
    weights, samples = draw_normal(64, 64), draw_normal(8, 64)
    samples[:, 0], weights[0] = 1e4, 0
    save_model("g (float[1, 64] x) => (float[1, 64] y) { y = MatMul (x, w) }", w=weights)
    np.save("samples.npy", samples)
    exit_code, report = convert_model("--quantize=dynamic", "--data=samples.npy")
    assert exit_code == 3 and "--quantize fp16" in report["check"]["cause"]
    assert report["check"]["code"] == "accuracy-too-low"
    assert convert_model("--quantize=dynamic", "--no-verify")[0] == 0
    assert (
        run_tensorferry("verify", "model.onnx", "out.tflite", "--data=samples.npy", "--tolerance=0.2").returncode == 3
    )


@pytest.mark.parametrize("target", ["litert", "onnx"])
@pytest.mark.parametrize("has_hybrid_op", [False, True])
def test_int8_weights_with_float_arithmetic_do_not_quantize_activations(target, has_hybrid_op):
    integers, x = make_ints(64, 64, low=-127, high=128, dtype="int8"), make_floats(1, 5, 64)
    x[..., 0], integers[:, 0] = 1e4, 0
    model, data = tflite_models.ModelBuilder(), tflite_models.make_input(x)
    options = tflite_models.make_options("FullyConnected", keep_num_dims=True)
    weights = model.add_op("DEQUANTIZE", tflite_models.make_constant(integers, 0.01), out="float32")
    outputs = [model.add_op("FULLY_CONNECTED", data, weights, make_floats(64), options=options)]
    if has_hybrid_op:
        outputs += [
            model.add_op(
                "FULLY_CONNECTED", data, tflite_models.make_constant(integers, 0.02), make_floats(64), options=options
            )
        ]
    model.set_outputs(*outputs)
    actual = ConvertedModel(model.bytes, target).run(model.feeds)[0]
    assert measure_sqnr(actual, tflite_models.compute_expected_outputs(model)[0]) > 80


def test_dynamic_quantization_without_data_is_measured_in_the_pixel_range():
    """Near black, the activations are the bias alone, and the signal is below one int8 level of it."""
    first, second = np.abs(draw_normal(32, 3, 1, 1)) / 200, np.abs(draw_normal(32, 32, 1, 1))
    first[0], second[:, 0] = 0, 0
    save_model(
        """g (float[1, 3, 64, 64] x) => (float[1, 32, 64, 64] y) {
            a = Conv (x, v, bias) b = Relu (a) c = Conv (b, w) y = InstanceNormalization (c, ones, zeros) }""",
        v=first,
        w=second,
        ones=np.ones(32, "float32"),
        zeros=np.zeros(32, "float32"),
        bias=np.float32([8] + [0] * 31),
    )
    exit_code, report = convert_model("--quantize=dynamic")
    assert exit_code == 0 and "pixels in [0, 255]" in str(report["notes"])
