"""--real runs each model in its own framework, and the report names that framework."""

import json
import os
import sys
from pathlib import Path

import keras
import onnx
import pytest
import tensorflow as tf2
import tf_keras
import torch
from harness import make_floats, run_tensorferry
from keras_models import build_model, save_model
from onnx_models import parse_model
from tf_models import build_graph_def, create_graph, tf
from torch_models import export_program


@pytest.fixture(autouse=True)
def set_up_environment(monkeypatch, tmp_path):
    monkeypatch.setenv("PATH", f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}")
    monkeypatch.chdir(tmp_path)


def verify_with_real_runtimes(*arguments):
    process = run_tensorferry(*arguments, "--real", "--json")
    assert "check" in json.loads(process.stdout), process.stdout
    return json.loads(process.stdout)["check"]


def save_keras_model(package, name):
    def build_outputs(b, a):
        hidden = package.layers.Dense(4, name="hidden")(a)
        return package.layers.Add(name="total")([hidden, b]), hidden

    return save_model(build_model(package, {"b": make_floats(1, 4), "a": make_floats(1, 3)}, build_outputs), name)


def save_pt2():
    torch.export.save(
        export_program(torch.nn.Sequential(torch.nn.Linear(3, 4), torch.nn.Tanh()), make_floats(2, 3)), "m.pt2"
    )
    return "m.pt2"


def save_saved_model():
    module = tf2.Module()
    module.weights = tf2.Variable(make_floats(3, 4))
    serve = tf2.function(lambda x: {"scores": x @ module.weights, "negated": -x})
    tf2.saved_model.save(module, "saved", serve.get_concrete_function(tf2.TensorSpec([None, 3], name="features")))
    return "saved"


def save_checkpoint():
    with create_graph(frames=True), tf.Session() as session:
        hidden = tf.matmul(tf.placeholder("float32", [None, 3], "x"), tf.Variable(make_floats(3, 4)))
        training = tf.placeholder("bool", [], "training")
        tf.identity(tf.cond(training, lambda: tf.nn.dropout(hidden, rate=0.5), lambda: hidden), name="scores")
        session.run(tf.global_variables_initializer())
        return tf.train.Saver().save(session, "run/model.ckpt", global_step=7)


@pytest.mark.parametrize(
    ("save_source", "framework", "op"),
    [
        (lambda: save_keras_model(tf_keras, "m.h5"), "Keras 2", "Dense"),
        (save_pt2, "PyTorch 2", "linear"),
        (save_saved_model, "TensorFlow 2", "MatMul"),
        (save_checkpoint, "TensorFlow 2", "MatMul"),
    ],
    ids=["keras2", "pytorch", "saved_model", "checkpoint"],
)
def test_source_runs_in_its_own_framework(save_source, framework, op):
    verification = verify_with_real_runtimes("convert", source := save_source(), "-o", "m.onnx")
    assert json.loads(run_tensorferry("inspect", source, "--json").stdout)["source_ops"][op] == 1
    assert verification["verdict"] == "passed", verification["remark"]
    assert verification["source_runtime"].startswith(framework) and verification["converted_runtime"].startswith(
        "ONNX Runtime 1"
    )


def test_keras_inputs_and_outputs_are_matched_by_name():
    verification = verify_with_real_runtimes(
        "convert", save_keras_model(keras, "m.keras"), "-o", "m.onnx", "--input=a", "--input=b", "--output=hidden"
    )
    assert verification["verdict"] == "passed" and verification["source_runtime"].startswith("Keras 3")


def test_onnx_subgraph_is_compared_with_litert():
    graph = "main (float[1,3,8,8] x) => (float[1,4,6,6] y) { c = Conv (x, w)  r = Relu (c)  y = Sin (r) }"
    Path("m.onnx").write_bytes(parse_model(graph, w=make_floats(4, 3, 3, 3)).SerializeToString())
    assert run_tensorferry("convert", "m.onnx", "-o", "m.tflite", "--layout=nhwc", "--output=r").returncode == 0
    verification = verify_with_real_runtimes("verify", "m.onnx", "m.tflite")
    assert verification["verdict"] == "passed"
    assert verification["source_runtime"].startswith("ONNX Runtime 1") and verification["converted_runtime"].startswith(
        "LiteRT"
    )


def test_mismatch_is_localized():
    for function in (tf.sin, tf.cos):
        Path(function.__name__).write_bytes(build_graph_def(function, make_floats(2, 3))[0].SerializeToString())
    assert run_tensorferry("convert", "cos", "-o", "cos.onnx").returncode == 0
    verification = verify_with_real_runtimes("verify", "sin", "cos.onnx")
    assert verification["source_runtime"].startswith("TensorFlow 2") and verification["divergence"]["nodes"] == ["Sin"]


def test_mismatch_is_reported_when_framework_cannot_load_source():
    for op in ("Sin", "Cos"):
        graph = f"main (float[9] x) => (float[9] y) {{ y = {op} (x) }}"
        Path(op).write_bytes(parse_model(graph).SerializeToString())
    too_new = onnx.load("Sin")
    too_new.ir_version = 60
    onnx.save(too_new, "Sin")
    assert verify_with_real_runtimes("verify", "Sin", "Cos")["verdict"] == "failed"


def test_missing_python_is_reported(tmp_path, monkeypatch):
    Path("m").write_bytes(parse_model("main (float[2] x) => (float[2] y) { y = Neg (x) }").SerializeToString())
    monkeypatch.setenv("PATH", str(tmp_path))
    process = run_tensorferry("verify", "m", "m", "--real")
    assert process.returncode == 1 and "python3 on PATH" in process.stderr
