"""Checks with NVIDIA's builder that an ONNX file builds as a single engine.

It uses TensorRT-RTX (`pip install tensorrt-rtx`), which builds without a GPU. That is a variant of the current
TensorRT, so it says nothing about 7.2 or 8.x, and it has none of NVIDIA's plugins.
"""

import importlib
import importlib.util
import json
import os
import re
import shlex
import subprocess
import sys
from dataclasses import dataclass
from typing import Any

Ranges = dict[str, list[list[int]]]  # for each input with dynamic dimensions: its min, opt and max shape


@dataclass(frozen=True)
class EngineCheck:
    """True if the engine was built. Otherwise `errors` has the parser's or the builder's messages."""

    builder: str
    engine_bytes: int | None
    errors: list[str]

    def __bool__(self) -> bool:
        return self.engine_bytes is not None


def check_engine(model: str | os.PathLike[str], trtexec: str = "") -> EngineCheck:
    """Builds an engine and discards it. The conversion's `trtexec` command gives the ranges of dynamic dimensions."""
    if importlib.util.find_spec("tensorrt_rtx") is None:
        raise ModuleNotFoundError("checking an engine needs NVIDIA's builder: pip install tensorrt-rtx")
    # In a subprocess, since some graphs crash the builder.
    request = json.dumps([os.fspath(model), _parse_shape_ranges(trtexec)])
    process = subprocess.run([sys.executable, __file__, request], capture_output=True, text=True, errors="replace")
    if process.returncode != 0:
        reason = f"the builder exited with status {process.returncode}"
        return EngineCheck("TensorRT-RTX", None, [reason, *process.stderr.splitlines()[-3:]])
    return EngineCheck(*json.loads(process.stdout.splitlines()[-1]))


def _parse_shape_ranges(trtexec: str) -> Ranges:
    flags = dict(argument.partition("=")[::2] for argument in shlex.split(trtexec))
    ranges: Ranges = {}
    for flag in ("--minShapes", "--optShapes", "--maxShapes"):
        for quoted, bare, shape in re.findall(r"(?:'(.*?)'|([^,:]+)):(\d[\dx]*)(?:,|$)", flags.get(flag, "")):
            ranges.setdefault(quoted or bare, []).append([int(size) for size in shape.split("x")])
    return ranges


def _build_engine(model: str, ranges: Ranges) -> tuple[str, int | None, list[str]]:
    trt: Any = importlib.import_module("tensorrt_rtx")
    name = f"TensorRT-RTX {trt.__version__}"
    errors: list[str] = []

    class Log(trt.ILogger):  # type: ignore[misc]
        def log(self, severity: Any, message: str) -> None:
            if severity in (trt.ILogger.ERROR, trt.ILogger.INTERNAL_ERROR):
                errors.append(message)

    log = Log()
    builder = trt.Builder(log)
    network = builder.create_network(0)
    parser = trt.OnnxParser(network, log)
    if not parser.parse_from_file(model):
        return name, None, [str(parser.get_error(i)) for i in range(parser.num_errors)] or errors
    config = builder.create_builder_config()
    # One GPU architecture finds the same errors as all of them, in a fraction of the time.
    config.num_compute_capabilities = 1
    config.set_compute_capability(trt.ComputeCapability.SM89, 0)
    if ranges:
        profile = builder.create_optimization_profile()
        for input_name, shapes in ranges.items():
            profile.set_shape(input_name, *shapes)
        config.add_optimization_profile(profile)
    engine = builder.build_serialized_network(network, config)
    return name, None if engine is None else engine.nbytes, errors


if __name__ == "__main__":
    print(json.dumps(_build_engine(*json.loads(sys.argv[1]))))
