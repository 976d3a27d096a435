"""Failure diagnostics: suggested commands, reproducers (--repro) and the HTML report (--report)."""

import gzip
import html
import io
import json
import pickle
import re
import shlex
import shutil
import subprocess
import zipfile
from collections import Counter

import numpy as np
import onnx
import pytest
from harness import get_rejection_message, make_floats, run_tensorferry
from onnx_models import parse_model
from tf_models import build_graph_def, create_graph, tf


def run_command(command, directory):
    process = run_tensorferry(*shlex.split(command)[1:], "--json", cwd=directory)
    return process.returncode, json.loads(process.stdout)


def save_segmenter(directory, shape=(1, None, None, 3)):
    with create_graph() as graph:
        image = tf.placeholder(tf.uint8, shape, "ImageTensor")
        logits = tf.nn.conv2d(tf.cast(image, tf.float32), make_floats(3, 3, 3, 4), 2, "SAME", name="logits")
        tf.argmax(logits, 3, name="SemanticPredictions")
    (directory / "it's mine.pb").write_bytes(graph.as_graph_def().SerializeToString())


@pytest.mark.parametrize(
    ("arguments", "expected_suffix"),
    [
        ("-o m.uff --input Imagetensor=3,51,29", "-o m.onnx --target tensorrt --input ImageTensor=1,51,29,3"),
        ("-o m.onnx --input ImageTensor=1,3,51,29", "--input ImageTensor=1,51,29,3"),
        ("-o m.engine --target trt8.4 --input Input=1,8,8,3", "--input ImageTensor=1,8,8,3"),
        ("-o m.onnx --target tensorrt-8.4 --output semanticpredictions:0", "8.2 --output SemanticPredictions:0"),
        ("-o m.tflite --output logits,SemanticPredictions", "--output logits --output SemanticPredictions"),
        ("--output m.tflite --opset 13", "-o m.tflite"),
        ("m.tflite --inputs=ImageTensor", "-o m.tflite --input=ImageTensor"),
        ("m.uff --taget trt7 --input imagetensor", "-o m.onnx --target tensorrt-7.2 --input ImageTensor"),
        ("-o m.tflite --quantize int8 --input ImageTensor=51,29,3", "1,51,29,3 --quantize dynamic"),
        ("--target onnx", "mine.onnx' --target onnx"),
    ],
)
def test_suggested_command_fixes_all_usage_errors(tmp_path, arguments, expected_suffix):
    save_segmenter(tmp_path)
    exit_code, report = run_command(f'tensorferry convert "it\'s mine.pb" {arguments}', tmp_path)
    command = (report.get("command") or report["suggestions"][0]["command"]).removesuffix(" --json")
    assert exit_code != 0 and command.endswith(expected_suffix)
    assert run_command(command, tmp_path)[0] == 0


def test_suggested_shape_for_unranked_input_converts(tmp_path):
    save_segmenter(tmp_path, shape=None)
    _, report = run_command('tensorferry convert "it\'s mine.pb" -o m.tflite', tmp_path)
    exit_code, report = run_command(report["suggestions"][0]["command"], tmp_path)
    assert exit_code == 0 and report["inputs"][0]["shape"][3] == 3


def test_unranked_scalar_input_is_suggested_as_rank_0(tmp_path):
    with create_graph() as graph:
        image, limit = (tf.placeholder("float32", None, name) for name in ("image", "limit"))
        features = tf.nn.conv2d(image, make_floats(3, 3, 3, 4), 1, "SAME")
        tf.concat([tf.reduce_max(features, (0, 1, 2)), [limit]], 0)
    (tmp_path / "m.pb").write_bytes(graph.as_graph_def().SerializeToString())
    _, report = run_command("tensorferry convert m.pb -o m.onnx", tmp_path)
    exit_code, report = run_command(report["suggestions"][0]["command"], tmp_path)
    assert exit_code == 0 and {tensor["name"]: len(tensor["shape"]) for tensor in report["inputs"]} == {
        "image": 4,
        "limit": 0,
    }


def build_with_unsupported_ends(x):
    noisy = tf.add(x, tf.random.uniform(x.shape), name="noisy")
    hidden = tf.nn.relu(tf.matmul(noisy, make_floats(8, 8), name="secret_layer"), name="hidden")
    return tf.as_string(hidden, precision=3, name="secret_spelling")


def test_suggested_largest_subgraph_converts(tmp_path):
    (tmp_path / "m.pb").write_bytes(
        build_graph_def(build_with_unsupported_ends, make_floats(2, 8))[0].SerializeToString()
    )
    exit_code, report = run_command("tensorferry inspect m.pb --target litert", tmp_path)
    assert exit_code == 1 and len(report["obstacles"]) == 2
    exit_code, report = run_command(report["suggestions"][0]["command"], tmp_path)
    assert (
        exit_code == 0 and [tensor["name"] for tensor in report["outputs"]] == ["hidden"] and report["parameters"] >= 64
    )


def test_newer_target_is_suggested_if_it_supports_the_model(tmp_path):
    graph, _ = build_graph_def(lambda x: tf.where(x > 0), make_floats(9))
    (tmp_path / "m.pb").write_bytes(graph.SerializeToString())
    _, report = run_command("tensorferry convert m.pb -o m.onnx --target tensorrt-7.2", tmp_path)
    assert "tensorrt-8.6" in report["suggestions"][0]["text"]
    assert run_command(report["suggestions"][0]["command"], tmp_path)[0] == 0


def test_inspect_reports_parameters_macs_and_peak_memory(tmp_path):
    graph = "main (float[N,3,8,8] x) => (float[N,5,6,6] y) { c = Conv (x, w, b)  y = Relu (c) }"
    onnx.save(parse_model(graph, w=make_floats(5, 3, 3, 3), b=make_floats(5)), tmp_path / "m.onnx")
    _, report = run_command("tensorferry inspect m.onnx", tmp_path)
    assert (report["parameters"], report["multiply_adds"]) == (5 * 27 + 5, 5 * 36 * 27)
    assert report["peak_activation_bytes"] == 4 * (3 * 64 + 5 * 36)
    assert run_command("tensorferry inspect m.onnx --input x=2,3,h,w", tmp_path)[1]["multiply_adds"] is None


def test_inspect_counts_source_ops(tmp_path):
    graph, _ = build_graph_def(lambda x: tf.nn.relu6(tf.nn.relu6(x) - 1), make_floats(3))
    (tmp_path / "m.pb").write_bytes(graph.SerializeToString())
    ops = run_command("tensorferry inspect m.pb", tmp_path)[1]["source_ops"]
    assert ops == Counter(node.op for node in graph.node)
    for name, op in (("m.tflite", "RELU6"), ("m.onnx", "Clip")):
        run_command(f"tensorferry convert m.pb -o {name}", tmp_path)
        assert op in run_command(f"tensorferry inspect {name}", tmp_path)[1]["source_ops"]


def test_training_graph_outputs_are_ranked_and_first_is_suggested(tmp_path):
    with create_graph(), tf.Session() as session:
        x, labels = (tf.placeholder("float32", [None, 4], name) for name in ("x", "labels"))
        logits = tf.matmul(x, tf.Variable(make_floats(4, 4)))
        tf.reduce_mean(logits, name="mean_activation")
        tf.reduce_sum(logits**2, name="activity_loss")
        tf.nn.softmax(logits, name="head")
        tf.train.GradientDescentOptimizer(0.1).minimize(tf.reduce_mean((logits - labels) ** 2))
        session.run(tf.global_variables_initializer())
        tf.train.Saver().save(session, str(tmp_path / "model"))
    exit_code, report = run_command("tensorferry inspect model", tmp_path)
    assert exit_code == 0 and report["likely_outputs"] == ["head", "mean_activation", "activity_loss"]
    assert report["source_ops"]["ResourceApplyGradientDescent"] == 1
    command = run_command("tensorferry convert model -o m.onnx", tmp_path)[1]["command"]
    assert command.endswith("--output head") and run_command(command, tmp_path)[0] == 0


def test_many_intermediate_tensors_become_inputs(tmp_path):
    graph, _ = build_graph_def(lambda x: sum(tf.sin(x * i, name=f"cut{i}") for i in range(40)), make_floats(3))
    (tmp_path / "m.pb").write_bytes(graph.SerializeToString())
    _, report = run_command(
        "tensorferry inspect m.pb --output y0" + "".join(f" --input cut{i}" for i in range(40)), tmp_path
    )
    assert [tensor["shape"] for tensor in report["inputs"]] == [[3]] * 40


def make_zip(*names):
    with zipfile.ZipFile(buffer := io.BytesIO(), "w") as archive:
        for name in names:
            archive.writestr(name, "x")
    return buffer.getvalue()


@pytest.mark.parametrize(
    ("content", "suggestion"),
    [
        (b"version https://git-lfs.github.com/spec/v1\n", "git lfs pull"),
        (b"\r\n<!DOCTYPE html>", "raw file"),
        (gzip.compress(b"x"), "gunzip -k model"),
        (pickle.dumps({}, protocol=2), "torch.export.save"),
        (make_zip("archive/data.pkl"), "torch.export.save"),
        (make_zip("archive/data.pkl", "archive/constants.pkl"), "TorchScript file"),
        (make_zip("zoo/frozen.pb"), "unzip model"),
        (b'\x50\0\0\0\0\0\0\0{"w":{}}', "safetensors"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_unsupported_file_type_has_specific_suggestion(content, suggestion):
    assert suggestion in get_rejection_message(content, "litert")


def make_confidential_onnx_model():
    graph = """main (float[2,8] secret_input) => (float[2,8] y) {
        secret_layer = MatMul (secret_input, secret_weights)
        secret_op = acme.Warp <strength=3> (secret_layer, secret_weights)  y = Relu (secret_op) }"""
    return parse_model(graph, secret_weights=make_floats(8, 8))


def build_boolean_mask(x):
    hidden = tf.matmul(x, make_floats(8, 8), name="secret_layer")
    return tf.boolean_mask(hidden, hidden > 0, name="secret_mask")


@pytest.mark.parametrize(
    ("make_model", "target"),
    [
        (make_confidential_onnx_model, "litert"),
        (lambda: build_graph_def(build_with_unsupported_ends, make_floats(2, 8))[0], "onnx"),
        (lambda: build_graph_def(build_boolean_mask, make_floats(2, 8))[0], "tensorrt-8.2"),
    ],
)
def test_reproducer_has_same_error_and_no_source_names_or_weights(tmp_path, make_model, target):
    (tmp_path / "m").write_bytes(make_model().SerializeToString())
    _, source_report = run_command(f"tensorferry convert m -o out --target {target} --repro piece", tmp_path)
    exit_code, repro_report = run_command(source_report["suggestions"][-1]["command"], tmp_path)
    assert exit_code == 1 and source_report["obstacles"][0]["text"] in [
        error["text"] for error in repro_report["obstacles"]
    ]
    reproducer = (tmp_path / "piece").read_bytes()
    assert b"secret" not in reproducer and not any(weight.tobytes() in reproducer for weight in make_floats(8, 8).flat)
    assert {path.name for path in tmp_path.iterdir()} == {"m", "piece"}


def test_mismatch_reproducer_has_one_node(tmp_path):
    graph = """main (float[secret_size,32] x) => (float[secret_size,32] y) {
        a = Sin (x)  b = Cos (a)  c = MatMul (b, secret_weights)  d = Tanh (c)  y = Exp (d) }"""
    onnx.save(parse_model(graph, secret_weights=make_floats(32, 32)), tmp_path / "m")
    exit_code, source_report = run_command(
        "tensorferry convert m -o m.tflite --quantize fp16 --tolerance 1e-5 --repro piece", tmp_path
    )
    assert exit_code == 3 and source_report["check"]["divergence"]["nodes"] == ["c"]
    exit_code, repro_report = run_command(source_report["suggestions"][-1]["command"], tmp_path)
    assert exit_code == 3 and len(repro_report["inputs"]) == 1 and len(onnx.load(tmp_path / "piece").graph.node) == 1
    assert b"secret" not in (tmp_path / "piece").read_bytes()


@pytest.mark.parametrize("flag", ["--report", "--repro"])
def test_report_and_reproducer_do_not_overwrite_source(tmp_path, flag):
    onnx.save(make_confidential_onnx_model(), tmp_path / "m.onnx")
    assert run_tensorferry("inspect", "m.onnx", flag, "./m.onnx", cwd=tmp_path).returncode == 2
    assert onnx.load(tmp_path / "m.onnx") == make_confidential_onnx_model()


def evaluate_in_browser(page, script):
    """Loads `page` in Chromium and returns the result of the JavaScript function body `script`."""
    if not shutil.which("chromium"):
        pytest.skip("Chromium is not installed")
    probe = f"<script>document.title = JSON.stringify((() => {{ {script} }})())</script>"
    page.write_text(page.read_text() + probe)
    flags = ["--headless", "--no-sandbox", "--disable-gpu", "--disable-background-networking", "--dump-dom"]
    command = ["chromium", *flags, f"--user-data-dir={page.parent / 'profile'}", page.as_uri()]
    dom = subprocess.run(command, capture_output=True, text=True, timeout=300).stdout
    return json.loads(html.unescape(re.search("<title>(.*?)</title>", dom)[1]))


def test_html_report_collapses_large_graph_and_escapes_names(tmp_path):
    name = "</script><img src=x>"
    outputs = [f"block{i // 1000}/unit{i // 10}/op{i}" for i in range(12_000)] + [name]
    nodes = [onnx.helper.make_node("Sin", [x], [y]) for x, y in zip(["x", *outputs], outputs, strict=False)]
    model = parse_model("main (float[2] x) => (float[2] y) { y = Sin (x) }")
    model.graph.ClearField("node")
    model.graph.node.extend([*nodes, onnx.helper.make_node("Warp", [name], ["y"], name + "2", domain="acme")])
    onnx.save(model, tmp_path / "m.onnx")
    assert run_tensorferry("inspect", "m.onnx", "--target=litert", "--report=r.html", cwd=tmp_path).returncode == 1
    page_state = evaluate_in_browser(
        tmp_path / "r.html",
        """const count = (selector) => document.querySelectorAll(selector).length;
        const first = count(".box");
        views[0].findNextMatch("op7777");
        return {first, images: count("img"), marked: count(".box.marked"), found: views[0].details.textContent,
                obstacle: document.querySelector("#obstacles button").textContent};""",
    )
    assert 10 < page_state["first"] < 200 and page_state["images"] == 0 and page_state["marked"] == 2
    assert page_state["found"].startswith("block7/unit777/op7777") and page_state["obstacle"] == name + "2"


def test_html_report_plots_layer_errors_and_lists_rewrites(tmp_path):
    graph = "main (float[1,3,8,8] x) => (float[1,5,6,6] y) { c = Conv (x, w)  s = Sigmoid (c)  y = Softplus (s) }"
    onnx.save(parse_model(graph, w=np.float32(make_floats(5, 3, 3, 3))), tmp_path / "m.onnx")
    assert run_tensorferry("convert", "m.onnx", "-o", "m.tflite", "--report=r.html", cwd=tmp_path).returncode == 0
    page_state = evaluate_in_browser(
        tmp_path / "r.html",
        """const texts = (selector) => [...document.querySelectorAll(selector)].map((each) => each.textContent);
        return {verdict: texts("#verdict"), points: texts(".point"), changes: texts("#changes tr")};""",
    )
    assert page_state["verdict"] == ["Verified"] and [text.split()[0] for text in page_state["points"]] == [
        "c",
        "s",
        "y",
    ]
    assert any(re.search("softplus → .*decompose_unary.*LiteRT", row) for row in page_state["changes"])
