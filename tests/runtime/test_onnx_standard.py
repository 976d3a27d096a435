"""Runs the ONNX backend node tests through both output formats in their runtimes."""

import json
import re
import warnings

import numpy as np
import onnx
import pytest
from harness import assert_outputs_close, run_litert, run_onnx, run_tensorferry
from litert_runner import OLD_PYTHON, run_old_litert
from onnx.backend.test.case.node import collect_testcases

T = onnx.TensorProto
TYPES = {T.FLOAT, T.BOOL, T.INT8, T.INT16, T.INT32, T.INT64, T.UINT8, T.UINT16, T.UINT32, T.UINT64}
RANDOM = re.compile(r"test_(bernoulli|training_dropout(?!_zero_ratio))")
MIN_PASS_RATIO = {"onnx": 0.95, "litert": 0.90}
# Some expected values have only four digits.
TOLERANCE = 2e-4
# For these cases ONNX Runtime differs from the expected values and is used as the reference. Like PyTorch, it excludes
# ceil_mode padding from an average, and it rounds a loss of 3e-8 to 0.
RUNTIME_REFERENCE_CASES = re.compile(
    r"test_(sce_small_loss|averagepool_3d_dilations_large_count_include_pad_is_1_ceil_mode_is_True)"
)


def collect_standard_cases():
    with warnings.catch_warnings(action="ignore"):
        cases = collect_testcases(None)
    return [
        case
        for case in cases
        if all(
            tensor.type.tensor_type.elem_type in TYPES for tensor in [*case.model.graph.input, *case.model.graph.output]
        )
        and not RANDOM.match(case.name)
    ]


def to_arrays(values):
    return [onnx.numpy_helper.to_array(x) if isinstance(x, T) else np.asarray(x) for x in values]


def check_case(case, target, directory):
    """Checks a case, and returns its rejection message or None. An input is passed with --set only if required."""
    inputs, expected = map(to_arrays, case.data_sets[0])
    feeds = {tensor.name: x for tensor, x in zip(case.model.graph.input, inputs, strict=True)}
    (directory / "model").write_bytes(case.model.SerializeToString())
    if RUNTIME_REFERENCE_CASES.match(case.name):
        expected = run_onnx(str(directory / "model"), feeds)
    flags = ["--no-verify"]
    while (
        process := run_tensorferry("convert", "model", "-o", "out", "--target", target, *flags, cwd=directory)
    ).returncode:
        assert process.returncode == 1, process.stderr
        assert "internal error" not in process.stderr
        required_constants = feeds.keys() & re.findall(r"--set '?(\w+)=VALUE", process.stderr)
        if not required_constants:
            return process.stderr
        flags += [f"--set={name}={json.dumps(feeds.pop(name).tolist())}" for name in sorted(required_constants)]
    result = (directory / "out").read_bytes()
    if target == "onnx":
        onnx.checker.check_model(result, full_check=True)
    assert_outputs_close((run_onnx if target == "onnx" else run_litert)(result, feeds), expected, case.name, TOLERANCE)
    # The old runtime's Python binding has no uint16.
    if target == "litert" and OLD_PYTHON and all(x.dtype != "uint16" for x in [*feeds.values(), *expected]):
        assert_outputs_close(run_old_litert(result, feeds), expected, f"{case.name} on tflite-runtime 2.14", TOLERANCE)
    return None


@pytest.fixture(scope="module")
def cases():
    return collect_standard_cases()


@pytest.mark.parametrize("target", MIN_PASS_RATIO)
def test_standard_cases(cases, target, tmp_path):
    rejected, mismatched = {}, {}
    for case in cases:
        try:
            if reason := check_case(case, target, tmp_path):
                rejected[case.name] = reason
        except Exception as error:
            mismatched[case.name] = str(error)
    print(
        f"{target}: {len(cases) - len(rejected) - len(mismatched)} of {len(cases)} pass, {len(rejected)} are rejected"
    )
    assert mismatched == {}
    assert len(rejected) <= (1 - MIN_PASS_RATIO[target]) * len(cases), sorted(rejected)
