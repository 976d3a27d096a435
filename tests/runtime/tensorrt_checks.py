"""Checks a file's TensorRT compatibility with `inspect`, and with NVIDIA's builder if it is installed."""

import importlib.util
import json
import runpy
import tempfile
from pathlib import Path

from harness import run_tensorferry

TENSORRT_VERSIONS = ("tensorrt-7.2", "tensorrt-8.2", "tensorrt-8.6", "tensorrt")
HAS_BUILDER = importlib.util.find_spec("tensorrt_rtx") is not None
check_engine = runpy.run_path(str(Path(__file__).parents[2] / "python/tensorferry/engine.py"))["check_engine"]


def call_with_temporary_file(model, function):
    with tempfile.NamedTemporaryFile(suffix=".onnx") as file:
        file.write(model)
        file.flush()
        return function(file.name)


def get_rejections(model, target):
    """Returns the TensorRT rejections that `inspect` reports for the serialized ONNX `model`."""
    report = call_with_temporary_file(
        model, lambda path: json.loads(run_tensorferry("inspect", path, "--target", target, "--json").stdout)
    )
    return [diagnostic["text"] for diagnostic in report["rejections"]]


def get_notes(converted):
    return "\n".join(diagnostic["text"] for diagnostic in converted.report["notes"])


def assert_accepted(converted):
    assert get_rejections(converted.bytes, converted.target) == [], converted.target
    if HAS_BUILDER and converted.target == "tensorrt":
        engine = call_with_temporary_file(converted.bytes, lambda path: check_engine(path, converted.report["trtexec"]))
        assert engine, engine.errors
