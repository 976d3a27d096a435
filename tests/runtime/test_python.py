"""The Python package, as it is installed."""

import importlib.metadata
import inspect
import os
import pickle
import re
import signal
import subprocess
import sys
import tempfile
import threading
import time

import keras
import numpy as np
import onnx
import onnx.parser
import pytest
import tensorferry
import tensorflow as tf
import tf_keras
import torch
from harness import assert_outputs_close, make_floats, run_litert, run_onnx, run_tensorferry
from torch import nn

RECORDED = "the recorded outputs"


def parse_onnx_model(graph):
    return onnx.parser.parse_model(f'<ir_version: 8, opset_import: ["" : 17]> g {graph}')


SCALE = parse_onnx_model("(float[N,3] x, float k) => (float[N,3] y) { h = Tanh(x) y = Mul(h, k) }")
# Its verification takes many short steps.
SLOW = parse_onnx_model(
    "(float[1024,1024] x0) => (float[1024,1024] x1000) {"
    + "".join(f" p{i} = MatMul(x{i}, x0) x{i + 1} = Tanh(p{i})" for i in range(1000))
    + "}"
)


@pytest.fixture(autouse=True)
def use_empty_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def read_file(name):
    with open(name, "rb") as file:
        return file.read()


def test_a_path_bytes_and_a_proto_give_the_same_file(tmp_path):
    path = tmp_path / "-é b.onnx"
    onnx.save(SCALE, path)
    models = [path, path.name, SCALE.SerializeToString(), SCALE]
    results = [tensorferry.convert(model, f"-{i}.tflite") for i, model in enumerate(models)]
    assert len({read_file(f"-{i}.tflite") for i in range(4)}) == 1
    assert [result.check.source_runtime == RECORDED for result in results] == [False, False, False, True]
    assert tensorferry.verify(path, "-0.tflite").check.verdict == "passed"


def test_keywords_select_the_same_options_as_flags():
    options = {"inputs": {"x": (2, 3)}, "constants": {"k": np.float32(3)}, "opset": 13, "verify": False}
    result = tensorferry.convert(SCALE, "out.onnx", **options)
    assert result.check is None and result.inputs == [{"name": "x", "dtype": "f32", "shape": [2, 3]}]
    assert onnx.load("out.onnx").opset_import[0].version == 13
    assert_outputs_close(run_onnx("out.onnx", {"x": make_floats(2, 3)}), [np.tanh(make_floats(2, 3)) * 3])
    subgraph = tensorferry.inspect(SCALE, inputs={"x": ("x2", None)}, outputs=["h"], ir=True)
    assert subgraph.outputs[0].shape[0] == "x2" and "tanh" in subgraph.ir
    with pytest.raises(tensorferry.UsageError, match="did you mean tolerance="):
        tensorferry.convert(SCALE, "out.onnx", tolerence=1)


@pytest.mark.parametrize("command", ["convert", "inspect", "verify"])
def test_signature_has_a_documented_keyword_for_each_flag(command):
    renamed = {"input": "inputs", "output": "outputs", "set": "constants", "no-verify": "verify"}
    flags = set(re.findall(r"--([a-z-]+)", run_tensorferry(command, "--help").stdout.partition("Examples:")[0]))
    if command == "convert":
        assert "no-verify" in flags
    expected = {renamed.get(flag, flag.replace("-", "_")) for flag in flags - {"help", "json", "quiet"}}
    parameters = inspect.signature(getattr(tensorferry, command)).parameters.values()
    assert {x.name for x in parameters if x.kind == x.KEYWORD_ONLY} == expected | {"dynamic_shapes"}
    assert all(f"  {name}: " in tensorferry.convert.__doc__ for name in expected - {"ir"})


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"quantize": "int7"}, "expected one of fp16, dynamic, int8"),
        ({"opset": 1.5}, "opset=1.5 is invalid"),
        ({"data": 5}, "data= must be a path or an iterable"),
        ({"tolerance": -1}, "tolerance= must be"),
        ({"inputs": {"x": (-2, 3)}}, "not a dimension"),
        ({"verify": False, "real": True}, "verify=False skips the verification that data= and real=True"),
        ({"quantize": "int8"}, "specify them with calibrate="),
    ],
)
def test_invalid_option_is_named_as_a_keyword(options, message):
    with pytest.raises(tensorferry.UsageError, match=message) as caught:
        tensorferry.convert(SCALE, "out.tflite", **options)
    assert caught.value.code == "invalid-option" and os.listdir() == []


@pytest.mark.parametrize("samples", [[], [np.array(["a"])], [(make_floats(2, 7), np.float32(1))]])
def test_invalid_samples_are_rejected(samples):
    with pytest.raises(tensorferry.Error) as caught:
        tensorferry.convert(SCALE, "out.tflite", data=samples)
    assert caught.value.code == "invalid-samples"


def test_models_and_arrays_in_memory_need_no_temporary_directory(monkeypatch):
    monkeypatch.setattr(tempfile, "tempdir", "missing")
    monkeypatch.setenv("TMPDIR", "missing")
    strided = make_floats(3, 4).T.astype(">f4")
    result = tensorferry.convert(SCALE.SerializeToString(), "a.tflite", data={"x": strided, "k": np.float32(2)})
    assert result.model == "<memory>" and "4 samples" in result.check.remark
    assert tensorferry.convert(SCALE, "b.tflite").check.source_runtime == RECORDED


def test_errors_of_a_model_in_memory_do_not_show_its_descriptor():
    external = parse_onnx_model("(float[3] x) => (float[3] y) { y = Add(x, w) }")
    weights = external.graph.initializer.add(name="w", dims=[3], data_type=1, data_location=onnx.TensorProto.EXTERNAL)
    weights.external_data.add(key="location", value="weights.bin")
    for model, code, message in [
        (b"", "malformed-file", "<memory> is empty"),
        (b"no model", "unsupported-format", "<memory> is"),
        (external.SerializeToString(), "io-error", "pass the model by its path"),
    ]:
        with pytest.raises(tensorferry.Error, match=message) as caught:
            tensorferry.convert(model, "out.tflite")
        assert caught.value.code == code and "/proc" not in str(caught.value)
    with pytest.raises(tensorferry.UsageError) as caught:
        tensorferry.convert(SCALE.SerializeToString(), "out.tflite", target="lightrt")
    assert caught.value.result.command == "tensorferry convert '<memory>' -o out.tflite --target litert"


def test_error_has_diagnostics_and_html_escapes_names():
    model = parse_onnx_model("(float[3] x) => (float[3] y) { y = my.Magic(x) }")
    model.graph.node[0].name = "<script>"
    with pytest.raises(tensorferry.Error, match="Magic") as caught:
        tensorferry.convert(model, "out.tflite")
    assert caught.value.obstacles[0].nodes == ["<script>"] and os.listdir() == []
    assert pickle.loads(pickle.dumps(caught.value)).obstacles == caught.value.obstacles
    result = tensorferry.inspect(model, target="litert")
    assert result.obstacles and "&lt;script&gt;" in result._repr_html_() and "<script>" in repr(result)


def test_different_outputs_raise_mismatch_error():
    tensorferry.convert(parse_onnx_model("(float[N,3] x, float k) => (float[N,3] y) { y = Mul(x, k) }"), "other.tflite")
    with pytest.raises(tensorferry.MismatchError) as caught:
        tensorferry.verify(SCALE, "other.tflite")
    assert caught.value.result.check.verdict == "failed"


def test_call_releases_the_gil_and_sigint_cancels_it():
    def send_interrupt():
        while not any(name.startswith(".tensorferry-") for name in os.listdir()):
            time.sleep(0.01)
        signal.raise_signal(signal.SIGINT)

    signal.signal(signal.SIGINT, signal.default_int_handler)  # A shell's background job starts out ignoring it.
    threading.Thread(target=send_interrupt, daemon=True).start()
    with pytest.raises(KeyboardInterrupt):
        tensorferry.convert(SLOW.SerializeToString(), "out.tflite")
    assert os.listdir() == []


def test_converting_a_file_imports_no_framework_and_not_even_numpy():
    onnx.save(SCALE, "model.onnx")
    script = "import sys, tensorferry; tensorferry.convert('model.onnx', 'out.tflite'); print(*sys.modules)"
    modules = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=True).stdout.split()
    assert not {"numpy", "onnx", "tensorflow", "torch"} & set(modules) and os.path.exists("out.tflite")


def test_wheel_has_the_native_command_and_library_licenses():
    files = importlib.metadata.files("tensorferry")
    [command] = [file.locate() for file in files if file.match("bin/tensorferry")]
    assert read_file(command).startswith(b"\x7fELF")
    assert tensorferry.__version__ in subprocess.check_output([command, "--version"], text=True)
    licenses = " ".join(file.name for file in files if "licenses" in file.parts)
    libraries = [file.name.split("-")[0].lower() for file in files if "tensorferry.libs" in file.parts]
    assert libraries and all(name in licenses for name in [*libraries, "hdf5", "nanobind"])


class Classifier(nn.Module):
    def __init__(self):
        super().__init__()
        torch.manual_seed(0)
        self.body = nn.Sequential(nn.Conv2d(3, 8, 3), nn.BatchNorm2d(8), nn.ReLU(), nn.Dropout(), nn.Conv2d(8, 5, 1))

    def forward(self, image, bias=None):
        logits = self.body(image).mean((2, 3))
        return {"logits": logits if bias is None else logits + bias}


def test_a_module_is_exported_in_eval_mode_and_left_as_it_was():
    model, batch = Classifier(), torch.export.Dim("batch")
    example = {"image": torch.tensor(make_floats(2, 3, 8, 8)), "bias": make_floats(5)}
    result = tensorferry.convert(model, "out.tflite", example, dynamic_shapes={"image": {0: batch}, "bias": None})
    assert model.body[1].training and result.check.source_runtime == RECORDED and not result.notes
    feeds = {"image": make_floats(3, 3, 8, 8), "bias": make_floats(5)}
    expected = model.eval()(*map(torch.tensor, feeds.values()))["logits"].detach()
    assert_outputs_close(run_litert(read_file("out.tflite"), feeds), [expected])


def test_framework_reference_detects_an_incorrect_export():
    class ExportDependent(nn.Module):
        def forward(self, x):
            return x + (1 if torch.compiler.is_exporting() else 2)

    with pytest.raises(tensorferry.MismatchError):
        tensorferry.convert(ExportDependent(), "out.onnx", make_floats(4))
    assert os.listdir() == []


def test_exported_program_uses_its_example_inputs():
    program = torch.export.export(Classifier().eval(), (torch.tensor(make_floats(1, 3, 8, 8)),))
    result = tensorferry.convert(program, "out.onnx", target="tensorrt", layout="nhwc")
    assert result.check.source_runtime == RECORDED and result.inputs[0].shape == [1, 8, 8, 3]


def test_calibration_takes_any_iterable():
    images = [make_floats(1, 3, 8, 8, seed=i) for i in range(12)]
    program = torch.export.export(Classifier().eval(), (torch.tensor(images[0]),))

    def yield_one_buffer():
        buffer = np.empty_like(images[0])
        for image in images:
            buffer[...] = image
            yield buffer

    forms = [yield_one_buffer(), lambda: ([x] for x in images), [{"image": torch.tensor(x)} for x in images]]
    for i, samples in enumerate([*forms, np.concatenate(images)]):
        tensorferry.convert(program, f"{i}.tflite", quantize="int8", calibrate=samples)
    assert len({read_file(f"{i}.tflite") for i in range(4)}) == 1


class Square(keras.layers.Layer):
    def call(self, x):
        return x * x


class Subclassed(keras.Model):
    def __init__(self):
        super().__init__()
        self.dense = keras.layers.Dense(2)

    def call(self, x):
        return self.dense(x)


@pytest.mark.parametrize(
    ("layer", "format"),
    [(keras.layers.ReLU(), "Keras"), (Square(), "SavedModel"), (keras.layers.Lambda(lambda x: x + 1), "SavedModel")],
)
def test_a_keras_model_is_traced_only_if_it_has_python_layers(layer, format):
    z, a = keras.Input((4,), name="z"), keras.Input((4,), name="a")
    model = keras.Model([z, a], [layer(keras.layers.Dense(3)(z)), keras.layers.Dropout(0.5)(z - a)])
    result = tensorferry.convert(model, "out.onnx")
    assert format in result.format and result.check.source_runtime == RECORDED
    assert [port.name for port in result.inputs] == ["z", "a"]
    feeds = {"z": make_floats(5, 4), "a": make_floats(5, 4, seed=1)}
    assert_outputs_close(run_onnx("out.onnx", feeds), model(list(feeds.values())))


@pytest.mark.parametrize("package", [keras, tf_keras])
def test_a_custom_activation_with_a_built_in_name_is_traced(package):
    def gelu(x):
        return x * 3

    x = make_floats(2, 4)
    for activation, format in ((gelu, "SavedModel"), ("gelu", "Keras"), (tf.nn.relu, "Keras")):
        model = package.Sequential([package.Input((4,), name="x"), package.layers.Dense(3, activation)])
        assert format in tensorferry.convert(model, "out.onnx", verify=False).format
        assert_outputs_close(run_onnx("out.onnx", {"x": x}), [model(x)])


def test_a_subclassed_keras_model():
    model, x = Subclassed(), make_floats(2, 4)
    result = tensorferry.convert(model, "out.tflite", x)
    assert_outputs_close(run_litert(read_file("out.tflite"), {result.inputs[0].name: x}), [model(x)])


def test_a_tf_function_traced_or_not():
    weights = tf.Variable(make_floats(4, 2))

    @tf.function
    def project(rows, gain=1.0):
        return {"top": tf.argmax(rows, 1), "projected": rows @ weights * gain}

    x = make_floats(3, 4)
    traced = project.get_concrete_function(tf.TensorSpec([None, 4]), gain=2.0)
    for result in tensorferry.convert(traced, "a.onnx"), tensorferry.convert(project, "b.onnx", (x, 2.0)):
        assert [port.name for port in result.outputs] == ["top", "projected"]
        assert result.check.source_runtime == RECORDED
        assert_outputs_close(run_onnx(result.output, {"rows": x}), list(project(x, 2.0).values()))


def test_invalid_model_argument_raises_type_error():
    with pytest.raises(TypeError, match="a dict is not a path"):
        tensorferry.convert({}, "out.onnx")
    with pytest.raises(TypeError, match="needs example inputs"):
        tensorferry.convert(Classifier(), "out.onnx")
