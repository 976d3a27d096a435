"""The command line: selection, messages, exit codes and files."""

import json

import numpy as np
import pytest
from ai_edge_litert.interpreter import Interpreter
from harness import ConvertedModel, assert_converts, get_rejection_message, make_floats, run_tensorferry
from onnx_models import parse_model
from tf_models import build_graph_def, create_graph, run_tensorflow, tf


def make_scale_model(factor):
    graph = "main (float[N,3] x) => (float[N,3] y) { y = Mul (x, factor) }"
    return parse_model(graph, factor=np.float32([factor])).SerializeToString()


@pytest.fixture
def image_model(tmp_path):
    with create_graph() as graph:
        image = tf.placeholder(tf.uint8, (1, None, None, 3), "ImageTensor")
        tf.nn.conv2d(tf.cast(image, tf.float32), make_floats(3, 3, 3, 2), 2, "VALID", name="features")
    path = tmp_path / "un modèle.pb"
    path.write_bytes(graph.as_graph_def().SerializeToString())
    return path


def test_default_conversion_keeps_dynamic_dimensions_and_reports_verified_shape(image_model):
    output = image_model.with_suffix(".TFLITE")
    process = run_tensorferry("convert", image_model, "-o", output)
    assert process.returncode == 0
    assert "Verified" in process.stdout and "ImageTensor: u8[1,75,89,3]" in process.stdout
    interpreter = Interpreter(str(output))
    assert interpreter.get_input_details()[0]["shape_signature"].tolist() == [1, -1, -1, 3]
    assert interpreter.get_signature_list() == {"serving_default": {"inputs": ["ImageTensor"], "outputs": ["features"]}}


@pytest.mark.parametrize(
    ("arguments", "suggestion"),
    [
        (["-o", "out.onnx", "--input", "Imagetensor"], "did you mean ImageTensor?"),
        (["-o", "out.onnx", "--input", "ImageTensor=3,513,289"], "ImageTensor=1,513,289,3"),
        (["-o", "out.uff"], "removed UFF"),
        (["-o", "out.onnx", "--target", "litert"], "does not take .onnx"),
        (["-o", "out.onnx", "--target", "tensorrt-7.2", "--opset", "13"], "opset"),
        (["-o", "un modèle.pb", "--target", "onnx"], "replace the source"),
    ],
)
def test_usage_error_has_a_suggestion(image_model, arguments, suggestion):
    process = run_tensorferry("convert", image_model, *arguments, cwd=image_model.parent)
    assert process.returncode == 2 and suggestion in process.stderr
    assert list(image_model.parent.iterdir()) == [image_model]


@pytest.mark.parametrize(
    ("content", "message"),
    [(b"", "is empty"), (b"name,age\n", "is not a"), (make_scale_model(2)[:-9], "corrupt or truncated")],
)
def test_unsupported_file_is_rejected(content, message):
    assert message in get_rejection_message(content, "litert")


def test_all_errors_are_reported_together():
    def build_outputs(x):
        text = tf.strings.to_number(tf.as_string(x, name="spell"), name="parse")
        return text, tf.boolean_mask(x, x > 0, name="positive"), x + tf.random.uniform([4], name="noise")

    message = get_rejection_message(
        build_graph_def(build_outputs, make_floats(4))[0].SerializeToString(), "tensorrt-8.2"
    )
    for expected in ("AsString", "spell", "StringToNumber", "parse", "data-dependent dimensions", "positive", "noise"):
        assert expected in message


def test_failed_conversion_preserves_existing_output(tmp_path):
    (tmp_path / "model.pb").write_bytes(build_graph_def(tf.as_string, make_floats(4))[0].SerializeToString())
    (tmp_path / "out.onnx").write_text("older")
    assert run_tensorferry("convert", "model.pb", "-o", "out.onnx", cwd=tmp_path).returncode == 1
    assert (tmp_path / "out.onnx").read_text() == "older"


def test_input_output_and_set_flags_extract_a_subgraph():
    def build_outputs(x, gain):
        return tf.exp(tf.multiply(tf.abs(x, name="middle"), gain, name="scaled"))

    graph, _ = build_graph_def(build_outputs, make_floats(2, 3), make_floats())
    feeds = {"middle:0": make_floats(2, 3)}
    run = feeds, run_tensorflow(graph, feeds | {"x1": 2.5}, ["scaled"])
    assert_converts(graph.SerializeToString(), [run], "--input=middle:0", "--output=scaled", "--set=x1=2.5")


def test_verify_detects_mismatch_above_tolerance(tmp_path):
    (tmp_path / "source.onnx").write_bytes(make_scale_model(2))
    (tmp_path / "right.tflite").write_bytes(ConvertedModel(make_scale_model(2), "litert").bytes)
    (tmp_path / "wrong.tflite").write_bytes(ConvertedModel(make_scale_model(2.01), "litert").bytes)
    assert run_tensorferry("verify", "source.onnx", "right.tflite", cwd=tmp_path).returncode == 0
    assert run_tensorferry("verify", "source.onnx", "wrong.tflite", "--tolerance=0.01", cwd=tmp_path).returncode == 0
    process = run_tensorferry("verify", "source.onnx", "wrong.tflite", "--json", cwd=tmp_path)
    assert process.returncode == 3
    assert json.loads(process.stdout)["check"]["outputs"][0]["distance"] == pytest.approx(0.005, rel=1e-3)


def test_constant_output_is_reported_in_the_remark():
    assert "empty or constant" in ConvertedModel(make_scale_model(0), "onnx").report["check"]["remark"]


def test_terminal_escape_in_tensor_name_is_escaped(tmp_path):
    model = parse_model("main (float[2] x) => (float[2] y) { y = Neg (x) }")
    model.graph.input[0].name = model.graph.node[0].input[0] = "x\x1b[2J"
    (tmp_path / "model.onnx").write_bytes(model.SerializeToString())
    process = run_tensorferry("inspect", tmp_path / "model.onnx", "--ir")
    assert process.returncode == 0 and "unary.neg" in process.stdout and "\x1b" not in process.stdout


def test_outputs_may_be_inputs_constants_or_duplicates():
    graph, outputs = build_graph_def(lambda x: (x, -x, -x, tf.shape(x), tf.ones(3)), make_floats(2, 3))
    feeds = {"x0": make_floats(2, 3)}
    run = feeds, run_tensorflow(graph, feeds, outputs)
    assert_converts(graph.SerializeToString(), [run], *(f"--output={name}" for name in outputs))
