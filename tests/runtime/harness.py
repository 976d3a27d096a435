"""Converts a model with the CLI and compares the result with the source, each in its own runtime."""

import json
import os
import subprocess
import tempfile
from pathlib import Path

import numpy as np
import onnx
import onnxruntime as ort
from ai_edge_litert.interpreter import Interpreter
from litert_runner import OLD_PYTHON, run_interpreter, run_old_litert

COMMAND = os.environ.get("TENSORFERRY", str(Path(__file__).parents[2] / "build/bin/tensorferry"))
FORMATS = ("litert", "onnx")
TARGETS = (*FORMATS, "tensorrt", "tensorrt-8.2", "tensorrt-7.2")


def run_tensorferry(*arguments, cwd=None):
    return subprocess.run([COMMAND, *map(str, arguments)], capture_output=True, text=True, timeout=120, cwd=cwd)


def make_floats(*shape, low=-2.0, high=2.0, seed=0):
    return np.asarray(np.random.default_rng([seed, *shape]).uniform(low, high, shape), "float32")


def make_ints(*shape, low=-9, high=10, seed=0, dtype="int32"):
    return np.asarray(np.random.default_rng([seed, *shape]).integers(low, high, shape), dtype)


def run_onnx(model, feeds, optimize=False):
    """`model` is a serialized model or a path. `feeds` maps names to arrays, which are cast to the input types."""
    options = ort.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = 1, 4
    if not optimize:
        options.graph_optimization_level = ort.GraphOptimizationLevel.ORT_DISABLE_ALL
    session = ort.InferenceSession(model, options, providers=["CPUExecutionProvider"])
    numpy_types = {"tensor(float)": "float32", "tensor(int32)": "int32", "tensor(int64)": "int64"}
    types = {detail.name: numpy_types.get(detail.type) for detail in session.get_inputs()}
    return session.run(None, {name: np.asarray(x, types.get(name)) for name, x in feeds.items()})


def run_litert(model, feeds):
    return run_interpreter(Interpreter(model_content=model, num_threads=1), feeds)


class ConvertedModel:
    """The result of `tensorferry convert` on `source`, a serialized model or a path. `report` is the --json output."""

    def __init__(self, source, target, *arguments):
        self.target = target
        with tempfile.TemporaryDirectory() as directory:
            output = Path(directory, "out.tflite" if target.startswith("litert") else "out.onnx")
            if isinstance(source, bytes):
                Path(directory, "model").write_bytes(source)
                source = Path(directory, "model")
            process = run_tensorferry("convert", source, "-o", output, "--target", target, "--json", *arguments)
            assert process.returncode == 0, f"{target}: {process.stdout}{process.stderr}"
            self.report, self.bytes = json.loads(process.stdout), output.read_bytes()
        if not target.startswith("litert"):
            onnx.checker.check_model(self.bytes, full_check=True)

    def run(self, feeds):
        return self.run_on_all_runtimes(feeds)[self.target]

    def run_on_all_runtimes(self, feeds):
        """Returns the outputs by runtime name. A TFLite file also runs on the oldest supported runtime."""
        if not self.target.startswith("litert"):
            return {self.target: run_onnx(self.bytes, feeds, optimize=True)}
        old_runtime_outputs = {"tflite-runtime 2.14": run_old_litert(self.bytes, feeds)} if OLD_PYTHON else {}
        return {self.target: run_litert(self.bytes, feeds), **old_runtime_outputs}

    @property
    def ops(self):
        """The op types of the main graph."""
        if self.target.startswith("litert"):
            return [op["op_name"] for op in Interpreter(model_content=self.bytes)._get_ops_details()]
        return [node.op_type for node in onnx.load_from_string(self.bytes).graph.node]


def assert_outputs_close(actual, expected, context="", tolerance=1e-4):
    """Floats must match within `tolerance` times the output's maximum magnitude; other types must match exactly."""
    assert len(actual) == len(expected), context
    for actual_array, expected_array in zip(actual, map(np.asarray, expected), strict=True):
        assert actual_array.shape == expected_array.shape, context
        is_narrowing_allowed = context.startswith("tensorrt") and expected_array.dtype not in (
            "bool",
            "int32",
            "float16",
            "float32",
        )
        assert actual_array.dtype == expected_array.dtype or is_narrowing_allowed, context
        if expected_array.dtype.kind == "f":
            scale = np.abs(expected_array[np.isfinite(expected_array)]).max(initial=1e-6)
            np.testing.assert_allclose(actual_array, expected_array, rtol=0, atol=tolerance * scale, err_msg=context)
        else:
            np.testing.assert_array_equal(actual_array, expected_array, err_msg=context)


def assert_converts(source, runs, *arguments, targets=FORMATS, tolerance=1e-4):
    """`runs` is a list of (feeds, outputs of the source framework). Returns the converted models by target."""
    results = {target: ConvertedModel(source, target, *arguments) for target in targets}
    for converted in results.values():
        for feeds, expected in runs:
            for runtime, actual in converted.run_on_all_runtimes(feeds).items():
                assert_outputs_close(actual, expected, runtime, tolerance)
    return results


def get_rejection_message(source, target, *arguments):
    """Asserts that the conversion exits with status 1 and writes no file. Returns its stderr."""
    with tempfile.TemporaryDirectory() as directory:
        Path(directory, "model").write_bytes(source)
        process = run_tensorferry("convert", "model", "-o", "out", "--target", target, *arguments, cwd=directory)
        assert process.returncode == 1, process.stdout + process.stderr
        assert os.listdir(directory) == ["model"]
        return process.stderr
